"""Checks a batch's tokens: each sequence has its special tokens, such as [CLS] and [SEP], and text between them."""

import dataclasses

import numpy as np

from maskmill.pipeline.verify.dataset_reader import DatasetReader
from maskmill.pipeline.verify.faults import FaultError
from maskmill.pipeline.verify.stored_batch import StoredBatch
from maskmill.schemas.config import makes_pairs, packs_rows
from maskmill.schemas.manifest import MANIFEST_NAME, Manifest
from maskmill.transforms.numeric.arrays import Bools, Bytes, Floats, Int64s
from maskmill.transforms.tokenize.tokenizer.definition import added_tokens
from maskmill.transforms.tokenize.tokenizer.loading import describe_vocabulary


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenKinds:
    is_ordinary: Bools  # [id]: may be drawn as a replacement
    is_text: Bools  # [id]: ordinary, or the unknown token
    word_flags: Bytes  # [id]
    weights: Floats | None  # [id]: 0 for one that is not text. None without `mask_weights`.
    tokens_hash: str


def token_kinds(dataset: DatasetReader) -> TokenKinds:
    """Also checks that the manifest describes the stored tokenizer."""
    manifest, definition = dataset.manifest, dataset.definition()
    ids, frame = manifest.special_ids, manifest.frame
    vocabulary = describe_vocabulary(definition, ids, frame)
    if vocabulary.size != manifest.vocab_size:
        problem = f"is {manifest.vocab_size}, but the tokenizer's is {vocabulary.size}"
        raise FaultError(MANIFEST_NAME, "vocab_size", problem)
    if unlisted := {token["id"] for token in added_tokens(definition) if token.get("special")} - {*ids.all}:
        raise FaultError(MANIFEST_NAME, "special_ids", f"lacks the tokenizer's special id {min(unlisted)}")
    if (ids.cls, ids.sep) != ((frame.before or [None])[0], (frame.after or [None])[-1]):
        problem = "cls and sep are not a sequence's first and last tokens"
        raise FaultError(MANIFEST_NAME, "special_ids", problem)
    is_ordinary = np.ones(vocabulary.size, np.bool_)
    is_ordinary[[*ids.all, *vocabulary.unused_ids]] = False
    is_text = is_ordinary | (np.arange(vocabulary.size) == ids.unk)
    weights, by_word = np.ones(vocabulary.size), manifest.config.mask_weights or {}
    for word, own_ids in dataset.weighted_ids().items():
        weights[own_ids] = by_word[word]
    return TokenKinds(
        is_ordinary=is_ordinary,
        is_text=is_text,
        weights=weights * is_text if by_word else None,
        word_flags=np.frombuffer(vocabulary.word_flags, np.uint8),
        tokens_hash=vocabulary.tokens_hash,
    )


def check_rows(
    batch: StoredBatch, dupe: int, manifest: Manifest, kinds: TokenKinds
) -> tuple[Bools, Int64s | None]:
    """Returns which tokens are text and, for pairs whose A and B can be told apart, where each A ends."""
    frame, has_pairs = manifest.frame, makes_pairs(manifest.config)
    starts, ends = batch.sequence_bounds[:-1], batch.sequence_bounds[1:]
    if not packs_rows(manifest.config):
        batch.refuse(batch.sequence_counts != 1, batch.at_row, "has several sequences, but packing is none")
    batch.refuse(batch.values["document_ids"] < 0, batch.at_sequence, "its document id is negative")
    batch.refuse(batch.sequence_lengths <= frame.size + has_pairs, batch.at_sequence, "is too short for text")

    is_text = kinds.is_text.take(batch.ids)
    is_misplaced = ~is_text
    _check_specials(batch, starts, frame.before, is_misplaced)
    _check_specials(batch, ends - len(frame.after), frame.after, is_misplaced)
    a_ends = _check_pairs(batch, dupe, manifest, is_misplaced) if has_pairs else None
    batch.refuse(is_misplaced, batch.at_token, "has the special or unused id {} in text", batch.ids)
    return is_text, a_ends


def _check_specials(batch: StoredBatch, starts: Int64s, wanted: tuple[int, ...], is_misplaced: Bools) -> None:
    """Checks that the tokens `wanted` are at each of `starts`, and clears `is_misplaced` there."""
    for number, special in enumerate(wanted):
        is_wrong = np.zeros(len(batch.ids), np.bool_)
        is_wrong[starts + number] = batch.ids[starts + number] != special
        batch.refuse(is_wrong, batch.at_token, "must be the special id {}, not {}", special, batch.ids)
        is_misplaced[starts + number] = False


def _check_pairs(batch: StoredBatch, dupe: int, manifest: Manifest, is_misplaced: Bools) -> Int64s | None:
    frame, starts = manifest.frame, batch.sequence_bounds[:-1]
    dupes, labels = batch.values["dupe"], batch.values["next_sentence_labels"]
    batch.refuse(dupes != dupe, batch.at_row, "has dupe {} among the rows of dupe {}", dupes, dupe)
    batch.refuse(labels > 1, batch.at_sequence, "has the label {}, not 0 or 1", labels)

    first_lengths = batch.values["first_lengths"].astype(np.int64)
    if frame.type_0_between is not None:
        a_ends = starts + first_lengths - frame.type_0_between
    else:
        problem = "first_lengths must be its whole length, as this tokenizer has one token type"
        batch.refuse(first_lengths != batch.sequence_lengths, batch.at_sequence, problem)
        if not frame.between:
            return None
        specials = np.append(np.flatnonzero(is_misplaced), len(is_misplaced))
        a_ends = specials[specials.searchsorted(starts)]
    b_lengths = batch.sequence_bounds[1:] - len(frame.after) - len(frame.between) - a_ends
    problem = "first_lengths and the separators don't divide it into an A and a B that both have text"
    batch.refuse((a_ends <= starts + len(frame.before)) | (b_lengths < 1), batch.at_sequence, problem)
    _check_specials(batch, a_ends, frame.between, is_misplaced)
    return a_ends
