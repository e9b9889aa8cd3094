"""Rows as views into a record batch."""

import struct
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
_BOUNDS = struct.Struct("6i")


class Example(NamedTuple):
    """A row with one of its masks. The fields are the stored columns (docs/format.md).

    It is no dict because `Trainer` strips from a dict the keys that the model's `forward` doesn't name.
    """

    input_ids: Array
    sequence_lengths: Array
    masked_lm_positions: Array
    masked_lm_replacements: Array
    first_lengths: Array | None = None
    next_sentence_labels: Array | None = None


class Rows:
    """One record batch, from its raw buffers: `to_numpy` is slower, and imports pandas if it can."""

    def __init__(self, batch: pa.RecordBatch, *, token: DTypeLike, pairs: bool) -> None:
        def parts(column: str, dtype: DTypeLike) -> list[Array]:
            """The offsets of each level of lists, then the values. Between them lie unused null bitmaps."""
            *offsets, values = batch.column(column).buffers()[1::2]
            return [
                *(np.frombuffer(level, np.int32) for level in offsets),
                np.frombuffer(values or b"", dtype),
            ]

        self._rows = len(batch)
        self._token_edges, self._tokens = parts("input_ids", token)
        self._sequence_edges, self._lengths = parts("sequence_lengths", np.uint16)
        self._mask_edges, self._position_edges, self._positions = parts("masked_lm_positions", np.uint16)
        self._replacements = parts("masked_lm_replacements", token)[-1]
        self._of_pairs = (
            (parts("first_lengths", np.uint16)[-1], parts("next_sentence_labels", np.uint8)[-1])
            if pairs
            else ()
        )

    def holds(self, *, rows: int, masks: int, width: int) -> bool:
        """Whether there are so many rows, with so many masks each and at most `width` tokens."""
        return bool(
            rows == self._rows
            and (self._mask_edges[: rows + 1] == np.arange(rows + 1) * masks).all()
            and (self._token_edges[1 : rows + 1] - self._token_edges[:rows]).max() <= width
        )

    def bounds(self, rows: NDArray[np.int64], mask: int) -> bytes:
        """Where these rows' tokens, sequences and predictions start and end, side by side for `fields`."""
        masks = self._mask_edges[rows] + mask
        spans = (self._token_edges, rows), (self._sequence_edges, rows), (self._position_edges, masks)
        return np.array([edges[side:].take(at) for edges, at in spans for side in (0, 1)]).T.tobytes()

    def fields(self, bounds: bytes, index: int) -> tuple[Array, ...]:
        """`Example`'s fields; for `mlm` without the last two."""
        start, end, first, last, low, high = _BOUNDS.unpack_from(bounds, index * _BOUNDS.size)
        fields = (
            self._tokens[start:end],
            self._lengths[first:last],
            self._positions[low:high],
            self._replacements[low:high],
        )
        if self._of_pairs:
            return (*fields, self._of_pairs[0][first:last], self._of_pairs[1][first:last])
        return fields
