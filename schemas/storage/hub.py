"""`hf://datasets/OWNER/NAME/...`, read through huggingface_hub, which is imported only when such a URL is used."""

import errno
import re
from typing import Any

import pyarrow as pa
from pyarrow import fs

from maskmill.schemas.errors import UsageError
from maskmill.schemas.storage.retrying import BusyError

_URL = re.compile(r"hf://datasets/[\w.-]+/[\w.-]+(@[^/*?\[]+)?(/.*)?")
_AT_A_COMMIT = re.compile(r"datasets/[^/]+/[^/]+@[0-9a-f]{40}/")
_SECONDS_UNTIL_RESET = re.compile(r"\bt=(\d+)")
_LOG_IN = "a private or gated dataset needs `hf auth login` or HF_TOKEN"


def endpoint_for(location: str) -> str:
    if not _URL.fullmatch(location):
        raise UsageError(
            f"{location}: doesn't name one dataset on the hub; write hf://datasets/OWNER/NAME[@REVISION][/PATH]"
        )
    try:
        from huggingface_hub import constants
    except ImportError:
        raise UsageError(f"{location}: hf:// needs huggingface_hub; pip install huggingface_hub") from None
    return str(constants.ENDPOINT)


class HubFileSystem:
    """The part of PyArrow's file system interface that reads.

    PyArrow's own adapter for fsspec lists a folder as empty when a request fails, and HfFileSystem's cache
    would hide a new commit from a long-lived process. So each call asks the hub, unless the path names a commit.
    """

    def __init__(self, endpoint: str | None) -> None:
        from huggingface_hub import HfFileSystem

        self._hub: Any = HfFileSystem(endpoint=endpoint, skip_instance_cache=True)
        self._committed: dict[str, fs.FileInfo] = {}

    def get_file_info(self, wanted: str | fs.FileSelector) -> Any:
        if isinstance(wanted, str):
            return self._committed.get(wanted) or self._stat(wanted)
        folder = self._resolve(wanted.base_dir).unresolve()
        found = self._hub.find(folder, detail=True, refresh=True)
        return [self._info(wanted.base_dir + name[len(folder) :], facts) for name, facts in found.items()]

    def open_input_file(self, path: str) -> pa.NativeFile:
        info = self.get_file_info(path)
        if not info.is_file:
            raise OSError(errno.ENOENT if info.type == fs.FileType.NotFound else errno.EISDIR, "no such file")
        return pa.PythonFile(_CheckedFile(self._hub.open(path, size=info.size, cache_type="none")), mode="r")

    def open_input_stream(self, path: str, compression: None) -> pa.NativeFile:
        return self.open_input_file(path)

    def _resolve(self, path: str) -> Any:
        try:
            return self._hub.resolve_path(path)
        except FileNotFoundError as error:
            self._hub.invalidate_cache()  # or it would stay missing after a login
            is_revision = type(error.__cause__).__name__ == "RevisionNotFoundError"
            cause = "the dataset has no such revision" if is_revision else f"no such dataset; {_LOG_IN}"
            raise OSError(errno.EINVAL, cause) from None

    def _stat(self, path: str) -> fs.FileInfo:
        is_root = not self._resolve(path).path_in_repo
        try:  # only the expanded facts include the hash
            return self._info(path, self._hub.info(path, refresh=True, expand_info=not is_root))
        except FileNotFoundError:
            return fs.FileInfo(path, fs.FileType.NotFound)

    def _info(self, path: str, facts: dict[str, Any]) -> fs.FileInfo:
        if facts["type"] != "file":
            return fs.FileInfo(path, fs.FileType.Directory)
        # A listing has no times. The content's hash does their job, which is to show that a file has changed.
        info = fs.FileInfo(
            path, fs.FileType.File, size=facts["size"], mtime_ns=int(facts["blob_id"][:15], 16)
        )
        if _AT_A_COMMIT.match(path):
            self._committed[path] = info
        return info


class _CheckedFile:
    """HfFileSystem returns the whole file if a mirror ignores the range, and PyArrow would take its start."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, size: int) -> bytes:
        data: bytes = self._file.read(size)
        if len(data) > size:
            raise OSError(errno.EINVAL, "the server ignores requests for a range of bytes")
        return data


def diagnose(error: Exception) -> OSError:
    """huggingface_hub's error as an OSError whose number or class says if another attempt can succeed."""
    response = getattr(error, "response", None)
    if response is None:
        if isinstance(error, OSError) and error.errno:
            return OSError(error.errno, error.strerror)
        cause = " ".join(str(error).split()) or type(error).__name__
        return OSError(errno.EINVAL, cause) if isinstance(error, ValueError) else OSError(cause)
    status = response.status_code
    cause = f"the hub answered {status} {response.headers.get('X-Error-Message', '')}".strip()
    if status in (401, 403):
        return OSError(errno.EACCES, f"{cause}; {_LOG_IN}")
    if status < 500 and status not in (408, 416, 429):
        return OSError(errno.ENOENT if status == 404 else errno.EINVAL, cause)
    busy = BusyError(cause)
    if status == 429 and (reset := _SECONDS_UNTIL_RESET.search(response.headers.get("RateLimit", ""))):
        busy.seconds = int(reset[1])
    return busy
