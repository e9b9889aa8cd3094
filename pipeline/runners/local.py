"""Runs a graph on this machine, with progress bars, and stops it at the first error or Ctrl-C.

It uses FnApiRunner, the DirectRunner's Python engine, because plain `DirectRunner` would try to download Prism.
"""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from maskmill.pipeline.console.progress import progress_bar, say
from maskmill.pipeline.runners.beam_internals import LocalRunner, errors_unlogged, remember_views
from maskmill.pipeline.runners.beam_options import BeamOptions, cluster_options, given_options, new_pipeline
from maskmill.pipeline.runners.launcher import forked_map, launch
from maskmill.pipeline.runners.plan import Plan, Runner
from maskmill.pipeline.runners.resources import usable_cores
from maskmill.pipeline.runners.workers import choose_workers
from maskmill.schemas import storage
from maskmill.schemas.errors import MaskmillError, UsageError
from maskmill.schemas.storage import retrying
from maskmill.transforms.numeric.compiled import on_first_compile
from maskmill.transforms.runtime.destination import Destination, name_for
from maskmill.transforms.runtime.monitor import Event, Monitor, events_to
from maskmill.transforms.runtime.site import Site
from maskmill.transforms.tokenize.encoding.library import use_one_thread

_COMPILING = "Compiling maskmill's inner loops. This takes a few seconds, once after an install."


class Local(Runner):
    will_run = has_relay = True

    def __init__(
        self, beam_options: BeamOptions, locations: Sequence[str], workers: int | None, temp_dir: str | None
    ) -> None:
        given = given_options(beam_options)
        if unused := cluster_options(given):
            raise UsageError(
                f"--{unused[0]} has no effect on a local build; leave it out, or name a cluster with --runner"
            )
        self._count = workers or max(0, given.get("direct_num_workers", 0))
        self._temp_dir, self._uses_store = temp_dir, any(map(storage.is_remote, locations))
        self.readers = self._count or usable_cores()

    def run(self, plan: Plan) -> None:
        workers = choose_workers(plan.text_bytes, plan.config, plan.tokenizer, count=self._count)
        say(f"Using {workers}, {workers.reason}.")
        with (
            _local_folders(plan.destination, self._temp_dir) as (temporary, runs),
            _progress() as show,
            events_to(show),
        ):
            site = Site(
                workers=workers.count,
                deals_once=True,
                monitor=Monitor(),
                runs_folder=runs,
                scratch_folder=runs,
                shared_folder=temporary,
            )
            plan = plan.remaining(site)
            if workers.count == 1:
                _run(plan, site, map)
            else:
                job = functools.partial(_run_in_launcher, plan, site, retrying.answered)
                launch(job, show, uses_store=self._uses_store)


def _run_in_launcher(plan: Plan, site: Site, stores: set[Hashable]) -> None:
    retrying.answered.update(stores)  # so that a new worker waits out their outage
    use_one_thread()  # the workers keep the cores busy
    pa.set_cpu_count(1)
    with on_first_compile(site.monitor.compiling):
        _held = plan.preload()
    _run(plan, site, forked_map)


def _run(plan: Plan, site: Site, mapper: Callable[..., Any]) -> None:
    pipeline = new_pipeline(LocalRunner(site.workers, mapper), [], ["--no_save_main_session"])
    remember_views(pipeline.options)
    try:
        plan.add_graph(pipeline, site)
        with errors_unlogged(), on_first_compile(site.monitor.compiling):
            pipeline.run()
    finally:
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[Event], None]]:
    say_once = functools.cache(say)
    advance: Callable[[int], object]

    def show(event: Event) -> None:
        nonlocal advance
        match event:
            case ("compiling",):
                say_once(_COMPILING)
            case ("start", title, total, unit):
                bar.close()
                advance = bar.enter_context(progress_bar(title, total, unit))
            case ("advance", amount):
                advance(amount)

    with contextlib.ExitStack() as bar:
        yield show


@contextlib.contextmanager
def _local_folders(destination: Destination, temp_dir: str | None) -> Iterator[tuple[str, str]]:
    """Yields a temporary folder, and the one for the shuffle's runs, which outlives a failed build."""
    with contextlib.ExitStack() as stack:
        own = stack.enter_context(_private_folder(tempfile.gettempdir(), destination))
        temporary, runs = os.path.join(own, "temporary"), destination.work("runs")
        if temp_dir or storage.is_remote(destination.folder):
            storage.delete_folder(runs)  # of an earlier run on a cluster, or without --temp-dir
            runs = os.path.join(
                stack.enter_context(_private_folder(temp_dir, destination)) if temp_dir else own, "runs"
            )
        shutil.rmtree(temporary, ignore_errors=True)
        stack.callback(shutil.rmtree, temporary, ignore_errors=True)
        for folder in (temporary, runs):
            os.makedirs(folder, exist_ok=True)
        yield temporary, runs
        shutil.rmtree(runs, ignore_errors=True)


@contextlib.contextmanager
def _private_folder(parent: str, destination: Destination) -> Iterator[str]:
    """Named after the output, so that a rerun finds what a killed build left. Hidden, so that no input reads it."""
    own = os.path.join(parent, f".maskmill-{name_for(os.getuid(), destination.folder)}")
    os.makedirs(own, mode=0o700, exist_ok=True)
    if os.lstat(own).st_uid != os.getuid():
        raise MaskmillError(
            f"{own} belongs to another user; set TMPDIR and --temp-dir to folders of your own"
        )
    try:
        yield own
    finally:
        with contextlib.suppress(OSError):
            storage.delete_if_empty(own)
