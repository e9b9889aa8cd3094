"""Spark's own distribution as a standalone cluster on loopback: a master and one worker with two cores."""

import contextlib
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from support.cluster_jobs import NO_HUB, QUICK_JAVA, free_port, hiding, wait_for

VERSION = "3.5.5"  # as in deploy/job_server/pom.xml


def spark_home(cache):
    """Spark's makers publish it on PyPI, inside pyspark."""
    if not (home := cache / f"spark-{VERSION}").exists():
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            download = ["pip", "download", "--quiet", "--no-deps", "--dest", scratch, f"pyspark=={VERSION}"]
            subprocess.run([sys.executable, "-m", *download], check=True)
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(scratch, filter="data")
            next(Path(scratch).glob("*/deps")).rename(home)
    return home


@contextlib.contextmanager
def spark_cluster(folder, cache, hidden):
    """Yields the master's URL and the cluster's process group. It can't see the folder `hidden`."""
    home, port, group, processes = spark_home(cache), free_port(), 0, []
    url, log = f"spark://127.0.0.1:{port}", folder / "cluster.log"
    own = {"SPARK_HOME": home, "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_DIRS": folder, "TMPDIR": folder}
    own |= {"SPARK_SCALA_VERSION": "2.12", "JAVA_TOOL_OPTIONS": QUICK_JAVA}
    daemons = {
        "master.Master": [f"--port={port}"],
        "worker.Worker": ["--cores=2", "--memory=2g", f"--work-dir={folder}", url],
    }
    try:
        for name, arguments in daemons.items():
            words = " ".join(["--host=127.0.0.1", "--webui-port=0", *arguments]).replace("=", " ").split()
            command = [
                *hiding(hidden),
                "bash",
                home / "bin/spark-class",
                f"org.apache.spark.deploy.{name}",
                *words,
            ]
            with log.open("a") as output:
                environment = os.environ | NO_HUB | {name: str(value) for name, value in own.items()}
                settings = {"stdout": output, "stderr": output, "env": environment, "process_group": group}
                processes.append(subprocess.Popen(command, cwd=folder, **settings))
            group = group or processes[0].pid
        wait_for(lambda: "Successfully registered with master" in log.read_text(), process=processes[-1])
        yield url, group
    finally:
        if group:
            os.killpg(group, signal.SIGKILL)
        for process in processes:
            process.wait()
