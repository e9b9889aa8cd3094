"""What Flink's REST API adds to Beam's job server: the cluster's slots and settings, progress, and cancelling."""

import contextlib
import http.client
import ssl
import time
import urllib.error
from typing import Any

from apache_beam.options.pipeline_options import FlinkRunnerOptions, PortableOptions

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.console.summary import counted
from maskmill.pipeline.runners.cluster_checks import is_embedded
from maskmill.pipeline.runners.sizing import check_task_size, tasks_needed
from maskmill.pipeline.runners.watching import NO_WORKER, Cluster, Status, rest_call
from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.shuffle.slots import Slots

_ENDED = ("FINISHED", "FAILED", "CANCELED")
_ARRIVAL_SECONDS = 5
_REGISTRATION_SECONDS = 30  # for the TaskManagers of a cluster that has just been started
_OFF_HEAP_MB = 256  # for a slot
_NO_SLOT = "Flink has no free slot for the job; start a TaskManager, or end the job that holds the slots"
#: Each stage, by a part of the names of its vertices. Flink's own steps between them belong to the stage before.
_STAGES = {
    "Commit": "Committing",
    "Mask": "Writing",
    "Cut": "Shuffling",
    "Spill": "Counting tokens",
    "Tokenize": "Tokenizing",
}


