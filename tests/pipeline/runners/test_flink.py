"""Builds on a real Flink cluster. They fail, and don't skip, if it won't start."""

import contextlib
import functools
import json
import os
import signal

import grpc
import psutil
import pytest
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc

from maskmill.pipeline.runners.beam_options import FLINK_JOB_SERVER_OPTIONS, given_options
from maskmill.schemas import read_manifest, storage
from support.cluster_jobs import corpus_files, finish, start_build, summary_of, wait_for, write_corpus
from support.flink import cluster_script, flink_cluster

pytestmark = pytest.mark.flink

FILES = {"count": 8, "documents": 600}  # 7 MB, which makes several tasks


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("text"), corpus_files(**FILES))


@pytest.fixture(scope="module")
def recipe(corpus):
    common = ["--tokenizer", corpus[1], "--max-seq-length=128", "--dupe-factor=3", "--num-shards=24"]
    return lambda objective: [*common, "--validation-fraction=0.05", f"--objective={objective}"]


@pytest.fixture(scope="module")
def built_locally(corpus, recipe, tmp_path_factory):
    @functools.cache
    def build(objective):
        output = tmp_path_factory.mktemp("local")
        summary_of(start_build(corpus[0], *recipe(objective), "--output", output, "--workers=1"))
        return str(output)

    return build


def assert_same_dataset(folder, expected_folder):
    """The same fingerprint and counts, and the same files byte for byte, with nothing left beside them."""

    def files(location):
        entries = storage.list_files(location)
        contents = {entry.location[len(location) :]: storage.read_bytes(entry.location) for entry in entries}
        return contents | {"/manifest.json": None}  # it names the inputs

    manifest, expected = read_manifest(str(folder)), read_manifest(expected_folder)
    assert manifest.fingerprint == expected.fingerprint
    assert manifest.counts == expected.counts
    assert files(str(folder)) == files(expected_folder)


def subtasks(job, step):
    vertices = job["vertices"] if job else []
    return [subtask for vertex in vertices if step in vertex["name"] for subtask in vertex["subtasks"]]


def busy_task_managers(cluster, job_name, step):
    running = (task for task in subtasks(cluster.job(job_name), step) if task["status"] == "RUNNING")
    return sorted({task["taskmanager-id"] for task in running})


