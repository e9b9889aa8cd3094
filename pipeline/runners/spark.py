"""Spark's driver runs inside the job server that Beam starts here, so we set it up and ask its REST API."""

import contextlib
import re
import socket
from typing import Any
from urllib.parse import urlsplit

from apache_beam.options.pipeline_options import JobServerOptions

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.runners.cluster_checks import is_embedded
from maskmill.pipeline.runners.resources import usable_cores
from maskmill.pipeline.runners.sizing import check_task_size, tasks_needed
from maskmill.pipeline.runners.watching import NO_WORKER, Cluster, Status, rest_call
from maskmill.schemas.errors import MaskmillError

#: Beam fixes the partitions before executors have registered, when Spark's own default is 2.
_FEWEST_TASKS = 200
_NO_EXECUTOR = (
    "Spark has given the job no executor; start a Spark worker, or lower spark.executor.memory and "
    "spark.executor.cores to what one has free"
)


class SparkCluster(Cluster):
    poll_seconds = 1
    _application: str | None = None

    def prepare(self, text_bytes: float) -> None:
        master = self._given.get("spark_master_url", "local")
        if master.startswith("spark://"):
            _check_master(master)
        server = self._options.view_as(JobServerOptions)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            defaults = {"spark.ui.port": probe.getsockname()[1], "spark.ui.showConsoleProgress": "false"}
        if (tasks := self._given.get("parallelism", 0)) < 1:
            tasks = max(tasks_needed(text_bytes), usable_cores() if is_embedded(master) else _FEWEST_TASKS)
        check_task_size(text_bytes, tasks)
        defaults["spark.default.parallelism"] = tasks
        own = [f"-D{name}={value}" for name, value in defaults.items()]
        server.job_server_jvm_properties = [*own, *server.job_server_jvm_properties]  # the last one wins
        port = re.findall(r"-Dspark\.ui\.port=(\d+)", " ".join(server.job_server_jvm_properties))[-1]
        self._url = f"http://localhost:{port}"
        say(
            f"Submitting {self.job_name} to Spark at {master}; Ctrl-C cancels it. Its page will be {self._url}"
        )

    def status(self) -> Status:
        try:
            self._application = self._application or rest_call(f"{self._url}/api/v1/applications")[0]["id"]
            stages, executors = (
                rest_call(f"{self._url}/api/v1/applications/{self._application}/{path}")
                for path in ("stages", "executors")
            )
        except (OSError, LookupError, ValueError):  # the driver isn't up, or has no page on this address
            return super().status()
        return status_of(stages, executors) or super().status()

    def cancel(self) -> bool:
        with contextlib.suppress(Exception):  # Ctrl-C has stopped the job server, and the driver with it
            super().cancel()
        return True


def status_of(stages: list[Any], executors: list[Any]) -> Status | None:
    """Spark's stages have no names of ours, and are made as the job goes, so they are only counted."""
    if not (active := [stage for stage in stages if stage["status"] == "ACTIVE"]):
        return None
    stage = min(active, key=lambda stage: stage["stageId"])
    lack = None if any(stage["numCompleteTasks"] for stage in stages) else NO_WORKER
    if not any(executor["totalCores"] for executor in executors):
        lack = _NO_EXECUTOR
    number = 1 + sum(stage["status"] == "COMPLETE" for stage in stages)
    return Status(f"Stage {number}", stage["numCompleteTasks"] / max(1, stage["numTasks"]), lack)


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
