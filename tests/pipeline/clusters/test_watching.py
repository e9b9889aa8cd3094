"""What a build makes of its runner's answers. test_flink.py and test_spark.py have the real runners."""

import re
import threading
import types

import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from maskmill.pipeline.clusters import flink, watching
from maskmill.pipeline.clusters.watching import NO_WORKER, Cluster, Stalled, watch
from maskmill.schemas import MaskmillError, UsageError
from maskmill.transforms.runtime import reports
from maskmill.transforms.runtime.destination import Destination
from support.cluster_jobs import wait_for
from support.plans import options_for
from support.serving import in_a_thread

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("only_loopback")]


class JobManager:
    """Answers as Flink's REST API does, with only the keys that are read."""

    def __init__(self, slots=(8, 8), config=None, version="1.19.2"):
        self.pages = {
            "/overview": {"flink-version": version, "slots-total": sum(slots)},
            "/taskmanagers": {"taskmanagers": [{"slotsNumber": count} for count in slots]},
            "/jobmanager/config": [{"key": key, "value": value} for key, value in (config or {}).items()],
        }

    def answer(self, method, path, *_):
        is_known = method == "GET" and path in self.pages
        return (200, self.pages[path], {}) if is_known else (404, {"errors": [f"Not found: {path}"]}, {})


def fitted(server, *arguments):
    with in_a_thread(server):
        own = ["--runner=Flink", f"--flink_master={server.url}", "--job_endpoint=127.0.0.1:9"]
        options = options_for([*own, "--environment_type=PROCESS", *arguments])
    return options["parallelism"], int(options["sdk_worker_parallelism"]), options["flink_version"]


def test_a_job_gets_all_slots_a_python_for_each_and_the_clusters_version_unless_told_otherwise(capsys):
    assert fitted(JobManager()) == (16, 8, "1.19")
    assert fitted(JobManager(), "--parallelism=3", "--sdk_worker_parallelism=1", "--flink_version=1.20") == (
        3,
        1,
        "1.20",
    )
    assert "maskmill:" not in capsys.readouterr().err


def test_flink_2_is_refused():
    with pytest.raises(
        UsageError, match=r"on Flink 2\.1 as a streaming job, .* use a cluster of Flink 1\.20"
    ):
        fitted(JobManager(version="2.1.0"))


def test_no_slots_stop_the_build_unless_the_cluster_starts_its_own(monkeypatch):
    monkeypatch.setattr(flink, "_REGISTRATION_SECONDS", 0)
    with pytest.raises(MaskmillError, match="has no slots; start a TaskManager"):
        fitted(JobManager(slots=()))
    config = {"kubernetes.cluster-id": "session", "taskmanager.numberOfTaskSlots": "4"}
    assert fitted(JobManager(slots=(), config=config), "--parallelism=64") == (64, 4, "1.19")


@pytest.mark.parametrize(
    ("running", "has_workers", "lack"), [(0, True, flink._NO_SLOT), (1, False, NO_WORKER), (1, True, None)]
)
def test_flink_tells_whether_a_job_lacks_a_slot(running, has_workers, lack):
    tasks = {"scheduled": 4, "deploying": 0, "initializing": 0, "running": running}
    job = {"jid": "1", "name": "job", "state": "RUNNING", "start-time": 1, "tasks": tasks}
    with in_a_thread(JobManager(version="1.20.3")) as server:
        server.pages["/jobs/overview"] = {"jobs": [job]}
        given = {"flink_master": server.url, "job_name": "job"}
        (cluster := flink.FlinkCluster(given, PipelineOptions([], **given))).prepare()
        assert cluster.lack(has_workers=has_workers) == lack


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setattr(watching, "_POLL_SECONDS", (0.005, 0.005))
    monkeypatch.setattr(reports, "_ALIVE_SECONDS", 0)
    destination, ended = Destination(folder=str(tmp_path), overwrite=False, recipe=""), threading.Event()
    yield types.SimpleNamespace(
        cluster=Cluster({}, PipelineOptions([])),
        destination=destination,
        monitor=reports.ClusterMonitor(destination=destination),
        never_ends=ended.wait,
    )
    ended.set()


def test_the_work_folder_gives_the_stage_and_its_share(job, capsys):
    job.cluster.slots = 64

    def work():
        shown = []

        def until(text):
            wait_for(lambda: shown.append(capsys.readouterr().err) or text in "".join(shown), pause=0.01)

        job.monitor.start("Tokenizing", 0, "B", parts=4)
        until("Starting workers")
        job.destination.save("tasks/one", None)
        job.monitor.advance(1)
        until("Tokenizing")
        job.monitor.start("Finding near copies", 0, "B", parts=2)
        until("Finding")
        job.monitor.start("Writing", 0, "", parts=6)
        until("note")
        return "".join(shown)

    assert re.sub(r"\[0:\d\d\] ", "", watch(job.cluster, job.destination, work)).splitlines() == [
        "Starting workers",
        "Tokenizing: 25%",
        "Finding near copies",
        "Writing: 0%",
        "maskmill: note: 64 slots write only 6 shards; a lower --shard-tokens would use more",
    ]


def test_what_a_job_lacks_is_noted_once_and_then_it_is_given_up(job, capsys, monkeypatch):
    monkeypatch.setattr(watching, "_NOTE_SECONDS", 0)
    monkeypatch.setattr(watching, "_PATIENCE_SECONDS", 0.1)
    job.cluster.lack = lambda has_workers: NO_WORKER
    with pytest.raises(Stalled, match=r"was cancelled after .* as no Python worker"):
        watch(job.cluster, job.destination, job.never_ends)
    assert capsys.readouterr().err.count("note: the job is waiting, as no Python worker") == 1


def test_a_job_is_given_up_once_its_workers_are_silent_and_not_before(job, monkeypatch):
    monkeypatch.setattr(watching, "_STALL_SECONDS", 30)
    monkeypatch.setattr(watching._Watcher, "seconds", property(lambda _: 10 * len(looks)))
    looks, read = [], reports.read_progress

    def read_progress(destination):
        looks.append(1)
        if 10 <= len(looks) <= 20:  # before that, the job is in a queue
            job.destination.save(f"reports/alive/{len(looks)}", 0)
        return read(destination)

    monkeypatch.setattr(watching, "read_progress", read_progress)
    with pytest.raises(Stalled, match=r"no worker has got any further .* run the same command again"):
        watch(job.cluster, job.destination, job.never_ends)
    assert len(looks) == 23


def test_a_job_server_that_hangs_does_not_hold_up_the_cancelling(job, monkeypatch):
    monkeypatch.setattr(watching, "_CANCEL_SECONDS", 0.01)
    job.cluster.result = types.SimpleNamespace(cancel=job.never_ends)
    with pytest.raises(TimeoutError):
        job.cluster.cancel()
