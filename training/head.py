"""Computes logits only where a token is predicted."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from maskmill.loader.models.form import Batch

_NOT_FOR_THE_MODEL = ("labels", "predicted_positions", "document_ids", "source_ids")


class Head:
    """Narrows the input of a model's projection onto the vocabulary, which is up to half of a step's work."""

    def __init__(self, *, narrows: bool) -> None:
        self._narrows = narrows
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
        at, narrows = batch["predicted_positions"], self._is_attached and not whole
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


def labels_of(batch: Batch) -> torch.Tensor:
    """[prediction], in the order of `Head.run`'s logits."""
    labels: torch.Tensor = batch["labels"].flatten()[batch["predicted_positions"]]
    return labels
