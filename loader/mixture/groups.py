"""Finds the datasets that a mixture's patterns stand for."""

import fnmatch
import re
from typing import NamedTuple

from maskmill.schemas import storage
from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.manifest import MANIFEST_NAME, WORK_FOLDER
from maskmill.schemas.mixture import Mixture

_OF_A_DATASET = re.compile(rf"{MANIFEST_NAME}|{WORK_FOLDER}/.*|(train|validation)-\d+(-\w+)?\.arrow")


class Listed(NamedTuple):
    folder: str
    group: str | None


def list_sources(mixture: Mixture) -> dict[str, Listed]:
    """By name. A group's members take its place, in order of name."""
    listed: dict[str, Listed] = {}
    for name, path in mixture.sources.items():
        location = storage.absolute(path)
        try:
            parent, pattern = storage.split_pattern(location)
            members = _members(parent, pattern) if pattern else None
        except OSError as error:
            raise DataError(
                f"source {name!r}: {location} can't be listed ({error}); check your access"
            ) from None
        if members is None:
            listed[name] = Listed(location, None)
        elif not members:
            raise UsageError(
                f"source {name!r}: {location} matches no dataset; check the pattern, or build them first"
            )
        for member in members or ():
            if f"{name}/{member}" in mixture.sources or f"{name}/{member}" in listed:
                raise UsageError(
                    f"the group {name!r} has a member {name}/{member}; give that source another name"
                )
            listed[f"{name}/{member}"] = Listed(storage.join(parent, member), name)
    return listed


def _members(parent: str, pattern: tuple[str, ...]) -> list[str]:
    """Includes an unfinished build, which then fails to open: leaving it out would go unnoticed."""
    found = set()
    for entry in storage.list_files(parent):
        *folders, rest = entry.location[len(parent.rstrip("/")) + 1 :].split("/", len(pattern))
        is_dataset = len(folders) == len(pattern) and _OF_A_DATASET.fullmatch(rest)
        if (
            is_dataset
            and all(map(fnmatch.fnmatchcase, folders, pattern))
            and not any(f[0] == "." for f in folders)
        ):
            found.add("/".join(folders))
    return sorted(found)
