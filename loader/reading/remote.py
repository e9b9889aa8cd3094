"""The loader's reads from object stores. `storage` retries failed requests; this also retries damaged bytes."""

import contextlib
import threading
from collections.abc import Callable, Iterator

import pyarrow as pa

from maskmill.schemas import storage
from maskmill.schemas.errors import DataError, MaskmillError
from maskmill.schemas.manifest import Manifest, read_manifest
from maskmill.schemas.storage.retrying import retries_until

_ATTEMPTS_AT_DAMAGED_BYTES = 3

Check = Callable[[pa.Buffer], bool]


def fetch_manifest(folder: str) -> Manifest:
    with _outage_as_data_error():
        return read_manifest(folder)


def listed_sizes(folder: str) -> dict[str, int] | None:
    """Each file's size by location; None if the store lets us read but not list."""
    with _outage_as_data_error(), contextlib.suppress(OSError):
        return {entry.location: entry.size for entry in storage.list_files(folder)} or None
    return None


def fetch_range(
    location: str, offset: int, length: int, is_sound: Check, stop: threading.Event | None
) -> pa.Buffer | None:
    """The bytes, or None if they keep arriving damaged. Setting `stop` ends a wait to retry."""
    for _ in range(_ATTEMPTS_AT_DAMAGED_BYTES):
        with _outage_as_data_error(), retries_until(stop), storage.open_file(location) as file:
            data = pa.py_buffer(file.read_at(length, offset))
        if len(data) == length and is_sound(data):
            return data
    return None


@contextlib.contextmanager
def _outage_as_data_error() -> Iterator[None]:
    """A training loop catches DataError, whatever kept the data from it."""
    try:
        yield
    except MaskmillError as error:
        if type(error) is MaskmillError:
            raise DataError(error.message) from None
        raise
