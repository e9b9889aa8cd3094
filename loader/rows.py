"""Examples as views into a record batch."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class Example(NamedTuple):
    """A row with one of its masks. The fields are the stored columns (docs/format.md).

    It is no dict because `Trainer` strips from a dict the keys that the model's `forward` doesn't name.
    """

    input_ids: NDArray[Any]
    sequence_lengths: NDArray[Any]
    masked_lm_positions: NDArray[Any]
    masked_lm_replacements: NDArray[Any]
    first_lengths: NDArray[Any] | None = None
    next_sentence_labels: NDArray[Any] | None = None


class Rows:
    """One record batch. Offsets are memoryviews, which index several times faster than arrays."""

    def __init__(self, batch: pa.RecordBatch, *, pairs: bool) -> None:
        tokens, lengths = batch["input_ids"], batch["sequence_lengths"]
        masks, replacements = batch["masked_lm_positions"], batch["masked_lm_replacements"]
        self._token_edges, self._tokens = _edges(tokens), tokens.values.to_numpy()
        self._sequence_edges, self._lengths = _edges(lengths), lengths.values.to_numpy()
        self._mask_edges, self._position_edges = _edges(masks), _edges(masks.values)
        self._positions = masks.values.values.to_numpy()
        self._replacements = replacements.values.values.to_numpy()
        self._pairs = pairs
        if pairs:
            self._first_lengths = batch["first_lengths"].values.to_numpy()
            self._pair_labels = batch["next_sentence_labels"].values.to_numpy()

    def holds(self, *, rows: int, masks: int, width: int) -> bool:
        """Whether there are so many rows, with so many masks each and at most `width` tokens."""
        has_masks = np.array_equal(self._mask_edges, np.arange(rows + 1) * masks)
        return has_masks and bool(np.diff(self._token_edges).max() <= width)

    def example(self, row: int, mask: int) -> Example:
        mask += self._mask_edges[row]
        predictions = slice(self._position_edges[mask], self._position_edges[mask + 1])
        sequences = slice(self._sequence_edges[row], self._sequence_edges[row + 1])
        return Example(
            self._tokens[self._token_edges[row] : self._token_edges[row + 1]],
            self._lengths[sequences],
            self._positions[predictions],
            self._replacements[predictions],
            self._first_lengths[sequences] if self._pairs else None,
            self._pair_labels[sequences] if self._pairs else None,
        )


def _edges(lists: pa.ListArray) -> memoryview:
    return memoryview(lists.offsets.to_numpy())
