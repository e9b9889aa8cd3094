"""Rows as views into a record batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

NO_LABEL = -100
Array = NDArray[Any]
Integers = NDArray[np.int64]
#: The values of `Example`'s fields for many rows; `mlm` has None for the pair columns.
Columns = tuple[Any, ...]
#: A row lies in its columns within six int32 bounds: the start and end of its tokens, of its sequences and
#: of its predictions. This says which pair of bounds cuts each column.
SPAN_OF_COLUMN = (0, 1, 2, 2, 1, 1, 1)
BOUNDS_BYTES = 24


class Example(NamedTuple):
    """A row with one of its masks. The arrays are the stored columns (docs/format.md).

    It is no dict because `Trainer` strips from a dict the keys that the model's `forward` doesn't name.
    """

    input_ids: Array
    sequence_lengths: Array
    masked_lm_positions: Array
    masked_lm_replacements: Array
    first_lengths: Array | None = None
    next_sentence_labels: Array | None = None
    document_ids: Array | None = None
    origin: Any = None  # what `Collator` must know of the row's dataset
    number: int = 0  # its index there, which seeds a drawn mask


class RowViews:
    """One record batch, from its raw buffers: `to_numpy` is slower, and imports pandas if it can."""

    def __init__(self, batch: pa.RecordBatch, token: DTypeLike, *, pairs: bool) -> None:
        def parts(column: str, dtype: DTypeLike) -> list[Array]:
            """The offsets of each level of lists, then the values. Between them lie unused null bitmaps."""
            *offsets, values = batch.column(column).buffers()[1::2]
            edges = [np.frombuffer(ends or b"", np.int32) for ends in offsets]
            return [*edges, np.frombuffer(values or b"", dtype)]

        self.batch = batch
        self._token_edges, tokens = parts("input_ids", token)
        self._sequence_edges, lengths = parts("sequence_lengths", np.uint16)
        self._mask_edges, self._position_edges, positions = parts("masked_lm_positions", np.uint16)
        columns = [tokens, lengths, positions, parts("masked_lm_replacements", token)[-1]]
        pair_columns = ("first_lengths", np.uint16), ("next_sentence_labels", np.uint8)
        self._arrays: Columns = (
            *columns,
            *(parts(*column)[-1] if pairs else None for column in pair_columns),
            parts("document_ids", np.int64)[-1],
        )
        # Memoryviews slice and join faster than arrays.
        self.columns: Columns = tuple(None if array is None else array.data for array in self._arrays)

    @property
    def document_ids(self) -> Integers:
        ids: Integers = self._arrays[-1][: self._sequence_edges[len(self.batch)]]
        return ids

    def holds(self, *, rows: int, masks: int, width: int) -> bool:
        """Whether there are so many rows, with so many masks each and at most `width` tokens."""
        return bool(
            rows == len(self.batch)
            and (self._mask_edges[: rows + 1] == np.arange(rows + 1) * masks).all()
            and (self._token_edges[1 : rows + 1] - self._token_edges[:rows]).max() <= width
        )

    def bounds(self, rows: NDArray[np.int64], mask: int | None) -> NDArray[np.int32]:
        """[rows, 6]: the bounds of these rows with one of their masks, or with none."""
        spans = [(self._token_edges, rows), (self._sequence_edges, rows)]
        if mask is not None:
            spans.append((self._position_edges, self._mask_edges[rows] + mask))
        bounds = np.zeros((6, len(rows)), np.int32)
        bounds[: 2 * len(spans)] = [edges[side:].take(at) for edges, at in spans for side in (0, 1)]
        return bounds.T

    def example(self, row: int, mask: int | None, origin: Any, number: int) -> Example:
        """A copy, as a view would keep the whole record batch."""
        tokens, sequences = self._token_edges.data, self._sequence_edges.data  # these index faster
        spans = [slice(tokens[row], tokens[row + 1]), slice(sequences[row], sequences[row + 1]), slice(0)]
        if mask is not None:
            at, positions = self._mask_edges.data[row] + mask, self._position_edges.data
            spans[2] = slice(positions[at], positions[at + 1])
        cut = zip(self._arrays, SPAN_OF_COLUMN, strict=True)
        return Example._make([*[c if c is None else c[spans[s]].copy() for c, s in cut], origin, number])


def is_among(ids: Integers, ascending: Integers) -> NDArray[np.bool_]:
    """Unlike `np.isin`, it doesn't sort the long list again."""
    found: NDArray[np.bool_] = ascending.take(ascending.searchsorted(ids), mode="clip") == ids
    return found


def copy_rows(columns: Columns, bounds: NDArray[np.int32]) -> tuple[Columns, NDArray[np.int32]]:
    """The rows within these bounds as columns of their own, so that the record batch can be freed."""
    spans = [list(map(slice, *bounds[:, at : at + 2].T.tolist())) for at in (0, 2, 4)]
    copies = tuple(
        None
        if column is None
        else memoryview(b"".join(map(column.__getitem__, spans[span]))).cast(column.format)
        for column, span in zip(columns, SPAN_OF_COLUMN, strict=True)
    )
    lengths = bounds[:, 1::2] - bounds[:, ::2]
    ends = lengths.cumsum(0, dtype=np.int32)
    return copies, np.stack([ends - lengths, ends], axis=2).reshape(-1, 6)


def example_bounds(examples: Sequence[Example]) -> NDArray[np.int32]:
    """The bounds of examples that serve as their own columns."""
    return np.array([(0, len(e[0]), 0, len(e[1]), 0, len(e[2])) for e in examples], np.int32)
