"""`map` on the standard library's process pool, for the commands that only read and so don't start Beam."""

import concurrent.futures
import contextlib
import functools
import multiprocessing
import os
import signal
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from maskmill.schemas.errors import MaskmillError

_interrupted = threading.Event()  # in a worker


@contextlib.contextmanager
def process_map(workers: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Yields a function like `map`, which for one worker stays in this process. Tasks and results go through pipes."""
    if workers <= 1:
        yield map
        return
    # A forked process would inherit the locks of Arrow's and S3's threads.
    pool = concurrent.futures.ProcessPoolExecutor(
        workers, multiprocessing.get_context("spawn"), _start_worker
    )

    def pooled(function: Callable[..., Any], *arguments: Iterable[Any]) -> Iterator[Any]:
        # The workers start here. Each would run the user's script again, unless it has a `__main__` guard.
        main, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
        try:
            return pool.map(functools.partial(_run, function), *arguments)
        finally:
            sys.modules["__main__"] = main

    try:
        yield pooled
    except concurrent.futures.BrokenExecutor:
        raise MaskmillError("a worker process was killed; try fewer --workers") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _run(function: Callable[..., Any], *arguments: Any) -> Any:
    """Ctrl-C stops the task and those queued, but not the worker: half a result in the pipe would hang the pool."""
    if _interrupted.is_set():
        raise KeyboardInterrupt
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        return function(*arguments)
    except KeyboardInterrupt:
        _interrupted.set()
        raise
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
