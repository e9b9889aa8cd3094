"""The processes of a local build with several workers.

The build starts one *launcher*, which runs the job and forks workers for each stage. So they share the time and the
memory of the imports and the tokenizer. Events and errors come back through pipes. All of these processes end as soon
as the build closes one more pipe, the *lifeline*, or is killed.
"""

import contextlib
import functools
import gc
import multiprocessing.connection
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NoReturn

from maskmill.pipeline.runners.beam_import import import_beam
from maskmill.pipeline.runners.os_errors import RESUME
from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.runtime.monitor import Event, events_to

#: The `maskmill` command sets this. A user's program may have threads and handlers that a fork must not inherit.
may_fork = False

# In the launcher:
_workers: set[int] = set()
_lifeline = -1


def launch(job: Callable[[], None], listener: Callable[[Event], object], *, uses_store: bool) -> None:
    """Runs `job` in a launcher, and raises its error. However this ends, no process is left.

    The launcher is a fork of this process where that is safe, and else a fresh Python, which takes a second longer.
    The AWS SDK has threads of its own, so a job that `uses_store` gets a fresh one.
    """
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile())
        (their_lifeline, lifeline), (events, their_events) = _pipe(stack), _pipe(stack)
        with their_lifeline, their_events:
            pipes = their_lifeline.fileno(), their_events.fileno()
            if may_fork and not uses_store:
                wait = _fork_launcher(job, pipes, log, lifeline)
            else:
                wait = _spawn_launcher(job, pipes, log)
        try:
            for event in _unpickled(events):
                if event[0] == "error":
                    raise event[1]
                listener(event)
        finally:
            lifeline.close()
            events.read()  # ends with the last of the processes
            status = wait()
        if status:
            log.seek(0)
            raise _death(status, log.read().decode(errors="replace"))


def forked_map(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """In a launcher: computes each item in a worker of its own, and raises the first error at once."""
    gc.freeze()  # or a collection would copy the shared pages into each worker
    running, results = {}, [None] * len(items)
    for place, item in enumerate(items):
        receiver, sender = multiprocessing.connection.Pipe(duplex=False)
        if not (worker := os.fork()):
            _workers.clear()
            with _as_child():
                try:
                    sender.send((function(item), None))
                except BaseException as error:  # a panic in a Rust library is no Exception
                    sender.send((None, _portable(error)))
        _workers.add(worker)
        sender.close()
        running[receiver] = place, worker
    while running:
        ready: Any = multiprocessing.connection.wait(list(running))[0]
        place, worker = running.pop(ready)
        try:
            results[place], failure = ready.recv()
        except (EOFError, OSError):
            _workers.remove(worker)
            _exit(_status_of(worker) or 1)
        if failure:
            raise failure
    while _workers:
        _status_of(_workers.pop())
    return results


def _fork_launcher(
    job: Callable[[], None], pipes: tuple[int, int], log: BinaryIO, lifeline: BinaryIO
) -> Callable[[], int]:
    if launcher := os.fork():
        return functools.partial(_status_of, launcher)
    try:
        lifeline.close()
        for output in (1, 2):
            os.dup2(log.fileno(), output)
        _serve(job, *pipes)
    finally:
        os._exit(1)


def _spawn_launcher(job: Callable[[], None], pipes: tuple[int, int], log: BinaryIO) -> Callable[[], int]:
    paths = [*filter(None, [os.environ.get("PYTHONPATH")]), *map(os.path.abspath, sys.path)]
    settings = {
        "PYTHONPATH": os.pathsep.join(paths),
        "OPENBLAS_NUM_THREADS": "1",
        "ARROW_DEFAULT_MEMORY_POOL": "system",  # Arrow's own holds on to memory that the next step could use
    }
    with tempfile.TemporaryFile() as pickled:
        pickle.dump(job, pickled, pickle.HIGHEST_PROTOCOL)
        pickled.seek(0)
        files = pickled.fileno(), *pipes
        code = f"from {__name__} import _main; _main{files}"
        return subprocess.Popen(
            [sys.executable, "-P", "-c", code],
            stdout=log,
            stderr=log,
            pass_fds=files,
            env=os.environ | settings,
        ).wait


def _main(pickled: int, *pipes: int) -> None:
    import_beam(with_connectors=False)
    with open(pickled, "rb") as file:
        job = pickle.load(file)
    _serve(job, *pipes)


def _serve(job: Callable[[], None], lifeline: int, events: int) -> None:
    global _lifeline
    _lifeline = lifeline

    def send(event: Event) -> None:
        os.write(events, pickle.dumps(event))  # a short write to a pipe is never mixed with another

    for ignored in (signal.SIGINT, signal.SIGTERM):  # these reach all processes, and the build acts on them
        signal.signal(ignored, signal.SIG_IGN)
    with _as_child(), events_to(send):
        try:
            job()
        except BaseException as error:
            _kill_workers()
            send(("error", _portable(error)))


@contextlib.contextmanager
def _as_child() -> Iterator[None]:
    """Never returns to the parent's code, and exits when the lifeline closes."""

    def exit_with_build() -> NoReturn:
        os.read(_lifeline, 1)
        _exit(1)

    try:
        threading.Thread(target=exit_with_build, daemon=True).start()
        yield
        _exit(0)
    except BaseException:
        traceback.print_exc()
    finally:
        _exit(1)


def _exit(status: int) -> NoReturn:
    _kill_workers()
    os._exit(status)


def _kill_workers() -> None:
    """Safe at any moment, as a build must survive any crash."""
    with contextlib.suppress(KeyError):  # both of the launcher's threads may be here
        while worker := _workers.pop():
            os.kill(worker, signal.SIGKILL)
            _status_of(worker)


def _status_of(child: int) -> int:
    """Waits for it, and returns its exit status as a shell would."""
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return 128 - code if code < 0 else code


def _portable(error: BaseException) -> BaseException:
    """Pickling drops the traceback, which only an error that isn't meant for the user needs."""
    if isinstance(error, MaskmillError | OSError | MemoryError):
        return error
    return RuntimeError("".join(traceback.format_exception(error)))


def _death(status: int, log: str) -> MaskmillError:
    if status in (128 + signal.SIGKILL, -signal.SIGKILL):
        cause = "was killed (SIGKILL), perhaps for lack of memory; lower --workers"
    else:
        last_line = log.strip().rpartition("\n")[2]
        cause = f"died (exit status {status}{last_line and ': '}{last_line}); fix the cause"
    return MaskmillError(f"a worker process {cause} and {RESUME}")


def _pipe(stack: contextlib.ExitStack) -> tuple[BinaryIO, BinaryIO]:
    reading, writing = os.pipe()
    return stack.enter_context(open(reading, "rb")), stack.enter_context(open(writing, "wb"))


def _unpickled(file: BinaryIO) -> Iterator[Event]:
    with contextlib.suppress(EOFError):
        while True:
            yield pickle.load(file)
