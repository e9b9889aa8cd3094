"""A folder of fetched byte ranges, of bounded size, that the processes of one host share.

A kill leaves nothing to clean up. Locks are `flock`s, which die with their process. Every read is checked,
so a half-written entry is merely a miss. The running total is raised before an entry is written, so it can
only be too high, and the next eviction counts afresh.
"""

import contextlib
import hashlib
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from maskmill.loader.reading.remote import Check
from maskmill.schemas.arguments import whole_number
from maskmill.schemas.errors import UsageError
from maskmill.schemas.errors.notes import note

DEFAULT_CACHE_BYTES = 4 * 2**30
_ENTRY = re.compile(r"[0-9a-f]{32}\.range")  # nothing else in the folder is ever deleted
_TOTAL_BYTES = 8


class Cache:
    def __init__(self, folder: str | os.PathLike[str] | None, limit: int) -> None:
        self.limit = whole_number("cache_bytes", limit, low=0)
        self._has_failed = False
        # The home folder is often on a network drive; the temporary one is the host's own.
        default = Path(tempfile.gettempdir(), f"maskmill-cache-{os.getuid()}")
        self._folder = default if folder is None else Path(folder).expanduser().absolute()
        try:
            self._folder.mkdir(mode=0o700 if folder is None else 0o777, parents=True, exist_ok=True)
            if folder is None and self._folder.lstat().st_uid != os.getuid():
                raise PermissionError("it belongs to another user")
            with self._locked("total"):
                pass
        except OSError as error:
            raise UsageError(f"{self._folder} can't be used ({error}); give another cache_dir=") from None

    def get(self, key: str, fetch: Callable[[], pa.Buffer | None], is_sound: Check) -> pa.Buffer | None:
        """The cached bytes if they pass the check, else `fetch()`. If several processes ask, one fetches."""
        name = hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
        entry = self._folder / f"{name}.range"
        with contextlib.ExitStack() as lock:
            with contextlib.suppress(OSError):  # a failing cache must not end the run
                lock.enter_context(self._locked(name[:2]))
                if is_sound(data := pa.py_buffer(entry.read_bytes())):
                    os.utime(entry)
                    return data
            data = fetch()
            if data is not None and len(data) + _TOTAL_BYTES <= self.limit:
                try:
                    self._store(entry, data)
                except OSError as error:
                    if not self._has_failed:
                        note(f"{self._folder} can't be written ({error.strerror}); going on without a cache")
                    self._has_failed = True
            return data

    def _store(self, entry: Path, data: pa.Buffer) -> None:
        with self._locked("total") as ledger:
            entry.unlink(missing_ok=True)
            stored = os.pread(ledger, _TOTAL_BYTES, 0)
            total, room = int.from_bytes(stored, "little"), self.limit - _TOTAL_BYTES - len(data)
            if total > room or len(stored) < _TOTAL_BYTES:
                total = self._evict(down_to=room * 9 // 10)  # a tenth at once, as listing the folder is slow
            os.pwrite(ledger, (total + len(data)).to_bytes(_TOTAL_BYTES, "little"), 0)
            entry.write_bytes(data)

    def _evict(self, *, down_to: int) -> int:
        """Deletes the entries used longest ago, and returns the size of the rest."""
        entries = {path: path.stat() for path in self._folder.iterdir() if _ENTRY.fullmatch(path.name)}
        total = sum(stat.st_size for stat in entries.values())
        for path in sorted(entries, key=lambda path: entries[path].st_mtime_ns):
            if total <= down_to:
                break
            path.unlink(missing_ok=True)
            total -= entries[path].st_size
        return total

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[int]:
        import fcntl  # late, so that local shards load on Windows too

        locks = self._folder / "maskmill-locks"
        locks.mkdir(parents=True, exist_ok=True)  # the folder may be deleted at any time
        descriptor = os.open(locks / name, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            try:
                yield descriptor
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing isn't enough once a fork has a copy
        finally:
            os.close(descriptor)
