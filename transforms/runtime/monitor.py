"""How the steps tell their progress to the build that runs them. Beam's DirectRunner has no live metrics."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from maskmill.transforms.runtime.versions import VersionGuard

Event = tuple[Any, ...]  # its kind, and the arguments

# Beam pickles a monitor with each step, so it can't hold the listener.
_listener = contextvars.ContextVar[Callable[[Event], object] | None]("listener", default=None)


@contextlib.contextmanager
def events_to(listener: Callable[[Event], object]) -> Iterator[None]:
    """Hears the steps that run in this thread, and in the processes that it forks."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@dataclasses.dataclass(frozen=True)
class Monitor:
    #: On a cluster. Every step takes its monitor along, so each of its workers is checked.
    guard: VersionGuard | None = None

    def start(self, title: str, total: int, unit: str, *, parts: int) -> None:
        """A stage begins. Its `parts` are tasks or shards, those that an earlier run finished included."""
        self.send("start", title, total, unit)

    def advance(self, amount: int) -> None:
        self.send("advance", amount)

    def compiling(self) -> None:
        self.send("compiling")

    def reporting_errors(self) -> contextlib.AbstractContextManager[None]:
        """Goes around a step's work, for a runner that would not pass its error on."""
        return contextlib.nullcontext()

    def send(self, *event: object) -> None:
        if listener := _listener.get():
            listener(event)
