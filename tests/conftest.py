import os
import signal
import uuid

import pytest

from maskmill.pipeline.runners import launcher
from support import other_servers
from support.s3 import create_bucket
from support.serving import in_a_process

pytest_plugins = ["support.quick"]

# Cloud clients must find all that they need here, or they would ask a metadata address for it.
# Port 9 on loopback stands in until a fixture starts a server.
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_REGION="us-east-1",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_ENDPOINT_URL_S3="",
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    HF_HUB_DISABLE_TELEMETRY="1",
)

# A shell starts a background job with Ctrl-C ignored, and the builds that tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _forked_workers():
    """As in the command, where several workers then start a second sooner than from a user's program."""
    launcher.may_fork = True


# SEAWEEDFS and FAKE_GCS_SERVER name programs that take the stand-ins' place (support/other_servers.py).
@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    """The URL of an S3 server on loopback."""
    if program := os.environ.get("SEAWEEDFS"):
        server = other_servers.seaweedfs(program, tmp_path_factory.mktemp("seaweedfs"))
    else:
        pytest.importorskip("moto")
        server = in_a_process("support.s3")
    with server as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def gcs_endpoint():
    """The URL of a GCS server on loopback."""
    program = os.environ.get("FAKE_GCS_SERVER")
    with other_servers.fake_gcs_server(program) if program else in_a_process("support.gcs") as endpoint:
        yield endpoint


@pytest.fixture
def s3_bucket(s3_endpoint, monkeypatch):
    """The `s3://` URL of an empty bucket, which this process and its children can reach."""
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    return create_bucket(s3_endpoint, f"test-{uuid.uuid4().hex[:12]}")


@pytest.fixture
def gcs_bucket(gcs_endpoint, monkeypatch):
    """The same on `gs://`."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_endpoint)
    name = f"test-{uuid.uuid4().hex[:12]}"
    if os.environ.get("FAKE_GCS_SERVER"):
        other_servers.create_gcs_bucket(gcs_endpoint, name)
    return f"gs://{name}"


@pytest.fixture(params=["s3", "gcs"])
def bucket(request):
    return request.getfixturevalue(f"{request.param}_bucket")


@pytest.fixture
def stand_ins():
    """For a test of what only our stand-ins do, such as planned failures."""
    if os.environ.get("SEAWEEDFS") or os.environ.get("FAKE_GCS_SERVER"):
        pytest.skip("needs the stand-ins")


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("maskmill.schemas.storage.retrying._PAUSES", (0,) * 9)
