import logging
import re
import threading
from pathlib import Path

import pytest

from maskmill.pipeline.clusters.job_failures import collected_errors, job_error
from maskmill.schemas import DataError, MaskmillError, UsageError

pytestmark = pytest.mark.usefixtures("temporary_folder")


def from_flink(last_line):
    return RuntimeError(
        "Pipeline job_1 failed in state FAILED: java.lang.RuntimeException: Error received from SDK harness for "
        'instruction 6: Traceback (most recent call last):\n  File "read.py", line 9, in read\n'
        '    raise DataError(f"{path}: broken")\nKeyError: 3\n\nDuring handling of the above exception, another '
        f"exception occurred:\n\nTraceback (most recent call last):\n{last_line} [while running 'Read/[1]']\n"
    )


@pytest.mark.parametrize("kind", [DataError, UsageError, MaskmillError])
@pytest.mark.parametrize("wrapper", ["", "RuntimeError: "])
def test_our_error_keeps_its_kind_and_its_words(kind, wrapper, temporary_folder):
    message = "a[1] é.txt, line 3: ValueError: no JSON; use --on-bad-record skip"
    error = job_error(from_flink(f"{wrapper}maskmill.schemas.errors.{kind.__name__}: {message}"), [])
    assert (type(error), str(error)) == (kind, message)
    assert list(temporary_folder.iterdir()) == []


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (
            from_flink("OSError: [Errno 28] No space left on device"),
            "OSError: [Errno 28] No space left on device (",
        ),
        (from_flink("MemoryError"), "MemoryError ("),
        (
            from_flink("ModuleNotFoundError: No module named 'maskmill'"),
            "install maskmill and its dependencies",
        ),
        (
            RuntimeError("java.lang.OutOfMemoryError: Java heap space\n\tat a.B.c(B.java:1)"),
            "Java heap space (",
        ),
        (RuntimeError("io.grpc.StatusRuntimeException: CANCELLED: client cancelled"), "a Python worker died"),
        (
            RuntimeError('<_InactiveRpcError of RPC:\n\tdetails = "Socket closed"\n>'),
            "failed: Socket closed (",
        ),
        (RuntimeError("word\n" * 1000), "word word "),
        (TimeoutError(), "TimeoutError"),
        (
            from_flink("ModuleNotFoundError: No module named 'maskmill.transforms.runtime.versions'"),
            "the job was submitted with maskmill 0.",
        ),
        (RuntimeError("java.io.IOException: error=2, No such file or directory"), "process_command=PATH"),
        (
            RuntimeError("java.net.ConnectException: finishConnect(..) failed: Connection refused"),
            "worker pool",
        ),
        (
            RuntimeError("java.lang.IllegalStateException: Process died with exit code 1"),
            "no Python worker has",
        ),
        (RuntimeError("jobmanager.scheduler.NoResourceAvailableException: Could not"), "too few slots"),
    ],
)
def test_any_other_failure_gives_its_cause_and_a_file_with_the_rest(failure, cause):
    message = str(job_error(failure, ["an earlier error"]))
    assert cause in message
    assert "\n" not in message
    assert len(message) < 700
    report = Path(re.search(r"report is in (.+)\)$", message)[1]).read_text()
    assert "an earlier error" in report
    assert str(failure) in report


def test_a_job_that_was_lost_from_sight_is_not_called_failed():
    assert "may still be running" in str(job_error(ConnectionError("reset"), [], has_ended=False))


def test_the_callers_own_logging_is_left_alone(caplog):
    with collected_errors() as collected:
        logging.error("the caller's")
    assert (collected, caplog.messages) == ([], ["the caller's"])


def test_only_beams_reader_of_messages_may_end_without_a_traceback(monkeypatch):
    reported = []
    monkeypatch.setattr(threading, "excepthook", hook := lambda failure: reported.append(failure.thread.name))
    with collected_errors():
        for name in ("wait_until_finish_read", "the caller's"):
            (thread := threading.Thread(target=lambda: 1 / 0, name=name)).start()
            thread.join()
    assert (reported, threading.excepthook) == (["the caller's"], hook)
