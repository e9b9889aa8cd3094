"""What the steps of one pipeline share. `build` fills it in; a user's pipeline gets the defaults."""

import dataclasses
import os
import pickle
import shutil
import uuid
import weakref
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from apache_beam.options.pipeline_options import DirectOptions

from maskmill.schemas.config import Config
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.runtime.versions import VersionGuard
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, load_tokenizer

_Value = TypeVar("_Value")
_SHARED_BYTES = 2**20
_DIRECT_RUNNERS = {"SwitchingDirectRunner", "BundleBasedDirectRunner"}


class Parcel:
    """Takes a large value to the workers. Locally it goes by file, as Beam is slow to compress and unpack it.

    Its arrays are mapped from files of their own, so that all worker processes share one copy.
    """

    def __init__(self, value: object, folder: str | None) -> None:
        self._path = folder and Path(folder, uuid.uuid4().hex)
        self._value = None if folder else value
        self._arrays: list[Path] = []
        if self._path:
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


@dataclasses.dataclass(kw_only=True)
class Context:
    #: A temporary folder that all workers see, or None on a cluster.
    local_folder: str | None
    local_workers: int
    monitor: Monitor = dataclasses.field(default_factory=Monitor)
    #: Where the local shuffle keeps its files for a rerun.
    runs_folder: str | None = None

    _prepared: dict[type, Any] = dataclasses.field(default_factory=dict)

    def prepare(self, *values: object) -> None:
        """Hands the steps what they would otherwise make themselves, such as the `Tokenizer` and the `Workload`."""
        self._prepared |= {type(value): value for value in values}

    def prepared(self, kind: type[_Value]) -> _Value | None:
        return self._prepared.get(kind)

    def tokenizer_for(self, config: Config) -> Tokenizer:
        return self.prepared(Tokenizer) or load_tokenizer(config)


_CONTEXTS: weakref.WeakKeyDictionary[Any, Context] = weakref.WeakKeyDictionary()


def context_of(pipeline: Any) -> Context:
    if pipeline not in _CONTEXTS:
        kinds = {kind.__name__ for kind in type(pipeline.runner).__mro__}
        workers = pipeline.options.view_as(DirectOptions).direct_num_workers or os.cpu_count() or 1
        is_local = bool(kinds & {"FnApiRunner", *_DIRECT_RUNNERS})
        _CONTEXTS[pipeline] = Context(
            local_folder=pipeline.local_tempdir if is_local else None,
            monitor=Monitor(guard=None if is_local else VersionGuard()),
            local_workers=workers,
        )
        if kinds & _DIRECT_RUNNERS:
            _wait_in_run(pipeline.runner)
        # Beam deletes that folder after the run, except in a notebook.
        weakref.finalize(pipeline, shutil.rmtree, pipeline.local_tempdir, ignore_errors=True)
    return _CONTEXTS[pipeline]


def _wait_in_run(runner: Any) -> None:
    """Beam deletes the temporary folder when `run` returns, which on Prism is as soon as the job has started.

    Plain `DirectRunner` hands off to Prism where it can get it.
    """
    start = runner.run_pipeline

    def run_to_the_end(*arguments: Any) -> Any:
        result = start(*arguments)
        state = result.wait_until_finish()
        result.wait_until_finish = lambda duration=None: (
            state
        )  # Prism has shut down, and can't be asked again
        return result

    runner.run_pipeline = run_to_the_end
