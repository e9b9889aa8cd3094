"""Lets the workers of a local build report to the process that started it, which can stop them.

Beam's DirectRunner has no live metrics, and lets the other workers run on after one fails. So workers append
events to a file, and stop once that file is gone. This works the same for threads and for processes.
"""

import contextlib
import dataclasses
import fcntl
import os
import pickle
import traceback
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.runtime.versions import VersionGuard


class Stopped(Exception):
    """The build was interrupted, or has failed in another worker."""


@dataclasses.dataclass(frozen=True)
class Monitor:
    events_file: str | None = None  # None on a cluster, and in a user's pipeline
    #: On a cluster. Every step takes its monitor along, so each of its workers is checked.
    guard: VersionGuard | None = None

    @classmethod
    def in_folder(cls, folder: str) -> "Monitor":
        # A name of its own, or the workers of a stopped build would go on when it is run again.
        path = Path(folder, f"{uuid.uuid4().hex}.events")
        path.touch()
        return cls(str(path))

    def start(self, title: str, total: int, unit: str, *, parts: int) -> None:
        """A stage begins. Its `parts` are tasks or shards, those that an earlier run finished included."""
        self.send("start", title, total, unit)

    def advance(self, amount: int) -> None:
        self.send("advance", amount)

    def compiling(self) -> None:
        self.send("compiling")

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """Passes an error on as it is. Beam would reword it, and only after the other workers finish."""
        try:
            self.advance(0)
            yield
        except (Stopped, GeneratorExit):
            raise
        except BaseException as error:  # a panic in a Rust library is no Exception
            is_portable = isinstance(error, MaskmillError | OSError | MemoryError)
            self.send("error", error if is_portable else RuntimeError(traceback.format_exc()))
            raise

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """For a step that writes files. A build that has stopped waits for it before giving up the folder."""
        with self.reporting_errors(), self._opened() as file:
            if file:
                fcntl.flock(file, fcntl.LOCK_SH)
                self.advance(0)  # it may have stopped before the lock
            yield

    def send(self, *event: object) -> None:
        """Raises `Stopped` if the build has ended."""
        with self._opened() as file, contextlib.suppress(OSError):  # the disk may be full
            if file:
                file.write(pickle.dumps(event).hex().encode() + b"\n")

    def _opened(self) -> contextlib.AbstractContextManager[BinaryIO | None]:
        if self.events_file is None:
            return contextlib.nullcontext()
        try:
            return open(os.open(self.events_file, os.O_RDWR | os.O_APPEND), "ab", buffering=0)
        except FileNotFoundError:
            raise Stopped("the build has ended") from None
