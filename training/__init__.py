"""Training with transformers (docs/training.md). Names load on use, as they need the `train` extra."""

import importlib
from typing import TYPE_CHECKING, Any

from maskmill.training.extra import require_train_extra

if TYPE_CHECKING:
    from maskmill.training.trainer import MaskedLMTrainer
    from maskmill.training.vocabulary import transfer_vocabulary

__all__ = ["MaskedLMTrainer", "transfer_vocabulary"]
_MODULE_OF = {"MaskedLMTrainer": "trainer", "transfer_vocabulary": "vocabulary"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_train_extra()
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
