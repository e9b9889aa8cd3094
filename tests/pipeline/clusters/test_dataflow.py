"""Whole submissions to Dataflow, against a stand-in on loopback."""

import importlib.metadata
import io
import os
import signal
import subprocess
import sys
import time
import types
import zipfile
from pathlib import Path

import apache_beam as beam
import pytest

from maskmill.schemas import Config, DataError, MaskmillError, UsageError
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer
from support.cluster_jobs import corpus_files, finish, start_build, summary_of, wait_for, write_corpus
from support.plans import run_graph

pytestmark = pytest.mark.skipif(
    not any(importlib.metadata.distributions(name="google-cloud-storage")), reason="needs the gcp extra"
)

REQUEST_LIMIT = 10_000_000
LOCATIONS = ["gs://bucket/text", "--output", "gs://bucket/shards"]


@pytest.fixture
def submit(cloud, only_loopback, temporary_folder, monkeypatch):
    """Submits a small graph from this process, without Beam's pauses between polls."""
    hurried = types.SimpleNamespace(sleep=lambda _: time.sleep(0.02), time=time.time)
    monkeypatch.setattr("apache_beam.runners.dataflow.dataflow_runner.time", hurried)

    def submit(*more, options=None):
        arguments = [
            *(options or cloud.options()),
            "--experiments=disable_logging_submission_environment",
            *more,
        ]
        run_graph(arguments, lambda pipeline: pipeline | beam.Impulse() | beam.Map(len), ["gs://bucket/text"])

    return submit


def staged_wheel(cloud, job):
    packages = {
        package["name"]: package["location"] for package in job["environment"]["workerPools"][0]["packages"]
    }
    name = cloud.read(packages["extra_packages.txt"]).decode().split()[0]
    return zipfile.ZipFile(io.BytesIO(cloud.read(packages[name])))


def staged_pipeline(cloud, job):
    return cloud.read(job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"])


def requirements(wheel):
    (name,) = (name for name in wheel.namelist() if name.endswith("/METADATA"))
    return [line for line in wheel.read(name).decode().splitlines() if line.startswith("Requires-Dist: ")]


def test_what_is_staged_builds_the_local_dataset_without_the_hub(cloud, tmp_path):
    files = corpus_files(count=3, documents=40)
    cloud.objects.update({f"text/{name}": text for name, text in files.items()})
    recipe = ["--tokenizer=bert-base-uncased", "--num-shards=3"]
    local = summary_of(start_build(write_corpus(tmp_path, files)[0], *recipe, "--output", tmp_path / "local"))

    def work(job):
        staged_wheel(cloud, job).extractall(tmp_path / "installed")
        (tmp_path / "pipeline.pb").write_bytes(staged_pipeline(cloud, job))
        no_hub = {"HF_HUB_OFFLINE": "1", "HF_HOME": "empty", "HF_HUB_CACHE": "empty"}
        command = [
            sys.executable,
            Path(__file__).with_name("staged_worker.py"),
            tmp_path / "installed",
            "pipeline.pb",
        ]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | no_hub, capture_output=True, text=True)
        return [done.stderr] if done.returncode else []

    cloud.run_jobs_with(work)
    status, output, messages = finish(start_build(*LOCATIONS, *recipe, *cloud.options()))
    assert cloud.job_errors == []
    later = [line for line in messages.splitlines() if line.startswith("[")]
    (first,) = (line for line in messages.splitlines() if line not in later)
    page = "https://console.cloud.google.com/dataflow/jobs/us-central1/job-1?project=test-project"
    assert (status, first) == (0, f"Submitted Dataflow job job-1; Ctrl-C cancels it. See {page}")
    assert {line.split()[1] for line in later} <= {"Starting", "Tokenizing:", "Writing:"}
    assert local["fingerprint"] in output
    for shard in (tmp_path / "local").glob("*.arrow"):
        assert cloud.objects[f"shards/{shard.name}"] == shard.read_bytes()


def test_100_000_files_and_a_large_tokenizer_fit_the_request_limit(cloud):
    load_tokenizer(Config(tokenizer="xlm-roberta-base"))  # so that the build finds it in the cache
    name = "text/CC-MAIN-2024-{:02}/segment-{:05}/part-{:06}.jsonl"
    cloud.objects.update({name.format(n % 50, n % 977, n): b'{"text": "a"}\n' for n in range(100_000)})
    arguments = [*LOCATIONS, "--tokenizer=xlm-roberta-base", *cloud.options()]
    status, _, messages = finish(start_build(*arguments, env=os.environ | {"HF_HUB_OFFLINE": "1"}))

    assert "wrote no manifest" in messages  # the stand-in ran nothing
    assert status == 1
    assert len(cloud.job_requests[0]) < 100_000
    assert len(cloud.job_requests[0]) + len(staged_pipeline(cloud, cloud.job)) < REQUEST_LIMIT
    assert len({path for _, path in cloud.requests if "text%2F" in path}) <= 8  # the first look's sample
    assert len(cloud.requests) < 300


