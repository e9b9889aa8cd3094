"""Batches as torch tensors."""

from typing import Any

import numpy as np
import torch

from maskmill.loader.models.attention import attention_mask, block_mask
from maskmill.loader.models.form import Batch, Form
from maskmill.loader.reading.row_views import Array
from maskmill.schemas.errors import UsageError


class TensorForm(Form):
    def on_host(self, arrays: dict[str, Array], rows: slice = slice(None)) -> Batch:
        batch = super().on_host(arrays, rows)
        return {name: torch.from_numpy(v) if isinstance(v, np.ndarray) else v for name, v in batch.items()}

    def _mask(self, sequence_ids: Any, window: int | None) -> Any:
        if self.mask_kind == "flex":
            return block_mask(sequence_ids, window=window)
        return attention_mask(sequence_ids, dtype=self.dtype, window=window)


def floating_dtype(dtype: Any) -> torch.dtype:
    dtype = getattr(torch, dtype, dtype) if isinstance(dtype, str) else dtype or torch.get_default_dtype()
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise UsageError(f"dtype can't be {dtype!r}; give the model's floating dtype, such as torch.bfloat16")
    return dtype
