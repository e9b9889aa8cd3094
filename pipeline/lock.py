"""Keeps a second build out of a folder that is in use. A killed build leaves nothing to unlock."""

import contextlib
import fcntl
import os
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

from maskmill.schemas import storage
from maskmill.schemas.errors import MaskmillError
from maskmill.schemas.storage.retrying import retries_until
from maskmill.transforms.runtime.destination import Destination

_RENEW_SECONDS = 10
_EXPIRY_SECONDS = 60
_SETTLE_SECONDS = 0.5


@contextlib.contextmanager
def exclusive_use(destination: Destination) -> Iterator[None]:
    storage.check_writable(destination.folder)
    with contextlib.ExitStack() as stack:
        if storage.is_remote(destination.folder) or not stack.enter_context(_locked(destination.folder)):
            stack.enter_context(_leased(destination))
        yield


def _in_use(folder: str, detail: str = "") -> MaskmillError:
    return MaskmillError(
        f"{folder} is in use by another build{detail}; wait for it, or choose another --output"
    )


@contextlib.contextmanager
def _locked(folder: str) -> Iterator[bool]:
    """Yields False if the file system can't lock a folder, as on some NFS mounts."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_locked = True
        except BlockingIOError:
            raise _in_use(folder) from None
        except OSError:
            is_locked = False
        yield is_locked
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _leased(destination: Destination) -> Iterator[None]:
    """An object store has no locks. Instead the build keeps renewing a lease, which expires if it dies."""
    own = {"id": uuid.uuid4().hex, "host": socket.gethostname(), "process": os.getpid()}

    def renew() -> None:
        destination.save("lease", own | {"time": time.time()})

    def refuse_if_held() -> None:
        lease = destination.load("lease")
        if lease and lease["id"] != own["id"] and _is_alive(lease):
            process = f"process {lease['process']} on {lease['host']}"
            holder = f" ({process}; if that has died, the folder is free within a minute)"
            raise _in_use(destination.folder, holder)

    def keep_renewing() -> None:
        while not released.wait(_RENEW_SECONDS):
            with contextlib.suppress(OSError, MaskmillError), retries_until(released):
                renew()

    refuse_if_held()
    renew()
    time.sleep(_SETTLE_SECONDS)  # if two builds start together, the one that wrote last continues
    refuse_if_held()
    released = threading.Event()
    renewer = threading.Thread(target=keep_renewing, daemon=True)
    renewer.start()
    failed = threading.Event()
    try:
        yield
    except BaseException:
        failed.set()  # report the failure now, even if the store is down; the lease expires by itself
        raise
    finally:
        released.set()
        renewer.join()
        with contextlib.suppress(OSError, MaskmillError), retries_until(failed):
            storage.delete(destination.work("lease"))
            storage.delete_if_empty(destination.work())


def _is_alive(lease: dict[str, Any]) -> bool:
    if lease["host"] == socket.gethostname():
        try:
            os.kill(lease["process"], 0)
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return bool(time.time() - lease["time"] < _EXPIRY_SECONDS)