class FlinkCluster(Cluster):
    poll_seconds = 1
    _url: str | None = None  # None without a --flink_master whose API this machine can use
    _job_id: str | None = None

    def prepare(self, text_bytes: float) -> Slots | None:
        options, slots = self._options.view_as(FlinkRunnerOptions), 0
        if not is_embedded(options.flink_master) and (overview := self._connect()):
            version = ".".join(overview["flink-version"].split(".")[:2])
            if "flink_version" not in self._given and version in options.PUBLISHED_FLINK_VERSIONS:
                options.flink_version = version
            slots = self._fit_to_task_managers()
            say(f"Submitting {self.job_name} to Flink at {self._url}; Ctrl-C cancels it.")
        if slots:
            # Tasks can take turns only if each stage's output goes to disk.
            takes_turns = self._given.get("execution_mode_for_batch", "BATCH_FORCED") == "BATCH_FORCED"
            fitting = slots * (-(-tasks_needed(text_bytes) // slots) if takes_turns else 1)
            if options.parallelism > fitting:
                say(
                    f"maskmill: warning: --parallelism is {options.parallelism}, but Flink has only "
                    f"{counted(slots, 'slot')}, so tasks will wait; lower it, or add TaskManagers"
                )
            if options.parallelism < 1:
                options.parallelism = fitting
        if (tasks := options.parallelism) < 1:  # the cluster's default, which we can't know
            return None
        check_task_size(text_bytes, tasks)
        return Slots(min(slots or tasks, tasks), tasks)

    def _fit_to_task_managers(self) -> int:
        """Returns their slots, or 0 for a cluster that starts TaskManagers when a job asks for them."""
        config = {entry["key"]: entry["value"] for entry in self._get("jobmanager/config")}
        is_elastic = any(key.startswith(("kubernetes.cluster-id", "yarn.")) for key in config)
        slots = 0 if is_elastic else self._wait_for_slots()
        managers = self._get("taskmanagers")["taskmanagers"]
        if "sdk_worker_parallelism" not in self._given:  # or all slots of a TaskManager share one Python
            configured = int(config.get("taskmanager.numberOfTaskSlots", 1))
            each = max((manager["slotsNumber"] for manager in managers), default=configured)
            self._options.view_as(PortableOptions).sdk_worker_parallelism = each
        _check_off_heap(managers)
        self._check_class_loading(config)
        return slots

    def _connect(self) -> Any:
        master = self._given["flink_master"].strip()
        self._url = (master if "://" in master else f"http://{master}").rstrip("/")
        try:
            if "flink-version" not in (overview := self._get("overview")):
                raise ValueError("that is another server")
            return overview
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            is_guarded = isinstance(cause, ssl.SSLError) or getattr(error, "code", 0) in (401, 403)
            problem, self._url = f"Flink's REST API can't be reached at {self._url} ({cause})", None
            # Beam's job server may have keys or a route that this process lacks.
            if is_guarded or "job_endpoint" in self._given:
                say(f"maskmill: warning: {problem}, so the job's stages won't show; check --flink_master")
                return None
            raise MaskmillError(
                f"{problem}; start the JobManager, or give --flink_master its host and rest.port, such as HOST:8081"
            ) from None

    def _wait_for_slots(self) -> int:
        deadline = time.monotonic() + _REGISTRATION_SECONDS
        while not (slots := self._get("overview")["slots-total"]):
            if time.monotonic() > deadline:
                raise MaskmillError(
                    f"Flink at {self._url} has no slots; start a TaskManager, and check its jobmanager.rpc.address"
                )
            time.sleep(1)
        return int(slots)

    def _check_class_loading(self, config: dict[str, str]) -> None:
        """Beam keeps a worker between stages only if Flink's own class loader has loaded Beam."""
        missing = []
        patterns = config.get("classloader.parent-first-patterns.additional", "")
        if config.get("classloader.resolve-order") != "parent-first" and "org.apache.beam" not in patterns:
            missing.append("set classloader.resolve-order: parent-first")
        with contextlib.suppress(urllib.error.HTTPError):  # some clusters hide it
            if not any(
                "beam-runners-flink" in path for path in self._get("jobmanager/environment")["classpath"]
            ):
                missing.append("copy Beam's job server jar into Flink's lib/")
        if missing:
            say(
                "maskmill: warning: this cluster will start Python again for every stage; to start it once, "
                f"{' and '.join(missing)} on all its machines"
            )

    def status(self) -> Status:
        if self._url is None:
            return super().status()
        if self._job_id is None:
            if not (running := [job for job in self._named_jobs() if job["state"] not in _ENDED]):
                return Status("Submitting")
            self._job_id = max(running, key=lambda job: job["start-time"])["jid"]
            say(f"The job is at {self._url}/#/job/running/{self._job_id}/overview")
        job = self._get(f"jobs/{self._job_id}")
        return status_of(job["vertices"]) if job["state"] == "RUNNING" else Status(job["state"].capitalize())

    def cancel(self) -> bool:
        """Cancelling through Beam's job server leaves a batch job running. Of several with this name, none is."""
        with contextlib.suppress(Exception):
            super().cancel()
        if self._url is None:  # an embedded Flink ends with the job server that Beam started
            return "job_endpoint" not in self._given and is_embedded(
                self._given.get("flink_master", "[auto]")
            )
        deadline = time.monotonic() + _ARRIVAL_SECONDS
        while True:  # the job may still be on its way from the job server
            named = self._named_jobs()
            running = [job for job in named if job["state"] not in _ENDED]
            if running or time.monotonic() > deadline:
                break
            time.sleep(0.5)
        if len(running) == 1:
            rest_call(f"{self._url}/jobs/{running[0]['jid']}?mode=cancel", "PATCH")
        return len(running) <= 1 and (bool(named) or "job_endpoint" not in self._given)

    def _named_jobs(self) -> list[Any]:
        return [job for job in self._get("jobs/overview")["jobs"] if job["name"] == self.job_name]

    def _get(self, path: str) -> Any:
        return rest_call(f"{self._url}/{path}")


def _check_off_heap(managers: list[Any]) -> None:
    """Data to and from Python passes through it. If it runs out, Beam's task waits for ever without failing."""
    for manager in managers:
        wanted = _OFF_HEAP_MB * manager["slotsNumber"]
        if (manager["memoryConfiguration"]["taskOffHeap"] or 0) < wanted * 2**20 // 2:
            say(
                "maskmill: warning: a TaskManager has too little off-heap memory for Beam, so the job may hang; "
                f"set taskmanager.memory.task.off-heap.size: {wanted}m ({_OFF_HEAP_MB}m for each slot)"
            )
            return


def status_of(vertices: list[Any]) -> Status:
    """The first stage that isn't over, and the share of its main vertex's tasks that have finished."""
    status = Status("Starting workers")
    for vertex in vertices:
        if stage := next((stage for part, stage in _STAGES.items() if part in vertex["name"]), None):
            status = Status(stage, vertex["tasks"]["FINISHED"] / vertex["parallelism"])
            if vertex["status"] != "FINISHED":
                break
        elif vertex["status"] != "FINISHED" and "DoOnce" not in vertex["name"]:  # those belong to no stage
            break
    is_running = any(
        v["tasks"][state] for v in vertices for state in ("DEPLOYING", "INITIALIZING", "RUNNING")
    )
    has_worker = any(v["metrics"]["write-records"] for v in vertices if "MapPartition" in v["name"])
    return status._replace(lack=_NO_SLOT if not is_running else None if has_worker else NO_WORKER)
