"""Losses for `Trainer` in which every prediction weighs the same, however the rows are divided."""

import os
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from maskmill.loader.reading.row_views import NO_LABEL
from maskmill.schemas.errors import UsageError

#: Accelerate sets this on a model that it has prepared, even for evaluation alone, and then never adds DDP.
#: It is no public name. tests/loader/test_trainer.py fails if gradients are no longer averaged.
_PREPARED = "_is_accelerate_prepared"


class UpdateLoss:
    """A micro-batch's share of its update's loss.

    `Trainer` assumes that a model divides by the predictions of the whole update. Most encoders don't, and
    their loss would be multiplied by the accumulation steps and the processes.

    As it is called for every batch, it also sees to DDP. A callback for that would take the user's `callbacks=`.
    """

    def __init__(self, model: torch.nn.Module, args: Any) -> None:
        self._model, self._smoothing = model, args.label_smoothing_factor
        is_sharded = args.fsdp or args.deepspeed or _is_on("ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED")
        self._needs_ddp = args.world_size > 1 and not is_sharded
        # Trainer keeps the compiled model of an evaluation, and prepares it no further.
        self._is_compiled = args.torch_compile or _is_on("ACCELERATE_DYNAMO_BACKEND")
        if self._needs_ddp:
            vars(model).pop(_PREPARED, None)  # by another Trainer

    def __call__(self, outputs: Any, labels: torch.Tensor, num_items_in_batch: torch.Tensor) -> torch.Tensor:
        if self._needs_ddp and _PREPARED in vars(self._model):  # with DDP, it is on the wrapper
            if self._model.training:
                raise UsageError(
                    "after evaluate(), Trainer has not wrapped this model in DDP, so its gradients would not be "
                    "averaged; call train() first, with eval_on_start=True"
                )
            if not self._is_compiled:
                delattr(self._model, _PREPARED)
        logits = outputs["logits"].flatten(0, 1).float()
        loss = cross_entropy(logits, labels.flatten(), reduction="sum", label_smoothing=self._smoothing)
        return loss / num_items_in_batch.clamp(min=1)


def row_losses(logits: torch.Tensor | tuple[torch.Tensor, ...], labels: torch.Tensor) -> torch.Tensor:
    """Each row's summed loss. `Trainer` drops the rows that it repeated to fill the last batch."""
    logits = logits[0] if isinstance(logits, tuple) else logits
    losses = cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
    return losses.view_as(labels).sum(1)


def validation_loss(evaluation: Any) -> dict[str, float]:
    """It takes the place of `Trainer`'s own, which is a mean of the batches' means."""
    predictions = np.count_nonzero(evaluation.label_ids != NO_LABEL)
    return {"loss": float(evaluation.predictions.sum(dtype=np.float64) / predictions)}


def _is_on(*variables: str) -> bool:
    return any(os.environ.get(name, "no").lower() not in ("no", "false", "0") for name in variables)
