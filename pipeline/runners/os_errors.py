"""Turns what the operating system raises into an error with a remedy."""

import contextlib
import errno
from collections.abc import Iterator

from maskmill.schemas.errors import MaskmillError

RESUME = "run the same command again, which keeps the work that was finished"


@contextlib.contextmanager
def explained(output: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise MaskmillError(f"out of memory; lower --workers and {RESUME}") from None
    except OSError as error:
        place = error.filename or output
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise MaskmillError(
                f"no disk space is left for {place} ({error.strerror or error}); free some and {RESUME}"
            ) from None
        raise MaskmillError(
            f"{place} can't be used ({error.strerror or error}); check the path and your access, then {RESUME}"
        ) from None
