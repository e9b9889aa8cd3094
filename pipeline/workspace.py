"""Opens the output folder for one job, and sorts out what earlier runs left there."""

import contextlib
import os
from collections.abc import Iterator, Set
from concurrent.futures import ThreadPoolExecutor

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.lock import exclusive_use
from maskmill.schemas import storage
from maskmill.schemas.errors import MaskmillError, UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.transforms.runtime.destination import Destination
from maskmill.transforms.shuffle.runs import REQUESTS_AT_ONCE, Spill, sum_spills
from maskmill.transforms.write.commit import delete_unlisted, finish_interrupted_commit


@contextlib.contextmanager
def opened(destination: Destination) -> Iterator[dict[str, Manifest] | None]:
    """Holds the folder. Yields the datasets if an interrupted run of this job had already committed them."""
    is_new = not storage.is_remote(destination.folder) and not os.path.isdir(destination.folder)
    if is_new:
        try:
            os.makedirs(destination.folder, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            raise UsageError(
                f"--output {destination.folder} is a file, or lies in one; give a folder"
            ) from None
    with exclusive_use(destination):
        if finished := finish_interrupted_commit(destination):
            yield finished
            return
        if not storage.is_remote(destination.folder):
            storage.delete_if_empty(destination.work())
        destination.check_is_free()
        _begin(destination)
        try:
            yield None
        except MaskmillError:
            with contextlib.suppress(OSError):
                _leave_no_trace_without_work(destination, is_new)
            raise


def has_committed(destination: Destination) -> bool:
    return destination.load("job") is None


def finished_tasks(destination: Destination, folder: str, names: Set[str]) -> tuple[set[str], Spill]:
    """The names and the sum of an earlier run's tasks that are still of use. The others and their runs are deleted."""
    sizes = {entry.location: entry.size for entry in storage.list_files(folder)}
    kept, total, unused = set(), Spill(), []
    for name, spill in _recorded_tasks(destination):
        if name in names and spill and spill.is_intact(sizes):
            kept.add(name)
            total = sum_spills([total, spill])
        else:
            unused.append(destination.work("tasks", name))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        list(pool.map(storage.delete, [*unused, *sizes.keys() - {run.location for run in total.runs}]))
    return kept, total


def _recorded_tasks(destination: Destination) -> Iterator[tuple[str, Spill | None]]:
    names = [os.path.basename(entry.location) for entry in storage.list_files(destination.work("tasks"))]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        for first in range(0, len(names), REQUESTS_AT_ONCE):
            some = names[first : first + REQUESTS_AT_ONCE]
            yield from pool.map(lambda name: (name, destination.load(f"tasks/{name}", Spill)), some)


def _begin(destination: Destination) -> None:
    for name in ("scratch", "reports"):
        storage.delete_folder(destination.work(name))
    earlier = destination.load("job")
    if earlier == destination.job:
        say(f"Resuming the unfinished build in {destination.folder}.")
        return
    if earlier is not None:
        say("The input or the options have changed since the unfinished build; what they affect is redone.")
    # First, as they may be what filled the disk.
    delete_unlisted(destination, destination.current_manifests(with_others=True))
    destination.save("job", destination.job)


def _leave_no_trace_without_work(destination: Destination, is_new: bool) -> None:
    if not destination.claimed() and not any(
        spill and spill.runs for _, spill in _recorded_tasks(destination)
    ):
        storage.delete_folder(destination.work())
        if is_new:
            os.rmdir(destination.folder)
