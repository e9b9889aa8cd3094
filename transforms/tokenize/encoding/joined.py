"""Many short texts, or many short lists of ids, stored end to end so that none needs a Python object."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from maskmill.transforms.numeric.arrays import Bytes, Int64s, Tokens, UInt32s, bounds_of, lengths_of
from maskmill.transforms.numeric.compiled import copy_bytes, helper, lean_kernel, signed

#: Kernels read many bytes at a time, so up to this many past a text's end.
PADDING = 64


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
            sizes = lengths_of(texts)
        joined = b"".join([*texts, bytes(PADDING)])
        return cls(np.frombuffer(joined, np.uint8), bounds_of(sizes).astype(np.uint32))

    @property
    def size(self) -> int:
        return int(self.bounds[-1])

    def distinct(self, places: Int64s) -> tuple["JoinedTexts", Int64s]:
        """The distinct texts at these places, and for each place the number of its text among them."""
        buffers = [None, pa.py_buffer(self.bounds), pa.py_buffer(self.utf8)]
        texts = pa.Array.from_buffers(pa.binary(), len(self.bounds) - 1, buffers)
        found = texts.take(places).dictionary_encode()
        _, offsets, utf8 = found.dictionary.buffers()
        sizes: Int64s = np.diff(np.frombuffer(offsets, np.int32, len(found.dictionary) + 1)).astype(np.int64)
        return JoinedTexts.join([utf8], sizes), np.asarray(found.indices, np.int64)


class IdLists(NamedTuple):
    """List i is `ids[bounds[i]:bounds[i + 1]]`."""

    ids: Tokens
    bounds: UInt32s

    def replaced(self, places: Int64s, source: "IdLists", numbers: Int64s, firsts: UInt32s) -> "IdLists":
        """Puts list `numbers[i]` of `source` at `places[i]`, and joins the lists from each of `firsts` to the next."""
        old_starts, old_stops = self.bounds[places], self.bounds[places + 1]
        new_starts, new_stops = source.bounds[numbers], source.bounds[numbers + 1]
        growth = bounds_of((new_stops - new_starts).astype(np.int64) - (old_stops - old_starts))
        ids = np.empty(int(self.bounds[-1]) + growth[-1], self.ids.dtype)
        old, new, result = (values.view(np.uint8) for values in (self.ids, source.ids, ids))
        _splice(old, old_starts, old_stops, new, new_starts, new_stops, ids.itemsize, result)
        return IdLists(ids, (self.bounds[firsts] + growth[places.searchsorted(firsts)]).astype(np.uint32))


@helper
def character_at(utf8: Bytes, at: int) -> tuple[int, int]:
    """The code point that starts at a position of valid UTF-8, and its size in bytes."""
    code, size = signed(utf8[np.uint64(at)]), 1
    if code >= 0xC0:
        size = 2 + (code >= 0xE0) + (code >= 0xF0)
        code &= 0x7F >> size
        for following in range(at + 1, at + size):
            code = code << 6 | utf8[np.uint64(following)] & 0x3F
    return code, size


@lean_kernel
def _splice(
    old: Bytes,
    old_starts: UInt32s,
    old_stops: UInt32s,
    new: Bytes,
    new_starts: UInt32s,
    new_stops: UInt32s,
    id_size: int,
    result: Bytes,
) -> None:
    filled = at = 0
    for i in range(len(old_starts)):
        kept, added = old_starts[i] * id_size - at, (signed(new_stops[i]) - new_starts[i]) * id_size
        copy_bytes(result, filled, old, at, kept)
        copy_bytes(result, filled + kept, new, new_starts[i] * id_size, added)
        filled, at = filled + kept + added, old_stops[i] * id_size
    copy_bytes(result, filled, old, at, len(result) - filled)
