"""Many short texts, or many short lists of ids, stored end to end so that none needs a Python object."""

from typing import NamedTuple

import numpy as np

from maskmill.transforms.numeric.arrays import Bools, Bytes, Int64s, UInt32s, bounds_of
from maskmill.transforms.numeric.compiled import lean_kernel, prefetch, signed

#: Kernels read a word's bytes eight at a time, so up to this many past its end.
PADDING = 16
_IDS_AT_ONCE = 4
_AHEAD = 24  # lists


class JoinedTexts(NamedTuple):
    """Text i is `utf8[bounds[i]:bounds[i + 1]]`. At least PADDING more bytes follow the last.

    `utf8` is read-only, so that kernels are compiled for one kind of array.
    """

    utf8: Bytes
    bounds: UInt32s

    @classmethod
    def join(cls, texts: list[bytes], sizes: Int64s | None = None) -> "JoinedTexts":
        """`sizes` are the lengths of the texts, or of the parts into which they are to be cut."""
        if sizes is None:
            sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        joined = b"".join([*texts, bytes(PADDING)])
        return cls(np.frombuffer(joined, np.uint8), bounds_of(sizes).astype(np.uint32))

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    def where(self, keep: Bools) -> "JoinedTexts":
        sizes = np.diff(self.bounds)
        kept = self.utf8[: self.size][np.repeat(keep, sizes)]
        return JoinedTexts.join([kept.tobytes()], sizes[keep])


class IdLists(NamedTuple):
    """List i is `ids[bounds[i]:bounds[i + 1]]`."""

    ids: UInt32s
    bounds: UInt32s


NO_LISTS = IdLists(np.empty(0, np.uint32), np.zeros(1, np.uint32))


def gather(numbers: UInt32s, first: IdLists, second: IdLists = NO_LISTS) -> IdLists:
    """The lists with these numbers. Those of `second` are numbered on from the last of `first`."""
    bounds, room = np.empty(len(numbers) + 1, np.uint32), 4 * len(numbers)
    while True:
        ids = np.empty(room + _IDS_AT_ONCE, np.uint32)
        needed = _gather(numbers, *first, *second, ids, bounds)
        if needed <= room:
            return IdLists(ids[:needed], bounds)
        room = needed


@lean_kernel
def _gather(
    numbers: UInt32s,
    first_ids: UInt32s,
    first_bounds: UInt32s,
    second_ids: UInt32s,
    second_bounds: UInt32s,
    ids: UInt32s,
    bounds: UInt32s,
) -> int:
    """Returns how many ids the lists have, even if `ids` had no room for all."""
    in_first = len(first_bounds) - 1
    bounds[0] = filled = 0
    for i in range(len(numbers)):
        if i + 2 * _AHEAD < len(numbers):
            prefetch(first_bounds, numbers[np.uint64(i + 2 * _AHEAD)])
            soon = numbers[np.uint64(i + _AHEAD)]
            prefetch(first_ids, first_bounds[np.uint64(soon * (soon < in_first))])
        number, source, source_bounds = signed(numbers[i]), first_ids, first_bounds
        if number >= in_first:
            number, source, source_bounds = number - in_first, second_ids, second_bounds
        start = signed(source_bounds[np.uint64(number)])
        length = signed(source_bounds[np.uint64(number + 1)]) - start
        if filled + length + _IDS_AT_ONCE <= len(ids):
            if length <= _IDS_AT_ONCE and start + _IDS_AT_ONCE <= len(source):
                # Copying too many is quicker than a loop whose end the processor would mispredict.
                for j in range(_IDS_AT_ONCE):
                    ids[np.uint64(filled + j)] = source[np.uint64(start + j)]
            else:
                for j in range(length):
                    ids[filled + j] = source[start + j]
        filled += length
        bounds[i + 1] = filled
    return filled