def test_ctrl_c_cancels_the_job(cloud, tmp_path):
    cloud.objects["text/a.txt"] = b"ba da."
    cloud.run_jobs_with(None)
    build = start_build(*LOCATIONS, "--tokenizer", write_corpus(tmp_path, {})[1], *cloud.options())
    wait_for(cloud.polled.is_set, process=build)
    build.send_signal(signal.SIGINT)
    assert finish(build)[0] == 130
    assert cloud.job_state == "JOB_STATE_CANCELLED"


def test_the_job_is_a_batch_with_the_users_options_and_nothing_is_left_behind(
    cloud, submit, temporary_folder
):
    submit("--max_num_workers=40", "--machine_type", "n2-highmem-8", "--job_name=wiki")
    pool = cloud.job["environment"]["workerPools"][0]
    assert (cloud.job["name"], cloud.job["environment"]["version"]["job_type"]) == ("wiki", "FNAPI_BATCH")
    assert (pool["machineType"], pool["autoscalingSettings"]["maxNumWorkers"]) == ("n2-highmem-8", 40)
    assert cloud.job["environment"]["sdkPipelineOptions"]["options"]["save_main_session"] is False
    assert [path for path in temporary_folder.rglob("*") if path.suffix == ".whl"] == []


def test_a_default_image_gets_the_versions_that_are_installed_here(cloud, submit):
    submit()
    assert {"==" in line for line in requirements(staged_wheel(cloud, cloud.job))} == {True}


def test_a_prepared_image_gets_the_code_and_keeps_its_versions(cloud, submit):
    submit("--sdk_container_image=registry.example/maskmill-worker")
    wheel = staged_wheel(cloud, cloud.job)
    assert "maskmill/transforms/__init__.py" in wheel.namelist()
    assert not any("==" in line for line in requirements(wheel))


def test_the_users_packages_are_staged_too(cloud, submit, tmp_path):
    (tmp_path / "filters-1.tar.gz").write_bytes(b"theirs")
    submit(f"--extra_package={tmp_path}/filters-1.tar.gz")
    (listing,) = (text for name, text in cloud.objects.items() if name.endswith("/extra_packages.txt"))
    assert [name.split("-")[0] for name in listing.decode().split()] == ["maskmill", "filters"]


def test_a_workers_error_comes_back_as_itself(cloud, submit, caplog):
    traceback = (
        "Traceback (most recent call last):\nmaskmill.schemas.errors.DataError: a.jsonl, line 3: no JSON"
    )
    cloud.run_jobs_with(lambda job: [f"{traceback} [while running 'Read']", "Workflow failed."])
    with pytest.raises(DataError, match=r"^a\.jsonl, line 3: no JSON$"):
        submit()
    assert "Traceback" not in caplog.text


def test_a_failure_of_the_service_is_named(cloud, submit):
    cloud.run_jobs_with(lambda job: ["Workflow failed. Causes: Quota 'CPUS' exceeded."])
    with pytest.raises(MaskmillError, match=r"^the job failed: .*Quota 'CPUS' exceeded.*\.log\)$"):
        submit()


def test_a_job_that_someone_cancelled_is_a_failure(cloud, submit):
    cloud.first_state = "JOB_STATE_CANCELLED"
    with pytest.raises(MaskmillError, match="CANCELLED"):
        submit()


def test_a_refused_submission_gives_the_reason(cloud, submit):
    cloud.refusal = (403, "Dataflow API is disabled")
    with pytest.raises(MaskmillError, match="Dataflow API is disabled"):
        submit()


@pytest.mark.parametrize("spelling", [["--dry_run"], ["--dry_run", "true"]])
def test_a_dry_run_contacts_nothing(cloud, submit, spelling):
    submit(*spelling)
    assert cloud.requests == []


@pytest.mark.parametrize("option", ["--project", "--region", "--temp_location"])
def test_a_missing_option_is_named_before_any_contact(cloud, submit, monkeypatch, option):
    monkeypatch.setattr("apache_beam.runners.DataflowRunner.get_default_gcp_region", lambda _: None)
    with pytest.raises(UsageError, match=f"^Dataflow needs {option}$"):
        submit(options=[argument for argument in cloud.options() if not argument.startswith(option)])
    assert cloud.requests == []


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ("--temp_location=/tmp/beam", "gs://BUCKET/FOLDER"),
        ("--temp_location=gs://bucket", "gs://BUCKET/FOLDER"),
        ("--staging_location=s3://bucket/a", "gs://BUCKET/FOLDER"),
        ("--project=12345", "not project number"),
        ("--job_name=My_Job", "Invalid job_name"),
    ],
)
def test_a_bad_value_is_named_before_any_contact(cloud, submit, wrong, message):
    # By any name but localhost, Beam takes the endpoint for the real service and would turn to Cloud Storage.
    with pytest.raises(UsageError, match=message):
        submit(f"--dataflow_endpoint={cloud.url}", wrong)
    assert cloud.requests == []


def test_beams_own_objections_are_usage_errors(cloud, submit):
    with pytest.raises(UsageError, match=r"^Beam refuses these options: Cannot use legacy flag"):
        submit("--sdk_container_image=a", "--worker_harness_container_image=b")
