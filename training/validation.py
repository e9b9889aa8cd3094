"""Validation in which every prediction weighs the same, however the rows are divided."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import torch
from transformers import EvalPrediction
from transformers.trainer_pt_utils import nested_concat, nested_numpify

from maskmill.loader.models.form import Batch
from maskmill.loader.reading.row_views import NO_LABEL
from maskmill.training.head import Head, losses_of


@dataclasses.dataclass
class Scores:
    """Sums over some batches."""

    loss: float = 0.0
    correct: int = 0
    predictions: int = 0
    targets: int = 0  # as in `Update`
    rows: int = 0
    #: For the user's own metrics, each batch's logits, labels, input ids and loss for each row.
    kept: list[tuple[Any, ...]] = dataclasses.field(default_factory=list)

    def add(
        self, head: Head, model: Any, batch: Batch, keep: Callable[[Any, torch.Tensor], Any] | None
    ) -> None:
        """`keep` takes the batch's whole logits and its labels, and returns what the user's metrics need."""
        outputs, logits = head.run(model, batch, whole=keep is not None)
        losses, labels = losses_of(logits, batch)
        self.loss += float(losses.cpu().double().sum())
        self.correct += int((logits.argmax(-1).to(labels.device) == labels).sum())
        self.predictions += len(labels)
        self.rows += len(batch["labels"])
        if keep is not None:
            whole = outputs["logits"].float(), batch["labels"]
            row_losses = losses.mean().repeat(len(batch["labels"]))
            self.kept.append(nested_numpify((keep(*whole), batch["labels"], batch["input_ids"], row_losses)))

    def metrics(self) -> dict[str, float]:
        return {"loss": self.loss / self.targets, "accuracy": self.correct / max(1, self.predictions)}

    def prediction(self, include: Iterable[str] = ()) -> EvalPrediction:
        """As `Trainer` gives it to `compute_metrics`. Narrower rows are padded with -100."""
        parts = self.kept
        while len(parts) > 1:  # in pairs, so that no row is copied often
            pairs = zip(parts[::2], parts[1::2], strict=False)
            parts = [nested_concat(*pair, NO_LABEL) for pair in pairs] + parts[len(parts) & ~1 :]
        logits, labels, inputs, losses = parts[0]
        return EvalPrediction(
            logits, labels, inputs if "inputs" in include else None, losses if "loss" in include else None
        )


def total(scores: Iterable[Scores]) -> Scores:
    result = Scores()
    for part in scores:
        for name, value in vars(part).items():
            setattr(result, name, getattr(result, name) + value)
    return result
