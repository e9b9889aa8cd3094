"""Chooses the runner, runs one plan on it into one output folder, and gives what was built."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from maskmill.pipeline import workspace
from maskmill.pipeline.console.progress import say
from maskmill.pipeline.console.sources import sources_notes
from maskmill.pipeline.console.summary import notes_of
from maskmill.pipeline.runners.beam_import import import_beam, process_state_kept
from maskmill.pipeline.runners.plan import Plan, Runner
from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.errors import MaskmillError, UsageError
from maskmill.schemas.manifest import Manifest, read_manifest
from maskmill.transforms.runtime.destination import Destination, Summary, name_for, recipe_of
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer
from maskmill.transforms.write.commit import take_summary

if TYPE_CHECKING:
    from maskmill.pipeline.runners.beam_options import BeamOptions


class Built(NamedTuple):
    manifests: list[Manifest]  # as they are stored; none if the job was not run
    shown: list[Manifest]  # the same with samples of the text, and with the files' names in the notes


@contextlib.contextmanager
def chosen_runner(
    options: "BeamOptions | None", locations: Sequence[str], workers: int | None, temp_dir: str | None = None
) -> Iterator[Runner]:
    """Imports Beam and checks the options, without contacting anything. `locations` are the inputs and the output."""
    import_beam()
    from maskmill.pipeline.runners import beam_options

    options = [] if options is None else options
    beam_options.check_beam_options(options)
    chosen: contextlib.AbstractContextManager[Runner]
    if beam_options.is_local(options):
        from maskmill.pipeline.runners.local import Local

        chosen = contextlib.nullcontext(Local(options, locations, workers, temp_dir))
    elif workers or temp_dir:
        raise UsageError(
            f"{'--workers' if workers else '--temp-dir'} is for a local build, and has no effect on a cluster; "
            "leave it out"
        )
    else:
        from maskmill.pipeline.clusters.runner import cluster_runner

        chosen = cluster_runner(options, locations)
    with process_state_kept(), chosen as runner:
        yield runner


def destination_for(
    output: str, overwrite: bool, config: Config, tokenizer: Tokenizer, inputs: object
) -> Destination:
    recipe = recipe_of(config, tokenizer)
    return Destination(
        folder=storage.absolute(output),
        overwrite=overwrite,
        recipe=recipe,
        job=name_for(recipe, inputs),
        has_sources=bool(config.sources_by),
    )


def run_plan(plan: Plan, runner: Runner) -> Built:
    """A job that is only checked or saved gives no datasets."""
    destination = plan.destination
    if not runner.will_run:
        destination = dataclasses.replace(destination, job=None)  # nobody will wait for its summary
        destination.check_is_free()
        runner.run(dataclasses.replace(plan, destination=destination))
        return Built([], [])
    with workspace.opened(destination) as committed:
        if committed:
            return _built_from(destination, committed)
        runner.run(plan)
        if not workspace.has_committed(destination):
            raise MaskmillError(
                f"the runner reports the job as done, but it wrote no manifest to {destination.folder}; "
                "make sure that the workers see the same --output"
            )
        return _built_from(
            destination, destination.current_manifests() or {"": read_manifest(destination.folder)}
        )


def _built_from(destination: Destination, found: dict[str, Manifest]) -> Built:
    """`found` are the datasets in the output, by folder. Some may be the user's own."""
    summary = (found and take_summary(destination)) or Summary({folder: [] for folder in found}, {}, [])
    own = {folder: manifest for folder, manifest in found.items() if folder in summary.samples}
    shown = [
        dataclasses.replace(
            manifest,
            samples=tuple(summary.samples[folder]),
            notes=(*(summary.notes.get(note, note) for note in manifest.notes), *summary.more_notes),
        )
        for folder, manifest in own.items()
    ]
    return Built(list(own.values()), shown)


def say_notes(built: Built) -> None:
    if built.shown:
        for note in sources_notes(built.shown) if built.shown[0].source else notes_of(built.shown[0]):
            say(f"maskmill: note: {note}")
