"""Computes logits only where a token is predicted."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.functional import cross_entropy

from maskmill.loader.models.form import EXTRA_KEYS, Batch

_NOT_FOR_THE_MODEL = ("labels", "predicted_positions", *EXTRA_KEYS)


class Head:
    """Narrows the input of a model's projection onto the vocabulary, which is up to half of a step's work."""

    def __init__(self, *, narrows: bool, is_decoder: bool) -> None:
        self._narrows = narrows
        self._shift = int(is_decoder)  # which predicts a token from the position before it
        self._is_attached = False
        self._wanted: torch.Tensor | None = None

    @contextlib.contextmanager
    def attached_to(self, model: Any) -> Iterator[None]:
        """One hook for a whole run, as `torch.compile` would trace each new one. Others' calls get all logits."""
        if self._is_attached or not self._narrows:
            yield
            return
        with model.get_output_embeddings().register_forward_pre_hook(self._narrow):
            self._is_attached = True
            try:
                yield
            finally:
                self._is_attached = False

    def run(self, model: Any, batch: Batch, *, whole: bool = False) -> tuple[Any, torch.Tensor]:
        """The model's outputs, and its float32 [prediction, token] logits. With `whole`, the outputs have all."""
        at, narrows = batch["predicted_positions"] - self._shift, self._is_attached and not whole
        self._wanted = at if narrows else None
        try:
            outputs = model(
                **{name: value for name, value in batch.items() if name not in _NOT_FOR_THE_MODEL}
            )
        finally:
            self._wanted = None
        logits = outputs["logits"].flatten(0, 1)
        return outputs, (logits if narrows else logits[at.to(logits.device)]).float()

    def _narrow(
        self, _: torch.nn.Module, inputs: tuple[torch.Tensor, ...]
    ) -> tuple[torch.Tensor, ...] | None:
        if self._wanted is None:
            return None
        return inputs[0].flatten(0, 1)[None, self._wanted.to(inputs[0].device)], *inputs[1:]


def losses_of(logits: torch.Tensor, batch: Batch, smoothing: float = 0) -> tuple[torch.Tensor, torch.Tensor]:
    """For `Head.run`'s logits, each prediction's loss with its weight, and its label."""
    at = batch["predicted_positions"]
    labels = batch["labels"].flatten()[at]
    losses = cross_entropy(logits, labels.to(logits.device), reduction="none", label_smoothing=smoothing).to(
        at.device
    )
    return losses * batch["loss_weights"].flatten()[at] if "loss_weights" in batch else losses, labels
