"""Draws sentence pairs by BERT's recipe, or ALBERT's for sentence order (docs/pairs.md)."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from maskmill.schemas.config import Config
from maskmill.transforms.numeric.arrays import Int64s, UInt64s, bounds_of
from maskmill.transforms.numeric.compiled import helper, lean_kernel
from maskmill.transforms.numeric.draws import below, count_ones, draw, fraction
from maskmill.transforms.tokenize.blocks import column, differs_from_previous, ragged_column

# The columns of a table of pairs. Starts count tokens from the block's first.
COPY, A_START, A_LENGTH, B_START, B_LENGTH, LABEL, TRUNCATED = range(7)


class Sentences(NamedTuple):
    """A block's sentences, and its pieces grouped by document."""

    token_bounds: Int64s  # [sentence + 1]
    piece_bounds: Int64s  # [piece + 1], in sentences
    document_of: Int64s  # [piece]
    by_document: Int64s  # [piece]: the pieces in order of document
    document_bounds: Int64s  # [document + 1], in `by_document`


def index_sentences(block: pa.RecordBatch) -> Sentences:
    lengths, piece_bounds = ragged_column(block, "sentence_lengths", np.uint32)
    identity = [column(block, "identity_low"), column(block, "identity_high")]
    by_document = np.lexsort(identity)
    is_first = differs_from_previous([half[by_document] for half in identity])
    document_of = np.empty(len(block), np.int64)
    document_of[by_document] = np.cumsum(is_first) - 1
    document_bounds = np.append(np.flatnonzero(is_first), len(block))
    return Sentences(bounds_of(lengths), piece_bounds, document_of, by_document, document_bounds)


def draw_pairs(sentences: Sentences, pieces: Int64s, keys: UInt64s, room: int, config: Config) -> Int64s:
    """[pair, 7]: the pairs of each listed copy of a piece, at most `room` tokens each. `keys` seed the copies."""
    if len(sentences.document_bounds) < 3:
        raise ValueError("a random B needs a second document")
    most = (sentences.piece_bounds[pieces + 1] - sentences.piece_bounds[pieces]).sum()
    pairs, is_sop = np.empty((most, 7), np.int64), config.objective == "sop"
    return pairs[: _draw_pairs(sentences, pieces, keys, room, config.short_seq_prob, is_sop, pairs)]


@lean_kernel
def _draw_pairs(
    sentences: Sentences,
    pieces: Int64s,
    keys: UInt64s,
    room: int,
    short_seq_prob: float,
    is_sop: bool,
    pairs: Int64s,
) -> int:
    token_bounds, piece_bounds, document_of, by_document, document_bounds = sentences
    made = 0
    for copy in range(len(pieces)):
        piece = pieces[copy]
        target = room
        if fraction(draw(keys[copy], 0)) < short_seq_prob:
            target = 2 + below(draw(keys[copy], 1), room - 1)
        first, end = piece_bounds[piece], piece_bounds[piece + 1]
        while first < end:
            key = draw(keys[copy], 2 + first - piece_bounds[piece])
            gathered = _gather(token_bounds, first, end, target)
            a_end = first + 1 + below(draw(key, 0), max(1, gathered - first - 1))
            a_start, a_length = token_bounds[first], token_bounds[a_end] - token_bounds[first]
            heads = fraction(draw(key, 1)) < 0.5
            is_random = a_end == gathered or (heads and not is_sop)
            if is_random:
                other = below(draw(key, 2), len(document_bounds) - 2)
                other += other >= document_of[piece]
                choices = document_bounds[other + 1] - document_bounds[other]
                donor = by_document[document_bounds[other] + below(draw(key, 3), choices)]
                donor_first, donor_end = piece_bounds[donor], piece_bounds[donor + 1]
                b_first = donor_first + below(draw(key, 4), donor_end - donor_first)
                b_end = _gather(token_bounds, b_first, donor_end, target - a_length)
                first = a_end
            else:
                b_first, b_end = a_end, gathered
                first = gathered
            b_start, b_length = token_bounds[b_first], token_bounds[b_end] - token_bounds[b_first]
            if heads and not is_random:
                a_start, a_length, b_start, b_length = b_start, b_length, a_start, a_length

            # What dropping one token at a time from the longer (B on a tie) comes to.
            a_kept = min(a_length, max(room - b_length, (room + 1) // 2))
            b_kept = min(b_length, room - a_kept)
            pairs[made, COPY] = copy
            pairs[made, A_START] = a_start + _count_heads(draw(key, 5), a_length - a_kept)
            pairs[made, A_LENGTH] = a_kept
            pairs[made, B_START] = b_start + _count_heads(draw(key, 6), b_length - b_kept)
            pairs[made, B_LENGTH] = b_kept
            pairs[made, LABEL] = is_random or heads
            pairs[made, TRUNCATED] = a_length - a_kept + (0 if is_random else b_length - b_kept)
            made += 1
    return made


@helper
def _gather(token_bounds: Int64s, first: int, end: int, target: int) -> int:
    """Where a run of sentences ends once it reaches `target` tokens. It takes one at least."""
    stop = first + 1
    while stop < end and token_bounds[stop] - token_bounds[first] < target:
        stop += 1
    return stop


@helper
def _count_heads(key: np.uint64, tosses: int) -> int:
    heads = 0
    for done in range(0, tosses, 64):
        heads += count_ones(draw(key, done) >> np.uint64(max(0, done + 64 - tosses)))
    return heads
