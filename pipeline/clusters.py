"""Running a graph on Flink, on Dataflow or on another of Beam's runners."""

import contextlib
import ipaddress
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import apache_beam as beam
import grpc  # type: ignore[import-untyped]
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.runner import PipelineResult, PipelineRunner, create_runner

from maskmill.pipeline.beam_options import check_beam_options, given_options, is_local, runner_kind
from maskmill.pipeline.job_failures import collected_errors, job_error
from maskmill.pipeline.shipping import write_wheel
from maskmill.schemas.errors import MaskmillError, UsageError

__all__ = ["check_beam_options", "cluster_pipeline", "is_local"]

_Given = dict[str, Any]  # the options that the user set, by name

# Beam's limit on calls to a job server also bounds the wait for the job, and is five minutes by default.
_JOB_SERVER_TIMEOUT_SECONDS = 30 * 24 * 3600
_CONNECT_TIMEOUT_SECONDS = 10

_FLINK_DEFAULTS = {
    # Without retries, Flink fails a batch job with the first TaskManager that it loses.
    "number_of_execution_retries": 3,
    "execution_retry_delay": 10_000,
    # Keeps a Python worker, with its tokenizer and compiled code, from one stage to the next.
    "environment_cache_millis": 30_000,
}


@contextlib.contextmanager
def cluster_pipeline(arguments: Sequence[str], *, locations: Sequence[str]) -> Iterator[beam.Pipeline]:
    """Yields a pipeline for the runner that `arguments` name; on exit, runs it and waits for its end.

    `locations` are the inputs and the output, as given. A wrong call raises UsageError on entry, before
    anything is contacted. A failed job raises a one-line MaskmillError. Ctrl-C cancels the job.
    """
    check_beam_options(arguments)
    given = given_options(arguments)
    kind = runner_kind(given.get("runner"))
    _check_locations(kind, given, locations)
    runner = _create_runner(kind, given)
    if kind == "dataflow":
        _check_dataflow(runner, arguments)
    else:
        _check_job_server(kind, given)

    with tempfile.TemporaryDirectory(prefix="maskmill-") as folder:
        options = PipelineOptions([*_defaults(kind, given, Path(folder)), *arguments])
        try:
            pipeline = beam.Pipeline(runner, options)
        except ValueError as error:
            reasons = str(error).removeprefix("Pipeline has validations errors:")
            raise UsageError(f"Beam refuses these options: {' '.join(reasons.split())}") from None
        try:
            yield pipeline
            _run(pipeline, kind, given)
        finally:
            shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


def _check_locations(kind: str, given: _Given, locations: Sequence[str]) -> None:
    for location in locations:
        is_shared = location.startswith("file://")
        if "://" in location and not is_shared:
            continue
        if kind == "dataflow":
            raise UsageError(f"{location}: Dataflow's workers can't reach a local path; use a gs:// URL")
        if not is_shared and not _workers_are_here(kind, given):
            raise UsageError(
                f"{location}: the workers run on other machines or in containers and can't reach a local "
                "path; use an s3:// or gs:// URL, or file:///... for a path that all of them mount"
            )


def _workers_are_here(kind: str, given: _Given) -> bool:
    environment = _environment(kind, given)
    if environment in ("EXTERNAL", "PROCESS"):  # they run beside the runner's own workers
        addresses = (given.get(name) for name in ("job_endpoint", "flink_master", "spark_master_url"))
        return all(_is_this_machine(address) for address in addresses if address)
    return environment == "LOOPBACK"


def _environment(kind: str, given: _Given) -> str:
    """The kind of environment that the Python workers run in, with Beam's defaults for each runner."""
    if "environment_type" in given and kind != "dataflow":
        return str(given["environment_type"]).upper()
    master = given.get("flink_master" if kind == "flink" else "spark_master_url")
    embedded = kind in ("flink", "spark") and (master is None or _is_embedded(master))
    return "LOOPBACK" if embedded or kind in ("prism", "direct") else "DOCKER"


def _is_embedded(address: str) -> bool:
    return address in ("[auto]", "[local]", "embed", "local") or address.startswith("local[")


