"""Flink's own distribution as a cluster on loopback, set up as docs/flink.md says. No Docker.

    options=$(python deploy/flink/cluster.py start)
    maskmill build corpus/ --tokenizer bert-base-uncased --output shards $options
    python deploy/flink/cluster.py stop

It needs JDK 17 and Maven. The workers inherit this script's environment variables.
"""

import argparse
import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tarfile
import tempfile
import time
import urllib.request
from pathlib import Path
from typing import IO

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "maskmill"
VERSION = "1.20.3"
HOST = "127.0.0.1"
TASK_MANAGERS = 2
START_SECONDS = 240


def fetch_flink() -> Path:
    """Flink's makers publish it on PyPI in two parts: the jars, and the scripts with their configuration."""
    home = CACHE / f"flink-{VERSION}"
    if not home.exists():
        print(f"Fetching Flink {VERSION} with pip, once ...", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            pip = [sys.executable, "-m", "pip", "--quiet"]
            wheel = [
                "--python-version=3.11",
                "--only-binary=:all:",
                "--no-compile",
                f"apache-flink=={VERSION}",
            ]
            output_of(*pip, "install", "--no-deps", "--target", scratch, *wheel)
            output_of(*pip, "download", "--no-deps", "--dest", scratch, f"apache-flink-libraries=={VERSION}")
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(scratch, filter="data")
            new = next(Path(scratch).glob("*/deps"))
            for name in ("bin", "conf"):
                shutil.copytree(Path(scratch, "pyflink", name), new / name, dirs_exist_ok=True)
            if not home.exists():  # another start may have finished first
                new.rename(home)
    return home


def output_of(*command: str | Path) -> str:
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:  # it has said why
        sys.exit(1)
    return done.stdout.strip()


def fetch() -> tuple[str, Path]:
    """The job server's jar, and Flink."""
    return output_of(sys.executable, HERE.parent / "job_server/build.py", "flink"), fetch_flink()


def start(folder: Path, lock: IO[str], parallelism: int) -> None:
    jar, home = fetch()
    for name in ("conf", "lib", "logs", "tmp"):
        shutil.rmtree(folder / name, ignore_errors=True)
        (folder / name).mkdir()
    shutil.copytree(home / "conf", folder / "conf", dirs_exist_ok=True)
    for library in [*(home / "lib").iterdir(), *Path(jar).with_name("beam").iterdir()]:
        (folder / "lib" / library.name).symlink_to(library)

    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        rpc_port, rest_port = first.getsockname()[1], second.getsockname()[1]
    # The distribution's own configuration binds every server to localhost.
    with open(folder / "conf/config.yaml", "a") as config:
        config.write((HERE / "settings.yaml").read_text())
    shared = [f"jobmanager.rpc.port={rpc_port}", f"rest.port={rest_port}"]
    shared += ["heartbeat.interval=2s", "web.refresh-interval=200"]  # to show changes sooner

    def command(script: str, *settings: str) -> list[str | Path]:
        options = (word for setting in (*shared, *settings) for word in ("-D", setting))
        return ["bash", home / "bin" / script, "start-foreground", *options]

    commands = {"jobmanager": command("jobmanager.sh")}
    for name in (f"taskmanager-{number}" for number in range(TASK_MANAGERS)):
        own = [f"resource-id={name}", f"numberOfTaskSlots={parallelism}"]
        commands[name] = command("taskmanager.sh", *(f"taskmanager.{setting}" for setting in own))

    rest_url = f"http://{HOST}:{rest_port}"
    options = [
        "--runner=FlinkRunner",
        f"--flink_master={HOST}:{rest_port}",
        "--environment_type=PROCESS",
    ]
    processes: dict[str, subprocess.Popen[bytes]] = {}
    group = 0
    try:
        for name, arguments in commands.items():
            (folder / "tmp" / name).mkdir()
            with open(folder / "logs" / f"{name}.log", "wb") as log:
                processes[name] = subprocess.Popen(
                    arguments,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=folder,
                    env=environment(folder, name),
                    process_group=group,
                    pass_fds=[lock.fileno()],
                )
            group = group or processes[name].pid
            pids = {name: process.pid for name, process in processes.items()}
            state = {"group": group, "pids": pids, "rest_url": rest_url, "options": options}
            (folder / "cluster.json").write_text(json.dumps(state, indent=2))
        wait_until_ready(rest_url, processes, folder / "logs")
    except BaseException:
        if group:
            kill(group)
        raise
    print(f"Flink is up: REST API at {rest_url}, logs in {folder / 'logs'}", file=sys.stderr)
    print(*options)


def environment(folder: Path, name: str) -> dict[str, str]:
    """Each process has its own temporary folder. Paths are relative, as Flink's scripts can't take a space in one."""
    # The work is done in Python, so Java is tuned to start fast and stay small.
    java = f"-XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Djava.net.preferIPv4Stack=true -Djava.io.tmpdir=tmp/{name}"
    places = {
        "FLINK_CONF_DIR": "conf",
        "FLINK_LIB_DIR": "lib",
        "FLINK_LOG_DIR": "logs",
        "FLINK_PID_DIR": "tmp",
    }
    return {**os.environ, **places, "JVM_ARGS": java, "TMPDIR": str(folder / "tmp" / name)}


def is_ready(rest_url: str) -> bool:
    try:
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with without_proxy.open(f"{rest_url}/overview", timeout=5) as response:
            return bool(json.load(response)["taskmanagers"] == TASK_MANAGERS)
    except OSError:
        return False


def wait_until_ready(rest_url: str, processes: dict[str, subprocess.Popen[bytes]], logs: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not is_ready(rest_url):
        for name, process in processes.items():
            if process.poll() is not None:
                last_lines = (logs / f"{name}.log").read_text(errors="replace").splitlines()[-20:]
                sys.exit("\n".join([*last_lines, f"{name} failed to start; its log is in {logs}"]))
        if time.monotonic() > deadline:
            sys.exit(f"the cluster was not ready after {START_SECONDS} s; see the logs in {logs}")
        time.sleep(0.5)


def kill(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def is_running(lock: IO[str]) -> bool:
    """The cluster's processes inherit the lock, so it is free only once all of them have ended."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    (Path(lock.name).parent / "cluster.json").unlink(missing_ok=True)
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    actions = "options: print them again; fetch: only print Flink's folder"
    parser.add_argument("action", choices=["start", "options", "stop", "fetch"], help=actions)
    parser.add_argument("--folder", type=Path, default=CACHE / "cluster", help="for logs and temporary files")
    parser.add_argument(
        "--parallelism", type=int, default=2, help="the slots of each TaskManager (default: 2)"
    )
    arguments = parser.parse_args()
    if arguments.action == "fetch":
        return print(fetch()[1])
    if arguments.parallelism < 1:
        parser.error("--parallelism must be 1 or more")
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "cluster.lock").exists() and any(folder.iterdir()):
        sys.exit(f"{folder} holds other files: give --folder a new or empty folder")

    with open(folder / "cluster.lock", "a") as lock:
        if not is_running(lock):
            if arguments.action == "start":
                start(folder, lock, arguments.parallelism)
            elif arguments.action == "options":
                sys.exit(f"no cluster is running in {folder}: start one")
            return
        if arguments.action == "start" or not (folder / "cluster.json").exists():
            sys.exit(f"a cluster is already running or starting in {folder}")
        state = json.loads((folder / "cluster.json").read_text())
        if arguments.action == "options":
            print(*state["options"])
            return
        kill(state["group"])
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(folder / "tmp", ignore_errors=True)
        (folder / "cluster.json").unlink()


if __name__ == "__main__":
    main()
