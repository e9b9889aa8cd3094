"""Starts Beam's worker processes, and ends them when the build ends, however it does.

The launcher is a fresh Python that imports Beam and maskmill once, and forks a worker for each name on its standard
input. So the workers share those imports' time and memory, and neither run nor inherit the caller's program.
"""

import contextlib
import gc
import os
import select
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import NoReturn

from maskmill.pipeline.runners.os_errors import RESUME
from maskmill.schemas.errors import MaskmillError

_POLL_SECONDS = 0.05
_ENVIRONMENT = {
    # Or NumPy's and Arrow's pools would have a thread for each core in each worker.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # Arrow's own holds on to memory that the next step could use
}


class Launcher:
    """The build's end of the launcher. The socket and the log lie beside `events_file`, in a private folder."""

    def __init__(self, events_file: str) -> None:
        folder = os.path.dirname(events_file)
        self._log, self._is_stopped = f"{folder}/log", False
        self._folder = os.open(folder, os.O_RDONLY)
        # A socket's path may have only 107 bytes, and a scheduler's $TMPDIR is often longer.
        self.address = f"unix:{f'/proc/self/fd/{self._folder}' if sys.platform == 'linux' else folder}/socket"
        paths = [*filter(None, [os.environ.get("PYTHONPATH")]), *map(os.path.abspath, sys.path)]
        with open(self._log, "ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, self.address, events_file],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                pass_fds=[self._folder],
                env={**os.environ, **_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(paths)},
            )

    def start_worker(self, name: str) -> None:
        self._send(f"{name}\n")

    def check(self) -> None:
        """Raises if a worker has died."""
        if (status := self._process.poll()) is None or self._is_stopped:
            return
        if status in (128 + signal.SIGKILL, -signal.SIGKILL):
            cause = "was killed (SIGKILL), perhaps for lack of memory; lower --workers"
        else:
            with open(self._log, errors="replace") as log:
                last_line = log.read().strip().rpartition("\n")[2]
            cause = f"died (exit status {status}{last_line and ': '}{last_line}); fix the cause"
        raise MaskmillError(f"a worker process {cause} and {RESUME}")

    def stop(self) -> None:
        """Returns when no worker is left."""
        self._is_stopped = True
        self._send("\n")
        self._process.wait()

    def close(self) -> None:
        self.stop()
        if self._process.stdin:
            self._process.stdin.close()
        os.close(self._folder)

    def _send(self, line: str) -> None:
        with contextlib.suppress(BrokenPipeError, ValueError):  # it has ended, and `check` tells why
            if self._process.stdin:
                self._process.stdin.write(line.encode())


def _launch(address: str, events_file: str) -> int:
    """Runs until an empty line, the end of its input (the build was killed) or the death of a worker."""
    for ignored in (signal.SIGINT, signal.SIGTERM):  # these reach all processes, and the build acts on them
        signal.signal(ignored, signal.SIG_IGN)
    from maskmill.pipeline.runners.beam_import import import_beam

    import_beam(with_connectors=False)
    from maskmill.pipeline.runners.beam_internals import serve_as_worker
    from maskmill.transforms import Write  # noqa: F401
    from maskmill.transforms.numeric.compiled import on_first_compile
    from maskmill.transforms.runtime.monitor import Monitor
    from maskmill.transforms.tokenize.encoding.library import use_one_thread

    gc.freeze()  # or a collection would copy the shared pages into each worker
    lifeline, held = os.pipe()
    workers: set[int] = set()
    status = 0
    with open(0, "rb", buffering=0) as names:
        while not status:
            if select.select([names], [], [], _POLL_SECONDS)[0]:
                if not (name := names.readline().decode().strip()):
                    break
                if not (worker := os.fork()):
                    with _as_worker(lifeline, held), on_first_compile(Monitor(events_file).compiling):
                        use_one_thread()
                        serve_as_worker(address, name)
                workers.add(worker)
            elif workers and (ended := os.waitpid(-1, os.WNOHANG))[0]:
                workers.remove(ended[0])
                code = os.waitstatus_to_exitcode(ended[1])
                status = 128 - code if code < 0 else code or 1
    for worker in workers:
        os.kill(worker, signal.SIGKILL)  # safe at any moment, as a build must survive any crash
    for worker in workers:
        os.waitpid(worker, 0)
    return status


@contextlib.contextmanager
def _as_worker(lifeline: int, held: int) -> Iterator[None]:
    """Never returns to the launcher's code, and exits if the launcher is killed."""

    def exit_with_launcher() -> NoReturn:
        os.read(lifeline, 1)
        os._exit(1)

    try:
        os.close(held)
        threading.Thread(target=exit_with_launcher, daemon=True).start()
        yield
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


if __name__ == "__main__":
    os._exit(_launch(*sys.argv[1:]))
