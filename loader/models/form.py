"""Turns collated arrays into the batch that was asked for, in NumPy. `tensors.py` extends this to torch."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from maskmill.loader.models.families import ModelInputs, inputs_for, mask_kind_of
from maskmill.loader.reading.row_views import NO_LABEL, Array
from maskmill.schemas.config import packs_rows
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest

Batch = dict[str, Any]
#: What an option adds to a batch, and no model takes.
EXTRA_KEYS = ("document_ids", "source_ids", "loss_weights")


@dataclasses.dataclass(frozen=True)
class Form:
    model: ModelInputs | None
    mask_kind: str | None
    dtype: Any  # of an additive mask
    predicted_positions: bool

    def on_host(self, arrays: dict[str, Array], rows: slice = slice(None)) -> Batch:
        """The small arrays, and those whose size depends on the data, as finding it on a GPU means waiting."""
        if self.model is not None:
            ours = {name: name for name in ("sequence_ids", *EXTRA_KEYS) if name in arrays}
            arrays = {keyword: arrays[name] for name, keyword in {**self.model.keywords, **ours}.items()}
        batch: Batch = {
            name: array[rows].astype(np.float32 if name == "loss_weights" else np.int64)
            for name, array in arrays.items()
        }
        if self.model is not None and self.model.first_position and "position_ids" in batch:
            batch["position_ids"] += self.model.first_position
        if self.mask_kind == "padding":
            batch["attention_mask"] = (batch["sequence_ids"] > 0).astype(np.int64)
            batch["attention_mask"][:, 0] = 1  # a row that is all padding would give NaN in some models
        if self.mask_kind == "flash":
            starts = np.flatnonzero(np.diff(batch["sequence_ids"], prepend=-1))
            edges = np.append(starts, batch["sequence_ids"].size).astype(np.int32)
            longest = int(np.diff(edges).max())
            batch.update(cu_seq_lens_q=edges, cu_seq_lens_k=edges, max_length_q=longest, max_length_k=longest)
        if self.predicted_positions:
            batch["predicted_positions"] = np.flatnonzero(batch["labels"] != NO_LABEL)
        if "document_ids" in batch:  # as wide as these rows need, whatever was collated with them
            most = np.flatnonzero((batch["document_ids"] >= 0).any(0)).max(initial=0) + 1
            batch["document_ids"] = np.ascontiguousarray(batch["document_ids"][:, :most])
        return batch

    def on_device(self, batch: Batch) -> Batch:
        """Adds the large attention masks, where the batch lies."""
        sequence_ids = batch["sequence_ids"] if self.model is None else batch.pop("sequence_ids")
        if self.mask_kind in ("additive", "flex"):
            mask = self._mask(sequence_ids, None)
            if self.model is not None and self.model.window is not None:
                sliding = self._mask(sequence_ids, self.model.window)
                mask = {"full_attention": mask, "sliding_attention": sliding}
            batch["attention_mask"] = mask
        return batch

    def _mask(self, sequence_ids: Any, window: int | None) -> Any:
        allowed = sequence_ids[:, None, :, None] == sequence_ids[:, None, None, :]
        if window is not None:
            allowed = np.tril(np.triu(allowed, -window), window)
        return np.where(allowed, self.dtype.type(0), np.finfo(self.dtype).min)


def form_for(
    manifests: Sequence[Manifest],
    *,
    model_config: Any,
    dtype: Any,
    attention: str | None = None,
    predicted_positions: bool = False,
    framework: str = "torch",
) -> Form:
    """Reads `model_config` as it is now: a model's attention implementation can be changed."""
    if model_config is None:
        model, kind = None, None if attention in (None, "own") else mask_kind_of(str(attention))
    elif attention == "own":
        raise UsageError(
            "attention='own' is for model code of your own; leave out either it or model_config="
        )
    else:
        # Each dataset must fit the model. The form for packed rows suits unpacked ones too, so it comes last.
        for manifest in sorted(manifests, key=lambda manifest: packs_rows(manifest.config)):
            model = inputs_for(model_config, manifest, attention)
        kind = model.mask_kind  # type: ignore[union-attr]
    make: type[Form]
    if framework == "torch":
        from maskmill.loader.models import tensors  # late, so that NumPy batches need no torch

        if dtype is None and model is not None and kind == "additive":
            dtype = model_config.dtype
        make, dtype = tensors.TensorForm, tensors.floating_dtype(dtype)
    elif kind == "flex":
        raise UsageError("flex attention is torch's own; give another attention=, or framework='torch'")
    else:
        make, dtype = Form, _floating_dtype(dtype)
    return make(model, kind, dtype, predicted_positions)


def _floating_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        return np.finfo(np.float32 if dtype is None else dtype).dtype
    except (TypeError, ValueError):
        raise UsageError(
            f"dtype can't be {dtype!r}; give a floating NumPy dtype, such as 'float32'"
        ) from None
