"""Training batches from maskmill's shards (docs/loader.md): a NumPy core, and a torch layer loaded on use."""

import importlib
from typing import TYPE_CHECKING, Any

from maskmill.loader.loader import Loader
from maskmill.loader.mixture_loader import MixtureLoader
from maskmill.loader.options import require_torch

if TYPE_CHECKING:
    from maskmill.loader.collator import Collator
    from maskmill.loader.dataset import MixtureDataset, ShardDataset
    from maskmill.loader.models.attention import attention_mask, block_mask, cu_seq_lens, predicted_positions
    from maskmill.loader.models.mask_tokens import mask_tokens

_MODULE_OF = {
    "Collator": "loader.collator",
    "MixtureDataset": "loader.dataset",
    "ShardDataset": "loader.dataset",
    "mask_tokens": "loader.models.mask_tokens",
    "check_model": "training.check",  # it needs transformers, but is mostly wanted beside `Loader`
}
__all__ = [
    "Collator",
    "Loader",
    "MixtureDataset",
    "MixtureLoader",
    "ShardDataset",
    "attention_mask",
    "block_mask",
    "check_model",
    "cu_seq_lens",
    "mask_tokens",
    "predicted_positions",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_torch()
    return getattr(
        importlib.import_module(f"maskmill.{_MODULE_OF.get(name, 'loader.models.attention')}"), name
    )
