"""Documents to a block of keyed pieces."""

import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from maskmill.schemas.config import Config, makes_pairs
from maskmill.schemas.shards import token_dtype
from maskmill.schemas.tally import SAMPLES, TOKENIZED_WITH
from maskmill.transforms.numeric.arrays import (
    Bools,
    Int64s,
    Tokens,
    UInt64s,
    bounds_of,
    count_within,
    lengths_of,
    sum_within,
)
from maskmill.transforms.numeric.draws import ONE, draw, purpose_key
from maskmill.transforms.tokenize.blocks import (
    VALIDATION_BIT,
    column,
    differs_from_previous,
    make_block,
    ragged,
    ragged_column,
)
from maskmill.transforms.tokenize.census import RESERVE_DOCUMENTS, Census, choose_reserve
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.encoding.library import library_version
from maskmill.transforms.tokenize.filters import Exclusions, has_wanted_length, load_exclusions
from maskmill.transforms.tokenize.losses import LossCounter
from maskmill.transforms.tokenize.sentences import piece_texts, split_sentences
from maskmill.transforms.tokenize.sequences import cut_sequences
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

_SAMPLE_CHARACTERS = 100


class _Pieces(NamedTuple):
    tokens: Tokens  # of all pieces, end to end
    lengths: Int64s  # [piece], none of them 0 for `mlm`
    counts: Int64s  # [document]: how many pieces it has
    sentence_lengths: Int64s  # [sentence]
    sentence_counts: Int64s  # [piece]

    def of_documents(self, keep: Bools) -> "_Pieces":
        pieces = np.repeat(keep, self.counts)
        return _Pieces(
            self.tokens[np.repeat(pieces, self.lengths)],
            self.lengths[pieces],
            self.counts[keep],
            self.sentence_lengths[np.repeat(pieces, self.sentence_counts)],
            self.sentence_counts[pieces],
        )


