"""From a runner's report of a failed job, often hundreds of lines of Java and Python, to one line."""

import contextlib
import logging
import re
import tempfile
import threading
from collections.abc import Iterator

from maskmill.pipeline.clusters.watching import NO_WORKER
from maskmill.schemas import errors
from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.runtime.versions import installed_versions

_OUR_ERROR = re.compile(r"\bmaskmill\.schemas\.errors\.(DataError|UsageError|MaskmillError): (.+)")
_ANY_ERROR = re.compile(r"^(?:Caused by: )?(?:[\w$]+\.)*([A-Z]\w*(?:Error|Exception)\b(?::.*)?)$", re.M)
_STEP = re.compile(r" \[while running '.*")
_GRPC_DETAILS = re.compile(r'^\s*details = "(.+)', re.M)
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '[\w.]+'")
_OTHER_MASKMILL = re.compile(
    r"No module named 'maskmill\.\w|(?:get|has no) attribute .*'maskmill\.|'maskmill\.\S+ has no attr"
)
# The job server passes on only the innermost Java exception.
_NO_COMMAND = re.compile(r"IOException: error=\d+, ([\w ]+)")
_REFUSED = re.compile(r"ConnectException: .*Connection refused")
_NO_CONNECTION = re.compile(r"Process died with exit code")
_WORKER_GONE = re.compile(
    r"CANCELLED: (call already|client) cancelled|Multiplexer hanging up|SDK harness .*disconn"
)
_LONGEST_CAUSE = 400

_FALSE_ALARM = re.compile(
    r"""The\ \.whl\ package\ ".*maskmill-[^/]*-none-any\.whl"  # it is pure Python, so it suits any worker
    | Unparseable\ argument:  # all were checked; this one is known only to the job server
    | \s*WARNING:\ Apache\ Beam\ is\ downloading  # we say so in one line
    | Really\ (starting|destroying)\ service | Waiting\ for\ grpc\ channel  # Beam starts a job server""",
    re.VERBOSE,
)

# The portable runners log a job's messages to the root logger.
_RUNNER_LOGGERS = (
    "",
    "apache_beam.options.pipeline_options",
    "apache_beam.runners.common",
    "apache_beam.runners.dataflow.dataflow_runner",
    "apache_beam.runners.dataflow.internal.apiclient",
    "apache_beam.runners.portability.stager",
    "apache_beam.utils.subprocess_server",
)


@contextlib.contextmanager
def collected_errors() -> Iterator[list[str]]:
    """Gathers the errors that the runners log, in place of printing them. Their warnings still show."""
    collected: list[str] = []

    def is_shown(record: logging.LogRecord) -> bool:
        if "apache_beam" not in record.pathname:
            return True
        if record.levelno >= logging.ERROR:
            collected.append(record.getMessage())
            return False
        return not _FALSE_ALARM.match(record.getMessage())

    def report_thread(failure: threading.ExceptHookArgs) -> None:
        if not is_beams_reader(failure.thread):
            hook(failure)

    def is_beams_reader(thread: threading.Thread | None) -> bool:
        """Of the job's messages. It ends with a traceback when Ctrl-C stops the job server."""
        return thread is not None and thread.name == "wait_until_finish_read"

    def wait_for_reader() -> None:
        for thread in filter(is_beams_reader, threading.enumerate()):
            thread.join(1)

    with contextlib.ExitStack() as stack:
        hook, threading.excepthook = threading.excepthook, report_thread
        stack.callback(setattr, threading, "excepthook", hook)
        stack.callback(wait_for_reader)
        for logger in map(logging.getLogger, _RUNNER_LOGGERS):
            logger.addFilter(is_shown)
            stack.callback(logger.removeFilter, is_shown)
        yield collected


def job_error(failure: Exception, logged: list[str], *, has_ended: bool = True) -> MaskmillError:
    """The error that a worker raised, if it is one of ours. Else the root cause, and a file with the rest."""
    report = "\n".join([*logged, f"{type(failure).__name__}: {failure}"])
    if has_ended and (ours := _OUR_ERROR.findall(report)):
        kind, message = ours[-1]
        error: MaskmillError = getattr(errors, kind)(_STEP.sub("", message).strip())
        return error
    outcome = "the job failed" if has_ended else "lost contact with the job, which may still be running"
    message = f"{outcome}: {_cause(failure)}"
    with (
        contextlib.suppress(OSError),
        tempfile.NamedTemporaryFile(
            "w", prefix="maskmill-job-", suffix=".log", errors="replace", delete=False
        ) as file,
    ):
        file.write(report + "\n")
        message += f" (the runner's full report is in {file.name})"
    return MaskmillError(message)


def _cause(failure: Exception) -> str:
    text = _STEP.sub("", re.sub(r"^Pipeline \S+ failed in state FAILED: ", "", str(failure).strip()))
    if _OTHER_MASKMILL.search(text):
        return (
            "a worker has another maskmill, which can't load the job or tell its version, and the job was "
            f"submitted with {installed_versions()}; install that where the workers run"
        )
    if command := _NO_COMMAND.search(text):
        return (
            f"a worker's machine can't run the worker's command ({command[1]}); install maskmill there, and name "
            "its maskmill-worker with --environment_options process_command=PATH"
        )
    if _REFUSED.search(text):
        return (
            "a connection was refused; with --environment_type EXTERNAL, start the worker pool of "
            "--environment_config on every machine, and else check that the cluster is still up"
        )
    if _NO_CONNECTION.search(text):
        return NO_WORKER
    if "NoResourceAvailableException" in text:
        return "Flink has too few slots for it; lower --parallelism, or add TaskManagers"
    if missing := _NO_MODULE.search(text):
        return f"{missing[0]} on a worker; install maskmill and its dependencies where the workers run"
    if _WORKER_GONE.search(text) and "Traceback" not in text:
        return "a Python worker died; see its log, and whether its machine ran out of memory"
    causes = _GRPC_DETAILS.findall(text) or _ANY_ERROR.findall(text) or [text or type(failure).__name__]
    cause = " ".join(causes[-1].removesuffix('"').split())
    return cause if len(cause) <= _LONGEST_CAUSE else cause[:_LONGEST_CAUSE] + "..."
