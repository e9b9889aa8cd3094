"""The one set of options of `Loader`, `MixtureLoader` and `Collator`."""

import dataclasses
import importlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskmill.loader.reading.cache import DEFAULT_CACHE_BYTES
from maskmill.schemas.arguments import mask_rate, whole_number
from maskmill.schemas.document_ids import read_document_ids
from maskmill.schemas.errors import UsageError
from maskmill.schemas.mask_weights import checked_weights


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class BatchOptions:
    """The three classes inherit these fields, so each one's signature lists them. `BatchBuilder` acts on them."""

    #: Of the order, and of drawn masks.
    seed: int = 0
    #: A Hugging Face model's config. A batch is then that model's keyword arguments.
    model_config: Any = None
    #: "eager", "sdpa", "flash" or "flex", if there is no config or it names none. "own" adds no mask.
    attention: str | None = None
    #: Of an additive mask, if not the config's.
    dtype: Any = None
    #: Adds the flat indexes of the labels to each batch, under this name.
    predicted_positions: bool = False
    #: Draws fresh masks for training, in place of the stored ones.
    dynamic_masking: bool = False
    #: The same at this rate, unless a mixture's phase has its own. It is no part of the state.
    masked_lm_prob: float | None = None
    #: The same with these weights, or those of a JSON file: how likely a token is to be chosen, beside 1.
    mask_weights: Mapping[str, float] | str | os.PathLike[str] | None = None
    #: Draws a rate for each sequence, also for validation, and adds `loss_weights` (docs/objectives.md).
    diffusion: bool = False
    #: Document ids, or a file of them. Their sequences become padding.
    exclude: Iterable[int] | str | os.PathLike[str] | None = None
    #: Adds `document_ids` to each batch and, for a mixture, `source_ids`.
    ids: bool = False
    #: The cache for remote datasets, which a host's ranks share.
    cache_dir: str | os.PathLike[str] | None = None
    cache_bytes: int = DEFAULT_CACHE_BYTES

    def __post_init__(self) -> None:
        self.seed = whole_number("seed", self.seed, low=0, high=2**64 - 1)
        if self.masked_lm_prob is not None:
            self.masked_lm_prob = mask_rate(self.masked_lm_prob)
        if self.mask_weights is not None:
            self.mask_weights = checked_weights(self.mask_weights) or {}  # which lifts the dataset's own
        if self.exclude is not None:
            self.exclude = _excluded_ids(self.exclude)


def require_torch() -> None:
    try:
        importlib.import_module("torch")
    except ModuleNotFoundError:
        raise ModuleNotFoundError(
            "this part of maskmill needs PyTorch; run `pip install torch`, "
            "or use Loader(..., framework='numpy') for NumPy arrays",
            name="torch",
        ) from None


def _excluded_ids(exclude: Any) -> NDArray[np.int64] | None:
    """The ids of `exclude=` in ascending order, or None if there are none."""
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
    return ids if len(ids) else None
