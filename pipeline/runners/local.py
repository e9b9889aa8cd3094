"""Runs a graph on this machine, with progress bars, and stops it at the first error or Ctrl-C.

It uses FnApiRunner, the DirectRunner's Python engine, because plain `DirectRunner` would try to download Prism.
"""

import contextlib
import fcntl
import functools
import os
import pickle
import shutil
import threading
import time
from collections.abc import Iterator
from typing import Any, BinaryIO

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions

from maskmill.pipeline.console.progress import progress_bar, say
from maskmill.pipeline.runners.beam_internals import LocalRunner
from maskmill.pipeline.runners.beam_options import BeamOptions, cluster_options, given_options, new_pipeline
from maskmill.pipeline.runners.job_failures import collected_errors, job_error
from maskmill.pipeline.runners.launcher import Launcher
from maskmill.pipeline.runners.local_folders import local_folders
from maskmill.pipeline.runners.plan import Plan, Runner
from maskmill.pipeline.runners.resources import usable_cores
from maskmill.pipeline.runners.workers import choose_workers
from maskmill.schemas.errors import UsageError
from maskmill.transforms.numeric.compiled import on_first_compile
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.runtime.site import Site

_POLL_SECONDS = 0.05
_STOP_SECONDS = 3  # how long a failed build waits for its threads to stop
_COMPILING = "Compiling maskmill's inner loops. This takes a few seconds, once after an install."


@contextlib.contextmanager
def local_runner(beam_options: BeamOptions, workers: int | None, temp_dir: str | None) -> Iterator[Runner]:
    given = given_options(beam_options)
    if unused := cluster_options(given):
        raise UsageError(
            f"--{unused[0]} has no effect on a local build; leave it out, or name a cluster with --runner"
        )
    pipeline = new_pipeline(LocalRunner(), beam_options, ["--no_save_main_session"])
    try:
        count = workers or max(0, given.get("direct_num_workers", 0))
        yield _Local(pipeline, count, given.get("direct_running_mode"), temp_dir)
    finally:
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


class _Local(Runner):
    will_run = has_relay = True

    def __init__(self, pipeline: beam.Pipeline, count: int, mode: str | None, temp_dir: str | None) -> None:
        self._pipeline, self._count, self._mode, self._temp_dir = pipeline, count, mode, temp_dir
        self.readers = count or usable_cores()

    def run(self, plan: Plan) -> None:
        workers = choose_workers(
            plan.text_bytes, plan.config, plan.tokenizer, count=self._count, mode=self._mode
        )
        say(f"Using {workers}, {workers.reason}.")
        direct = self._pipeline.options.view_as(DirectOptions)
        # Beam's other two modes open TCP ports.
        direct.direct_num_workers, direct.direct_running_mode = workers.count, "in_memory"
        with contextlib.ExitStack() as stack:
            temporary, runs = stack.enter_context(local_folders(plan.destination, self._temp_dir))
            site = Site(
                workers=workers.count,
                deals_once=True,
                monitor=Monitor.in_folder(temporary),
                runs_folder=runs,
                scratch_folder=runs,
                shared_folder=temporary,
            )
            plan.remaining(site).add_graph(self._pipeline, site)
            events, launcher = stack.enter_context(open(str(site.monitor.events_file), "r+b")), None
            if workers.are_processes:
                launcher = stack.enter_context(contextlib.closing(Launcher(events.name)))
                self._pipeline.runner.use_processes(launcher)
            stack.enter_context(on_first_compile(site.monitor.compiling))
            _run(self._pipeline, events, launcher)


def _run(pipeline: beam.Pipeline, events: BinaryIO, launcher: Launcher | None) -> None:
    failures: list[BaseException] = []

    def run() -> None:
        try:
            pipeline.run()
        except BaseException as failure:
            failures.append(failure)

    # In a thread, so that this one can draw progress and act on Ctrl-C at once.
    runner = threading.Thread(target=run, daemon=True)
    with collected_errors() as logged:
        try:
            runner.start()
            _show(_events(events, runner, launcher))
        finally:
            os.remove(events.name)
            if launcher:
                launcher.stop()
                pipeline.runner.abort()
            _wait(events, runner)
    if failures:  # that no step could report, as on a full disk
        cause = failures[0].__context__
        raise cause if isinstance(cause, OSError) else job_error(RuntimeError(failures[0]), logged)


def _wait(events: BinaryIO, runner: threading.Thread) -> None:
    """Beam returns at the first failure, while other threads may still be writing: they hold a lock."""
    deadline = time.monotonic() + _STOP_SECONDS
    runner.join(_STOP_SECONDS)
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(events, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(_POLL_SECONDS)


def _events(file: BinaryIO, runner: threading.Thread, launcher: Launcher | None) -> Iterator[tuple[Any, ...]]:
    unread, is_running = b"", True
    while is_running:
        runner.join(_POLL_SECONDS)
        is_running = runner.is_alive()
        *lines, unread = (unread + file.read()).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError, pickle.UnpicklingError):  # cut short by a full disk
                yield pickle.loads(bytes.fromhex(line.decode()))
        if launcher:
            launcher.check()


def _show(events: Iterator[tuple[Any, ...]]) -> None:
    say_once = functools.cache(say)
    with contextlib.ExitStack() as bar:
        for kind, *content in events:
            if kind == "error":
                raise content[0]
            if kind == "compiling":
                say_once(_COMPILING)
            elif kind == "start":
                bar.close()
                advance = bar.enter_context(progress_bar(*content))
            elif content[0]:
                advance(content[0])
