"""What is checked, and set, before a job leaves this machine."""

import socket
import sys
from pathlib import Path

import apache_beam as beam
import pytest

from maskmill.pipeline.clusters import job_server
from maskmill.pipeline.job import chosen_runner
from maskmill.schemas import MaskmillError, UsageError
from support.plans import options_for, run_graph

pytestmark = pytest.mark.usefixtures("only_loopback", "temporary_folder", "java_tools")

# Every pipeline here is a dry run or is left unrun, so these hosts are only names.
ELSEWHERE = [
    "--runner Flink --job_endpoint jobs.invalid:8099 --environment_type EXTERNAL --environment_config localhost:1",
    "--runner Flink --flink_master http://flink.invalid:8081 --environment_type PROCESS --environment_config {}",
    "--runner Flink --flink_master localhost:8081",  # Beam's default is a container
    "--runner Flink --environment_type DOCKER",
    "--runner Portable --job_endpoint localhost:8099",
    "--runner Spark --spark_master_url spark://spark.invalid:7077",
]
HERE = [
    "--runner Flink",
    "--runner Flink --job_endpoint 127.0.0.1:8099 --environment_type EXTERNAL --environment_config localhost:1",
    "--runner Flink --flink_master [::1]:8081 --environment_type EXTERNAL --environment_config localhost:1",
    "--runner Portable --job_endpoint jobs.invalid:8099 --environment_type LOOPBACK",
    "--runner Prism",
]


def options_of(arguments, locations=("s3://bucket/text",)):
    return options_for(["--flink_master=[local]", *arguments.split(), "--dry_run"], locations)


def impulse(pipeline):
    return pipeline | beam.Impulse()


@pytest.mark.parametrize("arguments", ELSEWHERE)
def test_a_local_path_is_refused_where_the_workers_are_elsewhere(arguments):
    with pytest.raises(UsageError, match=r"^shards: the workers run on other machines"):
        options_of(arguments, ["s3://bucket/text", "shards"])
    assert options_of(arguments, ["gs://bucket/text", "file:///mnt/shared/shards"])["extra_packages"]


@pytest.mark.parametrize("arguments", HERE)
def test_a_local_path_is_accepted_where_the_workers_are_here(arguments):
    assert options_of(arguments, ["text/*.txt", "shards"])["job_name"].startswith("maskmill-")


@pytest.mark.parametrize("path", ["text/a.txt", "file:///mnt/shared/text"])
def test_dataflow_takes_no_local_path(cloud, path):
    with pytest.raises(UsageError, match=f"^{path}: Dataflow's workers can't reach"):
        options_of(" ".join(cloud.options()), [path, "gs://bucket/shards"])
    assert cloud.requests == []


def test_a_missing_gcp_extra_is_named(cloud, monkeypatch):
    monkeypatch.setitem(sys.modules, "apache_beam.runners.dataflow.internal.apiclient", None)
    with pytest.raises(UsageError, match="gcp extra"):
        options_of(" ".join(cloud.options()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--runner PortableRunner", "needs --job_endpoint"),
        ("--runner Flink --job_server_java_launcher no-such-java", "needs no-such-java"),
        ("--runner Spark --job_server_java_launcher no-such-java", "needs no-such-java"),
        ("--runner Spark --spark_job_server_jar none.jar", "none.jar does not exist"),
        ("--runner Flink --experiments data_buffer_time_limit_ms=1000", "workers lose data"),
        ("--runner Flink --flink_version 2.0", "Flink 2.0 as a streaming job"),
        ("--runner Flink --use_data_stream_for_batch", "as a streaming job"),
        ("--runner Flink --flink_version 1.19", "is for Flink 1.20, not 1.19; .* --flink_job_server_jar"),
        ("--runner Spark --output_executable_path job.jar", "all interfaces .* --spark_job_server_jar"),
        ("--runner Flink", r"needs --flink_master HOST:PORT; .* all interfaces .* '\[local\]'"),
        ("--runner no.such.Runner", "can't be loaded"),
        ("--runner collections.Counter", "not a Beam runner"),
        ("--runner Flink --job_endpoint localhost:9 --environment_type EXTERNAL", "external_service_address"),
        ("--runner Flink --job_endpoint localhost:9 --environment_type DOKCER", "--environment_type"),
        ("--runner Flink --job_endpoint localhost:9 --requirements_file none.txt", "none.txt"),
    ],
)
def test_what_a_runner_lacks_is_named_on_entry(arguments, message):
    with pytest.raises(UsageError, match=message), chosen_runner(arguments.split(), [], None):
        pytest.fail("the pipeline was handed out")


