"""Files by location: a local path, or an `s3://` or `gs://` URL. Failures are `OSError`s."""

import concurrent.futures
import contextlib
import dataclasses
import datetime
import functools
import os
import uuid
from collections.abc import Iterator
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from maskmill.schemas.errors import UsageError

_GCS_RETRY_LIMIT = datetime.timedelta(seconds=60)  # so that an outage becomes an error, not a long silence


@dataclasses.dataclass(frozen=True)
class Entry:
    location: str
    is_folder: bool
    size: int
    modified_ns: int


def is_remote(location: str) -> bool:
    return "://" in location


def absolute(location: str | os.PathLike[str]) -> str:
    """The location in a form that means the same from any working directory."""
    location = os.fspath(location).removeprefix("file://")
    return location.rstrip("/") if is_remote(location) else os.path.abspath(os.path.expanduser(location))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *names]) if folder else "/".join(names)


def resolve(location: str) -> tuple[fs.FileSystem, str]:
    """The file system that holds a location, and the path within it."""
    if not is_remote(location):
        return fs.LocalFileSystem(), os.path.abspath(location)
    scheme, path = location.split("://", 1)
    if scheme == "s3":
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        return _s3(path.split("/")[0], endpoint, region, os.getpid()), path.rstrip("/")
    if scheme == "gs":
        return _gcs(os.environ.get("STORAGE_EMULATOR_HOST"), os.getpid()), path.rstrip("/")
    raise UsageError(f"{location}: {scheme}:// is not supported; use a local path, s3:// or gs://")


# The process id is in the keys because a client's connections don't survive a fork.
@functools.cache
def _s3(bucket: str, endpoint: str | None, region: str | None, _process: int) -> fs.FileSystem:
    if endpoint:
        return fs.S3FileSystem(endpoint_override=endpoint, region=region or "us-east-1")
    return fs.S3FileSystem(region=region or fs.resolve_s3_region(bucket))


@functools.cache
def _gcs(emulator: str | None, _process: int) -> fs.FileSystem:
    if not emulator:
        return fs.GcsFileSystem(retry_time_limit=_GCS_RETRY_LIMIT)
    url = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
    return fs.GcsFileSystem(
        anonymous=True, scheme=url.scheme, endpoint_override=url.netloc, retry_time_limit=_GCS_RETRY_LIMIT
    )


def stat(location: str) -> Entry | None:
    system, path = resolve(location)
    info = system.get_file_info(path)
    return None if info.type == fs.FileType.NotFound else _entry(location, info)


def list_files(folder: str) -> list[Entry]:
    """The files in and below a folder, in order of location; none if there is no such folder."""
    system, path = resolve(folder)
    infos = system.get_file_info(fs.FileSelector(path, recursive=True, allow_not_found=True))
    entries = (_entry(join(folder, i.path[len(path) :].lstrip("/")), i) for i in infos if i.is_file)
    return sorted(entries, key=lambda entry: entry.location)


def _entry(location: str, info: fs.FileInfo) -> Entry:
    return Entry(location, info.type == fs.FileType.Directory, info.size or 0, info.mtime_ns or 0)


def open_file(location: str) -> pa.NativeFile:
    """Opens a file for random access, without decompressing it."""
    system, path = resolve(location)
    return system.open_input_file(path)


def read_bytes(location: str) -> bytes:
    with open_file(location) as file:
        return bytes(file.read())


def write_bytes(location: str, data: bytes | pa.Buffer) -> None:
    """Writes a whole file, so that readers see the old content or the new and never a part."""
    if is_remote(location):
        # PyArrow publishes an upload that an exception cuts short. Ctrl-C reaches only the main thread.
        with concurrent.futures.ThreadPoolExecutor(1) as uploader:
            uploader.submit(_upload, location, data).result()
        return
    os.makedirs(os.path.dirname(location) or ".", exist_ok=True)
    temporary = f"{location}.{uuid.uuid4().hex}.tmp"
    try:
        with open(temporary, "wb") as file:
            file.write(data)
        os.replace(temporary, location)
    finally:
        delete(temporary)


def _upload(location: str, data: bytes | pa.Buffer) -> None:
    system, path = resolve(location)
    with system.open_output_stream(path, compression=None) as stream:
        stream.write(data)


def delete(location: str) -> None:
    """Deletes a file if it exists."""
    system, path = resolve(location)
    with _unless_gone(location):
        system.delete_file(path)


def delete_folder(folder: str) -> None:
    """Deletes a folder with all in it, if it exists."""
    system, path = resolve(folder)
    with _unless_gone(folder):
        system.delete_dir(path)


@contextlib.contextmanager
def _unless_gone(location: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        pass
    except OSError:  # GCS reports a missing folder without an error number
        if stat(location) is not None:
            raise


def delete_if_empty(folder: str) -> None:
    """Deletes a folder unless a file lies in or below it."""
    if not list_files(folder):
        delete_folder(folder)
