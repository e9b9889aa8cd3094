"""Finds what can be masked in some rows: their text tokens, the words that those make, and their weights."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskmill.transforms.numeric.arrays import Bools, Bytes, Floats, Int64s, Tokens
from maskmill.transforms.numeric.compiled import lean_kernel, signed
from maskmill.transforms.tokenize.word_starts import starts_word


class RowTokens(NamedTuple):
    """Rows of sequences, which may lie anywhere in one array."""

    tokens: Tokens  # writable, or the kernels are compiled once more
    row_starts: Int64s  # [row], in `tokens`
    sequence_counts: Int64s  # [row]
    sequence_lengths: Int64s  # [sequence]


class TextTokens(NamedTuple):
    """Where the tokens that are not special lie. The last five fields are empty unless they are needed."""

    row_bounds: Int64s  # [sequence, 2]: where its row starts and ends in the rows' tokens
    positions: NDArray[np.uint16]  # [text token], in its row
    bounds: Int64s  # [sequence + 1], in text tokens
    #: Sequence s has `word_bounds[first_words[s]:first_words[s + 1]]`: where each word starts in its text, and the end.
    word_bounds: Int64s
    first_words: Int64s  # [sequence + 1]
    b_words: Int64s  # [sequence]: the first word of a pair's B, or 0
    weights: Floats  # [text token]: its own or, if words are needed, its word's
    is_weighted: Bools  # [sequence]: whether any weight differs from 1


def find_text(
    rows: RowTokens, is_text: Bools, word_flags: Bytes | None, weights: Floats | None
) -> TextTokens:
    tokens, sequences = len(rows.tokens), len(rows.sequence_lengths)
    has_words, has_weights = word_flags is not None, weights is not None
    text = TextTokens(
        np.empty((sequences, 2), np.int64),
        np.empty(tokens, np.uint16),
        np.zeros(sequences + 1, np.int64),
        np.empty((tokens + sequences) * has_words, np.int64),
        np.zeros((sequences + 1) * has_words, np.int64),
        np.zeros(sequences * has_words, np.int64),
        np.empty(tokens * has_weights),
        np.zeros(sequences * has_weights, np.bool_),
    )
    _find_text(rows, is_text, text)
    if word_flags is not None:
        _find_words(rows.tokens, word_flags, text)
    if weights is not None:
        _find_weights(rows.tokens, weights, text)
    return text


@lean_kernel
def _find_text(rows: RowTokens, is_text: Bools, text: TextTokens) -> None:
    found = first = 0
    for row in range(len(rows.row_starts)):
        tokens, end, last = rows.tokens[rows.row_starts[row] :], 0, first + rows.sequence_counts[row]
        for sequence in range(first, last):
            start, end = end, end + rows.sequence_lengths[sequence]
            for position in range(start, end):
                if is_text[tokens[np.uint64(position)]]:
                    text.positions[np.uint64(found)] = position
                    found += 1
            text.bounds[sequence + 1] = found
        for sequence in range(first, last):
            text.row_bounds[sequence, 0] = rows.row_starts[row]
            text.row_bounds[sequence, 1] = rows.row_starts[row] + end
        first = last


@lean_kernel
def _find_words(tokens: Tokens, word_flags: Bytes, text: TextTokens) -> None:
    found = 0
    for sequence in range(len(text.bounds) - 1):
        first, end = text.bounds[sequence], text.bounds[sequence + 1]
        row = tokens[text.row_bounds[sequence, 0] : text.row_bounds[sequence, 1]]
        for at in range(first, end):
            follows_special = at == first or text.positions[at - 1] + 1 != text.positions[at]
            if follows_special:
                text.b_words[sequence] = found - text.first_words[sequence]
            text.word_bounds[found] = at - first
            found += follows_special or starts_word(word_flags, row, signed(text.positions[at]))
        text.word_bounds[found] = end - first
        found += 1
        text.first_words[sequence + 1] = found


@lean_kernel
def _find_weights(tokens: Tokens, weights: Floats, text: TextTokens) -> None:
    for sequence in range(len(text.bounds) - 1):
        row, first = tokens[text.row_bounds[sequence, 0] :], text.bounds[sequence]
        own, is_weighted = text.weights[first : text.bounds[sequence + 1]], False
        for token in range(len(own)):
            own[token] = weights[row[text.positions[np.uint64(first + token)]]]
            is_weighted |= own[token] != 1
        text.is_weighted[sequence] = is_weighted
        if is_weighted and len(text.first_words):
            for word in range(text.first_words[sequence], text.first_words[sequence + 1] - 1):
                start, stop = text.word_bounds[word], text.word_bounds[word + 1]
                lowest = highest = own[start]
                for token in range(start + 1, stop):
                    lowest, highest = min(lowest, own[token]), max(highest, own[token])
                for token in range(start, stop):
                    own[token] = highest if lowest else 0
