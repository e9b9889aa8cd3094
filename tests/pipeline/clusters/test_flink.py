"""Builds on Flink's own distribution, with all data on S3. They fail, and don't skip, if it won't start."""

import json
import re
import signal
from pathlib import Path

import psutil
import pytest

from maskmill.pipeline.clusters.job_server_jar import job_server_jar
from maskmill.pipeline.runners.beam_options import FLINK_JOB_SERVER_OPTIONS, given_options
from maskmill.schemas import read_manifest, storage
from support.cluster_jobs import (
    assert_only_loopback,
    assert_options_are_known,
    assert_same_dataset,
    finish,
    hiding,
    manual_arguments,
    running_job_server,
    summary_of,
    wait_for,
)
from support.flink import cluster_script, flink_cluster

pytestmark = pytest.mark.flink


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, submitter):
    with flink_cluster(tmp_path_factory.mktemp("a cluster"), submitter.folder) as cluster:
        yield cluster
    wait_for(lambda: not cluster.processes())


@pytest.fixture(scope="module")
def options(cluster, submitter):
    """With a job server that runs already."""
    given = given_options(cluster.options)
    master = f"--flink-master={given['flink_master']}"
    with running_job_server(job_server_jar("flink"), master, folder=submitter.folder) as endpoint:
        yield [*cluster.options, f"--job_endpoint={endpoint}"]


@pytest.fixture
def start(submitter, options, request):
    """Starts a build whose job and output are named after the test."""

    def start(*arguments, text="text"):
        places = [f"{submitter.bucket}/{text}", "--output", start.output, f"--job_name={start.name}"]
        return submitter.start(*places, *submitter.recipe("mlm"), *options, *arguments)

    start.name = request.node.name
    start.output = f"{submitter.bucket}/{start.name}"
    return start


def subtasks(job, step):
    vertices = job["vertices"] if job else []
    return [subtask for vertex in vertices if step in vertex["name"] for subtask in vertex["subtasks"]]


def busy_task_managers(cluster, job_name, step):
    running = (task for task in subtasks(cluster.job(job_name), step) if task["status"] == "RUNNING")
    return sorted({task["taskmanager-id"] for task in running})


class TestTheManualsCommand:
    @pytest.fixture(scope="class")
    @staticmethod
    def run(cluster, submitter):
        given = given_options(cluster.options)
        placeholders = {"s3://bucket": submitter.bucket, "jobmanager:8081": given["flink_master"]}
        arguments = manual_arguments("docs/flink.md", "jobmanager:8081", placeholders)
        starts = cluster.python_starts()
        build = submitter.start(*arguments, *submitter.recipe("mlm"), "--job_name=manual")
        wait_for(lambda: busy_task_managers(cluster, "manual", "Tokenize"), process=build, pause=0.3)
        with cluster.workers_paused():
            job_server = psutil.Process(build.pid).children()
            # An idle cluster has 10 ports and the job server 3. The others are for the Python workers.
            assert_only_loopback([*cluster.processes(), *job_server], more_ports_than=13)
        status, _, messages = finish(build)
        assert status == 0, messages
        assert not any(process.is_running() for process in job_server)
        return cluster.job("manual"), messages, cluster.python_starts() - starts

    def test_it_gives_the_local_dataset_and_no_token_ids_pass_through_flink(self, run, submitter):
        assert_same_dataset(f"{submitter.bucket}/shards", submitter.built_locally("mlm"))
        assert read_manifest(f"{submitter.bucket}/shards").counts["dropped"]["in_validation"]
        assert len({task["taskmanager-id"] for task in subtasks(run[0], "")}) == 2
        carried = sum(task["metrics"]["write-bytes"] for task in subtasks(run[0], ""))
        assert 0 < carried < sum(file.stat().st_size for file in submitter.text.iterdir()) / 8

    def test_the_workers_cant_see_the_submitters_folder(self, run, cluster, submitter):
        if not hiding(submitter.folder):
            pytest.skip("this system allows no mount namespace")
        seen = Path(f"/proc/{cluster.state['pids']['taskmanager-0']}/root{submitter.folder}")
        assert (list(seen.iterdir()), submitter.tokenizer.exists()) == ([], True)

    def test_all_four_slots_write_an_even_share(self, run):
        writers = [task["metrics"] for task in subtasks(run[0], "Mask")]
        assert sorted(metrics["read-records"] for metrics in writers) == [6, 6, 6, 7]

    def test_python_starts_once_for_each_slot(self, run):
        assert run[2] == 4

    def test_it_shows_the_address_and_then_stages_with_their_shares(self, run, cluster):
        lines, url = run[1].splitlines(), cluster.state["rest_url"]
        assert lines[0] == f"Submitting manual to Flink at {url}; Ctrl-C cancels it."
        assert f"The job is at {url}/#/job/running/{run[0]['jid']}/overview" in lines
        assert re.search(r"^\[\d:\d\d\] (Tokenizing|Writing): \d+%$", run[1], re.M)
        assert [line for line in lines[1:] if not line.startswith(("[", "The job", "maskmill: note"))] == []


