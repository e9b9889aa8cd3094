"""Finds the validation split's n-grams in blocks of training text."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from maskmill.schemas.config import Config, makes_pairs
from maskmill.schemas.shards import token_dtype
from maskmill.transforms.numeric.arrays import (
    Bools,
    Int64s,
    Tokens,
    UInt32s,
    UInt64s,
    bounds_of,
    count_within,
)
from maskmill.transforms.numeric.compiled import helper, lean_kernel
from maskmill.transforms.numeric.hash_set import BASE, HashSet, may_hold, mixed
from maskmill.transforms.tokenize.blocks import VALIDATION_BIT, column, differs_from_previous, ragged_column
from maskmill.transforms.tokenize.tokenizer.loading import Vocabulary

NGRAM = 13
#: Only the runs of `_PROBE` tokens from every `_STEP`th token are looked up, as each n-gram holds one of them.
_PROBE = 8
_STEP = NGRAM - _PROBE + 1
_LEAVING = np.uint64(pow(int(BASE), NGRAM - 1, 2**64))
#: What it takes to drop a piece from its shard and from the counts.
PIECE = np.dtype(
    [
        *((name, np.uint64) for name in ("source", "key", "identity_high")),
        *((name, np.int64) for name in ("document", "offset", "copies", "tokens", "sentences", "unknown")),
    ]
)
Pieces = NDArray[Any]


class HeldOut(NamedTuple):
    """The validation split. A *passage* is a sequence or, as pairs have yet to be drawn, half a row of text."""

    known: HashSet  # the n-grams, and the pieces that are too short to have one
    probes: UInt64s  # a Bloom filter of its runs of `_PROBE` tokens
    ngrams: UInt32s  # [n-gram of each passage]: its place in `known`
    sizes: Int64s  # [passage]: how many n-grams it has
    documents: Int64s  # [passage]
    pieces: Pieces


class Found(NamedTuple):
    """The documents of a block that have something of the validation split."""

    pieces: Pieces
    is_equal: Bools  # [piece]: it is too short for an n-gram, and validation has the same
    sizes: Int64s  # [document]: how many n-grams it has
    copies: Int64s  # [document]
    hit_documents: UInt32s  # [hit]: a document and an n-gram make one hit at most
    hit_ngrams: UInt32s  # [hit]


def index_validation(block: pa.RecordBatch, vocabulary: Vocabulary, config: Config) -> HeldOut:
    tokens, pieces = _by_document(block, vocabulary)
    pieces["unknown"] = _count_unknown(tokens, pieces, vocabulary)
    probes, hashes = HashSet.of(_all_runs(tokens, pieces, _PROBE)).bloom, _all_runs(tokens, pieces, NGRAM)
    known = HashSet.of(np.concatenate([hashes, _short_hashes(tokens, pieces)[1]]))
    ngrams = known.find(hashes)[1]

    sizes = np.maximum(0, pieces["tokens"] - NGRAM + 1)
    span = max(2 * NGRAM, config.max_seq_length // 2) if makes_pairs(config) else config.max_seq_length
    parts = np.maximum(sizes // span, sizes > 0)
    sizes, counts = np.repeat(sizes, parts), np.repeat(parts, parts)
    sizes = sizes // counts + (count_within(parts) < sizes % counts)
    return HeldOut(known, probes, ngrams, sizes, np.repeat(pieces["document"], parts), pieces)


def search_training(block: pa.RecordBatch, known: HashSet, probes: UInt64s, vocabulary: Vocabulary) -> Found:
    """The block must hold its documents whole, as an n-gram can span two sequences. Validation text is passed over."""
    tokens, pieces = _by_document(block, vocabulary, training_only=True)
    firsts = np.flatnonzero(differs_from_previous([pieces["document"]]))
    bounds = bounds_of(pieces["tokens"])[np.append(firsts, len(pieces))]
    hashes, owners = np.empty(len(tokens), np.uint64), np.empty(len(tokens), np.uint32)
    places, numbers = known.find(hashes[: _hash_candidates(tokens, bounds, probes, hashes, owners)])
    documents = owners[places]
    count = _without_repeats(documents, numbers, np.zeros(len(known.hashes), np.uint32))
    documents, numbers = documents[:count], numbers[:count]
    short, short_hashes = _short_hashes(tokens, pieces)
    is_equal = np.zeros(len(pieces), np.bool_)
    is_equal[short[known.find(short_hashes)[0]]] = True

    is_found = np.zeros(len(firsts), np.bool_)
    is_found[documents] = is_found[pieces["document"][is_equal]] = True
    renumbered, kept = np.cumsum(is_found) - 1, is_found[pieces["document"]]
    pieces["unknown"] = _count_unknown(tokens, pieces, vocabulary)
    own = pieces[kept]
    own["document"] = renumbered[own["document"]]
    sizes, copies = np.maximum(0, np.diff(bounds) - NGRAM + 1)[is_found], pieces["copies"][firsts][is_found]
    return Found(own, is_equal[kept], sizes, copies, renumbered.astype(np.uint32).take(documents), numbers)


def _by_document(
    block: pa.RecordBatch, vocabulary: Vocabulary, *, training_only: bool = False
) -> tuple[Tokens, Pieces]:
    """The block's tokens and pieces, with each document's together and in order."""
    order = (
        np.flatnonzero(column(block, "key") < np.uint64(VALIDATION_BIT))
        if training_only
        else np.arange(len(block))
    )
    offsets, names = column(block, "offset")[order], ("by_lines", "identity_low", "identity_high", "source")
    if offsets.any():
        order = order[np.lexsort([offsets, *(column(block, name)[order] for name in names)])]
    block, pieces = block.take(order), np.zeros(len(order), PIECE)
    tokens, bounds = ragged_column(block, "tokens", token_dtype(vocabulary.size))
    for name in ("source", "key", "identity_high", "offset", "copies"):
        pieces[name] = column(block, name)
    pieces["document"], pieces["tokens"] = np.cumsum(pieces["offset"] == 0) - 1, np.diff(bounds)
    pieces["sentences"] = np.diff(ragged_column(block, "sentence_lengths", np.uint32)[1])
    tokens.flags.writeable = False  # a kernel is compiled for one kind
    return tokens, pieces


def _count_unknown(tokens: Tokens, pieces: Pieces, vocabulary: Vocabulary) -> Int64s:
    if vocabulary.special_ids.unk is None:
        return np.zeros(len(pieces), np.int64)
    places = np.flatnonzero(tokens == vocabulary.special_ids.unk)
    return np.diff(places.searchsorted(bounds_of(pieces["tokens"])))


def _all_runs(tokens: Tokens, pieces: Pieces, length: int) -> UInt64s:
    """The hash of each run of so many tokens within a piece."""
    hashes = np.empty(np.maximum(0, pieces["tokens"] - length + 1).sum(), np.uint64)
    _hash_runs(tokens, bounds_of(pieces["tokens"]), length, hashes)
    return hashes


def _short_hashes(tokens: Tokens, pieces: Pieces) -> tuple[Int64s, UInt64s]:
    """The pieces that are too short for an n-gram, and a hash of each."""
    short = np.flatnonzero(pieces["tokens"] < NGRAM)
    starts, lengths = bounds_of(pieces["tokens"])[short], pieces["tokens"][short]
    hashes = ~lengths.astype(np.uint64)
    for place in range(NGRAM - 1):
        hashes = np.where(place < lengths, hashes * BASE + tokens.take(starts + place, mode="clip"), hashes)
    return short, np.asarray(mixed(hashes))


@helper
def _polynomial(tokens: Tokens, start: int, length: int) -> np.uint64:
    value = np.uint64(0)
    for place in range(length):
        value = value * BASE + np.uint64(tokens[np.uint64(start + place)])
    return value


@lean_kernel
def _hash_runs(tokens: Tokens, bounds: Int64s, length: int, hashes: UInt64s) -> None:
    count = 0
    for item in range(len(bounds) - 1):
        for start in range(bounds[item], bounds[item + 1] - length + 1):
            hashes[count] = mixed(_polynomial(tokens, start, length))
            count += 1


@lean_kernel
def _hash_candidates(
    tokens: Tokens, bounds: Int64s, probes: UInt64s, hashes: UInt64s, owners: UInt32s
) -> int:
    """Lists the n-grams around each probe that validation may have, with their documents. Returns their count."""
    count = 0
    for document in range(len(bounds) - 1):
        end = bounds[document + 1]
        for probe in range(bounds[document] + _STEP - 1, end - _PROBE + 1, _STEP):
            if may_hold(probes, mixed(_polynomial(tokens, probe, _PROBE))):
                rolling = _polynomial(tokens, probe - _STEP + 1, NGRAM - 1)
                for start in range(probe - _STEP + 1, min(probe, end - NGRAM) + 1):
                    rolling = rolling * BASE + np.uint64(tokens[start + NGRAM - 1])
                    hashes[count], owners[count] = mixed(rolling), document
                    count, rolling = count + 1, rolling - np.uint64(tokens[start]) * _LEAVING
    return count


@lean_kernel
def _without_repeats(documents: UInt32s, ngrams: UInt32s, last_seen: UInt32s) -> int:
    """Moves each document's first hit of each n-gram to the front, and returns their count."""
    count = 0
    for hit in range(len(documents)):
        if last_seen[ngrams[hit]] != documents[hit] + 1:
            last_seen[ngrams[hit]] = documents[hit] + 1
            documents[count], ngrams[count] = documents[hit], ngrams[hit]
            count += 1
    return count
