"""`ReadDocuments`: corpus files to batches of documents."""

import dataclasses
import os
from collections.abc import Iterable, Iterator

import apache_beam as beam

from maskmill.schemas.config import Config, keyword_errors
from maskmill.schemas.tally import Tally, sum_tallies
from maskmill.transforms.read import FileSlice, read_slice
from maskmill.transforms.read.files.workload import (
    CLUSTER_WORKERS,
    Workload,
    input_list,
    plan_workload,
    stored_bytes,
)
from maskmill.transforms.runtime.context import context_of
from maskmill.transforms.runtime.elements import count
from maskmill.transforms.runtime.monitor import Monitor


@dataclasses.dataclass(frozen=True)
class Documents:
    """A batch of documents, with the counts of what reading them dropped."""

    _utf8: list[bytes]
    _plain: bool
    _tally: Tally
    _ends_task: str | None = None  # names the task, in its last batch
    _origin: tuple[FileSlice, Config] | None = None  # how to read them again, to find a document's place

    @property
    def texts(self) -> list[str]:
        return [document.decode() for document in self._utf8]


@dataclasses.dataclass(frozen=True)
class _Task:
    name: str | None
    slices: tuple[FileSlice, ...]
    tally: Tally


@beam.typehints.with_output_types(Documents)
class ReadDocuments(beam.PTransform):  # type: ignore[misc]
    """Reads files, folders and globs as `maskmill build` does. Gives a `PCollection[Documents]`."""

    def __init__(
        self, inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]], config: Config
    ) -> None:
        super().__init__()
        self._inputs, self._config = input_list(inputs), config

    @keyword_errors()
    def expand(self, begin: beam.pvalue.PBegin) -> beam.PCollection[Documents]:
        context = context_of(begin.pipeline)
        workers = context.local_workers if context.local_folder else CLUSTER_WORKERS
        workload = context.prepared(Workload) or plan_workload(self._inputs, self._config, workers=workers)
        # The DirectRunner deals tasks out in turn, so sorting them gives each worker a similar share.
        by_size = sorted(workload.tasks, key=stored_bytes, reverse=True)
        tasks = [_Task(workload.name_of(task), task, Tally()) for task in by_size]
        tasks.append(_Task(None, (), workload.tally))  # carries the counts of files found and skipped
        return (
            begin
            | "Tasks" >> beam.Create(tasks)
            | "Read" >> beam.FlatMap(_read, self._config, context.monitor).with_output_types(Documents)
        )


def _read(task: _Task, config: Config, monitor: Monitor) -> Iterator[Documents]:
    tally = sum_tallies([task.tally])
    with monitor.reporting_errors():
        for file_slice in task.slices:
            for texts in read_slice(file_slice, config, tally):
                yield Documents(texts.documents, texts.plain, Tally(), _origin=(file_slice, config))
                monitor.advance(texts.stored_bytes)
    count(tally)
    yield Documents([], False, tally, task.name)
