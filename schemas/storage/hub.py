"""`hf://datasets/OWNER/NAME/...`, read with few requests, as the hub allows only some thousand in five minutes.

HfFileSystem makes several for each read, and none has a timeout. So this calls the hub's HTTP API through
huggingface_hub's session, which is imported only when such a URL is used.
"""

import contextlib
import errno
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from pyarrow import fs

from maskmill.schemas.errors import UsageError
from maskmill.schemas.storage.retrying import BusyError

_PATH = re.compile(
    r"datasets/([\w.-]+/[\w.-]+)(?:@(refs/(?:convert|pr)/\w+|[^/*?\[]+))?(?:/(.*))?", re.DOTALL
)
_COMMIT = re.compile(r"[0-9a-f]{40}")
_SECONDS_UNTIL_RESET = re.compile(r"\bt=(\d+)")
_LOG_IN = "a private or gated dataset needs `hf auth login` or HF_TOKEN"
_LONGEST_SILENCE = 30  # seconds
_LOOKUPS_BEFORE_LISTING = 2  # in one folder
#: A file up to this size is downloaded whole, and a gap up to it is read through.
_WORTH_A_REQUEST = 32 << 20
#: Kept once it is read: Parquet and zip look at their end several times.
_TAIL_BYTES = 8 << 20


class _Path(NamedTuple):
    dataset: str
    commit: str
    name: str

    def __str__(self) -> str:
        return f"datasets/{self.dataset}@{self.commit}/{self.name}".rstrip("/")


def split_root(url: str) -> tuple[str, str]:
    """The URL of the dataset with its revision, and the rest."""
    endpoint_for(url)
    match = _PATH.fullmatch(url.removeprefix("hf://"))
    rest = f"/{match[3]}" if match and match[3] is not None else ""
    return url.removesuffix(rest), rest


def endpoint_for(location: str) -> str:
    if not _PATH.fullmatch(location.removeprefix("hf://")):
        raise UsageError(
            f"{location}: doesn't name one dataset on the hub; write hf://datasets/OWNER/NAME[@REVISION][/PATH]"
        )
    try:
        from huggingface_hub import constants
    except ImportError:
        raise UsageError(f"{location}: hf:// needs huggingface_hub; pip install huggingface_hub") from None
    return str(constants.ENDPOINT)


class HubFile(io.RawIOBase):
    """One long download where reads move forward. After an error, open it again."""

    def __init__(self, url: str, size: int, send: Callable[..., Any]) -> None:
        self._url, self._size, self._send, self._position = url, size, send, 0
        self._tail_start, self._tail = 0 if size <= _WORTH_A_REQUEST else size - _TAIL_BYTES, b""
        self._is_resolved = False
        self._response: Any = None
        self._chunks: Iterator[bytes] = iter(())
        self._held_start, self._held = 0, bytearray()  # from the last read's start to where the download is

    def size(self) -> int:
        return self._size

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset
        return offset

    def read(self, size: int = -1) -> bytes:
        start = self._position
        self._position = end = self._size if size < 0 else min(start + size, self._size)
        is_ahead = self._response and 0 <= start - self._held_start <= len(self._held) + _WORTH_A_REQUEST
        if start >= self._tail_start and (self._tail or not is_ahead):
            if not self._tail and start < end:
                with contextlib.closing(self._download(self._tail_start)) as response:
                    self._tail = response.read()
            return self._tail[start - self._tail_start : end - self._tail_start]
        if not is_ahead:
            self._hang_up()
            self._response, self._held_start, self._held = self._download(start), start, bytearray()
            self._chunks = self._response.iter_bytes()
        while True:
            passed = min(start - self._held_start, len(self._held))
            del self._held[:passed]
            self._held_start += passed
            if self._held_start + len(self._held) >= end or not (chunk := next(self._chunks, b"")):
                return bytes(self._held[: end - start])
            self._held += chunk

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _download(self, start: int) -> Any:
        if not self._is_resolved:
            # Without a range, as the address that the hub gives for one may serve no other.
            response = self._send("GET", self._url, start=0)
            self._url = str(response.url)  # the CDN's, whose requests the hub doesn't count
            self._is_resolved = True
            if not start:
                return response
            response.close()
        response = self._send("GET", self._url, start=start)
        if start and response.status_code != 206:
            response.close()
            raise OSError(errno.EINVAL, "the server ignores requests for a range of bytes")
        return response

    def _hang_up(self) -> None:
        response, self._response = self._response, None
        if response:
            response.close()


