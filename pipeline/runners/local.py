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
from maskmill.pipeline.runners.beam_options import BeamOptions, new_pipeline
from maskmill.pipeline.runners.job_failures import collected_errors, job_error
from maskmill.pipeline.runners.launcher import Launcher
from maskmill.pipeline.runners.workers import Workers
from maskmill.transforms.numeric.compiled import on_first_compile
from maskmill.transforms.runtime.context import context_of

_POLL_SECONDS = 0.05
_STOP_SECONDS = 3  # how long a failed build waits for its threads to stop
_COMPILING = "Compiling maskmill's inner loops. This takes a few seconds, once after an install."


@contextlib.contextmanager
def local_pipeline(beam_options: BeamOptions) -> Iterator[beam.Pipeline]:
    """Yields a pipeline; on exit, runs it unless it is empty. By then its context needs a `Monitor` and `Workers`."""
    pipeline = new_pipeline(LocalRunner(), beam_options, ["--no_save_main_session"])
    try:
        yield pipeline
        context = context_of(pipeline)
        if pipeline.applied_labels and (workers := context.prepared(Workers)):
            direct = pipeline.options.view_as(DirectOptions)
            # Beam's other two modes open TCP ports.
            direct.direct_num_workers, direct.direct_running_mode = workers.count, "in_memory"
            with contextlib.ExitStack() as stack:
                events, launcher = stack.enter_context(open(str(context.monitor.events_file), "r+b")), None
                if workers.are_processes:
                    launcher = stack.enter_context(contextlib.closing(Launcher(events.name)))
                    pipeline.runner.use_processes(launcher)
                stack.enter_context(on_first_compile(context.monitor.compiling))
                _run(pipeline, events, launcher)
    finally:
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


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
