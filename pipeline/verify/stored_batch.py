"""A stored record batch as flat arrays, with a check that the shapes of its columns agree."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from maskmill.pipeline.verify.faults import FaultError
from maskmill.schemas.config import makes_pairs
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.shards import shard_schema
from maskmill.transforms.numeric.arrays import Bools, Int64s, bounds_of

_BY_SEQUENCE = ("document_ids", "document_offsets", "first_lengths", "next_sentence_labels")


class StoredBatch:
    """Tokens, sequences, masks and predictions are each numbered through the whole batch.

    The constructor checks only what is needed to index these arrays safely.
    """

    def __init__(
        self, stored: pa.RecordBatch, manifest: Manifest, *, file: str, first_row: int, masks_per_row: int
    ) -> None:
        self.file, self.first_row, self.rows, self.masks_per_row = file, first_row, len(stored), masks_per_row
        #: Each known column's innermost values, and the lengths of its lists from the outermost in.
        self.values: dict[str, NDArray[Any]] = {}
        self.lengths: dict[str, list[Int64s]] = {}
        for name in shard_schema(manifest.vocab_size, pairs=makes_pairs(manifest.config)).names:
            self._flatten(name, stored.column(name))

        self.ids = self.values["input_ids"]  # [token]
        self.positions = self.values["masked_lm_positions"]  # [prediction]
        self.replacements = self.values["masked_lm_replacements"]  # [prediction]
        self.sequence_lengths = self.values["sequence_lengths"].astype(np.int64)  # [sequence]
        (self.row_lengths,) = self.lengths["input_ids"]  # [row]
        (self.sequence_counts,) = self.lengths["sequence_lengths"]  # [row]
        self.mask_sizes = self.lengths["masked_lm_positions"][1]  # [mask]
        self.row_bounds = bounds_of(self.row_lengths)  # [row + 1], in tokens
        self.sequence_bounds = bounds_of(self.sequence_lengths)  # [sequence + 1], in tokens
        self.first_sequences = bounds_of(self.sequence_counts)  # [row + 1], in sequences
        self.mask_bounds = bounds_of(self.mask_sizes)  # [mask + 1], in predictions

        self._check_rows(manifest.config.max_seq_length)
        outside = f"{{}} is outside the vocabulary of {manifest.vocab_size}"
        self.refuse(self.ids >= manifest.vocab_size, self.at_token, f"the id {outside}", self.ids)
        self._check_masks(manifest)
        is_outside = self.replacements >= manifest.vocab_size
        self.refuse(is_outside, self.at_prediction, f"the replacement {outside}", self.replacements)
        row_predictions = np.diff(self.mask_bounds[np.arange(self.rows + 1) * masks_per_row])
        #: [prediction]: the index in `ids` of the predicted token.
        self.targets: Int64s = np.repeat(self.row_bounds[:-1], row_predictions)
        self.targets += self.positions

    def refuse(self, is_wrong: Bools, place: Callable[[int], str], problem: str, *values: Any) -> None:
        """Raises for the first wrong element. `values` fill the problem's braces, an array with that element."""
        if is_wrong.any():
            index = int(is_wrong.argmax())
            own = (value[index] if isinstance(value, np.ndarray) else value for value in values)
            raise FaultError(self.file, place(index), problem.format(*own))

    def at_row(self, row: int) -> str:
        return f"row {self.first_row + row}"

    def at_sequence(self, sequence: int) -> str:
        row = item_of(self.first_sequences, sequence)
        return f"{self.at_row(row)}, sequence {sequence - self.first_sequences[row]}"

    def at_token(self, token: int) -> str:
        row = item_of(self.row_bounds, token)
        return f"{self.at_row(row)}, position {token - self.row_bounds[row]}"

    def at_mask(self, mask: int) -> str:
        return f"{self.at_row(mask // self.masks_per_row)}, mask {mask % self.masks_per_row}"

    def at_prediction(self, prediction: int) -> str:
        return f"{self.at_mask(item_of(self.mask_bounds, prediction))}, position {self.positions[prediction]}"

    def _flatten(self, name: str, column: pa.Array) -> None:
        self.lengths[name] = []
        while not column.null_count and pa.types.is_list(column.type):
            offsets = np.asarray(column.offsets).astype(np.int64) if len(column) else np.zeros(1, np.int64)
            self.lengths[name].append(np.diff(offsets))
            column = column.values[offsets[0] : offsets[-1]]  # `flatten` would import pyarrow.compute
        if column.null_count:
            rows = f"rows {self.first_row} to {self.first_row + self.rows - 1}"
            raise FaultError(self.file, rows, f"{name} holds a null")
        self.values[name] = np.asarray(column)

    def _check_rows(self, longest: int) -> None:
        lengths, sums = self.row_lengths, np.diff(self.sequence_bounds[self.first_sequences])
        is_wrong = (lengths == 0) | (lengths > longest)
        self.refuse(is_wrong, self.at_row, "has {} tokens, not 1 to {}", lengths, longest)
        problem = "sequence_lengths sum to {}, but it has {} tokens"
        self.refuse(sums != lengths, self.at_row, problem, sums, lengths)
        for name in _BY_SEQUENCE:
            if name in self.lengths:
                differs = self.lengths[name][0] != self.sequence_counts
                self.refuse(differs, self.at_row, f"{name} doesn't have one value for each sequence")

    def _check_masks(self, manifest: Manifest) -> None:
        masks, wanted = self.lengths["masked_lm_positions"][0], self.masks_per_row
        self.refuse(masks != wanted, self.at_row, "has {} masks, not {}", masks, wanted)
        unpaired = "masked_lm_replacements doesn't have the shape of masked_lm_positions"
        self.refuse(self.lengths["masked_lm_replacements"][0] != masks, self.at_row, unpaired)
        self.refuse(self.lengths["masked_lm_replacements"][1] != self.mask_sizes, self.at_mask, unpaired)
        if not manifest.config.mask_weights:
            self.refuse(self.mask_sizes == 0, self.at_mask, "has nothing to predict")
        if not len(self.positions):
            return

        goes_back = np.r_[False, self.positions[1:] <= self.positions[:-1], False]
        goes_back[self.mask_bounds] = False
        self.refuse(goes_back, self.at_prediction, "the positions are not in ascending order")
        last = self.positions[self.mask_bounds[1:] - 1]
        is_past = (last >= np.repeat(self.row_lengths, masks)) & (self.mask_sizes > 0)
        self.refuse(is_past, self.at_mask, "the position {} lies past the row's end", last)


def item_of(bounds: Int64s, element: int) -> int:
    """The item that an element belongs to: with bounds [0, 2, 2, 5], element 2 is item 2's."""
    return int(bounds.searchsorted(element, "right")) - 1


def sum_between(values: NDArray[Any], bounds: Int64s, dtype: DTypeLike = np.int64) -> NDArray[Any]:
    """Each item's sum. `reduceat` alone would give an empty item the next one's first element."""
    sums, is_filled = np.zeros(len(bounds) - 1, dtype), bounds[1:] > bounds[:-1]
    sums[is_filled] = np.add.reduceat(values, bounds[:-1][is_filled], dtype=dtype)
    return sums
