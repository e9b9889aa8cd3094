"""What Flink's REST API adds to Beam's job server: the cluster's version and slots, and cancelling."""

import contextlib
import http.client
import ssl
import time
from typing import Any

from apache_beam.options.pipeline_options import FlinkRunnerOptions, PortableOptions

from maskmill.pipeline.clusters.checks import check_flink_version, is_embedded
from maskmill.pipeline.clusters.watching import NO_WORKER, Cluster, rest_call
from maskmill.pipeline.console.progress import say
from maskmill.schemas.errors import MaskmillError

_ENDED = ("FINISHED", "FAILED", "CANCELED")
_ARRIVAL_SECONDS = 5
_REGISTRATION_SECONDS = 30  # for the TaskManagers of a cluster that has just been started
_NO_SLOT = "Flink has no free slot for it; start a TaskManager, or end the job that holds the slots"


class FlinkCluster(Cluster):
    _url: str | None = None  # None without a --flink_master whose API this machine can use
    _job_id: str | None = None

    def prepare(self) -> int | None:
        options = self._options.view_as(FlinkRunnerOptions)
        if not is_embedded(options.flink_master) and (overview := self._connect()):
            version = ".".join(overview["flink-version"].split(".")[:2])
            check_flink_version(version, self._given)
            if "flink_version" not in self._given and version in options.PUBLISHED_FLINK_VERSIONS:
                options.flink_version = version
            if (slots := self._fit_to_task_managers()) and options.parallelism < 1:
                options.parallelism = slots
            self.slots = min(slots, options.parallelism) if slots else None
            say(f"Submitting {self.job_name} to Flink at {self._url}; Ctrl-C cancels it.")
        return options.parallelism if options.parallelism > 0 else None

    def _fit_to_task_managers(self) -> int:
        """Returns their slots, or 0 for a cluster that starts TaskManagers when a job asks for them."""
        config = {entry["key"]: entry["value"] for entry in self._get("jobmanager/config")}
        is_elastic = any(key.startswith(("kubernetes.cluster-id", "yarn.")) for key in config)
        slots = 0 if is_elastic else self._wait_for_slots()
        if "sdk_worker_parallelism" not in self._given:  # or all slots of a TaskManager share one Python
            managers = self._get("taskmanagers")["taskmanagers"]
            configured = int(config.get("taskmanager.numberOfTaskSlots", 1))
            each = max((manager["slotsNumber"] for manager in managers), default=configured)
            self._options.view_as(PortableOptions).sdk_worker_parallelism = each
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
                say(f"maskmill: note: {problem}, so the job gets only the slots that --parallelism names")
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

    def lack(self, *, has_workers: bool) -> str | None:
        if running := [job for job in self._named_jobs() if job["state"] not in _ENDED] if self._url else []:
            job = max(running, key=lambda job: job["start-time"])
            if self._job_id is None:
                self._job_id = job["jid"]
                say(f"The job is at {self._url}/#/job/running/{self._job_id}/overview")
            if not any(job["tasks"][state] for state in ("deploying", "initializing", "running")):
                return _NO_SLOT
        return None if has_workers else NO_WORKER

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