def _is_this_machine(address: str) -> bool:
    if _is_embedded(address):
        return True
    try:
        host = urlsplit(address if "://" in address else f"//{address}").hostname
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _create_runner(kind: str, given: _Given) -> PipelineRunner:
    name = given.get("runner", "DirectRunner")
    try:
        if kind == "dataflow":
            import apache_beam.runners.dataflow.internal.apiclient  # noqa: F401
        runner = create_runner(name)
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        if kind == "dataflow" and isinstance(error, ImportError):
            raise UsageError(
                "Dataflow needs maskmill's gcp extra: in the checkout, run pip install '.[gcp]'"
            ) from None
        raise UsageError(f"--runner {name} can't be loaded: {error}") from None
    if not isinstance(runner, PipelineRunner):
        raise UsageError(f"--runner {name} is not a Beam runner")
    return runner


def _check_dataflow(runner: PipelineRunner, arguments: Sequence[str]) -> None:
    """Beam checks these only after contacting Google, and makes a bucket of its own if none is valid."""
    options = PipelineOptions(list(arguments)).view_as(GoogleCloudOptions)
    required = {
        "--project": options.project,
        "--region": options.region or runner.get_default_gcp_region(),
        "--temp_location": options.temp_location or options.staging_location,
    }
    if missing := [name for name, value in required.items() if not value]:
        raise UsageError(f"Dataflow needs {' and '.join(missing)}")
    validator = PipelineOptionsValidator(options, runner)
    if not validator.is_service_runner():  # an endpoint on localhost, which may stage to a local folder
        return
    for name in ("temp_location", "staging_location"):
        if getattr(options, name) and validator.validate_gcs_path(options, name):
            raise UsageError(f"--{name} {getattr(options, name)} must have the form gs://BUCKET/FOLDER")
    if reasons := validator.validate_cloud_options(options):
        raise UsageError(f"Beam refuses these options: {' '.join(reasons)}")


def _check_job_server(kind: str, given: _Given) -> None:
    if "job_endpoint" in given:
        return
    if kind == "portable":
        raise UsageError("PortableRunner needs --job_endpoint HOST:PORT, the address of a job server")
    java = given.get("job_server_java_launcher", "java")
    uploads_jar = given.get(f"{kind}_submit_uber_jar")
    if kind in ("flink", "spark") and not uploads_jar and shutil.which(java) is None:
        raise UsageError(
            f"Beam's job server needs {java}: install it, or give a running one's --job_endpoint"
        )


def _defaults(kind: str, given: _Given, folder: Path) -> list[str]:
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
    if _environment(kind, given) != "LOOPBACK":
        # Pins would make an image that was prepared for maskmill download other versions.
        defaults.append(f"--extra_package={write_wheel(folder, pin=not _has_own_workers(kind, given))}")
    return defaults


def _has_own_workers(kind: str, given: _Given) -> bool:
    if "prebuild_sdk_container_engine" in given:
        return False
    images = {"sdk_container_image", "worker_harness_container_image", "environment_config"}
    named = any(
        option.startswith("docker_container_image=") for option in given.get("environment_options", ())
    )
    return named or bool(images & given.keys()) or _environment(kind, given) != "DOCKER"


def _run(pipeline: beam.Pipeline, kind: str, given: _Given) -> None:
    if kind != "dataflow" and not _is_embedded(given.get("job_endpoint", "embed")):
        _wait_for_job_server(given["job_endpoint"])
    result = None
    with collected_errors() as logged:
        try:
            result = pipeline.run()
            if getattr(result, "has_job", False):
                print(f"Submitted Dataflow job {result.job_id()}; Ctrl-C cancels it.", file=sys.stderr)
            state = result.wait_until_finish()
            if state not in (None, "DONE"):  # a dry run has no state
                raise RuntimeError(f"it ended in state {state}")
        except Exception as failure:
            raise job_error(failure, logged) from failure
        except BaseException:
            if result is not None:
                _cancel(result)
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


def _cancel(result: PipelineResult) -> None:
    try:
        result.cancel()
    except Exception:
        print("The job could not be cancelled and may still be running: stop it by hand.", file=sys.stderr)
