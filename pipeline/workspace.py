"""Opens the output folder for one job, and sorts out what earlier runs left there."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Set

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.lock import exclusive_use
from maskmill.schemas import storage
from maskmill.schemas.errors import MaskmillError, UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.transforms.runtime.destination import Destination, name_for
from maskmill.transforms.shuffle.runs import Spill, sum_spills
from maskmill.transforms.write.commit import delete_unlisted, finish_interrupted_commit


@contextlib.contextmanager
def opened(destination: Destination, remarks: Iterable[str]) -> Iterator[dict[str, Manifest] | None]:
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
        for remark in remarks:  # only now, so that a refusal stays one line
            say(remark)
        _begin(destination)
        try:
            yield None
        except MaskmillError:
            with contextlib.suppress(OSError):
                _leave_no_trace_without_work(destination, is_new)
            raise


def has_committed(destination: Destination) -> bool:
    return destination.load("job") is None


@contextlib.contextmanager
def local_folders(destination: Destination, temp_dir: str | None) -> Iterator[tuple[str, str]]:
    """Yields a temporary folder, and the one for the shuffle's runs, which outlives a failed build."""
    with contextlib.ExitStack() as stack:
        own = stack.enter_context(_private_folder(tempfile.gettempdir(), destination))
        temporary, runs = os.path.join(own, "temporary"), destination.work("runs")
        if temp_dir or storage.is_remote(destination.folder):
            storage.delete_folder(runs)  # of an earlier run without --temp-dir
            runs = os.path.join(
                stack.enter_context(_private_folder(temp_dir, destination)) if temp_dir else own, "runs"
            )
        shutil.rmtree(temporary, ignore_errors=True)
        stack.callback(shutil.rmtree, temporary, ignore_errors=True)
        for folder in (temporary, runs):
            os.makedirs(folder, exist_ok=True)
        yield temporary, runs
        shutil.rmtree(runs, ignore_errors=True)


@contextlib.contextmanager
def _private_folder(parent: str, destination: Destination) -> Iterator[str]:
    """Named after the output, so that a rerun finds what a killed build left."""
    own = os.path.join(parent, f"maskmill-{name_for(os.getuid(), destination.folder)}")
    os.makedirs(own, mode=0o700, exist_ok=True)
    if os.lstat(own).st_uid != os.getuid():
        raise MaskmillError(
            f"{own} belongs to another user; set TMPDIR and --temp-dir to folders of your own"
        )
    try:
        yield own
    finally:
        with contextlib.suppress(OSError):
            storage.delete_if_empty(own)


def finished_tasks(destination: Destination, folder: str, names: Set[str]) -> tuple[set[str], Spill]:
    """The names and the sum of an earlier run's tasks that are still of use. All other runs are deleted."""
    kept, total = set(), Spill()
    for name, spill in _recorded_tasks(destination):
        if name in names and spill.is_intact_in(folder):
            kept.add(name)
            total = sum_spills([total, spill])
    for name in os.listdir(folder):
        if (path := os.path.join(folder, name)) not in total.runs:
            (shutil.rmtree if os.path.isdir(path) else os.remove)(path)
    return kept, total


def _recorded_tasks(destination: Destination) -> Iterator[tuple[str, Spill]]:
    for name in (os.path.basename(entry.location) for entry in storage.list_files(destination.work("tasks"))):
        if spill := destination.load(f"tasks/{name}", Spill):
            yield name, spill


def _begin(destination: Destination) -> None:
    storage.delete_folder(destination.work("scratch"))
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
    if not destination.claimed() and not any(spill.runs for _, spill in _recorded_tasks(destination)):
        storage.delete_folder(destination.work())
        if is_new:
            os.rmdir(destination.folder)
