"""Running a graph on Flink, on Dataflow or on another of Beam's runners."""

import contextlib
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import apache_beam as beam
import grpc  # type: ignore[import-untyped]
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.runners.runner import PipelineResult, PipelineState

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.runners.beam_internals import PlainPipeline
from maskmill.pipeline.runners.beam_options import (
    BeamOptions,
    Given,
    check_beam_options,
    given_options,
    pipeline_options,
    runner_kind,
)
from maskmill.pipeline.runners.cluster_checks import checked_runner, is_embedded, worker_environment
from maskmill.pipeline.runners.flink_jobs import cancel_flink_job
from maskmill.pipeline.runners.job_failures import collected_errors, job_error
from maskmill.pipeline.runners.shipping import write_wheel
from maskmill.schemas.errors import MaskmillError, UsageError

# Beam's limit on calls to a job server also bounds the wait for the job, and is five minutes by default.
_JOB_SERVER_TIMEOUT_SECONDS = 30 * 24 * 3600
_CONNECT_TIMEOUT_SECONDS = 10

_FLINK_DEFAULTS = {
    # Each stage's output goes to disk, so a failure repeats only the work that was lost, not the whole job.
    "execution_mode_for_batch": "BATCH_FORCED",
    # Keeps a Python worker, with its tokenizer and compiled code, from one stage to the next.
    "environment_cache_millis": 30_000,
}


@contextlib.contextmanager
def cluster_pipeline(beam_options: BeamOptions, *, locations: Sequence[str]) -> Iterator[beam.Pipeline]:
    """Yields a pipeline for the runner that the options name; on exit, runs it and waits for its end.

    `locations` are the inputs and the output, as given. A wrong call raises UsageError on entry, before
    anything is contacted. A failed job raises a one-line MaskmillError. Ctrl-C cancels the job.
    """
    check_beam_options(beam_options)
    given = given_options(beam_options)
    kind = runner_kind(given.get("runner"))
    runner = checked_runner(beam_options, locations)

    with tempfile.TemporaryDirectory(prefix="maskmill-") as folder:
        options = pipeline_options(beam_options, _defaults(kind, given, Path(folder)))
        try:
            pipeline = PlainPipeline(runner, options)
        except ValueError as error:
            reasons = str(error).removeprefix("Pipeline has validations errors:")
            raise UsageError(f"Beam refuses these options: {' '.join(reasons.split())}") from None
        try:
            yield pipeline
            if given.get("dry_run") and kind != "dataflow":  # only Dataflow has a dry run of its own
                pipeline.to_runner_api()
            elif pipeline.applied_labels:
                _run(pipeline, kind, given)
        finally:
            shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


def _defaults(kind: str, given: Given, folder: Path) -> list[str]:
    """Arguments that a build needs. They go before the user's, which therefore win."""
    defaults = [f"--job_name=maskmill-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"]
    if "save_main_session" not in given:  # the calling script's globals are of no use to a worker
        defaults.append("--no_save_main_session")
    if kind != "dataflow":
        defaults.append(f"--job_server_timeout={_JOB_SERVER_TIMEOUT_SECONDS}")
    if kind == "flink":
        defaults += [f"--{name}={value}" for name, value in _FLINK_DEFAULTS.items()]
    if find_spec("pip") is None:  # Beam would run `pip freeze`, only to log it
        defaults.append("--experiments=disable_logging_submission_environment")
    if worker_environment(kind, given) != "LOOPBACK":
        # Pins would make an image that was prepared for maskmill download other versions.
        defaults.append(f"--extra_package={write_wheel(folder, pin=not _has_own_workers(kind, given))}")
    return defaults


def _has_own_workers(kind: str, given: Given) -> bool:
    if "prebuild_sdk_container_engine" in given:
        return False
    images = {"sdk_container_image", "worker_harness_container_image", "environment_config"}
    named = any(
        option.startswith("docker_container_image=") for option in given.get("environment_options", ())
    )
    return named or bool(images & given.keys()) or worker_environment(kind, given) != "DOCKER"


def _run(pipeline: beam.Pipeline, kind: str, given: Given) -> None:
    if kind != "dataflow" and not is_embedded(given.get("job_endpoint", "embed")):
        _wait_for_job_server(given["job_endpoint"])
    result = None
    with collected_errors() as logged:
        try:
            result = pipeline.run()
            if getattr(result, "has_job", False):
                say(f"Submitted Dataflow job {result.job_id()}; Ctrl-C cancels it.")
            state = result.wait_until_finish()
            if state not in (None, "DONE"):  # a dry run has no state
                raise RuntimeError(f"it ended in state {state}")
        except Exception as failure:
            raise job_error(failure, logged, has_ended=result is None or _has_ended(result)) from failure
        except BaseException:
            _cancel(result, kind, given, pipeline.options.view_as(GoogleCloudOptions).job_name)
            raise


def _wait_for_job_server(endpoint: str) -> None:
    """Beam would wait for the connection as long as for the job."""
    with grpc.insecure_channel(endpoint) as channel:
        try:
            grpc.channel_ready_future(channel).result(timeout=_CONNECT_TIMEOUT_SECONDS)
        except grpc.FutureTimeoutError:
            raise MaskmillError(
                f"no job server answers at {endpoint}: start it, or correct --job_endpoint"
            ) from None


def _has_ended(result: PipelineResult) -> bool:
    try:
        return bool(PipelineState.is_terminal(result.state))
    except Exception:
        return False


def _cancel(result: PipelineResult | None, kind: str, given: Given, job_name: str) -> None:
    is_cancelled = False
    with contextlib.suppress(Exception):
        if result is not None:
            result.cancel()
        is_cancelled = True
    if kind == "flink" and (master := given.get("flink_master")) and not is_embedded(master):
        is_cancelled = False
        with contextlib.suppress(Exception):
            is_cancelled = cancel_flink_job(master, job_name)
    elif "job_endpoint" in given:  # the cluster behind that server may go on
        is_cancelled = False
    if not is_cancelled:
        say(f"The job {job_name} may still be running: cancel it on the cluster before you build again.")
