"""Builds on a standalone Spark cluster, with all data on S3. They fail, and don't skip, if it won't start."""

import re

import psutil
import pytest

from maskmill.pipeline.clusters.job_server_jar import job_server_jar
from maskmill.pipeline.runners.beam_options import SPARK_JOB_SERVER_OPTIONS
from maskmill.schemas import read_manifest, storage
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
    return job_server_jar("spark")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, submitter, jar):
    with spark_cluster(tmp_path_factory.mktemp("spark"), jar.parents[1], submitter.folder) as cluster:
        yield cluster


def test_the_manuals_command_gives_the_local_dataset_and_opens_no_page(cluster, submitter):
    (master, group), output = cluster, f"{submitter.bucket}/shards"
    placeholders = {"s3://bucket": submitter.bucket, "spark://master:7077": master}
    arguments = manual_arguments("docs/spark.md", "spark://master:7077", placeholders)
    build = submitter.start(*arguments, *submitter.recipe("mlm"), "--parallelism=4")

    wait_for(lambda: storage.list_files(f"{output}/.maskmill-work/tasks"), process=build, pause=0.3)
    (job_server,) = psutil.Process(build.pid).children()
    # The master, the worker, the job server, the driver and the executor have 10. The others are for Python.
    assert_only_loopback([*processes_in_group(group), job_server], more_ports_than=10)
    assert not any(4040 <= own.laddr.port <= 4056 for own in job_server.net_connections())

    status, _, messages = finish(build)
    assert status == 0, messages
    assert re.search(r"^\[\d:\d\d\] (Tokenizing|Writing): \d+%$", messages, re.M)
    assert [line for line in messages.splitlines()[1:] if not line.startswith(("[", "maskmill: note"))] == []
    assert_same_dataset(output, submitter.built_locally("mlm"))
    assert read_manifest(output).counts["dropped"]["in_validation"]


def test_the_job_servers_options_are_known(jar, tmp_path):
    groups = ["SparkCommonPipelineOptions", "SparkPipelineOptions", "SparkPortable"]
    with running_job_server(jar, folder=tmp_path) as endpoint:
        assert_options_are_known(endpoint, SPARK_JOB_SERVER_OPTIONS, groups)
