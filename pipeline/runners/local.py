"""Runs a graph on this machine, with progress bars, and stops it at the first error or Ctrl-C.

It uses FnApiRunner, the DirectRunner's Python engine, because plain `DirectRunner` would try to download Prism.
"""

import contextlib
import fcntl
import functools
import logging
import os
import pickle
import shlex
import shutil
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any, BinaryIO

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions
from apache_beam.runners.worker.statesampler import StateSampler
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from maskmill.pipeline.console.progress import progress_bar, say
from maskmill.pipeline.runners.beam_options import BeamOptions, given_options, pipeline_options
from maskmill.pipeline.runners.idle_workers import RunnerWithoutIdleWorkers
from maskmill.pipeline.runners.job_failures import collected_errors, job_error
from maskmill.pipeline.runners.os_errors import RESUME
from maskmill.pipeline.runners.resources import usable_cores
from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.numeric.compiled import on_first_compile
from maskmill.transforms.runtime.context import context_of
from maskmill.transforms.runtime.monitor import Stopped

_POLL_SECONDS = 0.05
_STOP_SECONDS = 3  # how long a failed build waits for its workers to stop

# A worker may notice the stop after the build has returned, and Beam would log that as an error.
logging.getLogger("apache_beam.runners.common").addFilter(lambda record: not isinstance(record.msg, Stopped))
# Each stage ends by waiting for Beam's profiling thread to wake, which by default sleeps 200 ms at a time.
StateSampler.__init__ = functools.partialmethod(StateSampler.__init__, sampling_period_ms=10)


@contextlib.contextmanager
def local_pipeline(beam_options: BeamOptions, workers: int | None, folder: str) -> Iterator[beam.Pipeline]:
    """Yields a pipeline; on exit, runs it unless it is empty. By then its `Monitor` must be set, in `folder`."""
    given = given_options(beam_options)
    if unused := [name for name in given if name != "runner" and not name.startswith("direct_")]:
        say(f"A local build has no use for --{', --'.join(sorted(unused))}; see --runner.")
    options = pipeline_options(beam_options, ["--no_save_main_session"])
    direct = options.view_as(DirectOptions)
    direct.direct_num_workers = workers or max(0, given.get("direct_num_workers", 0)) or usable_cores()
    processes = None
    if direct.direct_running_mode == "multi_processing":
        direct.direct_running_mode, processes = "in_memory", _worker_processes(folder)
        _silence_lost_connections()
    pipeline = beam.Pipeline(RunnerWithoutIdleWorkers(processes), options)
    try:
        yield pipeline
        if pipeline.applied_labels:
            with open(str(context_of(pipeline).monitor.events_file), "r+b") as events:
                _run(pipeline, events)
    finally:
        shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


@functools.cache
def _silence_lost_connections() -> None:
    """When worker processes end early, Beam's threads print tracebacks, even after the build has returned."""
    hook = threading.excepthook

    def unless_from_beam(error: threading.ExceptHookArgs) -> None:
        if not any("apache_beam" in frame.filename for frame in traceback.extract_tb(error.exc_traceback)):
            hook(error)

    threading.excepthook = unless_from_beam
    for name in ("worker.data_plane", "portability.local_job_service"):
        logging.getLogger(f"apache_beam.runners.{name}").setLevel(logging.CRITICAL)
    logging.root.addFilter(lambda record: record.filename != "worker_handlers.py")  # the workers' own logs


def _worker_processes(folder: str) -> SubprocessSDKEnvironment:
    """As Beam starts them, but with the paths quoted, and a shell that tells us if one dies: Beam would hang."""
    worker = shlex.join([sys.executable, "-P", "-m", "maskmill.pipeline.runners.worker_process", folder])
    log, died = shlex.quote(f"{folder}/log"), shlex.quote(f"{folder}/died")
    command = f"trap '' INT; exec >>{log} 2>&1; {worker} {os.getpid()} || echo $? >{died}"
    return SubprocessSDKEnvironment.from_command_string(command)


def _run(pipeline: beam.Pipeline, events: BinaryIO) -> None:
    failures: list[BaseException] = []

    def run() -> None:
        try:
            pipeline.run()
        except BaseException as failure:
            failures.append(failure)

    # In a thread, so that this one can draw progress and act on Ctrl-C at once.
    runner = threading.Thread(target=run, daemon=True)
    beam_log = logging.getLogger("apache_beam")
    level = beam_log.level
    beam_log.setLevel(logging.CRITICAL)  # it would print each error's traceback
    notice = "Compiling maskmill's inner loops. This takes a few seconds, once after an install."
    with collected_errors() as logged, on_first_compile(lambda: say(notice)):
        runner.start()
        try:
            _show(_events(events, runner))
        finally:
            _stop(events, runner)
            if not runner.is_alive():
                beam_log.setLevel(level)
    if failures:  # that no step could report, as on a full disk
        cause = failures[0].__context__
        raise cause if isinstance(cause, OSError) else job_error(RuntimeError(failures[0]), logged)


def _stop(events: BinaryIO, runner: threading.Thread) -> None:
    """Beam returns at the first failure, while other workers may still be writing: they hold a lock."""
    os.remove(events.name)
    deadline = time.monotonic() + _STOP_SECONDS
    runner.join(_STOP_SECONDS)
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(events, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(_POLL_SECONDS)


def _events(file: BinaryIO, runner: threading.Thread) -> Iterator[tuple[Any, ...]]:
    unread, is_running = b"", True
    while is_running:
        runner.join(_POLL_SECONDS)
        is_running = runner.is_alive()
        *lines, unread = (unread + file.read()).split(b"\n")
        for line in lines:
            with contextlib.suppress(ValueError, pickle.UnpicklingError):  # cut short by a full disk
                yield pickle.loads(bytes.fromhex(line.decode()))
        _check_processes(os.path.dirname(file.name))


def _show(events: Iterator[tuple[Any, ...]]) -> None:
    with contextlib.ExitStack() as bar:
        for kind, *content in events:
            if kind == "error":
                raise content[0]
            if kind == "start":
                bar.close()
                advance = bar.enter_context(progress_bar(*content))
            elif content[0]:
                advance(content[0])


def _check_processes(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError, ValueError), open(f"{folder}/died") as died:
        if (status := int(died.read())) == 128 + signal.SIGKILL:
            cause = "was killed (SIGKILL), perhaps for lack of memory; lower --workers"
        else:
            with open(f"{folder}/log", errors="replace") as log:
                last_line = log.read().strip().rpartition("\n")[2]
            cause = f"died (exit status {status}: {last_line}); fix the cause"
        raise MaskmillError(f"a worker process {cause} and {RESUME}")
