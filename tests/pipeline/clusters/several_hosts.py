"""Builds on two TaskManagers with the data on a third host, and cuts one off. It runs in namespaces of its own.

Usage: several_hosts.py FLINK_HOME FOLDER

This process is the host of the JobManager and of the submitter, and its bridge joins the others.
"""

import contextlib
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

from maskmill.pipeline.clusters.job_server_jar import job_server_jar
from maskmill.pipeline.clusters.watching import rest_call
from maskmill.schemas import storage
from support import ROOT
from support.cluster_jobs import (
    NO_HUB,
    QUICK_JAVA,
    assert_same_dataset,
    corpus_files,
    start_build,
    summary_of,
    wait_for,
    write_corpus,
)
from support.s3 import create_bucket

HOME, FOLDER = map(Path, sys.argv[1:])
ADDRESSES = {name: f"10.0.0.{n}" for n, name in enumerate(["master", "one", "two", "store"], 1)}
REST = "http://127.0.0.1:8081"


def shell(script, host=()):
    return subprocess.check_output([*host, "sh", "-ec", script], text=True)


def make_network():
    names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
    for name, text in {"hosts": f"127.0.0.1 localhost\n{names}", "nsswitch.conf": "hosts: files\n"}.items():
        (FOLDER / name).write_text(text)
        subprocess.run(["mount", "--bind", FOLDER / name, f"/etc/{name}"], check=True)
    socket.sethostname("master")
    shell("ip link set lo up; ip link add name switch type bridge; ip link set switch up")
    shell(f"ip address add {ADDRESSES['master']}/24 dev switch")


def make_host(name):
    """Returns the prefix for a command that runs there. Its /tmp is FOLDER/name, with only the programs in it."""
    (own := FOLDER / name).mkdir()
    script = [f"hostname {name}"]
    for path in (path for path in map(Path, [HOME.parent, sys.prefix, *sys.path, ROOT]) if path.is_dir()):
        if path.is_relative_to("/tmp"):
            (place := own / path.relative_to("/tmp")).mkdir(parents=True, exist_ok=True)
            script.append(shlex.join(["mount", "--rbind", str(path), str(place)]))
    script += [shlex.join(["mount", "--rbind", str(own), "/tmp"]), "echo", "exec sleep infinity"]
    command = ["unshare", "--net", "--mount", "--uts", "sh", "-ec", "\n".join(script)]
    assert (holder := subprocess.Popen(command, stdout=subprocess.PIPE)).stdout.readline()  # noqa: RUF018
    shell(f"ip link add name {name} master switch up type veth peer name wire netns {holder.pid}")
    host = ["nsenter", f"--target={holder.pid}", "--net", "--mount", "--uts"]
    shell(f"ip link set lo up; ip link set wire up; ip address add {ADDRESSES[name]}/24 dev wire", host)
    return host


def start_flink(script, name, host, *settings):
    """As the manual sets it up, but quicker to notice a loss."""
    lines = (ROOT / "deploy/flink/settings.yaml").read_text().splitlines()
    settings += tuple(line.replace(": ", "=") for line in lines if line[:1].isalpha())
    settings += ("heartbeat.interval=2s", "heartbeat.timeout=15s", "web.refresh-interval=200")
    settings += ("jobmanager.rpc.address=master", "taskmanager.network.netty.client.connectTimeoutSec=5")
    command = [*host, "bash", HOME / "bin" / script, "start-foreground"]
    (FOLDER / name / "lib").mkdir(parents=True)
    for library in [*(HOME / "lib").iterdir(), *job_server_jar("flink").with_name("beam").iterdir()]:
        (FOLDER / name / "lib" / library.name).symlink_to(library)
    folder = "/tmp" if host else str(FOLDER / name)
    own = NO_HUB | dict.fromkeys(("FLINK_LOG_DIR", "FLINK_PID_DIR", "TMPDIR"), folder)
    own |= {"FLINK_LIB_DIR": f"{folder}/lib", "JVM_ARGS": f"-Djava.io.tmpdir={folder}"}
    with open(FOLDER / f"{name}.log", "w") as log:
        options = [word for setting in settings for word in ("-D", setting)]
        subprocess.Popen([*command, *options], stdout=log, stderr=log, env=os.environ | own)


def slots():
    with contextlib.suppress(OSError):
        return rest_call(f"{REST}/overview")["slots-total"]


def writers():
    (job,) = rest_call(f"{REST}/jobs/overview")["jobs"]
    (vertex,) = (v for v in rest_call(f"{REST}/jobs/{job['jid']}")["vertices"] if "Mask" in v["name"])
    return rest_call(f"{REST}/jobs/{job['jid']}/vertices/{vertex['id']}")["subtasks"]


def peers(host):
    lines = shell("ss --tcp --udp --numeric --no-header", host).splitlines()
    return {line.split()[5].rpartition(":")[0].strip("[]").removeprefix("::ffff:") for line in lines}


if __name__ == "__main__":
    make_network()
    hosts = {name: make_host(name) for name in ("one", "two", "store")}
    server = [*hosts["store"], sys.executable, "-P", "-m", "support.s3", ADDRESSES["store"]]
    endpoint = subprocess.Popen(server, stdout=subprocess.PIPE, text=True).stdout.readline().strip()
    os.environ.update(AWS_ENDPOINT_URL=endpoint, JAVA_TOOL_OPTIONS=QUICK_JAVA, TMPDIR=str(FOLDER))
    # Flink's REST API hands a job's files to its own blob server at localhost.
    start_flink("jobmanager.sh", "master", [], "jobmanager.bind-host=0.0.0.0")
    for name in ("one", "two"):
        own = [f"taskmanager.{setting}={name}" for setting in ("host", "bind-host", "resource-id")]
        start_flink("taskmanager.sh", name, hosts[name], *own)

    bucket, files = create_bucket(endpoint, "bucket"), corpus_files(count=4, documents=500)
    for name, text in files.items():
        storage.write_bytes(f"{bucket}/text/{name}", text)
    text, tokenizer = write_corpus(FOLDER, files)
    recipe = ["--tokenizer", tokenizer, "--objective=nsp", "--dupe-factor=3", "--num-shards=24"]
    summary_of(start_build(text, *recipe, "--output", FOLDER / "local", "--workers=1"))

    wait_for(lambda: slots() == 2)
    on_flink = ["--runner=FlinkRunner", "--flink_master=localhost:8081", "--environment_type=PROCESS"]
    build = start_build(f"{bucket}/text", *recipe, "--output", f"{bucket}/shards", *on_flink)
    wait_for(lambda: storage.list_files(f"{bucket}/shards/.maskmill-work/done"), process=build)
    shell("ip link set two down")
    assert not storage.stat(f"{bucket}/shards/manifest.json")
    assert {task["taskmanager-id"] for task in writers()} == {"one", "two"}
    for host in [(), *hosts.values()]:
        assert peers(host) <= {"127.0.0.1", *ADDRESSES.values()}, peers(host)
        assert [line.split()[0] for line in shell("ip route", host).splitlines()] == ["10.0.0.0/24"]

    summary_of(build)
    assert {task["taskmanager-id"] for task in writers()} == {"one"}
    assert_same_dataset(f"{bucket}/shards", FOLDER / "local")
    for name in ("one", "two"):  # a worker's temporary files have no names
        assert [path for path in (FOLDER / name).glob("*") if path.name.startswith(("maskmill", "tmp"))] == []
