"""Lets the slices of a compressed file or an archive share one pass over it.

The first slice to start makes the pass. It writes what another slice owns to that one's inbox, a temporary folder.
Any slice can make the same pass itself, and does so if its inbox disappears. So nobody depends on anybody for
the result: a slice that starts late, falls silent or meets a full disk only costs the time of another pass.
"""

import contextlib
import fcntl
import hashlib
import itertools
import pickle
import shutil
import time
import uuid
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from maskmill.transforms.read.streams.input_file import FileSlice

#: Some items, and the byte of the file whose slice owns them, or None if they are for all slices.
Delivery = tuple[int | None, Iterable[Any]]

_BATCH_BYTES, _BATCH_ITEMS = 256 << 10, 1024
_MOST_BATCHES = 128  # in an inbox: under 64 MiB
_PATIENCE_SECONDS = 120


class Relay(NamedTuple):
    folder: str  # temporary, and seen by all workers
    slices: dict[str, list[FileSlice]]  # of each file that is cut, those that will be read

    def inbox_of(self, file_slice: FileSlice) -> "_Inbox":
        name = hashlib.sha256(ascii(file_slice).encode()).hexdigest()[:32]
        return _Inbox(Path(self.folder, name), file_slice)


def relay_for(tasks: Iterable[Iterable[FileSlice]], folder: str) -> Relay:
    relay = Relay(f"{folder}/{uuid.uuid4().hex}", {})
    for part in itertools.chain.from_iterable(tasks):
        if part.stored_bytes < part.file_size:
            relay.slices.setdefault(part.location, []).append(part)
    return relay


def own_items(
    own: FileSlice, deliveries: Iterator[Delivery], relay: Relay | None
) -> Generator[Any, None, None]:
    """The items for one slice. `deliveries` makes the pass, and must give each slice the same."""
    inbox, others = _join(own, relay) if relay else (None, [])
    received = 0
    try:
        for batch in inbox.batches() if inbox else ():
            if batch is None:
                return
            received += len(batch)
            yield from batch
        if inbox:
            inbox.remove()
        yield from itertools.islice(_deliver(own, deliveries, others), received, None)
        while others:
            others.pop().finish()
    finally:
        for unfinished in filter(None, [inbox, *others]):
            unfinished.remove()


def _join(own: FileSlice, relay: Relay) -> tuple["_Inbox | None", list["_Inbox"]]:
    """The slice's inbox, if another slice fills it. Else new inboxes for the slices that nobody serves yet."""
    others = []
    with contextlib.suppress(OSError):  # a full disk, or a file system without locks
        Path(relay.folder).mkdir(exist_ok=True)
        with open(Path(relay.folder, "lock"), "ab") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            inbox = relay.inbox_of(own)
            inbox.started.touch()
            if inbox.folder.exists():
                return inbox, []
            for other in map(relay.inbox_of, relay.slices[own.location]):
                if not (other.started.exists() or other.folder.exists()):
                    other.folder.mkdir()
                    others.append(other)
    return None, others


def _deliver(own: FileSlice, deliveries: Iterator[Delivery], others: list["_Inbox"]) -> Iterator[Any]:
    for byte, items in deliveries:
        for inbox in others:
            if byte is None or inbox.start <= byte < inbox.end:
                inbox.send(items)
        if byte is None or own.start <= byte < own.end:
            yield from items


class _Inbox:
    """Numbered files, each a pickled list of items. The last holds None."""

    def __init__(self, folder: Path, owner: FileSlice) -> None:
        self.folder, self.started = folder, folder.with_suffix(".started")
        self.start, self.end = owner.start, owner.end
        self._batch: list[Any] = []
        self._bytes, self._written, self._is_removed = 0, 0, False

    def batches(self) -> Iterator[list[Any] | None]:
        """Ends early if the sender gives up or falls silent."""
        for number in itertools.count():
            path = self.folder / str(number)
            _wait_for(path, exists=True)
            try:
                data = path.read_bytes()
                path.unlink()
            except FileNotFoundError:
                return
            yield pickle.loads(data)

    def send(self, items: Iterable[Any]) -> None:
        first = self._written
        for item in () if self._is_removed else items:
            self._batch.append(item)
            self._bytes += len(item) if isinstance(item, bytes) else 0
            if self._bytes >= _BATCH_BYTES or len(self._batch) >= _BATCH_ITEMS:
                # Waiting while one slice works through a huge member would leave all others idle.
                self._write(self._batch, may_wait=self._written - first < _MOST_BATCHES // 2)
                self._batch, self._bytes = [], 0

    def finish(self) -> None:
        self._write(self._batch, may_wait=True)
        self._write(None, may_wait=True)

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            if not self._is_removed:  # or the folder may by now be another sender's
                self._is_removed = True  # renamed first, so that no later sender finds half of it
                shutil.rmtree(self.folder.rename(self.folder.with_name(uuid.uuid4().hex)))

    def _write(self, batch: list[Any] | None, *, may_wait: bool) -> None:
        if self._is_removed:
            return
        oldest, unfinished = self.folder / str(self._written - _MOST_BATCHES), self.folder / "unfinished"
        if may_wait and self.started.exists():  # a slice that hasn't started may be queued behind this one
            _wait_for(oldest, exists=False)
        with contextlib.suppress(OSError):
            if not oldest.exists():
                unfinished.write_bytes(pickle.dumps(batch, pickle.HIGHEST_PROTOCOL))
                unfinished.rename(self.folder / str(self._written))
                self._written += 1
                return
        self.remove()


def _wait_for(path: Path, *, exists: bool) -> None:
    """Also returns once the inbox is gone, or after too long."""
    deadline, pause = time.monotonic() + _PATIENCE_SECONDS, 0.002
    while path.exists() != exists and path.parent.exists() and time.monotonic() < deadline:
        time.sleep(pause := min(2 * pause, 0.03))
