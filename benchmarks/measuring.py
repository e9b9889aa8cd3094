"""Times a whole command, and watches the memory of all its processes."""

import contextlib
import itertools
import os
import resource
import subprocess
import tempfile
import threading
import time
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_gb: float  # the sum of resident memory, so pages that processes share count once for each
    longest_path: float  # CPU seconds, without those of all of a stage's workers but the busiest
    worker_gb: float  # the most resident memory of a worker process
    output: str


def measure(command: list[str], environment: dict[str, str]) -> Measured:
    os.sync()  # so that no command pays for the writes of the one before
    peak, worker_peak, has_ended = 0, 0, threading.Event()
    stages: list[dict[int, float]] = []  # each worker's CPU seconds; a stage has workers of its own

    def watch(parent: psutil.Process) -> None:
        nonlocal peak, worker_peak
        while not has_ended.wait(0.1):
            with contextlib.suppress(psutil.NoSuchProcess):
                memory = {p: p.memory_info().rss for p in [parent, *parent.children(recursive=True)]}
                peak = max(peak, sum(memory.values()))
                parents = {p.ppid() for p in memory}
                workers = [p for p in memory if p != parent and p.pid not in parents]
                seconds = {worker.pid: sum(worker.cpu_times()[:2]) for worker in workers}
                if not stages or not stages[-1].keys() & seconds.keys():
                    stages.append({})
                stages[-1].update(seconds)
                worker_peak = max([worker_peak, *(memory[worker] for worker in workers)])
                for stage, pid in itertools.product(stages, parents):
                    stage.pop(pid, None)  # the launcher, which looks like a worker while it has none

    with tempfile.TemporaryFile("w+") as errors:
        started, cpu_before = time.perf_counter(), _cpu_seconds_of_children()
        process = psutil.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, env=os.environ | environment
        )
        threading.Thread(target=watch, args=[process], daemon=True).start()
        output = process.communicate()[0]
        seconds = time.perf_counter() - started
        has_ended.set()
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{errors.read()[-3000:]}")
    # The kernel counts only processes that were waited for, which datatrove's workers are not.
    cpu_seconds = max(_cpu_seconds_of_children() - cpu_before, sum(sum(stage.values()) for stage in stages))
    longest_path = cpu_seconds - sum(sum(sorted(stage.values())[:-1]) for stage in stages)
    return Measured(seconds, cpu_seconds, peak / 1e9, longest_path, worker_peak / 1e9, output)


def _cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
