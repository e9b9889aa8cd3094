"""Reads from object stores, tried again when they fail."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import pyarrow as pa

from maskmill.schemas import storage
from maskmill.schemas.manifest import MANIFEST_NAME, Manifest, decode_manifest, read_manifest

#: Seconds between attempts. A run rides out an outage of two minutes, while a wrong path fails soon.
_PAUSES = (0.1, 0.5, 2.0, 5.0, 10.0, 15.0, 30.0, 30.0, 30.0)
_PAUSES_AT_START = (0.1, 0.5)
_ATTEMPTS_AT_DAMAGED_BYTES = 3

Check = Callable[[pa.Buffer], bool]
_Result = TypeVar("_Result")


def fetch_manifest(folder: str) -> Manifest:
    if storage.is_remote(folder):
        location = storage.join(folder, MANIFEST_NAME)
        try:
            return decode_manifest(_retried(lambda: storage.read_bytes(location), _PAUSES_AT_START), location)
        except OSError:
            pass  # the last attempt explains what is wrong
    return read_manifest(folder)


def listed_sizes(folder: str) -> dict[str, int] | None:
    """Each file's size by location; None if the store lets us read but not list."""
    try:
        return {entry.location: entry.size for entry in storage.list_files(folder)} or None
    except OSError:
        return None


def fetch_range(
    location: str, offset: int, length: int, is_sound: Check, stop: threading.Event | None
) -> pa.Buffer | None:
    """The bytes, or None if they keep arriving damaged."""
    for _ in range(_ATTEMPTS_AT_DAMAGED_BYTES):
        data = _retried(functools.partial(_read_range, location, offset, length), _PAUSES, stop)
        if len(data) == length and is_sound(data):
            return data
    return None


def _read_range(location: str, offset: int, length: int) -> pa.Buffer:
    with storage.open_file(location) as file:
        return pa.py_buffer(file.read_at(length, offset) if offset < file.size() else b"")


def _retried(
    read: Callable[[], _Result], pauses: Sequence[float], stop: threading.Event | None = None
) -> _Result:
    for pause in pauses:
        try:
            return read()
        except FileNotFoundError:
            raise
        except OSError:
            if (stop or threading.Event()).wait(pause):
                raise
    return read()
