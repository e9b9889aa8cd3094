import functools
import os
import signal

import psutil
import pytest

from maskmill.pipeline.runners import launcher
from maskmill.schemas import DataError, MaskmillError
from maskmill.transforms.runtime.monitor import Monitor


def launched(function, items):
    """The results of `function` in workers. However that ends, no process may be left."""

    def job():
        Monitor().send("results", launcher.forked_map(function, items))

    events, before = [], psutil.Process().children(recursive=True)
    try:
        launcher.launch(job, events.append, uses_store=False)
    finally:
        assert psutil.Process().children(recursive=True) == before
    return events


def test_each_item_has_a_process_and_results_keep_their_order():
    def work(number):
        Monitor().advance(number)
        return number, os.getpid()

    *advances, (_, results) = launched(work, range(5))
    assert sorted(advances) == [("advance", number) for number in range(5)]
    assert [number for number, _ in results] == list(range(5))
    assert len({process for _, process in results} - {os.getpid()}) == 5


def fail(error):
    raise error


@pytest.mark.parametrize(
    ("end", "kind", "message"),
    [
        (functools.partial(fail, DataError("broken " * 50_000)), DataError, "^(broken ){50000}$"),
        (lambda: 1 / 0, RuntimeError, "(?s)Traceback.*1 / 0.*ZeroDivisionError"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), MaskmillError, "was killed .* lower --workers"),
        (lambda: os.write(2, b"last words") and os._exit(3), MaskmillError, "exit status 3: last words"),
        (lambda: os._exit(0), MaskmillError, "a worker process died"),
    ],
)
def test_the_first_failure_stops_the_other_workers(end, kind, message):
    with pytest.raises(kind, match=message):
        launched(lambda action: action(), [signal.pause, end, signal.pause])