def test_a_job_may_last_for_days_and_the_users_values_win():
    options = options_of("--runner Flink")
    assert options["job_server_timeout"] > 7 * 24 * 3600
    assert options["execution_mode_for_batch"] == "BATCH_FORCED"
    options = options_of("--runner Flink --job_server_timeout 5 --execution_mode_for_batch=PIPELINED")
    assert (options["job_server_timeout"], options["execution_mode_for_batch"]) == (5, "PIPELINED")


def test_process_workers_are_ours_unless_a_command_is_named_and_only_other_commands_get_the_wheel():
    ours = options_of("--runner Flink --environment_type PROCESS --environment_options process_variables=A=b")
    assert (
        f"process_command={Path(sys.executable).with_name('maskmill-worker')}" in ours["environment_options"]
    )
    assert not ours["extra_packages"]
    theirs = options_of(
        "--runner Flink --environment_type PROCESS --environment_options process_command=/boot"
    )
    assert (theirs["environment_options"], len(theirs["extra_packages"])) == (["process_command=/boot"], 1)


@pytest.mark.parametrize("kind", ["flink", "spark"])
def test_without_maven_the_published_job_server_is_a_choice_and_no_default(kind, java_tools):
    with pytest.raises(MaskmillError, match=r"can't be made, as mvn failed \(no repository\)"):
        run_graph([f"--runner={kind}", "--flink_master=[local]"], impulse)
    (java_tools / "mvn").unlink()
    with pytest.raises(
        UsageError, match=f"^mvn is not on the PATH.* --{kind}_job_server_jar, which listens on all"
    ):
        options_of(f"--runner={kind}")
    assert options_of(f"--runner={kind} --{kind}_job_server_jar={sys.executable}")


@pytest.mark.parametrize(("kind", "listens"), [("flink", False), ("spark", False), ("flink", True)])
def test_a_jar_that_cant_be_downloaded_is_named_with_the_remedy(kind, listens, tmp_path, monkeypatch):
    monkeypatch.setattr(job_server, "_STALL_SECONDS", 0.5)
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:  # and never answers
            server.listen()
        url = f"http://127.0.0.1:{server.getsockname()[1]}/server.jar"
        arguments = [f"--runner={kind}", f"--{kind}_job_server_jar={url}", f"--jar_cache_dir={tmp_path}"]
        with pytest.raises(
            MaskmillError, match=f"can't be downloaded from {url} .* --{kind}_job_server_jar$"
        ):
            run_graph(arguments, impulse)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (
            "--runner=Flink --flink_master=",
            "Flink's REST API can't be reached at http://127.0.0.1:.* start the JobManager",
        ),
        (
            "--runner=Spark --spark_master_url=spark://",
            "no Spark master answers at spark://127.0.0.1:.* start it",
        ),
    ],
)
def test_a_master_that_is_down_is_named_before_any_job_server_starts(option, message):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(MaskmillError, match=message):
            options_for(f"{option}127.0.0.1:{closed.getsockname()[1]}".split())


def test_a_job_server_that_is_down_is_named_and_not_waited_for(monkeypatch):
    monkeypatch.setattr(job_server, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"127.0.0.1:{closed.getsockname()[1]}"
        arguments = ["--runner=Flink", f"--job_endpoint={endpoint}"]
        with pytest.raises(MaskmillError, match=f"no job server answers at {endpoint}"):
            run_graph(arguments, impulse)
        run_graph([*arguments, "--dry_run"], impulse)  # needs no server
