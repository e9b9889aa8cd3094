"""A hash table that numbers words from 1, in the order in which they are added.

One thread may add words while others look words up, without a lock. Entries never change once written, and a
reader ignores every number past the count that it read beforehand.

A word's *head* is its first 15 bytes and its length, packed into two integers. That is the whole of most words,
so they are compared without a loop over their bytes.
"""

from typing import Any

import numpy as np

from maskmill.transforms.numeric.arrays import Bytes, Int64s, UInt32s, UInt64s
from maskmill.transforms.numeric.compiled import helper, lean_kernel, prefetch, signed
from maskmill.transforms.tokenize.encoding.joined import PADDING, JoinedTexts

_HEAD_BYTES = 15
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
# By a word's length, up to 16: which of its first 16 bytes are in its head, and the length as the last of them.
_HEAD_PARTS = np.array(
    [(_FIRST_BYTES[min(n, 8)], _FIRST_BYTES[min(max(n - 8, 0), 7)], n << 56) for n in range(17)], np.uint64
)
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CHUNK = 512
_AHEAD = 8  # words


class WordTable:
    """Has room for so many words of so many bytes in all, and checks neither. Number 0 means "not found"."""

    def __init__(self, max_words: int, max_bytes: int) -> None:
        self.count = 0
        self._slots = np.zeros(1 << (2 * max_words - 1).bit_length(), np.uint32)  # a word's number, or 0
        self._heads = np.zeros((max_words + 1, 2), np.uint64)
        self._spellings = np.empty(max_bytes + PADDING, np.uint8)
        self._spelling_bounds = np.zeros(max_words + 1, np.uint32)

    @property
    def words(self) -> JoinedTexts:
        return JoinedTexts(
            np.frombuffer(self._spellings.data.toreadonly(), np.uint8),
            self._spelling_bounds[: self.count + 1],
        )

    def find(self, words: JoinedTexts, count: int) -> UInt32s:
        """Each word's number, if it is among the table's first `count`."""
        numbers, scratch = np.empty(len(words.bounds) - 1, np.uint32), np.empty((3, _CHUNK), np.uint64)
        _find_at_first_try(_eights(words), words.bounds, self._slots, self._heads, count, scratch, numbers)
        self._search(words, np.flatnonzero(numbers == 0), count, False, numbers)
        return numbers

    def add(self, words: JoinedTexts, chosen: Int64s) -> UInt32s:
        """The numbers of the words at the places `chosen`, once those that are new have been added."""
        numbers = np.empty(len(words.bounds) - 1, np.uint32)
        self.count = self._search(words, chosen, self.count, True, numbers)
        return numbers[chosen]

    def _search(self, words: JoinedTexts, chosen: Int64s, count: int, may_add: bool, numbers: UInt32s) -> int:
        table = self._slots, self._heads, self._spellings, self._spelling_bounds
        return _search(words.utf8, _eights(words), words.bounds, chosen, *table, count, may_add, numbers)


def _eights(words: JoinedTexts) -> UInt64s:
    """The eight bytes from each position on, as one integer."""
    return np.ndarray(len(words.utf8) - 7, "<u8", words.utf8, strides=(1,))


@helper
def _head(eights: UInt64s, start: int, length: int) -> tuple[Any, Any]:
    parts = np.uint64(length if length <= _HEAD_BYTES else _HEAD_BYTES + 1)
    first, second = eights[np.uint64(start)], eights[np.uint64(start + 8)]
    return first & _HEAD_PARTS[parts, 0], second & _HEAD_PARTS[parts, 1] | _HEAD_PARTS[parts, 2]


@helper
def _hash(state: Any, more: Any) -> Any:
    state = state * _MULTIPLIER
    state = (state ^ (state >> np.uint64(32)) ^ more) * _MULTIPLIER
    state = (state ^ (state >> np.uint64(32))) * _MULTIPLIER
    return state ^ (state >> np.uint64(32))


@lean_kernel
def _find_at_first_try(
    eights: UInt64s,
    bounds: UInt32s,
    slots: UInt32s,
    heads: UInt64s,
    count: int,
    scratch: UInt64s,
    numbers: UInt32s,
) -> None:
    """Finds the short words that sit in the slot they hash to, which is nearly all.

    Each step is a loop without branches that prefetches what the next needs, as the table far exceeds the CPU's cache.
    """
    last_slot = np.uint64(len(slots) - 1)
    for chunk in range(0, len(numbers), _CHUNK):
        found, ends = numbers[chunk : chunk + _CHUNK], bounds[chunk + 1 :]
        start = signed(bounds[chunk])
        for i in range(len(found)):
            first, second = _head(eights, start, ends[i] - start)
            scratch[0, i], scratch[1, i], scratch[2, i] = first, second, _hash(first, second) & last_slot
            prefetch(slots, scratch[2, i])
            start = signed(ends[i])
        for i in range(len(found)):
            number = slots[scratch[2, i]]
            found[i] = number * (number <= count)
            prefetch(heads, 2 * number)
        for i in range(len(found)):
            number = found[i]
            is_short = scratch[1, i] < _HEAD_PARTS[_HEAD_BYTES + 1, 2]
            is_same = (heads[number, 0] == scratch[0, i]) & (heads[number, 1] == scratch[1, i])
            found[i] = number * (is_same & is_short)


@lean_kernel
def _search(
    utf8: Bytes,
    eights: UInt64s,
    bounds: UInt32s,
    chosen: Int64s,
    slots: UInt32s,
    heads: UInt64s,
    spellings: Bytes,
    spelling_bounds: UInt32s,
    count: int,
    may_add: bool,
    numbers: UInt32s,
) -> int:
    """Finds any word, by linear probing. Returns the count of words after adding."""
    for i in range(len(chosen)):
        if i + _AHEAD < len(chosen):
            start = signed(bounds[chosen[i + _AHEAD]])
            first, second = _head(eights, start, bounds[chosen[i + _AHEAD] + 1] - start)
            prefetch(slots, signed(_hash(first, second)) & (len(slots) - 1))
        if i + 3 * _AHEAD < len(chosen):
            prefetch(bounds, chosen[i + 3 * _AHEAD])
            prefetch(utf8, bounds[chosen[i + 2 * _AHEAD]])
        start = signed(bounds[chosen[i]])
        length = bounds[chosen[i] + 1] - start
        first, second = _head(eights, start, length)
        state = _hash(first, second)
        for at in range(_HEAD_BYTES, length, 8):
            state = _hash(state, eights[start + at] & _FIRST_BYTES[length - at if length - at < 8 else 8])
        slot = signed(state) & (len(slots) - 1)
        while True:
            number = signed(slots[slot])
            number *= number <= count
            if number == 0:
                break
            if heads[number, 0] == first and heads[number, 1] == second:
                if length <= _HEAD_BYTES:
                    break
                stored = spellings[spelling_bounds[number - 1] : spelling_bounds[number]]
                if _is_same(stored, utf8[start : start + length]):
                    break
            slot = (slot + 1) & (len(slots) - 1)
        if number == 0 and may_add:
            spelled = signed(spelling_bounds[count])
            for at in range(length):
                spellings[spelled + at] = utf8[start + at]
            number = count = count + 1
            heads[number, 0], heads[number, 1], spelling_bounds[number] = first, second, spelled + length
            slots[slot] = number
        numbers[chosen[i]] = number
    return count


@helper
def _is_same(one: Bytes, other: Bytes) -> bool:
    is_same = len(one) == len(other)
    for at in range(len(one) * is_same):
        is_same &= one[at] == other[at]
    return is_same
