"""Files by location: a local path, or an `s3://`, `gs://` or `hf://` URL.

Failures are `OSError`s. Requests to a store are retried, and an outage that lasts is a `MaskmillError`.
"""

import concurrent.futures
import contextlib
import errno
import functools
import os
import re
import uuid
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
from pyarrow import fs

from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.storage.remote_file import RemoteFile, request

_Result = TypeVar("_Result")
_WILDCARD = re.compile(r"[*?\[]")


class TranscodedError(DataError):
    """The object has no random access, because GCS decompresses it as it sends it. `read_chunks` reads it."""


class Entry(NamedTuple):
    location: str
    is_folder: bool
    size: int
    modified_ns: int
    indexed: Any = None  # what an index beside it says of it


def is_remote(location: str) -> bool:
    return "://" in location


def is_on_hub(location: str) -> bool:
    return location.startswith("hf://")


def at_commit(url: str) -> str:
    """A URL on the hub, with the commit that its branch or tag has now."""
    return f"hf://{request(url, lambda system, path: system.at_commit(path))}"


def absolute(location: str | os.PathLike[str]) -> str:
    """The location in a form that means the same from any working directory."""
    location = os.fspath(location).removeprefix("file://")
    return location.rstrip("/") if is_remote(location) else os.path.abspath(os.path.expanduser(location))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names]) if folder else "/".join(names)


def _do(location: str, action: Callable[[fs.FileSystem, str], _Result]) -> _Result:
    if is_remote(location):
        return request(location, action)
    return action(fs.LocalFileSystem(), os.path.abspath(location))


def stat(location: str) -> Entry | None:
    try:
        info = _do(location, _info)
    except PermissionError:
        # On GCS, those who may list and read a bucket's objects need not be allowed to look at the bucket.
        if location.startswith("gs://") and location.rstrip("/").count("/") == 2:
            return Entry(location, True, 0, 0)
        raise
    return None if info.type == fs.FileType.NotFound else _entry(location, info)


def _info(system: fs.FileSystem, path: str) -> fs.FileInfo:
    info = system.get_file_info(path)
    if info.type == fs.FileType.NotFound and isinstance(system, fs.GcsFileSystem):
        # PyArrow also says "not found" when its request for the files below the name fails. A listing raises.
        try:
            if system.get_file_info(fs.FileSelector(path, recursive=True, allow_not_found=True)):
                return fs.FileInfo(path, fs.FileType.Directory)
        except PermissionError as error:
            if "PERMISSION_DENIED" not in str(error):  # reading named files needs no permission to list
                raise
    return info


def split_pattern(location: str) -> tuple[str, tuple[str, ...]]:
    """The folder before the first wildcard that isn't part of a real name, and the parts after it."""
    parts = location.split("/")
    for index in range(3 if is_remote(location) else 1, len(parts)):
        path = "/".join(parts[: index + 1])
        if _WILDCARD.search(parts[index]) and not (stat(path) if is_remote(path) else os.path.exists(path)):
            return "/".join(parts[:index]) or "/", tuple(parts[index:])
    return location, ()


def list_files(folder: str) -> list[Entry]:
    """The files in and below a folder, in order of location; none if there is no such folder."""

    def listed(system: fs.FileSystem, path: str) -> list[Entry]:
        infos = system.get_file_info(fs.FileSelector(path, recursive=True, allow_not_found=True))
        return [_entry(join(folder, i.path[len(path) :].lstrip("/")), i) for i in infos if i.is_file]

    return sorted(_do(folder, listed), key=lambda entry: entry.location)


def _entry(location: str, info: fs.FileInfo) -> Entry:
    return Entry(location, info.type == fs.FileType.Directory, info.size or 0, info.mtime_ns or 0)


def open_file(location: str, listed_size: int = -1) -> pa.NativeFile:
    """Opens a file for random access, without decompressing it. Its size spares the hub a request."""
    if not is_remote(location):
        return _do(location, lambda system, path: system.open_input_file(path))
    file = RemoteFile(location, listed_size if is_on_hub(location) else -1)
    if file.is_transcoded:
        file.close()
        raise TranscodedError(
            f"{location}: is stored with Content-Encoding: gzip, so GCS can't send parts of it; "
            "upload it again without -z or -Z"
        )
    return pa.PythonFile(file, mode="r")


def read_chunks(url: str, size: int) -> Iterator[bytes]:
    """All that the store sends for an object, in chunks of `size`. That may be more than the stored size."""
    with RemoteFile(url) as file:
        yield from iter(functools.partial(file.read, size), b"")


def read_bytes(location: str) -> bytes:
    def read(system: fs.FileSystem, path: str) -> bytes:
        with system.open_input_stream(path, compression=None) as stream:  # to its end, not to the stored size
            return bytes(stream.read())

    if is_remote(location):
        return request(location, read)
    with open_file(location) as file:
        return bytes(file.read())


def read_range(location: str, start: int, stop: int) -> bytes:
    """Those bytes of a file, with one ranged read."""
    if start == stop:
        return b""
    data: bytes
    if is_remote(location):
        with RemoteFile(location) as remote:
            remote.seek(start)
            data = remote.read(stop - start)
    else:
        with open(location, "rb") as file:
            file.seek(start)
            data = file.read(stop - start)
    if len(data) != stop - start:
        raise OSError(errno.EIO, "it is cut short", location)
    return data


@contextlib.contextmanager
def blamed_on(location: str) -> Iterator[None]:
    """Names the place in an OSError that has none, as from a write to a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = location
        raise


def check_writable(location: str) -> None:
    if is_on_hub(location):
        raise UsageError(
            f"{location}: hf:// is read-only; write to a local folder, s3:// or gs://, then use `hf upload`"
        )


def write_bytes(location: str, data: bytes | pa.Buffer) -> None:
    """Writes a whole file, so that readers see the old content or the new and never a part."""
    check_writable(location)
    if is_remote(location):
        # PyArrow publishes an upload that an exception cuts short. Ctrl-C reaches only the main thread.
        with concurrent.futures.ThreadPoolExecutor(1) as uploader:
            request(location, lambda system, path: uploader.submit(_upload, system, path, data).result())
        return
    os.makedirs(os.path.dirname(location) or ".", exist_ok=True)
    temporary = f"{location}.{uuid.uuid4().hex}.tmp"
    try:
        with blamed_on(location), open(temporary, "wb") as file:
            file.write(data)
        os.replace(temporary, location)
    except BaseException:
        delete(temporary)
        raise


def _upload(system: fs.FileSystem, path: str, data: bytes | pa.Buffer) -> None:
    with system.open_output_stream(path, compression=None) as stream:
        stream.write(data)


def delete(location: str) -> None:
    """Deletes a file if it exists."""
    _delete(location, lambda system, path: system.delete_file(path))


def delete_folder(folder: str) -> None:
    """Deletes a folder with all in it, if it exists."""
    _delete(folder, lambda system, path: system.delete_dir(path))


def _delete(location: str, action: Callable[[fs.FileSystem, str], None]) -> None:
    def unless_gone(system: fs.FileSystem, path: str) -> None:
        try:
            action(system, path)
        except FileNotFoundError:
            pass
        except OSError:  # GCS reports a missing folder without an error number
            if _info(system, path).type != fs.FileType.NotFound:
                raise

    check_writable(location)
    _do(location, unless_gone)


def delete_if_empty(folder: str) -> None:
    """Deletes a folder unless a file lies in or below it."""
    if not list_files(folder):
        delete_folder(folder)
