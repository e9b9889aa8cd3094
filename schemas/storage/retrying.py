"""When a failed request to an object store is tried again. Builds and the loader share this policy."""

import contextlib
import contextvars
import errno
import random
import threading
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar

from maskmill.schemas.errors import MaskmillError

#: Seconds between attempts, about two minutes in all.
_PAUSES = (0.1, 0.5, 2.0, 5.0, 10.0, 15.0, 30.0, 30.0, 30.0)
#: A store that has never answered probably has a wrong address or credentials, so it fails sooner.
_RETRIES_AT_FIRST_CONTACT = 3
_PERMANENT = (errno.ENOENT, errno.EACCES, errno.EINVAL, errno.EISDIR, errno.ENOTDIR)

_Result = TypeVar("_Result")
answered: set[Hashable] = set()  # the stores that have
_stop: contextvars.ContextVar[threading.Event | None] = contextvars.ContextVar("stop", default=None)
_jitter = random.SystemRandom()  # leaves the caller's seeded generator alone


class BusyError(OSError):
    """The store answered that it is overloaded or failing, perhaps with a time to wait."""

    seconds = 0.0


class BadRequestError(OSError):
    """A refusal that may be for a wrong region, which `diagnose` corrects. So the second one is final."""


@contextlib.contextmanager
def retries_until(stop: threading.Event | None) -> Iterator[None]:
    """Within this block, this thread stops waiting to retry as soon as `stop` is set."""
    token = _stop.set(stop)
    try:
        yield
    finally:
        _stop.reset(token)


def retried(
    request: Callable[[], _Result],
    diagnose: Callable[[Exception], OSError],
    *,
    store: Hashable,
    location: str,
) -> _Result:
    """The result of the first attempt that succeeds. `diagnose` turns a client's exception into an OSError.

    An outage that outlasts the attempts is a MaskmillError and no OSError, so that no caller takes it for a
    missing permission or a damaged file.
    """
    attempts = bad_requests = 0
    while True:
        attempts += 1
        try:
            result = request()
        except (MaskmillError, MemoryError):
            raise
        except Exception as failure:
            error = diagnose(failure)  # a new exception: the old one's traceback would keep the client alive
        else:
            answered.add(store)
            return result
        bad_requests += isinstance(error, BadRequestError)
        if error.errno in _PERMANENT or bad_requests > 1:
            raise error
        if isinstance(error, BusyError):
            answered.add(store)
        if store not in answered and attempts > _RETRIES_AT_FIRST_CONTACT:
            raise error
        if attempts > len(_PAUSES) or (_stop.get() or threading.Event()).wait(_pause(attempts, error)):
            raise MaskmillError(
                f"{location}: the store is unavailable, and {attempts} attempts failed ({error}); try again later"
            )


def _pause(attempts: int, error: OSError) -> float:
    asked = error.seconds if isinstance(error, BusyError) else 0.0
    return asked + _PAUSES[attempts - 1] * _jitter.uniform(0.8, 1.2)  # so that workers don't retry in step
