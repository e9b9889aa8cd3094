"""A file on the hub, read as one long download where reads move forward."""

import contextlib
import errno
import io
from collections.abc import Callable, Iterator
from typing import Any

#: A file up to this size is downloaded whole, and a gap up to it is read through.
_WORTH_A_REQUEST = 32 << 20
#: Kept once it is read: Parquet and zip look at their end several times.
_TAIL_BYTES = 8 << 20


class HubFile(io.RawIOBase):
    """After an error, open it again."""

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
            self._url, self._is_resolved = (
                str(response.url),
                True,
            )  # the CDN's, whose requests the hub doesn't count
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
