import os
import signal
import uuid

import pytest

# Cloud clients must find all that they need here, or they would ask a metadata address for it.
# Port 9 on loopback stands in until a fixture starts a server.
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_REGION="us-east-1",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
    HF_HUB_DISABLE_TELEMETRY="1",
)

# A shell starts a background job with Ctrl-C ignored, and the builds that tests interrupt would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def s3_endpoint():
    """The URL of an S3 server on loopback."""
    from support.s3 import s3_server

    with s3_server() as endpoint:
        yield endpoint


@pytest.fixture
def s3_bucket(s3_endpoint, monkeypatch):
    """The `s3://` URL of an empty bucket, which this process and its children can reach."""
    from support.s3 import create_bucket

    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    return create_bucket(s3_endpoint, f"test-{uuid.uuid4().hex[:12]}")
