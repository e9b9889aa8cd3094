"""Lets the learning rate go on from where it was, when a resumed run has another number of updates left."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

from torch.optim.lr_scheduler import LambdaLR


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pace:
    """Maps the updates from `first` to `last` onto the rest of a schedule of `length`, from `start` on."""

    length: int
    start: float = 0
    first: int = 0
    last: int

    def position(self, step: int) -> float:
        return self.start + (step - self.first) * (
            (self.length - self.start) / max(1, self.last - self.first)
        )

    def resumed(self, step: int, last: int) -> Self:
        if last == self.last:
            return self
        if step >= self.last:  # the schedule has ended, mostly at 0, so it becomes that of the longer run
            return type(self)(length=last, last=last)
        return dataclasses.replace(self, start=self.position(step), first=step, last=last)

    def apply_to(self, scheduler: Any) -> None:
        """The other kinds of scheduler follow a metric, and not the updates."""

        def paced(factor: Callable[[Any], float]) -> Callable[[int], float]:
            return lambda step: factor(self.position(step))

        if isinstance(scheduler, LambdaLR) and self.first:
            scheduler.lr_lambdas = [paced(factor) for factor in scheduler.lr_lambdas]


def set_rates(scheduler: Any) -> None:
    """A checkpoint's optimizer holds the old schedule's next rate, which is 0 if that had ended."""
    if isinstance(scheduler, LambdaLR):
        scheduler.last_epoch -= 1
        scheduler.step()
