"""Lets the workers of a cluster report to the submitter through the work folder, which is all that they share.

reports/stage    the stage that the job is in, and the number of its tasks or shards
reports/error    the last error meant for the user, as runners reword and shorten their own reports
reports/alive/   a file for each worker, which it writes again as long as its work advances
"""

import contextlib
import dataclasses
import os
import socket
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

from maskmill.schemas import errors, storage
from maskmill.schemas.errors import MaskmillError
from maskmill.schemas.storage.retrying import retries_until
from maskmill.transforms.runtime.destination import Destination
from maskmill.transforms.runtime.monitor import Monitor

_ALIVE_SECONDS = 30
_RECORDS = {"Tokenizing": "tasks", "Writing": "done"}  # the folder with one for each finished part
_reported_at: dict[str, float] = {}  # by this process, for each output folder


class Progress(NamedTuple):
    stage: str
    finished: int
    parts: int  # 0 for a stage that records none
    workers: list[storage.Entry]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClusterMonitor(Monitor):
    destination: Destination

    def start(self, title: str, total: int, unit: str, *, parts: int) -> None:
        self.destination.save("reports/stage", [title, parts])

    def advance(self, amount: int) -> None:
        folder, now = self.destination.folder, time.monotonic()
        if now - _reported_at.get(folder, -_ALIVE_SECONDS) >= _ALIVE_SECONDS:
            _reported_at[folder] = now
            self._report(f"alive/{socket.gethostname()}-{os.getpid()}", time.time())

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        self.advance(0)
        try:
            yield
        except MaskmillError as error:
            kind = next(kind.__name__ for kind in type(error).__mro__ if hasattr(errors, kind.__name__))
            self._report("error", [kind, error.message])
            raise

    def _report(self, name: str, record: object) -> None:
        with contextlib.suppress(OSError, MaskmillError), _without_retries():
            self.destination.save(f"reports/{name}", record)


def read_progress(destination: Destination) -> Progress:
    with _without_retries():
        stage, parts = destination.load("reports/stage") or ("Writing", 0)
        workers = storage.list_files(destination.work("reports", "alive"))
        if stage not in _RECORDS:
            return Progress(stage, 0, 0, workers)
        return Progress(stage, len(storage.list_files(destination.work(_RECORDS[stage]))), parts, workers)


def reported_error(destination: Destination) -> MaskmillError | None:
    with contextlib.suppress(OSError, MaskmillError), _without_retries():
        if record := destination.load("reports/error", tuple[str, str]):
            error: MaskmillError = getattr(errors, record[0], MaskmillError)(record[1])
            return error
    return None


@contextlib.contextmanager
def _without_retries() -> Iterator[None]:
    """No job depends on a report."""
    (stop := threading.Event()).set()
    with retries_until(stop):
        yield
