"""A run: a file of pieces in order of key, in which any range of keys is one range of bytes.

    page | page | ... | index

A page is an encoded block. The index has each page's first full key and offset, and then the end of the last page.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from maskmill.schemas import storage
from maskmill.transforms.numeric.arrays import Int64s
from maskmill.transforms.tokenize.blocks import (
    SCHEMA,
    bytes_before,
    column,
    differs_from_previous,
    encode_block,
    key_range,
)

#: A read gets about one page more than it needs, and each page costs some 50 microseconds.
PAGE_BYTES = 2**16
# Big-endian bytes sort as the numbers do, and NumPy has no 128-bit integer.
_ENTRY = np.dtype([("key", "S16"), ("offset", "<i8")])

Index: TypeAlias = NDArray[Any]


class Run(NamedTuple):
    location: str
    size: int
    index_start: int
    checksum: str

    def read_index(self) -> Index:
        return np.frombuffer(storage.read_range(self.location, self.index_start, self.size), _ENTRY)


def write_pages(blocks: Iterable[pa.RecordBatch], write: Callable[[Any], object], offset: int = 0) -> Index:
    """Passes the pages to `write`, the first at `offset`. The blocks are sorted, and follow each other in key."""
    entries = []
    for block in filter(len, blocks):
        starts = np.flatnonzero(differs_from_previous([bytes_before(block) // PAGE_BYTES]))
        keys = np.stack([column(block, name)[starts] for name in ("source", "key")], 1).astype(">u8")
        for key, (start, stop) in zip(keys, itertools.pairwise([*starts.tolist(), len(block)]), strict=True):
            write(page := encode_block(block.slice(start, stop - start)))
            entries.append((key.tobytes(), offset))
            offset += page.size
    return np.array([*entries, (b"", offset)], _ENTRY)


def as_index_keys(ranges: Sequence[tuple[int, int]]) -> NDArray[np.bytes_]:
    return np.array([(low.to_bytes(16), high.to_bytes(16)) for low, high in ranges], "S16")


def locate(index: Index, ranges: NDArray[np.bytes_]) -> Int64s:
    """[range, 2]: where the pages that may hold its keys start and stop."""
    firsts = index["key"][:-1]
    starts = np.maximum(
        firsts.searchsorted(ranges[:, 0]) - 1, 0
    )  # the page before may end with the lowest key
    offsets: Int64s = index["offset"][np.stack([starts, firsts.searchsorted(ranges[:, 1], "right")], 1)]
    return offsets


def page_keys(index: Index) -> list[int]:
    return [int.from_bytes(key.ljust(16, b"\0")) for key in index["key"][:-1].tolist()]


def pieces_in(data: bytes | pa.Buffer, low: int, high: int) -> list[pa.RecordBatch]:
    """The pieces with full keys from `low` to `high`, in the bytes that `locate` gave for that range."""
    messages = pa.ipc.MessageReader.open_stream(pa.py_buffer(data))
    pages = [pa.ipc.read_record_batch(message, SCHEMA) for message in messages]
    return [key_range(page, low, high) if n in (0, len(pages) - 1) else page for n, page in enumerate(pages)]
