"""Running a graph on Flink, Spark, Dataflow or another of Beam's runners."""

import contextlib
import shutil
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.runners.runner import PipelineResult, PipelineState

from maskmill.pipeline.clusters.checks import checked_runner, starts_job_server, worker_environment
from maskmill.pipeline.clusters.flink import FlinkCluster
from maskmill.pipeline.clusters.job_failures import collected_errors, job_error
from maskmill.pipeline.clusters.job_server import job_server_for
from maskmill.pipeline.clusters.shipping import write_wheel
from maskmill.pipeline.clusters.spark import SparkCluster
from maskmill.pipeline.clusters.watching import Cluster, Stalled, watch
from maskmill.pipeline.console.progress import say
from maskmill.pipeline.runners.beam_options import (
    BeamOptions,
    Given,
    given_options,
    new_pipeline,
    runner_kind,
)
from maskmill.pipeline.runners.plan import Plan, Runner
from maskmill.transforms.read.files.workload import CLUSTER_WORKERS
from maskmill.transforms.runtime.destination import Destination
from maskmill.transforms.runtime.reports import ClusterMonitor, reported_error
from maskmill.transforms.runtime.site import UNKNOWN_WORKERS, Site
from maskmill.transforms.runtime.versions import VersionGuard

# Beam's limit on calls to a job server also bounds the wait for the job, and is five minutes by default.
_JOB_SERVER_TIMEOUT_SECONDS = 30 * 24 * 3600
_DATAFLOW_JOBS = "https://console.cloud.google.com/dataflow/jobs/"
# With these, Beam checks or saves the job and doesn't run it.
_NOT_RUN = ("dry_run", "template_location", "output_executable_path")

# Keeps a Python worker, with its tokenizer and compiled code, from one stage to the next.
_KEEP_WORKERS = "--environment_cache_millis=30000"
_RUNNER_DEFAULTS = {
    # Each stage's output goes to disk, so a failure repeats only the work that was lost, not the whole job.
    "flink": [_KEEP_WORKERS, "--execution_mode_for_batch=BATCH_FORCED"],
    # With 0, an executor has a Python process for each core but one, instead of one for all.
    "spark": [_KEEP_WORKERS, "--sdk_worker_parallelism=0"],
}


@contextlib.contextmanager
def cluster_runner(beam_options: BeamOptions, locations: Sequence[str]) -> Iterator[Runner]:
    """A wrong call raises UsageError here, before anything is contacted."""
    given = given_options(beam_options)
    kind = runner_kind(given.get("runner"))
    runner = checked_runner(beam_options, locations)
    with tempfile.TemporaryDirectory(prefix="maskmill-") as folder:
        pipeline = new_pipeline(runner, beam_options, _defaults(kind, given, Path(folder)))
        try:
            yield _OnCluster(pipeline, kind, given)
        finally:
            shutil.rmtree(pipeline.local_tempdir, ignore_errors=True)


class _OnCluster(Runner):
    readers, has_relay = CLUSTER_WORKERS, False

    def __init__(self, pipeline: beam.Pipeline, kind: str, given: Given) -> None:
        self._pipeline, self._kind, self._given = pipeline, kind, given
        self.will_run = not any(map(given.get, _NOT_RUN))

    def run(self, plan: Plan) -> None:
        pipeline, kind, given = self._pipeline, self._kind, self._given
        cluster = _cluster_class(kind, given)(given, pipeline.options)
        site = Site(
            workers=(self.will_run and cluster.prepare()) or UNKNOWN_WORKERS,
            deals_once=False,
            monitor=ClusterMonitor(guard=VersionGuard(), destination=plan.destination),
            runs_folder=plan.destination.work("runs"),
            fills_cores=True,
        )
        (plan.remaining(site) if self.will_run else plan).add_graph(pipeline, site)
        if given.get("dry_run") and kind != "dataflow":  # only Dataflow has a dry run of its own
            pipeline.to_runner_api()
            return
        with collected_errors() as logged, job_server_for(pipeline, kind, given):
            try:
                _submit_and_wait(pipeline, cluster, plan.destination)
            except Stalled:
                _cancel(cluster)
                raise
            except Exception as failure:
                has_ended = _has_ended(cluster.result)
                own = reported_error(plan.destination) if has_ended and cluster.result else None
                raise own or job_error(failure, logged, has_ended=has_ended) from failure
            except BaseException:
                _cancel(cluster)
                raise


def _cluster_class(kind: str, given: Given) -> type[Cluster]:
    if "output_executable_path" in given:  # the job is only saved
        return Cluster
    if kind == "flink":
        return FlinkCluster
    return SparkCluster if kind == "spark" and starts_job_server(kind, given) else Cluster


def _defaults(kind: str, given: Given, folder: Path) -> list[str]:
    """Arguments that a build needs. They go before the user's, which therefore win."""
    defaults = [f"--job_name=maskmill-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:6]}"]
    if "save_main_session" not in given:  # the calling script's globals are of no use to a worker
        defaults.append("--no_save_main_session")
    if kind != "dataflow":
        defaults.append(f"--job_server_timeout={_JOB_SERVER_TIMEOUT_SECONDS}")
    defaults += _RUNNER_DEFAULTS.get(kind, [])
    if find_spec("pip") is None:  # Beam would run `pip freeze`, only to log it
        defaults.append("--experiments=disable_logging_submission_environment")
    named = [
        given.get("environment_config"),
        *(o for o in given.get("environment_options", ()) if "_command=" in o),
    ]
    if worker_environment(kind, given) == "PROCESS" and not any(named):
        defaults.append(
            f"--environment_options=process_command={sysconfig.get_path('scripts')}/maskmill-worker"
        )
    elif worker_environment(kind, given) != "LOOPBACK":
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


def _submit_and_wait(pipeline: beam.Pipeline, cluster: Cluster, destination: Destination) -> None:
    result = cluster.result = pipeline.run()
    if getattr(result, "has_job", False):
        cloud = pipeline.options.view_as(GoogleCloudOptions)
        place = f"{cloud.region}/{result.job_id()}?project={cloud.project}"
        say(f"Submitted Dataflow job {result.job_id()}; Ctrl-C cancels it. See {_DATAFLOW_JOBS}{place}")
    state = watch(cluster, destination, result.wait_until_finish)
    if state not in (None, "DONE"):  # a dry run has no state
        raise RuntimeError(f"it ended in state {state}")


def _has_ended(result: PipelineResult | None) -> bool:
    try:
        return result is None or bool(PipelineState.is_terminal(result.state))
    except Exception:
        return False


def _cancel(cluster: Cluster) -> None:
    with contextlib.suppress(Exception):
        if cluster.cancel():
            return
    say(f"The job {cluster.job_name} may still be running: cancel it on the cluster before you build again.")
