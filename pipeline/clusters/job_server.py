"""Beam's job server, which turns a graph into a job of Flink or Spark: one that runs already, or one for this job."""

import concurrent.futures
import contextlib
import signal
import time
from collections.abc import Iterator
from pathlib import Path

import apache_beam as beam
import grpc  # type: ignore[import-untyped]
from apache_beam.options.pipeline_options import FlinkRunnerOptions, JobServerOptions, SparkRunnerOptions
from apache_beam.runners.portability.flink_runner import FlinkJarJobServer
from apache_beam.runners.portability.spark_runner import SparkJarJobServer
from apache_beam.utils.subprocess_server import JavaJarServer

from maskmill.pipeline.clusters.checks import is_embedded, makes_job_server, starts_job_server
from maskmill.pipeline.clusters.job_server_jar import job_server_jar
from maskmill.pipeline.clusters.watching import in_a_thread
from maskmill.pipeline.console.progress import say
from maskmill.pipeline.runners.beam_options import Given
from maskmill.schemas.errors import MaskmillError

_CONNECT_TIMEOUT_SECONDS = 10
_STALL_SECONDS = 40


@contextlib.contextmanager
def job_server_for(pipeline: beam.Pipeline, kind: str, given: Given) -> Iterator[None]:
    """Ends a server that Beam starts in the block. Beam would keep one for each job until Python exits."""
    if kind != "dataflow" and not is_embedded(given.get("job_endpoint", "embed")):
        _wait_for(given["job_endpoint"])
    if not starts_job_server(kind, given):
        yield
        return
    if makes_job_server(kind, given):  # or Beam would download its published one
        options = pipeline.options.view_as(FlinkRunnerOptions if kind == "flink" else SparkRunnerOptions)
        setattr(options, f"{kind}_job_server_jar", str(job_server_jar(kind)))
    described = (FlinkJarJobServer if kind == "flink" else SparkJarJobServer)(pipeline.options)
    _fetch_jar(described, kind, pipeline.options.view_as(JobServerOptions).jar_cache_dir)
    server = pipeline.runner.default_job_server(pipeline.options)
    pipeline.runner.default_job_server = lambda _: server
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        yield
    finally:
        server.stop()
        if signal.getsignal(signal.SIGINT) != on_interrupt:  # Beam leaves its own handler
            signal.signal(signal.SIGINT, on_interrupt)


def _wait_for(endpoint: str) -> None:
    """Beam would wait for the connection as long as for the job."""
    with grpc.insecure_channel(endpoint) as channel:
        try:
            grpc.channel_ready_future(channel).result(timeout=_CONNECT_TIMEOUT_SECONDS)
        except grpc.FutureTimeoutError:
            raise MaskmillError(
                f"no job server answers at {endpoint}: start it, or correct --job_endpoint"
            ) from None


def _fetch_jar(server: FlinkJarJobServer | SparkJarJobServer, kind: str, cache: str | None) -> None:
    """Beam's download has no timeout, so it runs in a thread while we watch its folder grow."""

    def cached_bytes() -> int:
        with contextlib.suppress(OSError):  # a finished download is renamed
            return sum(file.stat().st_size for file in Path(cache or JavaJarServer.JAR_CACHE).iterdir())
        return 0

    url = server.path_to_jar()
    fetched = in_a_thread(lambda: server.local_jar(url, cache))
    size, grew_at = -1, time.monotonic()
    while concurrent.futures.wait([fetched], 1).not_done and time.monotonic() - grew_at < _STALL_SECONDS:
        if size < 0:
            say("Downloading Beam's job server, once ...")
        if size != (size := cached_bytes()):
            grew_at = time.monotonic()
    if error := fetched.exception() if fetched.done() else TimeoutError("no answer"):
        raise MaskmillError(
            f"Beam's job server can't be downloaded from {url} ({error.__context__ or error}); copy that file here "
            f"and give its path, or leave out --{kind}_job_server_jar"
        )
