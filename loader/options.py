"""Checks of the arguments that several classes take."""

import importlib
import os
import sys
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskmill.schemas.arguments import whole_number
from maskmill.schemas.config import Config, makes_pairs
from maskmill.schemas.document_ids import read_document_ids
from maskmill.schemas.errors import UsageError


def require_torch() -> None:
    try:
        importlib.import_module("torch")
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "this part of maskmill needs PyTorch; run `pip install torch`, "
            "or use Loader(..., framework='numpy') for NumPy arrays",
            name="torch",
        ) from None


def excluded_ids(exclude: Any, config: Config) -> NDArray[np.int64] | None:
    """The ids of `exclude=` in ascending order, or None if there are none."""
    if exclude is None:
        return None
    if isinstance(exclude, str | os.PathLike):
        ids = read_document_ids(exclude)
    else:
        try:
            values = exclude.tolist() if hasattr(exclude, "tolist") else list(exclude)
            ids = np.ravel(values)
        except (TypeError, ValueError):
            ids = np.array([None])
        # A float has lost the last digits of its id. -1 is the padding of a batch's `document_ids`.
        if len(ids) and (ids.dtype.kind != "i" or ids.min() < -1):
            raise UsageError(
                "exclude= holds something other than document ids; give integers, or a file of them"
            )
        ids = np.sort(ids[ids >= 0]).astype(np.int64)
    if len(ids) and makes_pairs(config):
        warnings.warn(
            "exclude= removes the pairs whose A is from those documents, but their text can still be another "
            "pair's random B; to remove that too, build again with --exclude",
            stacklevel=4,
        )
    return ids if len(ids) else None


def rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Takes from torch.distributed what isn't given, and refuses where two ranks might get the same rows."""
    dist: Any = sys.modules.get("torch.distributed")
    in_group = dist and dist.is_available() and dist.is_initialized()
    group_rank, group_size = (dist.get_rank(), dist.get_world_size()) if in_group else (0, 1)
    if world_size is None:
        if not in_group and os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
            raise UsageError(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']} but torch.distributed is not initialised; "
                "call init_process_group first, or give rank= and world_size="
            )
        world_size = group_size
    world_size = whole_number("world_size", world_size, low=1)
    if rank is None:
        if world_size not in (1, group_size):
            raise UsageError(f"world_size={world_size} is not torch.distributed's; give rank= with it")
        rank = group_rank % world_size
    return whole_number("rank", rank, low=0, high=world_size - 1), world_size
