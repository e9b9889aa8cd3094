"""A file in an object store whose reads are retried."""

import contextlib
import functools
import io
import os
from collections.abc import Callable
from typing import TypeVar

import pyarrow as pa
from pyarrow import fs

from maskmill.schemas.errors import DataError
from maskmill.schemas.storage import clients
from maskmill.schemas.storage.hub import HubFileSystem
from maskmill.schemas.storage.retrying import retried

_SKIPPED_BYTES = 8 << 20
_Result = TypeVar("_Result")


def request(location: str, action: Callable[[fs.FileSystem, str], _Result]) -> _Result:
    """Calls `action` with the client and the path for a URL, and again if it fails for a passing reason."""
    store, path = clients.store_of(location), location.split("://", 1)[1].rstrip("/")
    return retried(
        lambda: action(clients.client_for(store), path),
        functools.partial(clients.diagnose, store),
        store=store,
        location=location,
    )


class RemoteFile(io.RawIOBase):
    """It keeps the position itself, because a seek in PyArrow starts a download, which GCS refuses at the end."""

    def __init__(self, location: str, size: int = -1) -> None:
        self._location = location
        self._position = 0
        self._file: pa.NativeFile | None = None
        self._file_position = 0
        #: Whether GCS decompresses the object as it sends it. Then it ignores ranges, and `size` is too small.
        self.is_transcoded = False
        self.size = size
        request(location, self._open)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        if not self.is_transcoded:
            rest = max(self.size - self._position, 0)
            size = rest if size < 0 else min(size, rest)
        data = request(self._location, functools.partial(self._read, size)) if size else b""
        self._position += len(data)
        return data

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _open(self, system: fs.FileSystem, path: str) -> pa.NativeFile:
        is_known = isinstance(system, HubFileSystem) and self.size >= 0
        file = system.open_input_file(path, self.size) if is_known else system.open_input_file(path)
        if file.closed:  # PyArrow hides why a GCS download didn't start, except when it opens a stream
            system.open_input_stream(path, compression=None).close()
            raise OSError("the download did not start")
        if self.size not in (-1, file.size()):
            raise DataError(
                f"{self._location}: changed while it was read; try again once nothing writes to it"
            )
        if self._location.startswith("gs://"):
            headers = {name: value.lower() for name, value in file.metadata().items()}
            is_gzip = headers.get("Content-Encoding") == b"gzip"
            self.is_transcoded = is_gzip and b"no-transform" not in headers.get("Cache-Control", b"")
        self._file, self._file_position, self.size = file, 0, file.size()
        return file

    def _read(self, size: int, system: fs.FileSystem, path: str) -> bytes:
        try:
            file = self._open(system, path) if self._file is None else self._file
            if self._file_position != self._position:
                self._move(file)
            data: bytes = file.read(size)
            if len(data) != size and not self.is_transcoded:
                raise OSError(f"{len(data)} of {size} bytes arrived")
        except BaseException:
            self._disconnect()
            raise
        self._file_position = self._position + len(data)
        return data

    def _move(self, file: pa.NativeFile) -> None:
        if not self.is_transcoded:
            file.seek(self._position)
            return
        for start in range(self._file_position, self._position, _SKIPPED_BYTES):  # only after a failed read
            file.read(min(_SKIPPED_BYTES, self._position - start))

    def _disconnect(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError, ValueError):
                file.close()
