"""S3 and GCS servers that others wrote, started on loopback and without telemetry.

To run the storage tests against them instead of the stand-ins:

    micromamba create -y -p ./servers -c conda-forge seaweedfs
    GOBIN=$PWD/servers/bin go install github.com/fsouza/fake-gcs-server@v1.56.1
    SEAWEEDFS=$PWD/servers/bin/weed FAKE_GCS_SERVER=$PWD/servers/bin/fake-gcs-server \\
        pytest tests/schemas/storage/test_storage.py tests/loader/reading/test_remote.py

That skips the cases that need a planned failure or a redirect, and `Content-Encoding: gzip`: fake-gcs-server 1.56.1
decompresses such an object even with `Cache-Control: no-transform`, and omits the header that says so.
"""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request

HOST = "127.0.0.1"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def seaweedfs(program, folder):
    keys = {"accessKey": os.environ["AWS_ACCESS_KEY_ID"], "secretKey": os.environ["AWS_SECRET_ACCESS_KEY"]}
    identity = {"name": "tests", "credentials": [keys], "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    command = [
        program,
        "server",
        f"-dir={folder}",
        f"-ip={HOST}",
        f"-ip.bind={HOST}",
        "-master.telemetry=false",
    ]
    command += ["-s3", f"-s3.config={folder}/s3.json", "-s3.port.iceberg=0"]
    command += ["-volume.max=1000", "-master.volumeSizeLimitMB=64"]  # each bucket takes volumes of its own
    return _running(
        [*command, *(f"-{name}={port}" for name, port in ports.items())], ports["s3.port"], folder
    )


def fake_gcs_server(program):
    (port,) = _free_ports(1)
    command = [program, "-scheme=http", "-backend=memory", f"-host={HOST}", f"-port={port}"]
    return _running([*command, f"-public-host={HOST}:{port}", f"-external-url=http://{HOST}:{port}"], port)


def create_gcs_bucket(endpoint, name):
    body, headers = json.dumps({"name": name}).encode(), {"Content-Type": "application/json"}
    _DIRECT.open(urllib.request.Request(f"{endpoint}/storage/v1/b", body, headers)).close()


def _free_ports(count):
    with contextlib.ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


@contextlib.contextmanager
def _running(command, port, folder=None):
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as server:
        try:
            deadline = time.monotonic() + 120
            while not _listens(port):
                assert server.poll() is None, f"{command[0]} ended at its start"
                assert time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.1)
            yield f"http://{HOST}:{port}"
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