class HubFileSystem:
    """The part of PyArrow's file system interface that reads. A commit never changes, so its facts are kept."""

    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint
        self._known: dict[_Path, dict[str, Any]] = {}
        self._pages: dict[str, tuple[list[_Path], str | None]] = {}  # so that a retried listing goes on
        self._lookups = Counter[_Path]()

    def at_commit(self, path: str) -> _Path:
        match = _PATH.fullmatch(path)
        assert match
        dataset, revision, name = match[1], unquote(match[2] or "main"), (match[3] or "").strip("/")
        if not _COMMIT.fullmatch(revision):
            url = f"{self._endpoint}/api/datasets/{dataset}/revision/{quote(revision, safe='')}?expand=sha"
            revision = self._send("GET", url).json()["sha"]
        return _Path(dataset, revision, name)

    def get_file_info(self, wanted: str | fs.FileSelector) -> Any:
        if isinstance(wanted, str):
            return self._info(wanted, self._look_up(self.at_commit(wanted)))
        folder = self.at_commit(wanted.base_dir)
        return [
            self._info(f"{wanted.base_dir}/{path.name[len(folder.name) :].lstrip('/')}", self._known[path])
            for path in self._list(folder, recursive=True)
        ]

    def open_input_file(self, path: str, size: int | None = None) -> HubFile:
        """With its `size`, a file of a commit costs no call to the API."""
        found = self.at_commit(path)
        if size is None:
            if not (info := self.get_file_info(str(found))).is_file:
                raise OSError(
                    errno.ENOENT if info.type == fs.FileType.NotFound else errno.EISDIR, "no such file"
                )
            size = info.size
        url = f"{self._endpoint}/datasets/{found.dataset}/resolve/{found.commit}/{quote(found.name)}"
        return HubFile(url, size, self._send)

    def open_input_stream(self, path: str, compression: None) -> HubFile:
        return self.open_input_file(path)

    def _look_up(self, path: _Path) -> dict[str, Any] | None:
        if not path.name:
            return {"type": "directory"}
        if path not in self._known:
            folder = path._replace(name=path.name.rpartition("/")[0])
            self._lookups[folder] += 1
            if self._lookups[folder] > _LOOKUPS_BEFORE_LISTING:
                self._list(folder, recursive=False)
            else:
                url = f"{self._endpoint}/api/datasets/{path.dataset}/paths-info/{path.commit}"
                self._keep(path, self._send("POST", url, data={"paths": path.name}).json())
        return self._known.get(path)

    def _list(self, folder: _Path, *, recursive: bool) -> list[_Path]:
        below = f"/{quote(folder.name, safe='')}" if folder.name else ""
        url: str | None = (
            f"{self._endpoint}/api/datasets/{folder.dataset}/tree/{folder.commit}{below}?{recursive=}"
        )
        found: list[_Path] = []
        while url:
            if url not in self._pages:
                try:
                    page = self._send("GET", url)
                except Exception as error:
                    if diagnose(error).errno == errno.ENOENT and not found:
                        return []
                    raise
                self._pages[url] = self._keep(folder, page.json()), page.links.get("next", {}).get("url")
            paths, url = self._pages[url]
            found += paths
        return found

    def _keep(self, beside: _Path, entries: list[dict[str, Any]]) -> list[_Path]:
        facts = {
            beside._replace(name=e["path"]): {key: e.get(key) for key in ("type", "size", "oid")}
            for e in entries
        }
        self._known |= facts
        return list(facts)

    def _info(self, path: str, facts: dict[str, Any] | None) -> fs.FileInfo:
        if not facts or facts["type"] != "file":
            return fs.FileInfo(path, fs.FileType.Directory if facts else fs.FileType.NotFound)
        # A listing has no times. The content's hash does their job, which is to show that a file has changed.
        return fs.FileInfo(path, fs.FileType.File, size=facts["size"], mtime_ns=int(facts["oid"][:15], 16))

    def _send(self, method: str, url: str, *, start: int | None = None, data: Any = None) -> Any:
        """With the `start` of a download, the response's body is still to be read."""
        from huggingface_hub import constants, get_session
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        headers = build_hf_headers() if url.startswith(f"{self._endpoint}/") else {}  # no token goes to a CDN
        headers |= {} if start is None else {"Accept-Encoding": "identity"}
        headers |= {"Range": f"bytes={start}-"} if start else {}
        session, timeout = get_session(), min(_LONGEST_SILENCE, constants.HF_HUB_DOWNLOAD_TIMEOUT)
        request = session.build_request(method, url, headers=headers, data=data, timeout=timeout)
        response = session.send(request, stream=start is not None, follow_redirects=True)
        if response.is_error:
            response.close()
        return response.raise_for_status()


def diagnose(error: Exception) -> OSError:
    """The session's error as an OSError whose number or class says if another attempt can succeed."""
    response = getattr(error, "response", None)
    if response is None:
        if isinstance(error, OSError) and error.errno:
            return OSError(error.errno, error.strerror)
        return OSError(" ".join(str(error).split()) or type(error).__name__)
    status, code = response.status_code, response.headers.get("X-Error-Code")
    cause = f"the hub answered {status} {response.headers.get('X-Error-Message', '')}".strip()
    if code in ("RepoNotFound", "RevisionNotFound") or (status == 401 and code != "GatedRepo"):
        is_revision = code == "RevisionNotFound"
        return OSError(
            errno.EINVAL, "the dataset has no such revision" if is_revision else f"no such dataset; {_LOG_IN}"
        )
    # The CDN's addresses expire, and it has refused public files now and then.
    is_from_cdn = not response.url.path.partition("/datasets/")[2] or bool(response.history and not code)
    if status == 403 and is_from_cdn:
        return BusyError("the hub's download server answered 403")
    if status in (401, 403):
        return OSError(errno.EACCES, f"{cause}; {_LOG_IN}")
    if status < 500 and status not in (408, 416, 429):
        return OSError(errno.ENOENT if status == 404 else errno.EINVAL, cause)
    busy = BusyError(cause)
    if status == 429 and (reset := _SECONDS_UNTIL_RESET.search(response.headers.get("RateLimit", ""))):
        busy.seconds = int(reset[1])
    return busy
