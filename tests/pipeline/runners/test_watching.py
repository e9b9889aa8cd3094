"""What a build makes of its runner's answers. test_flink.py and test_spark.py have the real runners."""

import re
import threading
import types

import pytest

from maskmill.pipeline import build
from maskmill.pipeline.runners import flink, spark, watching
from maskmill.pipeline.runners.clusters import cluster_pipeline, prepare_cluster
from maskmill.pipeline.runners.watching import NO_WORKER, Cluster, Status, watched
from maskmill.schemas import Config, MaskmillError
from support.cluster_jobs import wait_for
from support.serving import in_a_thread
from support.toy import write_jsonl, write_tokenizer

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("only_loopback")]


class JobManager:
    """Answers as Flink's REST API does, with only the keys that are read."""

    def __init__(self, slots=(8, 8), config=None, jars=("/flink/lib/beam-runners-flink-1.20-2.77.0.jar",)):
        config = {"classloader.resolve-order": "parent-first"} if config is None else config
        self.pages = {
            "/overview": {"flink-version": "1.19.2", "slots-total": sum(slots)},
            "/taskmanagers": {
                "taskmanagers": [
                    {"slotsNumber": count, "memoryConfiguration": {"taskOffHeap": 2**31}} for count in slots
                ]
            },
            "/jobmanager/config": [{"key": key, "value": value} for key, value in config.items()],
            "/jobmanager/environment": {"classpath": [*jars, "/flink/lib/flink-dist-1.19.2.jar"]},
        }

    def answer(self, method, path, *_):
        is_known = method == "GET" and path in self.pages
        return (200, self.pages[path], {}) if is_known else (404, {"errors": [f"Not found: {path}"]}, {})


def flink_options(server):
    return [
        "--runner=Flink",
        f"--flink_master={server.url}",
        "--job_endpoint=127.0.0.1:9",
        "--environment_type=PROCESS",
    ]


def fitted(server, *arguments, text_bytes=1):
    with (
        in_a_thread(server),
        cluster_pipeline([*flink_options(server), *arguments], locations=[]) as pipeline,
    ):
        prepare_cluster(pipeline, text_bytes)
        options = pipeline.options.get_all_options()
    return options["parallelism"], int(options["sdk_worker_parallelism"]), options["flink_version"]


def test_a_job_gets_all_slots_a_python_for_each_and_the_clusters_version_unless_told_otherwise(capsys):
    assert fitted(JobManager()) == (16, 8, "1.19")
    assert fitted(JobManager(), "--parallelism=3", "--sdk_worker_parallelism=1", "--flink_version=1.20") == (
        3,
        1,
        "1.20",
    )
    assert "warning" not in capsys.readouterr().err


def test_a_large_corpus_gets_tasks_that_take_turns_and_too_few_are_warned_of(capsys):
    assert fitted(JobManager(), text_bytes=10e9)[0] == 48
    assert fitted(JobManager(), "--parallelism=40", text_bytes=10e9)[0] == 40
    assert "warning" not in capsys.readouterr().err
    assert fitted(JobManager(), "--parallelism=16", text_bytes=10e9)[0] == 16
    assert "about 625 MB of text, so the job may run out of memory or hang" in capsys.readouterr().err


def test_a_cluster_that_would_restart_python_is_told_the_setting(capsys):
    fitted(JobManager(config={}, jars=()))
    (warning,) = re.findall("warning: .*", capsys.readouterr().err)
    assert (
        "set classloader.resolve-order: parent-first and copy Beam's job server jar into Flink's lib/"
        in warning
    )


def test_a_task_manager_without_off_heap_memory_is_told_the_setting(capsys):
    server = JobManager()
    server.pages["/taskmanagers"]["taskmanagers"][1]["memoryConfiguration"]["taskOffHeap"] = 0
    fitted(server)
    assert "may hang; set taskmanager.memory.task.off-heap.size: 2048m" in capsys.readouterr().err


def test_no_slots_stop_the_build_unless_the_cluster_starts_its_own(monkeypatch):
    monkeypatch.setattr(flink, "_REGISTRATION_SECONDS", 0)
    with pytest.raises(MaskmillError, match="has no slots; start a TaskManager"):
        fitted(JobManager(slots=()))
    config = {"kubernetes.cluster-id": "session", "taskmanager.numberOfTaskSlots": "4"}
    assert fitted(JobManager(slots=(), config=config), "--parallelism=64") == (64, 4, "1.19")


