"""The cluster of deploy/flink/cluster.py, and a view of it through Flink's REST API."""

import contextlib
import json
import os
import subprocess
import sys
import urllib.request

import psutil

from support import ROOT
from support.cluster_jobs import NO_HUB, hiding, processes_in_group


def cluster_script(action, folder, environment=None, prefix=()):
    command = [*prefix, sys.executable, ROOT / "deploy/flink/cluster.py", action, "--folder", folder]
    return subprocess.run(command, capture_output=True, text=True, env={**os.environ, **(environment or {})})


class Cluster:
    def __init__(self, folder, options):
        self.folder, self.options = folder, options
        self.state = json.loads((folder / "cluster.json").read_text())

    def get(self, path):
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(self.state["rest_url"] + path, timeout=60) as response:
            return json.load(response)

    def job(self, name):
        """The job with its vertices, each with its subtasks; None before it is submitted."""
        for listed in self.get("/jobs/overview")["jobs"]:
            if listed["name"] == name:
                job = self.get(f"/jobs/{listed['jid']}")
                for vertex in job["vertices"]:
                    vertex["subtasks"] = self.get(f"/jobs/{job['jid']}/vertices/{vertex['id']}")["subtasks"]
                return job
        return None

    def processes(self):
        """All that the script started and that still run, the Python workers included."""
        return processes_in_group(self.state["group"])

    def python_starts(self):
        logs = (self.folder / "logs").glob("taskmanager-*.log")
        return sum(log.read_text().count("Beam Fn Control client connected") for log in logs)

    @contextlib.contextmanager
    def workers_paused(self):
        workers = [process for process in self.processes() if process.name() != "java"]
        with contextlib.ExitStack() as stack:
            for worker in workers:
                stack.enter_context(contextlib.suppress(psutil.NoSuchProcess))
                worker.suspend()
                stack.callback(worker.resume)
            yield


@contextlib.contextmanager
def flink_cluster(folder, hidden):
    """Two TaskManagers with two slots each, which can't see the folder `hidden`."""
    try:
        started = cluster_script("start", folder, NO_HUB, hiding(hidden))
        assert started.returncode == 0, f"the Flink cluster did not start:\n{started.stderr}"
        yield Cluster(folder, started.stdout.split())
    finally:
        cluster_script("stop", folder)
