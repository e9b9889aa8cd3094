"""The cores and the memory that this process may use, also in a container or a Slurm job."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _cgroups("cpu"):
        limit = _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if limit:
            cores = min(cores, -(-limit[0] // limit[1]))
    granted = os.environ.get("SLURM_CPUS_ON_NODE", "")  # not every cluster enforces it
    return min(cores, int(granted) or cores) if granted.isdecimal() else cores


def usable_memory() -> int:
    """In bytes: what is available on the machine, or what a limit leaves beside this process."""
    memory = _kilobytes("proc/meminfo", "MemAvailable") or os.sysconf("SC_PHYS_PAGES") * os.sysconf(
        "SC_PAGE_SIZE"
    )
    used = _kilobytes("proc/self/status", "VmRSS")
    for folder in _cgroups("memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            memory = min([memory, *(limit - used for limit in _numbers(folder, name))])
    return max(0, memory)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroups, version 1 or 2, and of those above: Slurm limits the job, not the task."""
    with contextlib.suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                top, own = _ROOT / "sys/fs/cgroup" / (controllers and controller), Path(path.lstrip("/"))
                yield from (top / group for group in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """The numbers in these files, or none if a file is missing or says "max" or -1, which mean no limit."""
    with contextlib.suppress(OSError):
        words = [word for name in names for word in (folder / name).read_text().split()]
        if all(map(str.isdecimal, words)):
            return list(map(int, words))
    return []


def _kilobytes(file: str, field: str) -> int:
    """A field such as "VmRSS: 12 kB", in bytes, or 0."""
    with contextlib.suppress(OSError, IndexError):
        return 1024 * int((_ROOT / file).read_text().split(f"{field}:")[1].split()[0])
    return 0