@pytest.mark.parametrize(("shards", "warns"), [(None, True), (17, True), (16, False)])
def test_too_few_shards_are_warned_of_before_the_job(shards, warns, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("maskmill.pipeline.runners.job_server._CONNECT_TIMEOUT_SECONDS", 0.01)
    corpus, config = (
        write_jsonl(tmp_path / "c.jsonl", ["ba"]),
        Config(tokenizer=write_tokenizer(tmp_path), num_shards=shards),
    )
    with in_a_thread(JobManager()) as server, pytest.raises(MaskmillError, match="no job server answers"):
        build(corpus, tmp_path / "out", config, beam_options=flink_options(server))
    assert ("make --num-shards a multiple of 16" in capsys.readouterr().err) == warns


def vertices(running, finished=0):
    """A job with four tasks for each vertex, up to the one whose name has `running`."""
    names = [
        "Impulse",
        "MapPartition Tasks",
        "MapPartition Tokenize",
        "MapPartition Spill",
        "MapPartition Cut",
    ]
    listed, state = [], "FINISHED"
    for name in [*names, "GroupReduce", "MapPartition Mask"]:
        state = "RUNNING" if running in name else state if state == "FINISHED" else "CREATED"
        tasks = dict.fromkeys(("DEPLOYING", "INITIALIZING", "RUNNING", "FINISHED"), 0)
        tasks |= {"FINISHED": finished, state: 4 - finished} if state == "RUNNING" else {state: 4}
        metrics = {"write-records": tasks["FINISHED"]}
        listed.append({"name": name, "status": state, "parallelism": 4, "tasks": tasks, "metrics": metrics})
    return listed


def test_flinks_vertices_become_a_stage_and_its_share():
    assert flink.status_of(vertices("Tasks")) == Status("Starting workers", None, NO_WORKER)
    assert flink.status_of(vertices("Tokenize", 1)) == Status("Tokenizing", 0.25)
    assert flink.status_of(vertices("GroupReduce", 2)) == Status("Shuffling", 1)
    assert flink.status_of(vertices("Mask", 3)) == Status("Writing", 0.75)
    waiting = vertices("Mask")
    waiting[-1]["tasks"]["RUNNING"] = 0
    assert "no free slot" in flink.status_of(waiting).lack


def test_sparks_stages_become_a_number_and_a_share():
    def stage(number, state, done):
        return {"stageId": number, "status": state, "numTasks": 8, "numCompleteTasks": done}

    driver, executor = {"totalCores": 0}, {"totalCores": 4}
    assert spark.status_of([stage(1, "ACTIVE", 2), stage(0, "COMPLETE", 8)], [executor]) == Status(
        "Stage 2", 0.25
    )
    assert spark.status_of([stage(0, "ACTIVE", 0)], [driver, executor]).lack == NO_WORKER
    assert "no executor" in spark.status_of([stage(0, "ACTIVE", 0)], [driver]).lack


@pytest.fixture
def cluster():
    cluster = Cluster({}, None, "job")
    cluster.poll_seconds, cluster.cancelled = 0.005, threading.Event()
    cluster.result = types.SimpleNamespace(state="RUNNING", cancel=cluster.cancelled.set)
    return cluster


def test_a_runner_that_tells_nothing_shows_its_state_and_the_time(cluster, capsys):
    with watched(cluster):
        assert re.fullmatch(r"\[0:\d\d\] Running\n", wait_for(lambda: capsys.readouterr().err))


def test_a_job_that_lacks_something_is_warned_of_once_and_then_cancelled(cluster, capsys, monkeypatch):
    monkeypatch.setattr(watching, "_WARNING_SECONDS", 0)
    monkeypatch.setattr(watching, "_PATIENCE_SECONDS", 0.1)
    cluster.status = lambda: Status("Starting workers", None, NO_WORKER)

    def wait_until_finish():
        assert cluster.cancelled.wait(60)
        raise RuntimeError("it ended in state CANCELLED")

    with pytest.raises(MaskmillError, match=r"was cancelled after .* as no Python worker"), watched(cluster):
        wait_until_finish()
    assert capsys.readouterr().err.count("warning: no Python worker") == 1