class TestOnOneCluster:
    @pytest.fixture(scope="class")
    @staticmethod
    def cluster(tmp_path_factory, s3_endpoint):
        with flink_cluster(
            tmp_path_factory.mktemp("a cluster"), {"AWS_ENDPOINT_URL": s3_endpoint}
        ) as cluster:
            yield cluster
        wait_for(lambda: not cluster.processes())

    @pytest.mark.parametrize("objective", ["mlm", "nsp"])
    def test_a_build_equals_the_local_one(self, cluster, corpus, recipe, built_locally, tmp_path, objective):
        arguments = [corpus[0], *recipe(objective), "--output", tmp_path / "the shards", *cluster.options]
        status, _, messages = finish(start_build(*arguments, f"--job_name={objective}"))
        assert (status, messages) == (0, "")
        assert_same_dataset(tmp_path / "the shards", built_locally(objective))

        job = cluster.job(objective)
        assert len({task["taskmanager-id"] for task in subtasks(job, "")}) == 2
        shuffled = sum(task["metrics"]["read-bytes"] for task in subtasks(job, "GroupReduce at Shuffle"))
        assert shuffled > 2 * read_manifest(built_locally(objective)).counts["in"]["tokens"]

    def test_sources_and_validation_input_equal_the_local_ones(self, cluster, corpus, tmp_path):
        texts = corpus_files(**FILES)["part-0.txt"].decode().split("\n\n")
        lines = [json.dumps({"text": text, "lang": "abc"[n % 3]}) + "\n" for n, text in enumerate(texts)]
        for name, own in (("all", lines), ("held-out", lines[:30])):
            (tmp_path / f"{name}.jsonl").write_text("".join(own))
        arguments = [
            tmp_path / "all.jsonl",
            "--validation-input",
            tmp_path / "held-out.jsonl",
            "--sources-by=lang",
        ]
        for name, options in (("flink", cluster.options), ("local", [])):
            summary_of(
                start_build(*arguments, "--tokenizer", corpus[1], "--output", tmp_path / name, *options)
            )
        for value in "abc":
            assert_same_dataset(tmp_path / "flink" / value, str(tmp_path / "local" / value))

    def test_input_and_output_can_be_on_s3(self, cluster, recipe, built_locally, s3_bucket):
        for name, text in corpus_files(**FILES).items():
            storage.write_bytes(f"{s3_bucket}/text/{name}", text)
        locations = [f"{s3_bucket}/text", "--output", f"{s3_bucket}/shards"]
        summary_of(start_build(*locations, *recipe("mlm"), *cluster.options))
        assert_same_dataset(f"{s3_bucket}/shards", built_locally("mlm"))

    def test_a_bad_record_is_reported_in_the_line_of_a_local_build(self, cluster, recipe, tmp_path):
        path = tmp_path / "café.jsonl"
        path.write_text('{"text": "ba da."}\n' * 100_000 + '{"text": \n')
        arguments = [path, *recipe("mlm"), "--output", tmp_path / "shards"]
        status, _, messages = finish(start_build(*arguments, *cluster.options))
        assert status == 1
        assert "café.jsonl" in messages
        assert messages.splitlines() == finish(start_build(*arguments))[2].splitlines()[-1:]
        assert not (tmp_path / "shards/manifest.json").exists()

    @pytest.fixture
    def long_build(self, cluster, corpus, recipe, tmp_path, request):
        """A build that is under way, with its job named after the test."""
        name = request.node.name
        arguments = [corpus[0], *recipe("nsp"), "--dupe-factor=100", "--output", tmp_path, *cluster.options]
        with start_build(*arguments, f"--job_name={name}") as build:
            try:
                wait_for(lambda: busy_task_managers(cluster, name, "Tokenize"), process=build)
                yield build, name
            finally:
                build.send_signal(signal.SIGINT)
                build.wait(60)

    def test_ctrl_c_cancels_the_job(self, cluster, long_build, tmp_path):
        build, name = long_build
        build.send_signal(signal.SIGINT)
        status, _, messages = finish(build)
        assert status == 130
        assert "may still be running" not in messages
        wait_for(lambda: cluster.job(name)["state"] not in ("RUNNING", "CANCELLING"))
        assert cluster.job(name)["state"] == "CANCELED"
        assert not (tmp_path / "manifest.json").exists()

    def test_only_loopback_is_used_while_a_job_runs(self, cluster, long_build):
        sockets = []
        for process in cluster.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                sockets += process.net_connections()
        # An idle cluster has 13 ports. The others are those that Beam opens for its workers.
        assert len({socket.laddr.port for socket in sockets if socket.status == "LISTEN"}) > 13
        hosts = {address.ip for socket in sockets for address in (socket.laddr, socket.raddr) if address}
        assert hosts <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}

    def test_the_job_servers_options_are_known(self, cluster):
        with grpc.insecure_channel(given_options(cluster.options)["job_endpoint"]) as channel:
            request = beam_job_api_pb2.DescribePipelineOptionsRequest()
            described = beam_job_api_pb2_grpc.JobServiceStub(channel).DescribePipelineOptions(request).options
        kinds = beam_job_api_pb2.PipelineOptionType
        types = {
            option.name: {kinds.BOOLEAN: bool, kinds.INTEGER: int}.get(option.type, str)
            for option in described
        }
        assert FLINK_JOB_SERVER_OPTIONS.items() <= types.items()
        for name in (option.name for option in described if "Flink" in option.group):
            assert name in given_options([f"--{name}" if types[name] is bool else f"--{name}=1"])

    def test_a_second_start_is_refused_and_the_options_can_be_had_again(self, cluster):
        again = cluster_script("start", cluster.folder)
        assert again.returncode == 1
        assert "already running" in again.stderr
        assert cluster_script("options", cluster.folder).stdout.split() == cluster.options


@pytest.mark.parametrize(("objective", "step"), [("mlm", "Tokenize"), ("nsp", "Write")])
def test_a_build_survives_a_killed_task_manager(corpus, recipe, built_locally, tmp_path, objective, step):
    output = tmp_path / "shards"
    with flink_cluster(tmp_path / "cluster") as cluster:
        arguments = [corpus[0], *recipe(objective), "--output", output, *cluster.options]
        build = start_build(*arguments, "--job_name=survivor")
        if step == "Write":  # some shards exist, and the shuffle's data is lost with the TaskManager
            wait_for(lambda: any(output.glob("*.arrow")), process=build, pause=0.005)
        else:
            wait_for(lambda: busy_task_managers(cluster, "survivor", step), process=build)
        with cluster.workers_paused():  # so that the job can't run away on a fast machine
            busy = busy_task_managers(cluster, "survivor", step)
            os.kill(cluster.state["pids"][busy[0] if busy else "taskmanager-0"], signal.SIGKILL)
            assert not (output / "manifest.json").exists()
        summary_of(build)
        assert max(task["attempt"] for task in subtasks(cluster.job("survivor"), step)) > 0
    assert_same_dataset(output, built_locally(objective))
