"""Spark's driver runs inside the job server that Beam starts here, so we set it up."""

import contextlib
import socket
from urllib.parse import urlsplit

from apache_beam.options.pipeline_options import JobServerOptions

from maskmill.pipeline.clusters.checks import is_embedded, is_this_machine
from maskmill.pipeline.clusters.watching import NO_WORKER, Cluster
from maskmill.pipeline.console.progress import say
from maskmill.pipeline.runners.resources import usable_cores
from maskmill.schemas.errors import MaskmillError

#: Beam fixes the partitions before executors have registered, when Spark's own default is 2.
_TASKS = 200
_NO_EXECUTOR = "and that a Spark worker has spark.executor.memory and spark.executor.cores free"


class SparkCluster(Cluster):
    def prepare(self) -> int:
        master = self._given.get("spark_master_url", "local")
        if master.startswith("spark://"):
            _check_master(master)
        tasks: int = self._given.get("parallelism", 0)
        if tasks < 1:
            tasks = usable_cores() if is_embedded(master) else _TASKS
        # The driver's page would listen on all interfaces, and lets anybody kill the job.
        defaults = {"default.parallelism": tasks, "ui.enabled": "false", "ui.showConsoleProgress": "false"}
        # That test of Beam's metrics fails while a task is loaded, which ends the executor's heartbeats for good.
        defaults["executor.heartbeat.dropZeroAccumulatorUpdates"] = "false"
        if is_this_machine(master):
            defaults["driver.host"] = "127.0.0.1"
        server = self._options.view_as(JobServerOptions)
        own = [f"-Dspark.{name}={value}" for name, value in defaults.items()]
        server.job_server_jvm_properties = [*own, *server.job_server_jvm_properties]  # the last one wins
        say(f"Submitting {self.job_name} to Spark at {master}; Ctrl-C cancels it.")
        return tasks

    def lack(self, *, has_workers: bool) -> str | None:
        return None if has_workers else f"{NO_WORKER}, {_NO_EXECUTOR}"

    def cancel(self) -> bool:
        with contextlib.suppress(Exception):  # Ctrl-C has stopped the job server, and the driver with it
            super().cancel()
        return True


def _check_master(master: str) -> None:
    """Spark would try for a minute, and then fail without naming it."""
    for address in master.removeprefix("spark://").split(","):  # all but one may be down
        try:
            parts = urlsplit(f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 7077), timeout=15).close()
            return
        except (OSError, ValueError) as error:
            cause = error
    raise MaskmillError(
        f"no Spark master answers at {master} ({cause}); start it, or correct --spark_master_url, "
        "which is like spark://HOST:7077"
    )