class DocumentTokenizer:
    """Holds the loaded tokenizer and its word cache, so keep one for as long as a worker lives."""

    def __init__(self, tokenizer: Tokenizer, config: Config, exclusions: Exclusions | None = None) -> None:
        self._config, self._exclusions = config, exclusions or load_exclusions(config)
        self._losses = LossCounter(tokenizer, fast_path=config.fast_path)
        self._vocabulary = tokenizer.vocabulary
        self._word_flags = np.frombuffer(bytearray(tokenizer.vocabulary.word_flags), np.uint8)
        self._encoder = Encoder(tokenizer, fast_path=config.fast_path)

    def tokenize(self, documents: list[bytes], *, plain: bool) -> tuple[pa.RecordBatch, Census]:
        """Takes normalised UTF-8 texts. `plain` says that they come from a plain text file."""
        config, census = self._config, Census()
        by_lines = makes_pairs(config) and (
            plain if config.sentences is None else config.sentences == "lines"
        )
        digests = b"".join(map(xxhash.xxh3_128_digest, documents))
        # [document, 2]: the halves of its hash. The upper one, less a bit, is its public id.
        identities = np.frombuffer(digests, ">u8").astype(np.uint64).reshape(-1, 2)
        keep = self._exclusions.allows(documents, (identities[:, 0] >> ONE).astype(np.int64), census.tally)
        documents, identities = list(itertools.compress(documents, keep.tolist())), identities[keep]
        pieces = (
            self._sentences(documents, by_lines, census)
            if makes_pairs(config)
            else self._sequences(documents, census)
        )
        keep = has_wanted_length(sum_within(pieces.lengths, pieces.counts), config, census.tally)
        if not keep.all():
            documents, identities = list(itertools.compress(documents, keep.tolist())), identities[keep]
            pieces = pieces.of_documents(keep)

        census.tally.samples = _samples(documents, identities[:, 0])
        high, low = np.repeat(identities[:, 0], pieces.counts), np.repeat(identities[:, 1], pieces.counts)
        numbers = count_within(pieces.counts)
        starts = bounds_of(pieces.lengths)[:-1]
        keys = _keys(high, low, numbers, config)
        block = make_block(
            {
                "key": keys,
                "identity_high": high,
                "identity_low": low,
                "number": numbers,
                "by_lines": np.full(len(keys), by_lines, np.uint8),
                "offset": starts - starts[np.arange(len(keys)) - numbers],
                "copies": np.ones(len(keys), np.int64),
                "sentence_lengths": ragged(pieces.sentence_lengths.astype(np.uint32), pieces.sentence_counts),
                "tokens": ragged(pieces.tokens, pieces.lengths),
            }
        )
        if not pieces.lengths.all():
            block = block.filter(pieces.lengths > 0)

        self._count(documents, pieces, census)
        in_validation = keys >= VALIDATION_BIT
        for split, belongs in (("train", ~in_validation), ("validation", in_validation)):
            census.tokens[split] = int(pieces.lengths[belongs].sum())
            census.pieces[split] = int(np.count_nonzero(belongs))
        # Another version of the library may give a piece other ids, but as many.
        versioned = keys ^ purpose_key(0, library_version())
        census.digest = int(draw(versioned, pieces.lengths * 2 + by_lines).sum())
        if makes_pairs(config):
            census.reserve = choose_reserve([self._openings(block)])
        return block, census

    def _sequences(self, documents: list[bytes], census: Census) -> _Pieces:
        tokens, lengths = self._encoder.encode(documents, census.tally)
        room = self._config.max_seq_length - self._vocabulary.frame.size
        piece_lengths, counts = cut_sequences(tokens, lengths, room, self._word_flags)
        return _Pieces(tokens, piece_lengths, counts, np.empty(0, np.int64), np.zeros_like(piece_lengths))

    def _sentences(self, documents: list[bytes], by_lines: bool, census: Census) -> _Pieces:
        texts = [piece_texts(document, self._config) for document in documents]
        pieces = [text for parts in texts for text in parts]
        if by_lines:
            tokens, lengths, found = self._encoder.encode_lines(pieces, census.tally)
        else:
            by_piece = [split_sentences(text) for text in pieces]
            # Sentences get joined, so each needs the space that byte-level BPE keeps in its first token.
            space = b" " if self._encoder.is_byte_level else b""
            sentences = [space + sentence for piece in by_piece for sentence in piece]
            tokens, lengths = self._encoder.encode(sentences, census.tally)
            found = lengths_of(by_piece)
        counts = lengths_of(texts)
        return _Pieces(
            tokens, sum_within(lengths, found), counts, lengths[lengths > 0], sum_within(lengths > 0, found)
        )

    def _count(self, documents: list[bytes], pieces: _Pieces, census: Census) -> None:
        counts = census.tally.counts
        lengths = sum_within(pieces.lengths, pieces.counts)
        self._losses.count(documents, census.tally)
        counts["in.sentences"] += len(pieces.sentence_lengths)
        counts["in.documents"] += len(documents)
        counts[TOKENIZED_WITH + library_version()] += len(documents)
        counts["in.text_bytes"] += sum(map(len, documents))
        counts["in.tokens"] += len(pieces.tokens)
        if (unknown_id := self._vocabulary.special_ids.unk) is not None:
            counts["in.unknown_tokens"] += int(np.count_nonzero(pieces.tokens == unknown_id))
        counts["dropped.documents_without_tokens"] += int(np.count_nonzero(lengths == 0))
        for power, count in enumerate(np.bincount(np.frexp(lengths[lengths > 0])[1] - 1).tolist()):
            counts[f"documents_by_tokens.{2**power}"] += count

    def _openings(self, block: pa.RecordBatch) -> pa.RecordBatch:
        """The first few rows' worth of the documents that may be among the lowest keys of their split."""
        keys = column(block, "key")
        firsts = np.flatnonzero(column(block, "offset") == 0)
        firsts = firsts[np.argsort(keys[firsts])]
        firsts = firsts[differs_from_previous([keys[firsts]])]
        in_validation = keys[firsts] >= VALIDATION_BIT
        chosen = block.take(
            np.concatenate([firsts[s][:RESERVE_DOCUMENTS] for s in (~in_validation, in_validation)])
        )

        limit = 4 * self._config.max_seq_length
        tokens, token_bounds = ragged_column(chosen, "tokens", token_dtype(self._vocabulary.size))
        sentence_lengths, sentence_bounds = ragged_column(chosen, "sentence_lengths", np.uint32)
        lengths, found = np.diff(token_bounds), np.diff(sentence_bounds)
        room_left = limit - bounds_of(sentence_lengths)[:-1] + np.repeat(token_bounds[:-1], found)
        kept_lengths = np.minimum(sentence_lengths, room_left)[room_left > 0].astype(np.uint32)
        columns = {name: chosen.column(name) for name in chosen.schema.names}
        columns["sentence_lengths"] = ragged(kept_lengths, sum_within(room_left > 0, found))
        columns["tokens"] = ragged(tokens[count_within(lengths) < limit], np.minimum(lengths, limit))
        return make_block(columns)


def _samples(documents: list[bytes], hashes: UInt64s) -> list[tuple[int, str]]:
    lowest, places = np.unique(hashes, return_index=True)
    starts = (
        documents[place][: 4 * _SAMPLE_CHARACTERS + 4].decode(errors="ignore") for place in places[:SAMPLES]
    )
    shown = (text[:_SAMPLE_CHARACTERS] + "…" * (len(text) > _SAMPLE_CHARACTERS) for text in starts)
    return list(zip(lowest[:SAMPLES].tolist(), shown, strict=True))


def _keys(high: UInt64s, low: UInt64s, numbers: Int64s, config: Config) -> UInt64s:
    keys = draw(draw(draw(purpose_key(config.seed, "shuffle"), high), low), numbers) >> ONE
    # By the identity alone, so nothing else moves a document and a larger fraction gives a superset.
    in_validation = low < np.uint64(config.validation_fraction * 2**64)
    return np.asarray(np.where(in_validation, keys | np.uint64(VALIDATION_BIT), keys))
