"""Stops a cluster's job whose workers have other code than the machine that submitted it."""

import functools
import hashlib
import importlib.metadata
import socket
import sys
from pathlib import Path
from typing import Any, NamedTuple

from maskmill.schemas.errors import MaskmillError
from maskmill.schemas.manifest import RECIPE_VERSION


class Versions(NamedTuple):
    code: str  # a hash of the source that workers run, as two checkouts may have the same version number
    recipe: int
    tokenizers: str
    maskmill: str

    def __str__(self) -> str:
        return f"maskmill {self.maskmill} (code {self.code}, recipe {self.recipe}) and tokenizers {self.tokenizers}"


@functools.cache
def installed_versions() -> Versions:
    folders = (
        Path(str(sys.modules[f"maskmill.{name}"].__file__)).parent for name in ("schemas", "transforms")
    )
    sources = (path for folder in folders for path in sorted(folder.rglob("[!.]*.py")))
    code = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()[:8]
    try:
        number = importlib.metadata.version("maskmill")
    except importlib.metadata.PackageNotFoundError:  # on the import path, but not installed
        number = "without a version"
    return Versions(code, RECIPE_VERSION, importlib.metadata.version("tokenizers"), number)


class VersionGuard:
    """Checks the versions wherever it is unpickled, which a worker does with each step before its first element.

    A maskmill from before this module fails to unpickle it, where it would skip a check made by a call.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return check_worker, tuple(installed_versions())


def check_worker(*submitted: Any) -> VersionGuard:
    """Workers of every later version are called through this name and these arguments: keep both."""
    wanted, found = Versions(*submitted[: len(Versions._fields)]), installed_versions()
    if len({(v.code, v.recipe, v.tokenizers.partition(".")[0]) for v in (wanted, found)}) > 1:
        raise MaskmillError(
            f"the worker on {socket.gethostname()} has {found}, but the job was submitted with {wanted}; "
            "install the same maskmill and major version of tokenizers on both"
        )
    return VersionGuard()
