"""How many workers a local command uses."""

import contextlib
import os


def usable_cores() -> int:
    """The cores that this process may use, by its affinity and by a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = map(int, file.read().split())
        return min(cores, -(-quota // period))
    return cores
