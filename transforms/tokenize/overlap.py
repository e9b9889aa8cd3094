"""Finds documents that share 13 words in a row with some other text, such as a benchmark, or hold a shorter item of it.

Text is cut into *units*, lowercased and without punctuation: words, or the characters of a script without spaces. A
unit weighs 4 for a word, 2 for a Chinese or Japanese character, and 1 for one of Thai and its like.
"""

import functools
import re
import threading
import unicodedata
import weakref
from typing import NamedTuple

import numpy as np

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import Bools, Bytes, Int64s, UInt32s, UInt64s, bounds_of, lengths_of
from maskmill.transforms.numeric.compiled import lean_kernel, signed
from maskmill.transforms.numeric.draws import draw
from maskmill.transforms.numeric.hash_set import BASE, HashSet, mixed
from maskmill.transforms.read import FileSlice, read_slice
from maskmill.transforms.tokenize.encoding.joined import character_at

WORDS = 13
#: An item of fewer words, such as "None of the above", matches only a document that is nothing else.
FEWEST_WORDS = 5
#: A worker process holds 16 bytes for each unit of the other text, so about 2.1 GB at this limit.
MAX_WORDS = 2**27
_WORD_WEIGHT, _WEIGHT_BIT = 4, 24
_SPACE, _IGNORED = 0, 1
_WEIGHTS = {
    2: re.compile("[\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0002ffff]"),
    1: re.compile("[\u0e00-\u109f\u1780-\u17ff]"),  # Thai, Lao, Tibetan, Burmese and Khmer
}
_POWERS = np.array([pow(int(BASE), count, 2**64) for count in range(WORDS * _WORD_WEIGHT + 1)], np.uint64)


class _Units(NamedTuple):
    prefixes: UInt64s  # [unit + 1]: the polynomial of all units before each
    weights: Int64s  # [unit + 1]: their weight
    bounds: Int64s  # [document + 1]

    def hashes(self, starts: Int64s, counts: Int64s | int) -> UInt64s:
        """Of so many units from each start."""
        return np.asarray(mixed(self.prefixes[starts + counts] - self.prefixes[starts] * _POWERS[counts]))

    def windows(self, words: int) -> tuple[UInt64s, Int64s]:
        """The hash of each run of so many words within a document, and its first unit."""
        hashes, starts = np.empty(len(self.prefixes), np.uint64), np.empty(len(self.prefixes), np.int64)
        count = _hash_windows(self, words * _WORD_WEIGHT, _POWERS, hashes, starts)
        return hashes[:count], starts[:count]

    def light(self, words: int) -> Int64s:
        """The documents that have some units, but fewer than so many words."""
        weights = np.diff(self.weights[self.bounds])
        return np.flatnonzero((weights > 0) & (weights < words * _WORD_WEIGHT))

    def whole(self, documents: Int64s) -> UInt64s:
        return self.hashes(self.bounds[documents], np.diff(self.bounds)[documents])


class Overlap:
    def __init__(self, slices: tuple[FileSlice, ...]) -> None:
        known: list[UInt64s] = []
        openings: list[UInt64s] = []  # the first words of the short items
        self._short_lengths: set[int] = set()
        try:
            for file_slice in slices:
                for texts in read_slice(file_slice, Config(tokenizer="none"), Tally()):
                    units = _units_of(texts.documents)
                    short = units.light(WORDS)
                    known += [units.windows(WORDS)[0].copy(), units.whole(short)]
                    hashes, starts = units.windows(FEWEST_WORDS)
                    openings.append(hashes[np.isin(starts, units.bounds[short])])
                    self._short_lengths.update(np.diff(units.bounds)[short].tolist())
                    if sum(map(len, known)) > MAX_WORDS:
                        raise UsageError(
                            f"--exclude-overlap has more than {MAX_WORDS:,} words; give less text"
                        )
        except DataError as error:
            raise DataError(
                f"--exclude-overlap: {error.message} (reading options apply to the corpus only, so save this "
                "input as plain text, or as JSON Lines with a field named text)"
            ) from None
        if not any(map(len, known)):
            raise DataError(
                "--exclude-overlap: no document has a word, so none could match; check that input"
            )
        self._known, self._openings = (HashSet.of(np.concatenate(own)) for own in (known, openings))

    def matches(self, documents: list[bytes]) -> Bools:
        units, found = _units_of(documents), np.zeros(len(documents), np.bool_)
        hashes, starts = units.windows(WORDS)
        matched = [starts[self._known.find(hashes)[0]]]
        short = units.light(WORDS)
        found[short[self._known.find(units.whole(short))[0]]] = True
        if len(self._openings.hashes):
            hashes, starts = units.windows(FEWEST_WORDS)
            starts = starts[self._openings.find(hashes)[0]]
            room = units.bounds[units.bounds.searchsorted(starts, "right")] - starts
            for length in self._short_lengths:
                fitting = starts[room >= length]
                fitting = fitting[
                    units.weights[fitting + length] - units.weights[fitting] >= FEWEST_WORDS * _WORD_WEIGHT
                ]
                matched.append(fitting[self._known.find(units.hashes(fitting, length))[0]])
        found[units.bounds.searchsorted(np.concatenate(matched), "right") - 1] = True
        return found


