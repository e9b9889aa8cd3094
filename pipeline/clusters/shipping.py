"""A wheel of the running maskmill, for workers that don't have it.

It is made from the imported files, so the workers run exactly the code that submitted the job. There may be
no source tree to build from, and no package index that has this code.
"""

import base64
import hashlib
import importlib.metadata
import importlib.util
import tomllib
import zipfile
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from maskmill.schemas.errors import UsageError

_PACKAGES = ("schemas", "transforms", "pipeline", "loader", "training")
_WHEEL = "Wheel-Version: 1.0\nGenerator: maskmill\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_wheel(folder: Path, *, pin: bool) -> Path:
    """Writes the wheel into a folder. With `pin`, it requires the exact versions installed here."""
    version, requirements = _project()
    metadata = ["Metadata-Version: 2.1", "Name: maskmill", f"Version: {version}"]
    for requirement in map(Requirement, requirements):
        # Workers already have the version of Beam that the runner chose, and must keep it.
        wanted = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
        if wanted and requirement.name != "apache-beam":
            metadata.append(f"Requires-Dist: {_pinned(requirement) if pin else requirement}")

    info = f"maskmill-{version}.dist-info"
    files = _package_files()
    files[f"{info}/METADATA"] = "\n".join([*metadata, ""]).encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()

    path = folder / f"maskmill-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in files.items():
            entry = zipfile.ZipInfo(name)  # without a date, so that the same code is uploaded only once
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path


def _project() -> tuple[str, list[str]]:
    """maskmill's version and requirements. pyproject.toml comes first, as installed metadata may be stale."""
    pyproject = Path(__file__).resolve().parents[2] / "pyproject.toml"
    if pyproject.is_file():
        project = tomllib.loads(pyproject.read_text(encoding="utf-8"))["project"]
        return project["version"], project["dependencies"]
    try:
        distribution = importlib.metadata.distribution("maskmill")
    except importlib.metadata.PackageNotFoundError:
        raise UsageError("can't tell what maskmill's workers need: install maskmill with pip") from None
    return distribution.version, distribution.requires or []


def _pinned(requirement: Requirement) -> str:
    try:
        installed = Version(importlib.metadata.version(requirement.name))
    except importlib.metadata.PackageNotFoundError:
        return str(requirement)
    if installed.is_devrelease:  # built from source, so no package index has it
        return str(requirement)
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{requirement.name}{extras}=={installed.public}"


def _package_files() -> dict[str, bytes]:
    files = {}
    for package in _PACKAGES:
        spec = importlib.util.find_spec(f"maskmill.{package}")  # imports nothing, so no torch is needed
        if spec is None or spec.origin is None:
            raise UsageError(f"maskmill.{package} is missing from this installation: reinstall maskmill")
        root = Path(spec.origin).parent
        for path in sorted(root.rglob("*")):
            name = path.relative_to(root)
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in name.parts):
                files[f"maskmill/{package}/{name.as_posix()}"] = path.read_bytes()
    return files


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
