"""Builds datasets, locally or on a cluster, and trains tokenizers."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from maskmill.pipeline.building import build, build_sources
    from maskmill.pipeline.new_tokenizer.training import train_tokenizer

__all__ = ["build", "build_sources", "train_tokenizer"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `maskmill --help` starts quickly. A module named `build` would hide it.
    if name in __all__:
        module = "new_tokenizer.training" if name == "train_tokenizer" else "building"
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