_LOCK = threading.Lock()
_LOADED: weakref.WeakValueDictionary[tuple[FileSlice, ...], Overlap] = weakref.WeakValueDictionary()


def overlap_with(slices: tuple[FileSlice, ...]) -> Overlap:
    """The threads of a process share one."""
    with _LOCK:
        overlap = _LOADED[slices] = _LOADED.get(slices) or Overlap(slices)
        return overlap


def _units_of(documents: list[bytes]) -> _Units:
    text = np.frombuffer(b" ".join([*documents, b""]), np.uint8)
    text_bounds, most = bounds_of(lengths_of(documents) + 1), len(text) // 2 + 2
    units = _Units(np.zeros(most, np.uint64), np.zeros(most, np.int64), np.zeros_like(text_bounds))
    _hash_units(text, text_bounds, _folded_characters(), units)
    return units


@functools.cache
def _folded_characters() -> UInt32s:
    """By code point: its lowercase with any weight of its own, `_SPACE` or `_IGNORED`. Later ones stay as they are."""

    def fold(character: str) -> int:
        if character.isspace():
            return _SPACE
        return _IGNORED if unicodedata.category(character)[0] in "PSC" else ord(character.casefold()[0])

    characters = "".join(map(chr, range(0x30000)))
    folded = np.array(list(map(fold, characters)), np.uint32)
    for weight, pattern in _WEIGHTS.items():
        codes = np.array([found.start() for found in pattern.finditer(characters)])
        folded[codes[folded[codes] > _IGNORED]] |= weight << _WEIGHT_BIT
    return folded


@lean_kernel
def _hash_units(text: Bytes, text_bounds: Int64s, folded: UInt32s, units: _Units) -> None:
    """Each document must be valid UTF-8 and end with a space."""
    prefixes, weights, count, word = units.prefixes, units.weights, 0, np.uint64(0)
    for document in range(len(text_bounds) - 1):
        at, end = text_bounds[document], text_bounds[document + 1]
        while at < end:
            code, size = character_at(text, at)
            at += size
            code = signed(folded[np.uint64(code)]) if code < len(folded) else code
            weight = code >> _WEIGHT_BIT
            if code > _IGNORED and not weight:
                word = (word ^ np.uint64(code)) * BASE
            elif code != _IGNORED:
                if word:
                    prefixes[count + 1] = prefixes[count] * BASE + draw(word, 0)
                    weights[count + 1] = weights[count] + _WORD_WEIGHT
                    count, word = count + 1, np.uint64(0)
                if weight:
                    prefixes[count + 1] = prefixes[count] * BASE + draw(np.uint64(code), 1)
                    weights[count + 1] = weights[count] + weight
                    count += 1
        units.bounds[document + 1] = count


@lean_kernel
def _hash_windows(units: _Units, weight: int, powers: UInt64s, hashes: UInt64s, starts: Int64s) -> int:
    """From each unit, the fewest that reach `weight`."""
    prefixes, weights, bounds = units
    count = 0
    for document in range(len(bounds) - 1):
        stop, end = bounds[document], bounds[document + 1]
        for start in range(bounds[document], end):
            while stop < end and weights[stop] - weights[start] < weight:
                stop += 1
            if weights[stop] - weights[start] < weight:
                break
            hashes[count], starts[count] = (
                mixed(prefixes[stop] - prefixes[start] * powers[stop - start]),
                start,
            )
            count += 1
    return count
