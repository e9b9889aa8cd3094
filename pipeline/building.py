"""`build`: text to a dataset, locally or on a cluster."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from maskmill.pipeline import workspace
from maskmill.pipeline.job import Job
from maskmill.pipeline.runners.os_errors import explained
from maskmill.schemas import storage
from maskmill.schemas.config import Config, keyword_errors
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.transforms.read.files.workload import (
    CLUSTER_WORKERS,
    Workload,
    input_list,
    plan_workload,
    stored_bytes,
)
from maskmill.transforms.read.records.memory import is_in_memory, write_as_arrow
from maskmill.transforms.runtime.destination import recipe_of
from maskmill.transforms.runtime.options import own_options
from maskmill.transforms.shuffle.runs import sum_spills
from maskmill.transforms.tokenize.filters import load_exclusions
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer

if TYPE_CHECKING:
    from apache_beam.options.pipeline_options import PipelineOptions

Location: TypeAlias = str | os.PathLike[str]
#: Paths, or data in memory, whose classes we don't import.
Inputs: TypeAlias = Location | Iterable[Location] | Any
BeamOptions: TypeAlias = "Sequence[str] | PipelineOptions"


@overload
def build(
    inputs: Inputs,
    output: Location,
    config: Config,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    temp_dir: Location | None = None,
    beam_options: None = None,
) -> Manifest: ...
@overload
def build(
    inputs: Inputs,
    output: Location,
    config: Config,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    temp_dir: Location | None = None,
    beam_options: "BeamOptions | None",
) -> Manifest | None: ...
def build(
    inputs: Inputs,
    output: Location,
    config: Config,
    *,
    workers: int | None = None,
    overwrite: bool = False,
    temp_dir: Location | None = None,
    beam_options: "BeamOptions | None" = None,
) -> Manifest | None:
    """Builds a dataset in `output` from files, folders and globs, and returns its manifest.

    `inputs` can also be a pandas DataFrame, an Arrow table, a `datasets.Dataset` or an iterator of strings.
    `workers` is the number of local workers, by default as many as the cores and the memory allow. `temp_dir` is
    where a local build keeps its shuffle. `beam_options` are Beam's command-line arguments, such as
    `["--runner=FlinkRunner"]`, or its `PipelineOptions`. After a dry run, None is returned. The same call resumes
    an interrupted build. Failures are `MaskmillError`s.
    """
    folder = os.fspath(output)
    with keyword_errors(), explained(folder), contextlib.ExitStack() as stack:
        check_call(folder, workers)
        scratch = checked_temp_dir(temp_dir)
        if is_in_memory(inputs):
            temporary = stack.enter_context(tempfile.TemporaryDirectory(prefix="maskmill-", dir=scratch))
            inputs = write_as_arrow(inputs, config, temporary)
        listed = input_list(inputs)
        locations = [*listed, folder, *filter(None, [config.exclude_overlap])]
        with Job(folder, overwrite, workers, beam_options, locations, scratch) as job:
            _add_graph(job, listed, folder, config)
    return job.manifest


def _add_graph(job: Job, inputs: list[str], output: str, config: Config) -> None:
    from maskmill.pipeline.graph import build_graph

    workers = job.context.local_workers if job.is_local else CLUSTER_WORKERS
    workload = plan_workload(
        inputs, config, exclude=storage.absolute(output), workers=workers, has_relay=job.is_local
    )
    tokenizer = load_tokenizer(config)
    exclusions = load_exclusions(config)
    if job.open(config, tokenizer, (workload.tasks, exclusions.digest), text_bytes=workload.text_bytes):
        options = [own_options(step, config) for step in ("ReadDocuments", "Tokenize")]
        workload = dataclasses.replace(workload, recipe=recipe_of((options, exclusions.digest), tokenizer))
        job.context.prepare(exclusions, _resumed(job, workload) if job.is_local else workload)
        build_graph(job.pipeline, inputs, output, config)


def _resumed(job: Job, workload: Workload) -> Workload:
    """The tasks that are still to do. Those of an earlier run count if reading and tokenizing are the same."""
    folder = str(job.context.runs_folder)
    finished = workspace.finished_tasks(job.destination, folder, map(workload.name_of, workload.tasks))
    if finished:
        job.context.prepare(sum_spills(finished.values()))
    tasks = [task for task in workload.tasks if workload.name_of(task) not in finished]
    job.context.monitor.start("Tokenizing", sum(map(stored_bytes, tasks)), "B")
    return dataclasses.replace(workload, tasks=tasks)


def checked_temp_dir(temp_dir: Location | None) -> str | None:
    folder = None if temp_dir is None else storage.absolute(temp_dir)
    if folder and not (temp_dir and os.path.isdir(folder)):
        raise UsageError(
            f"--temp-dir {os.fspath(temp_dir or '')!r} is not a local folder; give one that exists"
        )
    return folder


def check_call(output: str, workers: int | None) -> None:
    if not output:
        raise UsageError("--output is empty; give a folder")
    if workers is not None and (not isinstance(workers, int) or workers < 1):
        raise UsageError(f"--workers can't be {workers!r}; give a whole number from 1")
