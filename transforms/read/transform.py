"""`ReadDocuments`: corpus files to batches of documents."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import apache_beam as beam

from maskmill.schemas.config import Config, keyword_errors
from maskmill.schemas.errors import UsageError
from maskmill.schemas.tally import Tally, sum_tallies
from maskmill.transforms.read.files.relay import relay_for
from maskmill.transforms.read.files.workload import CLUSTER_WORKERS, Workload, input_list, plan_workload
from maskmill.transforms.read.reader import TextKind, read_slices
from maskmill.transforms.read.streams.input_file import FileSlice
from maskmill.transforms.read.streams.token_ids import for_reading
from maskmill.transforms.runtime.context import site_of
from maskmill.transforms.runtime.elements import count
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.runtime.site import Parcel, Site
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer

#: How to read some documents again, to find the place of one.
Reading = tuple[tuple[FileSlice, ...], Config]


@dataclasses.dataclass(frozen=True)
class Documents:
    """A batch of documents, with the counts of what reading them dropped."""

    _utf8: list[bytes]
    _kind: TextKind
    _tally: Tally
    _ends_task: str | None = None  # names the task, in its last batch
    _reading: Reading | None = None

    @property
    def texts(self) -> list[str]:
        if self._kind.has_ids:
            raise UsageError("these documents are token ids, and have no texts; leave out ids_field=")
        return [document.decode() for document in self._utf8]


class _Task(NamedTuple):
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
        site, config = site_of(begin.pipeline), self._config
        workers = site.workers if site.deals_once else CLUSTER_WORKERS
        workload = plan_workload(self._inputs, config, workers=workers, has_relay=bool(site.shared_folder))
        if config.ids_field:
            config = for_reading(config, load_tokenizer(config).vocabulary)
        return read_documents(begin, workload, config, site)


def read_documents(
    begin: beam.pvalue.PBegin, workload: Workload, config: Config, site: Site
) -> beam.PCollection[Documents]:
    # Where elements are dealt out once, each worker's tasks are chosen here and are one element.
    hands = [
        [_Task(workload.name_of(task), task, Tally()) for task in hand]
        for hand in workload.dealt(site.workers if site.deals_once else len(workload.tasks))
    ] or [[]]
    hands[-1].append(_Task(None, (), workload.tally))  # carries the counts of files found and skipped
    folder = site.shared_folder
    relay = Parcel(relay_for(workload.tasks, folder) if folder else None, folder)
    read = beam.FlatMap(_read, config, relay, site.monitor).with_output_types(Documents)
    return begin | "Tasks" >> beam.Create([Parcel(hand, folder) for hand in hands]) | "Read" >> read


def _read(tasks: Parcel, config: Config, relay: Parcel, monitor: Monitor) -> Iterator[Documents]:
    with monitor.reporting_errors():
        opened_relay = relay.open()
        for task in tasks.open():
            tally = sum_tallies([task.tally])
            for texts in read_slices(task.slices, config, tally, opened_relay):
                yield Documents(texts.documents, texts.kind, Tally(), _reading=(task.slices, config))
                monitor.advance(texts.stored_bytes)
            count(tally)
            yield Documents([], TextKind(), tally, task.name)
