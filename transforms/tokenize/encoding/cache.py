"""Tokenizes each distinct word once, for all threads of a process. A word lies between two cuts (cuts.py).

The cache is a hash table, far larger than the CPU's own cache. So a slot of 32 bytes holds most words whole, with their
ids, and one read from memory finds them:

    bytes 0-15   the word's *head*: its first 15 bytes and its length. A longer word mixes in a hash of the rest
    bytes 16-31  the ids, and last their size in bytes. If the word or its ids don't fit, both lie in the *overflow*,
                 and here are their place there, the ids' size, and last _IN_OVERFLOW
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from maskmill.transforms.numeric.arrays import Bytes, Int64s, UInt32s, UInt64s
from maskmill.transforms.numeric.compiled import (
    copy_bytes,
    eight_bytes,
    helper,
    lean_kernel,
    prefetch,
    signed,
)
from maskmill.transforms.tokenize.encoding.joined import PADDING, IdLists, JoinedTexts

#: When the cache is full it starts afresh; common words are back within a few MB of text. It takes up to 84 MB.
MAX_WORDS = 1_500_000
_SLOT_BITS = 21
_OVERFLOW_BYTES = 2**24
# Longer ones are mostly whole sentences in a script without spaces, which seldom come again.
_LONGEST_KEPT_WORD = 96
_FITTING_BYTES = 15
_IN_OVERFLOW = 255
_LAST_BYTE = np.uint64(56)
_FIRST_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)
# By a word's length: which of its first 8 bytes, and of the next 8, are in its head.
_HEAD_MASKS = np.array([(_FIRST_BYTES[min(n, 8)], _FIRST_BYTES[max(n - 8, 0)]) for n in range(16)])
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CHUNK = 256  # words whose slots are prefetched together


class WordCache:
    """Threads take turns at the table, and tokenize new words side by side."""

    def __init__(self, encode_words: Callable[[JoinedTexts], IdLists], dtype: Any) -> None:
        self._encode_words, self._dtype = encode_words, np.dtype(dtype)
        memory = np.zeros(4 * 2**_SLOT_BITS + 4, np.uint64)
        self._slots = memory[-memory.ctypes.data % 32 // 8 :]  # so that none straddles two cache lines
        self._overflow = np.empty(_OVERFLOW_BYTES + PADDING, np.uint8)
        self._used = np.zeros(2, np.int64)  # slots, and bytes of the overflow
        self._heads = np.empty((3, _CHUNK), np.uint64)
        self._lock = threading.Lock()

    def encode(self, words: JoinedTexts, first_words: UInt32s) -> IdLists:
        """The ids of each text, which is the words from one of `first_words` to the next."""
        count, size = len(words.bounds) - 1, self._dtype.itemsize
        ids = np.empty(16 * count + size * words.size, np.uint8)
        bounds, missing = np.empty_like(words.bounds), np.empty(count, np.int64)
        table = self._slots, self._overflow, self._heads
        with self._lock:
            misses = _look_up(words.utf8, words.bounds, *table, size // 2, ids, bounds, missing)
        missing = missing[:misses]
        new_words, numbers = words.distinct(missing)
        new = self._encode_words(new_words)
        entries = new_words.utf8, new_words.bounds, new.ids.view(np.uint8), new.bounds * size, *table
        with self._lock:
            if not _store(*entries, self._used, MAX_WORDS):
                self._slots[:] = 0
                self._used[:] = 0
        return IdLists(ids.view(self._dtype), bounds).replaced(missing, new, numbers, first_words)


@lean_kernel
def _look_up(
    utf8: Bytes,
    bounds: UInt32s,
    slots: UInt64s,
    overflow: Bytes,
    heads: UInt64s,
    id_shift: int,  # an id has 2**id_shift bytes
    ids: Bytes,
    id_bounds: UInt32s,
    missing: Int64s,
) -> int:
    """Gives each word its ids, or else lists it as missing. Returns the count of those."""
    count = len(bounds) - 1
    id_bounds[0] = filled = misses = 0
    for chunk in range(0, count, _CHUNK):
        for i in range(_prefetch_chunk(utf8, bounds, chunk, slots, heads)):
            first, second, slot = heads[0, i], heads[1, i], heads[2, i]
            word, size = chunk + i, signed(slots[slot + np.uint64(3)] >> _LAST_BYTE)
            if (slots[slot] != first) | (slots[slot + np.uint64(1)] != second) | (size == _IN_OVERFLOW):
                start = signed(bounds[word])
                slot = np.uint64(_search(utf8, start, first, second, signed(slot), slots, overflow))
                size = signed(slots[slot + np.uint64(3)] >> _LAST_BYTE)
                is_found = slots[slot + np.uint64(1)] != 0
                if size == _IN_OVERFLOW:
                    size = signed(slots[slot + np.uint64(3)] & _FIRST_BYTES[7])
                    is_found = filled + size + 16 * (count - word) <= len(ids)  # or it is tokenized again
                    if is_found:
                        at = signed(slots[slot + np.uint64(2)]) + signed(second >> _LAST_BYTE)
                        copy_bytes(ids, filled, overflow, at, size)
                        filled += size
                    size = 0
                missing[misses] = word
                misses += not is_found
            copy_bytes(ids, filled, slots, 8 * signed(slot) + 16, 16)  # a fixed size takes one instruction
            filled += size
            id_bounds[np.uint64(word + 1)] = filled >> id_shift
    return misses


@lean_kernel
def _store(
    utf8: Bytes,
    bounds: UInt32s,
    ids: Bytes,
    id_bounds: UInt32s,  # in bytes
    slots: UInt64s,
    overflow: Bytes,
    heads: UInt64s,
    used: Int64s,
    max_words: int,
) -> bool:
    """Adds the words that no other thread has added meanwhile. False if the table is full."""
    for chunk in range(0, len(bounds) - 1, _CHUNK):
        for i in range(_prefetch_chunk(utf8, bounds, chunk, slots, heads)):
            start, at = signed(bounds[chunk + i]), signed(id_bounds[chunk + i])
            length, size = bounds[chunk + i + 1] - start, id_bounds[chunk + i + 1] - at
            if length > _LONGEST_KEPT_WORD:
                continue
            if used[0] >= max_words or used[1] + length + size > len(overflow) - PADDING:
                return False
            first, second = heads[0, i], heads[1, i]
            slot = _search(utf8, start, first, second, signed(heads[2, i]), slots, overflow)
            if slots[slot + 1]:
                continue
            slots[slot], slots[slot + 1] = first, second
            used[0] += 1
            if length <= _FITTING_BYTES and size <= _FITTING_BYTES:
                slots[slot + 3] = np.uint64(size) << _LAST_BYTE
                copy_bytes(slots, 8 * slot + 16, ids, at, size)
            else:
                slots[slot + 2] = used[1]
                slots[slot + 3] = np.uint64(_IN_OVERFLOW) << _LAST_BYTE | np.uint64(size)
                copy_bytes(overflow, used[1], utf8, start, length)
                copy_bytes(overflow, used[1] + length, ids, at, size)
                used[1] += length + size
    return True


@helper
def _prefetch_chunk(utf8: Bytes, bounds: UInt32s, chunk: int, slots: UInt64s, heads: UInt64s) -> int:
    """Writes down each word's head and the slot where its search starts. Returns the count of words."""
    count = len(bounds) - 1 - chunk if len(bounds) - 1 - chunk < _CHUNK else _CHUNK
    for i in range(count):
        start = signed(bounds[np.uint64(chunk + i)])
        length = bounds[np.uint64(chunk + i + 1)] - start
        first, second = eight_bytes(utf8, start), eight_bytes(utf8, start + 8)
        if length <= _FITTING_BYTES:
            first &= _HEAD_MASKS[np.uint64(length), 0]
            second &= _HEAD_MASKS[np.uint64(length), 1]
        else:
            second &= _FIRST_BYTES[7]
            if length > _LONGEST_KEPT_WORD:
                length = _LONGEST_KEPT_WORD + 1  # which no stored word has
            for at in range(_FITTING_BYTES, length, 8):
                first = _mix(first, eight_bytes(utf8, start + (at if at < length - 8 else length - 8)))
        second |= np.uint64(length) << _LAST_BYTE
        slot = _mix(first, second) >> np.uint64(64 - _SLOT_BITS) << np.uint64(2)
        heads[0, i], heads[1, i], heads[2, i] = first, second, slot
        prefetch(slots, slot)
    return count


@helper
def _mix(state: Any, more: Any) -> Any:
    state = state * _MULTIPLIER
    return (state ^ (state >> np.uint64(32)) ^ more) * _MULTIPLIER


@helper
def _search(
    utf8: Bytes, start: int, first: Any, second: Any, slot: int, slots: UInt64s, overflow: Bytes
) -> int:
    """The slot of a word with this head, by linear probing, or else a free one."""
    length = signed(second >> _LAST_BYTE)
    while slots[np.uint64(slot + 1)]:
        if slots[np.uint64(slot)] == first and slots[np.uint64(slot + 1)] == second:
            if length <= _FITTING_BYTES:
                break
            stored = signed(slots[np.uint64(slot + 2)])
            differs = eight_bytes(overflow, stored + length - 8) ^ eight_bytes(utf8, start + length - 8)
            for at in range(0, length - 8, 8):
                differs |= eight_bytes(overflow, stored + at) ^ eight_bytes(utf8, start + at)
            if not differs:
                break
        slot = (slot + 4) & ((4 << _SLOT_BITS) - 1)
    return slot
