"""One run of a graph into one output folder, on any runner."""

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from maskmill.pipeline import workspace
from maskmill.pipeline.runners.beam_import import import_beam
from maskmill.pipeline.runners.process_state import process_state_kept
from maskmill.pipeline.runners.resources import usable_cores
from maskmill.pipeline.runners.sizing import ShardCheck
from maskmill.pipeline.runners.workers import choose_workers
from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.errors import MaskmillError
from maskmill.schemas.manifest import Manifest, read_manifest
from maskmill.transforms.runtime.destination import Destination, name_for, recipe_of
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

if TYPE_CHECKING:
    from maskmill.pipeline.runners.beam_options import BeamOptions

# With these, Beam checks or saves the job and doesn't run it.
_NOT_RUN = ("dry_run", "template_location", "output_executable_path")


class Job:
    """In a `with` block, call `open` and add a graph to `pipeline`. It runs when the block ends."""

    def __init__(
        self,
        output: str,
        overwrite: bool,
        workers: int | None,
        options: "BeamOptions | None",
        locations: Sequence[str],
        temp_dir: str | None = None,
    ) -> None:
        import_beam()
        from maskmill.pipeline.runners import beam_options, local

        options = [] if options is None else options
        beam_options.check_beam_options(options)
        self._folder, self._overwrite, self._temp_dir = storage.absolute(output), overwrite, temp_dir
        self._given = beam_options.given_options(options)
        self._workers = workers or max(0, self._given.get("direct_num_workers", 0))
        self._will_run = not any(map(self._given.get, _NOT_RUN))
        self.is_local = beam_options.is_local(options)
        self._shard_check: ShardCheck | None = None
        #: By their folders in the output, which is "" itself. None if the job was not run.
        self.manifests: dict[str, Manifest] | None = None
        if self.is_local:
            self._runner = local.local_pipeline(options)
        else:
            from maskmill.pipeline.runners.clusters import cluster_pipeline

            self._runner = cluster_pipeline(options, locations=locations)

    def __enter__(self) -> "Job":
        from maskmill.transforms.runtime.context import context_of

        with contextlib.ExitStack() as held:
            held.enter_context(process_state_kept())
            self.pipeline = self._runner.__enter__()
            self._held = held.pop_all()
        self.context = context_of(self.pipeline)
        self.context.local_workers = self._workers or usable_cores()
        return self

    def __exit__(self, *error: Any) -> None:
        with self._held:  # the output folder is ours until the pipeline has ended
            self._runner.__exit__(*error)
            if error[1]:
                raise error[1]
            if self._will_run and not self.manifests:
                if not workspace.has_committed(self.destination):
                    raise MaskmillError(
                        f"the runner reports the job as done, but it wrote no manifest to {self._folder}; "
                        "make sure that the workers see the same --output"
                    )
                self.manifests = self.destination.current_manifests() or {"": read_manifest(self._folder)}
                if self._shard_check:
                    self._shard_check.check(
                        [s.tokens for made in self.manifests.values() for s in made.shards]
                    )

    def open(
        self,
        config: Config,
        tokenizer: Tokenizer,
        inputs: object,
        *,
        text_bytes: float,
        shuffles: bool = True,
    ) -> bool:
        """Takes the output folder. False if an interrupted run of the same job has already written the dataset."""
        recipe = recipe_of(config, tokenizer)
        self.destination = Destination(
            folder=self._folder,
            overwrite=self._overwrite,
            recipe=recipe,
            job=name_for(recipe, inputs),
            has_sources=bool(config.sources_by),
        )
        self.context.prepare(tokenizer, self.destination)
        if self._will_run:
            remarks = self._choose_workers(config, tokenizer, text_bytes) if self.is_local else []
            self.manifests = self._held.enter_context(workspace.opened(self.destination, remarks))
        if self._will_run and not self.is_local and not self.manifests:
            self._prepare_cluster(config, text_bytes if shuffles else 0)
        if self.is_local and not self.manifests:
            folders = self._held.enter_context(workspace.local_folders(self.destination, self._temp_dir))
            self.context.local_folder, self.context.runs_folder = folders
            self.context.monitor = Monitor.in_folder(folders[0])
        return self.manifests is None

    def _prepare_cluster(self, config: Config, shuffled_bytes: float) -> None:
        from maskmill.pipeline.runners.clusters import prepare_cluster

        if (slots := prepare_cluster(self.pipeline, shuffled_bytes)) and shuffled_bytes:
            self.context.prepare(slots)
            self._shard_check = ShardCheck(slots, config, shuffled_bytes)

    def _choose_workers(self, config: Config, tokenizer: Tokenizer, text_bytes: float) -> list[str]:
        """Returns what to tell the user."""
        mode = self._given.get("direct_running_mode")
        workers = choose_workers(text_bytes, config, tokenizer, count=self._workers, mode=mode)
        self.context.prepare(workers)
        self.context.local_workers = workers.count
        remarks = [f"Using {workers}, {workers.reason}."]
        if unused := [name for name in self._given if name != "runner" and not name.startswith("direct_")]:
            remarks.append(f"A local build has no use for --{', --'.join(sorted(unused))}; see --runner.")
        return remarks
