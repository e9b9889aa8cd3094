"""What the steps need to know of the place where they run. Only the choice of runner decides it."""

import dataclasses
import pickle
import uuid
from pathlib import Path
from typing import Any

import numpy as np

from maskmill.schemas import storage
from maskmill.transforms.runtime.monitor import Monitor

#: Assumed of a cluster that doesn't tell.
UNKNOWN_WORKERS = 128
_SHARED_BYTES = 2**20


@dataclasses.dataclass(frozen=True, kw_only=True)
class Site:
    workers: int
    #: Whether the runner deals out each stage once and in turn, so that a worker gets one bundle.
    deals_once: bool
    monitor: Monitor
    #: For the shuffle's files: a folder or a bucket that all workers reach.
    runs_folder: str
    #: Where a worker copies its part of the runs. None is its own temporary folder.
    scratch_folder: str | None = None
    #: A temporary folder on the machine of all workers, if they have one machine.
    shared_folder: str | None = None
    #: Whether the runner starts a worker on each core, so that a library should keep to one thread.
    fills_cores: bool = False


class Parcel:
    """Takes a large value to the workers. It goes by file where it can, as Beam is slow to compress and unpack it.

    Its arrays are mapped from files of their own, so that all worker processes share one copy.
    """

    def __init__(self, value: object, folder: str | None) -> None:
        self._path = folder and Path(folder, uuid.uuid4().hex)
        self._value = None if folder else value
        self._arrays: list[Path] = []
        if self._path:
            with storage.blamed_on(str(folder)):
                self._path.write_bytes(pickle.dumps(value, protocol=5, buffer_callback=self._stays_inside))

    def _stays_inside(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _SHARED_BYTES:
            return True
        self._arrays.append(Path(f"{self._path}.{len(self._arrays)}"))
        self._arrays[-1].write_bytes(buffer.raw())
        return False

    def open(self) -> Any:
        if not self._path:
            return self._value
        return pickle.loads(self._path.read_bytes(), buffers=(np.memmap(a, mode="c") for a in self._arrays))
