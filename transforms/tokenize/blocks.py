"""Blocks: the tokenized pieces of many documents in one record batch, as they cross the shuffle.

A piece is what the shuffle moves as a whole: one sequence's text for `mlm`, and a run of sentences for pairs.
Its key is a seeded hash of its document and its number, with the top bit set for validation.
With --sources-by, pieces are in order of source and then key. A *full key* is both: `source * 2**64 + key`.
"""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from maskmill.transforms.numeric.arrays import Bools, Int64s, bounds_of

#: How much a worker gathers before it sorts and passes it on.
BLOCK_BYTES = 24 * 2**20
VALIDATION_BIT = 2**63
#: Each split's first and last key.
SPLIT_KEYS = {"train": (0, VALIDATION_BIT - 1), "validation": (VALIDATION_BIT, 2**64 - 1)}

SCHEMA = pa.schema(
    {
        "source": pa.uint64(),  # a hash of the value of --sources-by, or else 0
        "key": pa.uint64(),
        "identity_high": pa.uint64(),  # the document's 128-bit hash
        "identity_low": pa.uint64(),
        "number": pa.uint32(),  # of the piece in its document
        "by_lines": pa.uint8(),  # 1 where lines are the sentences: one text may come in both ways
        "offset": pa.uint32(),  # in the document, in tokens
        "copies": pa.int64(),
        # Ragged arrays as bytes, which Arrow reorders a row at a time and not a value at a time.
        "sentence_lengths": pa.large_binary(),  # uint32; empty for `mlm`
        "tokens": pa.large_binary(),
    }
)
_FIXED_BYTES = 65  # of a piece, in the columns above
_ORDER = ("source", "key", "identity_high", "identity_low", "number", "by_lines")


def make_block(columns: dict[str, Any]) -> pa.RecordBatch:
    return pa.record_batch([pa.array(columns[field.name], field.type) for field in SCHEMA], schema=SCHEMA)


def empty_block() -> pa.RecordBatch:
    return make_block({name: [] for name in SCHEMA.names})


def ragged(values: NDArray[Any], lengths: Int64s) -> pa.Array:
    buffers = [None, pa.py_buffer(bounds_of(lengths) * values.itemsize), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.large_binary(), len(lengths), buffers)


def column(block: pa.RecordBatch, name: str) -> NDArray[Any]:
    return np.asarray(block.column(name))


def ragged_column(block: pa.RecordBatch, name: str, dtype: Any) -> tuple[NDArray[Any], Int64s]:
    """A ragged column's values, as a view, and the bounds of each row in them."""
    array, size = block.column(name), np.dtype(dtype).itemsize
    if len(array) == 0:
        return np.empty(0, dtype), np.zeros(1, np.int64)
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8) // size
    return np.frombuffer(data, dtype, bounds[-1] - bounds[0], bounds[0] * size), bounds - bounds[0]


def bytes_before(block: pa.RecordBatch) -> Int64s:
    """For each piece, about how many bytes those before it take."""
    ragged_bytes = [ragged_column(block, name, np.uint8)[1][:-1] for name in ("tokens", "sentence_lengths")]
    return ragged_bytes[0] + ragged_bytes[1] + _FIXED_BYTES * np.arange(len(block))


def merge_blocks(blocks: list[pa.RecordBatch]) -> pa.RecordBatch:
    """One block in order of key, with equal pieces made one and their copies summed.

    The result depends on the pieces alone, not on their order or on how they were grouped into blocks.
    """
    return _merged(pa.concat_batches(blocks or [empty_block()]))


def _merged(block: pa.RecordBatch) -> pa.RecordBatch:
    if len(block) == 0:
        return block
    columns = [column(block, name) for name in _ORDER]
    order = np.argsort(columns[1])
    if columns[0].any():
        order = order[np.argsort(columns[0][order], kind="stable")]
    is_first = differs_from_previous([values[order] for values in columns[:2]])
    repeats = np.flatnonzero(~is_first)
    if any((values[order[repeats]] != values[order[repeats - 1]]).any() for values in columns[2:]):
        order = np.lexsort(columns[::-1])  # different pieces share a key: rare, and this is far slower
        is_first = differs_from_previous([values[order] for values in columns])
    firsts = np.flatnonzero(is_first)
    copies = np.add.reduceat(column(block, "copies")[order], firsts)
    return with_copies(block.take(order[firsts]), copies)


def differs_from_previous(columns: list[NDArray[Any]]) -> Bools:
    differs = np.zeros(len(columns[0]), np.bool_)
    differs[:1] = True
    for values in columns:
        differs[1:] |= values[1:] != values[:-1]
    return differs


def with_copies(block: pa.RecordBatch, copies: Int64s) -> pa.RecordBatch:
    return block.set_column(SCHEMA.get_field_index("copies"), "copies", pa.array(copies))


def key_range(block: pa.RecordBatch, low: int, high: int) -> pa.RecordBatch:
    """The pieces of a sorted block with full keys from `low` to `high`, both included."""
    sources, keys = column(block, "source"), column(block, "key")

    def place(full_key: int, side: Literal["left", "right"]) -> int:
        source, key = map(np.uint64, divmod(full_key, 2**64))
        start, stop = sources.searchsorted(source), sources.searchsorted(source, "right")
        return int(start + keys[start:stop].searchsorted(key, side))

    start = place(low, "left")
    return block.slice(start, place(high, "right") - start)


def encode_block(block: pa.RecordBatch) -> pa.Buffer:
    return block.serialize()


def decode_block(data: bytes | pa.Buffer) -> pa.RecordBatch:
    return pa.ipc.read_record_batch(pa.py_buffer(data) if isinstance(data, bytes) else data, SCHEMA)


class BlockMerger:
    """Gathers blocks, merging as it goes so that copies of a piece don't pile up."""

    def __init__(self, merge_bytes: int = 2**26) -> None:
        self._blocks: list[pa.RecordBatch] = []
        self._merge_at = self._merge_bytes = merge_bytes
        self.bytes = 0

    @property
    def is_full(self) -> bool:
        return self.bytes >= BLOCK_BYTES

    def add(self, block: pa.RecordBatch) -> None:
        self._blocks.append(block)
        self.bytes += block.get_total_buffer_size()
        if self.bytes > self._merge_at:
            self._blocks = [self.finish()]
            self.bytes = self._blocks[0].get_total_buffer_size()
            self._merge_at = max(self._merge_bytes, 2 * self.bytes)

    def finish(self) -> pa.RecordBatch:
        """All that was added, merged. The merger is empty afterwards."""
        blocks, self._blocks, self.bytes = self._blocks or [empty_block()], [], 0
        joined = pa.concat_batches(blocks) if len(blocks) > 1 else blocks[0]
        del blocks  # freed before sorting makes another copy
        return _merged(joined)