def test_sources_and_validation_input_equal_the_local_ones_with_too_few_slots(submitter, options):
    texts = (submitter.text / "part-0.txt").read_text().split("\n\n")
    lines = [json.dumps({"text": text, "lang": "abc"[n % 3]}) + "\n" for n, text in enumerate(texts)]
    for name, own in (("all", lines), ("held-out", lines[:30])):
        storage.write_bytes(f"{submitter.bucket}/{name}.jsonl", "".join(own).encode())
    arguments = [f"{submitter.bucket}/all.jsonl", f"--validation-input={submitter.bucket}/held-out.jsonl"]
    arguments += ["--sources-by=lang", "--tokenizer", submitter.tokenizer, "--output"]
    summary_of(submitter.start(*arguments, "sources"))
    crowded = [*options, "--parallelism=5", "--sdk_worker_parallelism=1"]
    status, _, messages = finish(submitter.start(*arguments, f"{submitter.bucket}/sources", *crowded))
    assert status == 0, messages
    for value in "abc":
        assert_same_dataset(f"{submitter.bucket}/sources/{value}", submitter.folder / "sources" / value)


def test_a_bad_record_is_reported_in_the_line_of_a_local_build(submitter, start):
    path = f"{submitter.bucket}/café.jsonl"
    storage.write_bytes(path, b'{"text": "ba da."}\n' * 1000 + b'{"text": \n')
    status, _, messages = finish(start("--parallelism=1", text="café.jsonl"))
    local = finish(submitter.start(path, *submitter.recipe("mlm"), "--output=bad"))[2]
    assert (status, messages.splitlines()[-1]) == (1, local.splitlines()[-1])
    assert "café.jsonl" in local
    assert not storage.stat(f"{start.output}/manifest.json")


def test_a_worker_with_another_tokenizers_stops_the_job_and_both_are_named(start, tmp_path):
    (tmp_path / "tokenizers-9.1.dist-info").mkdir()
    (tmp_path / "tokenizers-9.1.dist-info/METADATA").write_text("Name: tokenizers\nVersion: 9.1\n")
    other = f"--environment_options=process_variables=PYTHONPATH={tmp_path}"
    status, _, messages = finish(start("--parallelism=1", other))
    assert status == 1
    assert re.fullmatch(
        r"maskmill: error: the worker on \S+ has maskmill .* tokenizers 9\.1, but the job was submitted with "
        r"maskmill .* tokenizers 1\.[\d.]+; install the same .* on both",
        messages.splitlines()[-1],
    )


def test_ctrl_c_cancels_a_job_whose_worker_never_connects(cluster, start, tmp_path):
    (tmp_path / "hangs").write_text("#!/bin/sh\nexec sleep 60\n")
    (tmp_path / "hangs").chmod(0o755)
    build = start("--parallelism=1", f"--environment_options=process_command={tmp_path}/hangs")
    wait_for(lambda: busy_task_managers(cluster, start.name, ""), process=build)
    build.send_signal(signal.SIGINT)
    status, _, messages = finish(build)
    assert (status, "may still be running" in messages) == (130, False)
    wait_for(lambda: cluster.job(start.name)["state"] != "RUNNING")
    assert cluster.job(start.name)["state"] in ("CANCELLING", "CANCELED")


def test_the_job_servers_options_are_known(options):
    assert_options_are_known(given_options(options)["job_endpoint"], FLINK_JOB_SERVER_OPTIONS, ["Flink"])


def test_a_second_start_is_refused_and_the_options_can_be_had_again(cluster):
    again = cluster_script("start", cluster.folder)
    assert again.returncode == 1
    assert "already running" in again.stderr
    assert cluster_script("options", cluster.folder).stdout.split() == cluster.options
