"""The local worker processes, to which the Beam pipeline hands its tasks.

Beam's own multi-process mode listens on every network interface, deals out work once and hangs if a worker
dies. These workers speak through inherited pipes, take the next task when they are free, and don't import
Beam, which saves each a second and some 150 MB.
"""

import contextlib
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, NamedTuple

from maskmill.pipeline.failures import RESUME
from maskmill.schemas.errors import MaskmillError

# Ctrl-C reaches the whole process group, and it is the parent's to act on.
_START = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); import json, sys; "
    "sys.path[:] = json.loads(sys.argv[2]); from maskmill.pipeline.worker import serve; serve(int(sys.argv[1]))"
)
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS"), "1")
# Arrow's own allocator, and an arena for each thread, hold on to memory that the next step could use.
_LEAN_ALLOCATORS = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "2"}


class Task(NamedTuple):
    step: str  # a method of `LocalSteps`
    arguments: tuple[Any, ...]
    weight: int  # its share of the progress bar


def usable_cores() -> int:
    """The cores that this process may use, by its affinity and by a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = map(int, file.read().split())
        return min(cores, -(-quota // period))
    return cores


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        self.task: int | None = None
        self.has_job = False
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed in `stop`
        with theirs:
            try:
                # Its standard input is never written to. It closes when we die, and the worker then exits.
                self._process = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-c",
                        _START,
                        str(theirs.fileno()),
                        json.dumps(list(map(str, sys.path))),
                    ],
                    stdin=subprocess.PIPE,
                    stdout=self._log,
                    stderr=self._log,
                    pass_fds=[theirs.fileno()],
                    env=_LEAN_ALLOCATORS | dict(os.environ) | _ONE_THREAD,
                )
            except OSError as error:
                self._log.close()
                raise MaskmillError(f"a worker process can't start ({error}); use --workers 1") from None

    def death(self) -> MaskmillError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        status = self._process.returncode or 0
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        if status == -signal.SIGKILL:
            cause = "was killed (SIGKILL), perhaps for lack of memory; lower --workers and"
        else:
            how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
            cause = f"died ({how}{': ' + lines[-1] if lines else ''}); mend the cause and"
        return MaskmillError(f"worker process {self._process.pid} {cause} {RESUME}")

    def stop(self) -> None:
        self._process.kill()
        with self._process, self._log, self.connection:
            pass


class WorkerPool:
    """Runs tasks in up to `size` processes; with a size of 1, in this process."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._workers: list[_Worker] = []
        self._job: Any = None
        self._own_steps: Any = None

    def __enter__(self) -> "WorkerPool":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        workers, self._workers = self._workers, []
        for worker in workers:
            worker.stop()

    def start(self, count: int) -> None:
        """Starts processes ahead of their tasks, so that they load while this one does."""
        while len(self._workers) < min(count, self._size) and self._size > 1:
            self._workers.append(_Worker())

    def set_job(self, job: Any) -> None:
        self._job = job
        self._send_job()

    def run(self, tasks: Sequence[Task], advance: Callable[[int], object]) -> list[Any]:
        """The tasks' results, in order. The first error or death ends the whole run at once."""
        weights_left = [task.weight for task in tasks]

        def report(task: int, amount: int) -> None:
            amount = min(amount, weights_left[task])
            weights_left[task] -= amount
            advance(amount)

        results: list[Any] = [None] * len(tasks)
        for number, result in (self._run_here if self._size == 1 else self._run_apart)(tasks, report):
            results[number] = result
            report(number, weights_left[number])
        return results

    def _run_here(
        self, tasks: Sequence[Task], report: Callable[[int, int], None]
    ) -> Iterator[tuple[int, Any]]:
        from maskmill.pipeline.steps import LocalSteps

        self._own_steps = self._own_steps or LocalSteps(self._job)
        for number, task in enumerate(tasks):
            yield number, self._own_steps.run(task.step, task.arguments, functools.partial(report, number))

    def _run_apart(
        self, tasks: Sequence[Task], report: Callable[[int, int], None]
    ) -> Iterator[tuple[int, Any]]:
        self.start(len(tasks))
        self._send_job()
        # The largest first, so that the last to finish is a small one.
        waiting = deque(sorted(range(len(tasks)), key=lambda number: -tasks[number].weight))
        by_connection: dict[Any, _Worker] = {worker.connection: worker for worker in self._workers}
        while waiting or any(worker.task is not None for worker in self._workers):
            for worker in self._workers:
                if worker.task is None and waiting:
                    worker.task = waiting.popleft()
                    with _watching(worker) as connection:
                        connection.send(tasks[worker.task][:2])
            for ready in wait(list(by_connection)):
                worker = by_connection[ready]
                with _watching(worker) as connection:
                    kind, content = connection.recv()
                assert worker.task is not None
                if kind == "error":
                    raise content
                if kind == "progress":
                    report(worker.task, content)
                else:
                    yield worker.task, content
                    worker.task = None

    def _send_job(self) -> None:
        for worker in self._workers:
            if not worker.has_job:
                with _watching(worker) as connection:
                    connection.send(self._job)
                worker.has_job = True


@contextlib.contextmanager
def _watching(worker: _Worker) -> Iterator[Connection]:
    try:
        yield worker.connection
    except (EOFError, OSError):
        raise worker.death() from None
