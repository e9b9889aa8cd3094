"""The client for each kind of URL, and what its errors mean."""

import atexit
import datetime
import errno
import functools
import os
import re
from typing import NamedTuple
from urllib.parse import urlsplit

from pyarrow import fs

from maskmill.schemas.errors import UsageError
from maskmill.schemas.storage import hub
from maskmill.schemas.storage.retrying import BadRequestError, BusyError

# The clients retry only briefly, and `retrying` does the waiting. For S3 that still saves a long upload or
# listing from one failed request. AWS's "standard" strategy has a quota of retries that PyArrow never refills.
_S3_RETRIES = 2
_GCS_RETRY_LIMIT = datetime.timedelta(seconds=1)

# PyArrow gives most statuses only in the text of the error.
_MISSING = re.compile(r"AWS Error (NO_SUCH_KEY|RESOURCE_NOT_FOUND)")
_DENIED = re.compile(
    r"AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY_ID|SIGNATURE_DOES_NOT_MATCH|UNKNOWN \(HTTP status 403)"
)
_BUSY = re.compile(
    r"AWS Error (SLOW_DOWN|THROTTLING|SERVICE_UNAVAILABLE|INTERNAL_FAILURE|UNKNOWN \(HTTP status (429|5))"
    r"|Status\((UNAVAILABLE|INTERNAL|RESOURCE_EXHAUSTED)(?!.*(?i:curl|oauth))"  # those two got no answer
)
# A code from 128 on is an error of S3's own that PyArrow has no name for.
_REFUSED = re.compile(
    r"AWS Error (\[code 1[3-9]\d\]|UNKNOWN \(HTTP status (411|501))"
    r"|Invalid(Request|Argument|ObjectState)|INVALID_(OBJ|REQ)"
)
_MAYBE_ARCHIVED = re.compile(r"AWS Error (ACCESS_DENIED|\[code 136\]|INVALID_OBJ)")
_MAYBE_WRONG_REGION = re.compile(r"HTTP status (301|400)|bucket is located in")
_RIGHT_REGION = re.compile(r"bucket is located in '([\w-]+)'")


class Store(NamedTuple):
    scheme: str
    bucket: str
    endpoint: str | None


_regions: dict[Store, str] = {}


def store_of(location: str) -> Store:
    scheme, path = location.split("://", 1)
    if scheme == "s3":
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    elif scheme == "gs":
        endpoint = os.environ.get("STORAGE_EMULATOR_HOST")
    elif scheme == "hf":
        endpoint = hub.endpoint_for(location)
    else:
        raise UsageError(f"{location}: {scheme}:// is not supported; use a local path, s3://, gs:// or hf://")
    return Store(scheme, path.split("/")[0], endpoint)


def client_for(store: Store) -> fs.FileSystem:
    region = _regions.get(store) or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return _client(store, region, os.getpid())


@functools.cache  # by process too, because a client's connections don't survive a fork
def _client(store: Store, region: str | None, _process: int) -> fs.FileSystem:
    if store.scheme == "hf":
        return hub.HubFileSystem(str(store.endpoint))
    if store.scheme == "s3":
        return fs.S3FileSystem(
            endpoint_override=store.endpoint,
            region=region or ("us-east-1" if store.endpoint else None),
            retry_strategy=fs.AwsDefaultS3RetryStrategy(_S3_RETRIES),
            # A small file is one request. PyArrow can't abort an upload in parts, so a store that refuses our
            # writes must show that before the first shard.
            allow_delayed_open=True,
        )
    if not store.endpoint:
        return fs.GcsFileSystem(retry_time_limit=_GCS_RETRY_LIMIT)
    url = urlsplit(store.endpoint if "://" in store.endpoint else f"http://{store.endpoint}")
    return fs.GcsFileSystem(
        anonymous=True, scheme=url.scheme, endpoint_override=url.netloc, retry_time_limit=_GCS_RETRY_LIMIT
    )


# Runs before PyArrow's exit handler, which can hang while an S3 client is alive (apache/arrow#50188).
atexit.register(_client.cache_clear)


def diagnose(store: Store, error: Exception) -> OSError:
    """The client's error as an OSError whose number or class says if another attempt can succeed."""
    if store.scheme == "hf":
        return hub.diagnose(error)
    cause = " ".join(str(getattr(error, "strerror", None) or error).split())
    # PyArrow puts the answer to a refused download into the file's buffer, and mostly keeps only its status.
    is_download = "during GetObject" in cause
    if is_download and _MAYBE_ARCHIVED.search(cause):
        return OSError(errno.EACCES, f"{cause.rstrip(':')}; an object in Glacier must be restored first")
    if _REFUSED.search(cause):
        remedy = "; an older Ceph or MinIO needs AWS_REQUEST_CHECKSUM_CALCULATION=when_required"
        return OSError(errno.EINVAL, cause + remedy * bool(re.search("PutObject|Upload", cause)))
    if store.scheme == "s3" and _MAYBE_WRONG_REGION.search(cause):
        _learn_region(store)
        if is_download and "HTTP status 400" in cause:
            return BadRequestError(cause)
    if _BUSY.search(cause):
        return BusyError(cause)
    if _MISSING.search(cause):
        return OSError(errno.ENOENT, cause)
    if _DENIED.search(cause):
        return OSError(errno.EACCES, cause)
    if isinstance(error, ValueError) or "AWS Error NO_SUCH_BUCKET" in cause:
        return OSError(errno.EINVAL, cause)
    if isinstance(error, OSError) and error.errno and "Status(UNAUTHENTICATED" not in cause:  # tokens renew
        return OSError(error.errno, cause)
    return OSError(cause)


def _learn_region(store: Store) -> None:
    """PyArrow doesn't follow S3's redirect to a bucket's region, but names that region when asked for the bucket."""
    try:
        client_for(store).get_file_info(store.bucket)
    except OSError as error:
        if found := _RIGHT_REGION.search(str(error)):
            _regions[store] = found[1]
