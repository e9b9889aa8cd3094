"""Three pre-tokenizers, for normalised words: they split each into the *parts* that the model sees one by one."""

from typing import NamedTuple

import numpy as np

from maskmill.transforms.numeric.arrays import Bytes, Int64s, UInt32s
from maskmill.transforms.numeric.compiled import helper, lean_kernel, signed
from maskmill.transforms.tokenize.encoding.characters import OTHER, SPACE, Normalised

BERT, BYTE_LEVEL, METASPACE = range(3)
_APOSTROPHE = ord("'")
_S, _T, _M, _D, _R, _V, _L, _E = b"stmdrvle"


class Parts(NamedTuple):
    """Part i is `codes[starts[i]:stops[i]]`, and never empty."""

    codes: UInt32s
    starts: Int64s
    stops: Int64s


def split(words: Normalised, style: int, *, drops_spaces: bool) -> tuple[Parts, UInt32s]:
    """The parts of all words, and the number of each word's first part followed by the count of parts."""
    starts, stops = np.empty((2, int(words.bounds[-1]) + 1), np.int64)
    first_parts = np.empty_like(words.bounds)
    count = _split(*words, style, drops_spaces, starts, stops, first_parts)
    return Parts(words.codes, starts[:count], stops[:count]), first_parts


@lean_kernel
def _split(
    codes: UInt32s,
    classes: Bytes,
    bounds: UInt32s,
    style: int,
    drops_spaces: bool,
    starts: Int64s,
    stops: Int64s,
    first_parts: UInt32s,
) -> int:
    first_parts[0] = count = 0
    for word in range(len(bounds) - 1):
        at, end = signed(bounds[word]), signed(bounds[word + 1])
        while at < end:
            if style == BERT:
                stop = _bert_stop(classes, at, end)
            elif style == BYTE_LEVEL:
                stop = _byte_level_stop(codes, classes, at, end)
            else:
                stop = _metaspace_stop(classes, at, end)
            starts[count], stops[count] = at, stop
            count += not (drops_spaces and classes[stop - 1] == SPACE)
            at = stop
        first_parts[word + 1] = count
    return count


@helper
def _bert_stop(classes: Bytes, at: int, end: int) -> int:
    """One punctuation mark, or a run of letters, or of whitespace."""
    stop = at + 1
    while stop < end and classes[stop] == classes[at] and classes[at] != OTHER:
        stop += 1
    return stop


@helper
def _byte_level_stop(codes: UInt32s, classes: Bytes, at: int, end: int) -> int:
    r"""GPT-2's pattern: 's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""
    if codes[at] == _APOSTROPHE and at + 1 < end:
        first, second = codes[at + 1], codes[at + 2] if at + 2 < end else 0
        if (first == _S) | (first == _T) | (first == _M) | (first == _D):
            return at + 2
        if ((first == _R) | (first == _V)) & (second == _E) | (first == _L) & (second == _L):
            return at + 3
    run_class = classes[at + 1] if codes[at] == 0x20 and at + 1 < end else classes[at]
    stop = at + 1
    while stop < end and classes[stop] == run_class:
        stop += 1
    leaves_last_space = run_class == SPACE and at + 1 < stop < end
    return stop - leaves_last_space


@helper
def _metaspace_stop(classes: Bytes, at: int, end: int) -> int:
    """Up to the next ▁."""
    stop = at + 1
    while stop < end and classes[stop] != SPACE:
        stop += 1
    return stop
