"""Builds on a standalone Spark cluster, with all data on S3. They fail, and don't skip, if it won't start."""

import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from maskmill.pipeline.runners.beam_options import SPARK_JOB_SERVER_OPTIONS
from maskmill.pipeline.runners.watching import rest_call
from support import ROOT
from support.cluster_jobs import (
    assert_only_loopback,
    assert_options_are_known,
    assert_same_dataset,
    finish,
    manual_arguments,
    processes_in_group,
    running_job_server,
    wait_for,
)
from support.spark import spark_cluster

pytestmark = pytest.mark.spark


@pytest.fixture(scope="module")
def jar():
    return Path(
        subprocess.check_output(
            [sys.executable, ROOT / "deploy/job_server/build.py", "spark"], text=True
        ).strip()
    )


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, submitter, jar):
    with spark_cluster(tmp_path_factory.mktemp("spark"), jar.parents[1], submitter.folder) as cluster:
        yield cluster


def kept_data(page):
    try:
        (application,) = rest_call(f"{page}/api/v1/applications")
        return rest_call(f"{page}/api/v1/applications/{application['id']}/storage/rdd")
    except (OSError, ValueError):  # the driver is starting
        return []


@pytest.mark.parametrize(
    ("objective", "options", "level"),
    [("mlm", [], "Disk Memory"), ("nsp", ["--storage_level=DISK_ONLY"], "Disk Serialized")],
)
def test_the_manuals_command_gives_the_local_dataset(cluster, submitter, jar, objective, options, level):
    (master, group), output = cluster, f"{submitter.bucket}/{objective}"
    placeholders = {"s3://bucket/shards": output, "s3://bucket": submitter.bucket, "job-server.jar": jar}
    placeholders |= {"spark://master:7077": master}
    arguments = manual_arguments("docs/spark.md", "spark://master:7077", placeholders)
    build = submitter.start(*arguments, *submitter.recipe(objective), "--parallelism=4", *options)
    page = re.fullmatch(r"Submitting \S+ to Spark at .* (http://\S+)\n", build.stderr.readline())[1]

    kept = wait_for(lambda: kept_data(page), process=build, pause=0.3)
    assert all(data["storageLevel"].startswith(level) for data in kept)
    # The master, the worker, the job server, the driver and the executor have 11. The others are for Python.
    assert_only_loopback(
        [*processes_in_group(group), *psutil.Process(build.pid).children()], more_ports_than=11
    )

    status, _, messages = finish(build)
    assert status == 0, messages
    assert re.search(r"^\[\d:\d\d\] Stage \d: \d+%$", messages, re.M)
    assert [line for line in messages.splitlines() if not line.startswith("[")] == []
    assert_same_dataset(output, submitter.built_locally(objective))


def test_the_job_servers_options_are_known(jar, tmp_path):
    groups = ["SparkCommonPipelineOptions", "SparkPipelineOptions", "SparkPortable"]
    with running_job_server(jar, folder=tmp_path) as endpoint:
        assert_options_are_known(endpoint, SPARK_JOB_SERVER_OPTIONS, groups)
