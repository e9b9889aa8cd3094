"""What must hold before a job goes to a cluster. None of these checks contacts anything."""

import ipaddress
import shutil
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.runner import PipelineRunner, create_runner

from maskmill.pipeline.clusters.job_server_jar import FLINK_VERSION, check_tools
from maskmill.pipeline.runners.beam_options import (
    BeamOptions,
    Given,
    given_options,
    pipeline_options,
    runner_kind,
)
from maskmill.schemas.errors import UsageError


def checked_runner(beam_options: BeamOptions, locations: Sequence[str]) -> PipelineRunner:
    """The runner that the options name. UsageError if it lacks something or can't reach the locations."""
    given = given_options(beam_options)
    kind = runner_kind(given.get("runner"))
    _check_locations(kind, given, locations)
    _check_files(given)
    runner = _create_runner(kind, given)
    if kind == "dataflow":
        _check_dataflow(runner, beam_options)
    else:
        _check_job_server(kind, given)
    return runner


def _check_locations(kind: str, given: Given, locations: Sequence[str]) -> None:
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


def _check_files(given: Given) -> None:
    named = [given.get("requirements_file"), given.get("setup_file"), *given.get("extra_packages", ())]
    for path in filter(None, named):
        if "://" not in path and not Path(path).is_file():
            raise UsageError(f"{path} is to be sent to the workers, but there is no such file")
    for option in ("flink_job_server_jar", "spark_job_server_jar"):
        if (jar := given.get(option)) and "://" not in jar and not Path(jar).is_file():
            raise UsageError(f"--{option} {jar} does not exist; give the jar's path or URL")


def _workers_are_here(kind: str, given: Given) -> bool:
    environment = worker_environment(kind, given)
    if environment in ("EXTERNAL", "PROCESS"):  # they run beside the runner's own workers
        addresses = (given.get(name) for name in ("job_endpoint", "flink_master", "spark_master_url"))
        return all(is_this_machine(address) for address in addresses if address)
    return environment == "LOOPBACK"


def worker_environment(kind: str, given: Given) -> str:
    """The kind of environment that the Python workers run in, with Beam's defaults for each runner."""
    if "environment_type" in given and kind != "dataflow":
        return str(given["environment_type"]).upper()
    master = given.get("flink_master" if kind == "flink" else "spark_master_url")
    embedded = kind in ("flink", "spark") and (master is None or is_embedded(master))
    return "LOOPBACK" if embedded or kind in ("prism", "direct") else "DOCKER"


def is_embedded(address: str) -> bool:
    return address in ("[auto]", "[local]", "embed", "local") or address.startswith("local[")


def is_this_machine(address: str) -> bool:
    if is_embedded(address):
        return True
    try:
        host = urlsplit(address if "://" in address else f"//{address}").hostname
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _create_runner(kind: str, given: Given) -> PipelineRunner:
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


def _check_dataflow(runner: PipelineRunner, beam_options: BeamOptions) -> None:
    """Beam checks these only after contacting Google, and makes a bucket of its own if none is valid."""
    options = pipeline_options(beam_options).view_as(GoogleCloudOptions)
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


def _check_job_server(kind: str, given: Given) -> None:
    if kind == "flink" and "flink_version" in given:
        check_flink_version(given["flink_version"], given)
    if "job_endpoint" in given:
        return
    if kind == "portable":
        raise UsageError("PortableRunner needs --job_endpoint HOST:PORT, the address of a job server")
    java = given.get("job_server_java_launcher", "java")
    if starts_job_server(kind, given) and shutil.which(java) is None:
        raise UsageError(
            f"Beam's job server needs {java}, which is not on the PATH; install Java 17, or give a running "
            "server's --job_endpoint"
        )
    if makes_job_server(kind, given):
        if "output_executable_path" in given:
            raise UsageError(
                "--output_executable_path copies Beam's published job server, which listens on all interfaces "
                f"without authentication; if that is safe here, give its path or URL as --{kind}_job_server_jar"
            )
        if kind == "flink" and "flink_master" not in given:
            raise UsageError(
                "FlinkRunner needs --flink_master HOST:PORT; for a Flink inside the job server, which listens on all "
                "interfaces without authentication, give --flink_master '[local]'"
            )
        check_tools(kind)


def check_flink_version(version: str, given: Given) -> None:
    if not version.startswith("1."):
        raise UsageError(
            f"Beam runs a build on Flink {version} as a streaming job, which maskmill doesn't support; "
            f"use a cluster of Flink {FLINK_VERSION}"
        )
    if version != FLINK_VERSION and makes_job_server("flink", given):
        raise UsageError(
            f"maskmill's job server is for Flink {FLINK_VERSION}, not {version}; upgrade Flink, or give Beam's "
            "published jar as --flink_job_server_jar, which listens on all interfaces without authentication"
        )


def makes_job_server(kind: str, given: Given) -> bool:
    return starts_job_server(kind, given) and f"{kind}_job_server_jar" not in given


def starts_job_server(kind: str, given: Given) -> bool:
    """Whether Beam runs its job server's jar on this machine."""
    return kind in ("flink", "spark") and not (
        "job_endpoint" in given or given.get(f"{kind}_submit_uber_jar")
    )
