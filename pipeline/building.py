"""`build`: text to a dataset, locally or on a cluster."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, overload

from maskmill.pipeline.first_look import look_first
from maskmill.pipeline.job import Built, chosen_runner, destination_for, run_plan, say_notes
from maskmill.pipeline.runners.os_errors import explained
from maskmill.pipeline.runners.plan import Runner
from maskmill.schemas import storage
from maskmill.schemas.config import Config, keyword_errors
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.transforms.read.files.workload import (
    input_list,
    plan_workload,
)
from maskmill.transforms.read.records.memory import is_in_memory, write_as_arrow
from maskmill.transforms.read.streams.token_ids import for_reading
from maskmill.transforms.runtime.destination import recipe_of
from maskmill.transforms.runtime.options import own_options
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
    validation: Inputs | None = None,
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
    validation: Inputs | None = None,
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
    validation: Inputs | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    temp_dir: Location | None = None,
    beam_options: "BeamOptions | None" = None,
) -> Manifest | None:
    """Builds a dataset in `output` from files, folders and globs, and returns its manifest.

    `inputs` can also be a pandas DataFrame, an Arrow table, a `datasets.Dataset` or an iterator of strings.
    `validation` takes the same, and is the validation split. `workers` is the number of local workers, by default
    as many as the cores and the memory allow. `temp_dir` is where a local build keeps its shuffle. `beam_options`
    are Beam's command-line arguments, such as `["--runner=FlinkRunner"]`, or its `PipelineOptions`. After a dry
    run, None is returned. The same call resumes an interrupted build. Notes go to standard error. Failures and
    refusals are `MaskmillError`s.
    """
    if config.sources_by:
        raise UsageError("sources_by= gives several datasets; call build_sources")
    built = run_build(inputs, output, config, validation, workers, overwrite, temp_dir, beam_options)
    say_notes(built)
    return built.manifests[0] if built.manifests else None


def build_sources(
    inputs: Inputs,
    output: Location,
    config: Config,
    *,
    by: str | None = None,
    validation: Inputs | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    temp_dir: Location | None = None,
    beam_options: "BeamOptions | None" = None,
) -> dict[str, Manifest]:
    """Builds a dataset for each value of the field `by` in one pass, and returns the manifests by value.

    Each lies in `output/manifest.source["folder"]`. A missing value counts as "". `by` defaults to
    `config.sources_by`, and the other arguments are `build`'s. After a dry run, the result is empty.
    """
    config = dataclasses.replace(config, sources_by=config.sources_by if by is None else by)
    if not config.sources_by:
        raise UsageError('by= is missing; name the field whose values are the sources, such as by="language"')
    built = run_build(inputs, output, config, validation, workers, overwrite, temp_dir, beam_options)
    say_notes(built)
    return {manifest.source["value"]: manifest for manifest in built.manifests if manifest.source}


def run_build(
    inputs: Inputs,
    output: Location,
    config: Config,
    validation: Inputs | None,
    workers: int | None,
    overwrite: bool,
    temp_dir: Location | None,
    beam_options: "BeamOptions | None",
) -> Built:
    folder = os.fspath(output)
    with keyword_errors(), explained(folder), contextlib.ExitStack() as stack:
        check_call(folder, workers)
        scratch = checked_temp_dir(temp_dir)

        def paths_of(given: Inputs) -> list[str]:
            if not is_in_memory(given):
                return input_list(given)
            own = stack.enter_context(tempfile.TemporaryDirectory(prefix=".maskmill-", dir=scratch))
            with storage.blamed_on(own):
                return write_as_arrow(given, config, own)

        training, held_out = paths_of(inputs), [] if validation is None else paths_of(validation)
        if validation is not None and not held_out:
            raise UsageError("--validation-input is an empty list; name files, or leave it out")
        locations = [*training, *held_out, folder, *filter(None, [config.exclude_overlap])]
        runner = stack.enter_context(chosen_runner(beam_options, locations, workers, scratch))
        return _run(training, held_out, folder, overwrite, config, runner)


def _run(
    inputs: list[str], validation: list[str], output: str, overwrite: bool, config: Config, runner: Runner
) -> Built:
    from maskmill.pipeline.graph import BuildPlan

    workload = plan_workload(
        inputs,
        config,
        validation=validation,
        exclude=storage.absolute(output),
        workers=runner.readers,
        has_relay=runner.has_relay,
    )
    tokenizer = load_tokenizer(config)
    _loaded = look_first(workload, tokenizer, config)
    exclusions = load_exclusions(for_reading(config, tokenizer.vocabulary), workload.slices)
    options = [own_options(step, config) for step in ("ReadDocuments", "Tokenize")]
    plan = BuildPlan(
        config=config,
        tokenizer=tokenizer,
        destination=destination_for(
            output, overwrite, config, tokenizer, (workload.tasks, exclusions.digest)
        ),
        text_bytes=workload.text_bytes,
        workload=dataclasses.replace(workload, recipe=recipe_of((options, exclusions.digest), tokenizer)),
        exclusions=exclusions,
    )
    return run_plan(plan, runner)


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
