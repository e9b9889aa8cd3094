"""Where a local build keeps its temporary files."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator

from maskmill.schemas import storage
from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.runtime.destination import Destination, name_for


@contextlib.contextmanager
def local_folders(destination: Destination, temp_dir: str | None) -> Iterator[tuple[str, str]]:
    """Yields a temporary folder, and the one for the shuffle's runs, which outlives a failed build."""
    with contextlib.ExitStack() as stack:
        own = stack.enter_context(_private_folder(tempfile.gettempdir(), destination))
        temporary, runs = os.path.join(own, "temporary"), destination.work("runs")
        if temp_dir or storage.is_remote(destination.folder):
            storage.delete_folder(runs)  # of an earlier run on a cluster, or without --temp-dir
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
    """Named after the output, so that a rerun finds what a killed build left. Hidden, so that no input reads it."""
    own = os.path.join(parent, f".maskmill-{name_for(os.getuid(), destination.folder)}")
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
