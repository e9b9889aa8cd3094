import gzip
import random
import re
import shutil
import subprocess
import sys
import threading
import urllib.request
import uuid
from pathlib import Path

import pytest

from maskmill.pipeline import build
from maskmill.schemas import Config, DataError, UsageError, storage
from maskmill.schemas.errors import MaskmillError
from maskmill.schemas.storage import clients
from support.corpora import DOCUMENTS, WRITERS, read
from support.s3 import OTHER_REGION, REFUSALS, create_bucket
from support.serving import CUT, failing
from support.toy import write_tokenizer

LINES = [f"line {number} of the corpus" for number in range(5000)]
NOISE = random.Random(0).randbytes(600_000)


@pytest.fixture
def endpoint(request, bucket, stand_ins):
    return request.getfixturevalue("s3_endpoint" if bucket.startswith("s3") else "gcs_endpoint")


@pytest.fixture
def upload_gzipped(gcs_bucket, stand_ins):
    """Uploads as `gsutil cp -z` does."""

    def upload(name, data, **headers):
        system, path = clients.client_for(clients.store_of(gcs_bucket)), f"{gcs_bucket[5:]}/{name}"
        with system.open_output_stream(
            path, None, metadata={"Content-Encoding": "gzip", **headers}
        ) as stream:
            stream.write(gzip.compress(data))
        return f"gs://{path}"

    return upload


def listed(folder):
    return {entry.location.removeprefix(f"{folder}/"): entry.size for entry in storage.list_files(folder)}


def test_files_are_written_listed_read_and_deleted(bucket):
    files = {"a/empty": b"", "a/b/ü +%20#.gz": b"not gzip", "a/noise": NOISE, "ab": b"beside"}
    for name, data in files.items():
        storage.write_bytes(f"{bucket}/{name}", data)
    assert listed(bucket) == {name: len(data) for name, data in files.items()}
    for name, data in files.items():
        with storage.open_file(f"{bucket}/{name}") as file:
            assert file.read() == storage.read_bytes(f"{bucket}/{name}") == data
    assert (storage.stat(f"{bucket}/a").is_folder, storage.stat(f"{bucket}/ab").size) == (True, 6)
    for _ in range(2):
        storage.delete_folder(f"{bucket}/a")
        storage.delete(f"{bucket}/a/noise")
    assert (listed(bucket), storage.stat(f"{bucket}/a/noise")) == ({"ab": 6}, None)
    for call in (storage.read_bytes, storage.open_file):
        with pytest.raises(FileNotFoundError):
            call(f"{bucket}/missing")


def test_a_file_can_be_read_at_and_past_its_end(bucket):
    storage.write_bytes(f"{bucket}/digits", b"0123456789")
    with storage.open_file(f"{bucket}/digits") as file:
        assert (file.seek(0, 2), file.read(4), file.size()) == (10, b"", 10)
        assert [file.read_at(4, offset) for offset in (8, 0, 10, 99)] == [b"89", b"0123", b"", b""]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "arrow", "feather"])
def test_formats_read_as_they_do_locally(bucket, suffix):
    storage.write_bytes(f"{bucket}/in/data.{suffix}", WRITERS[suffix](DOCUMENTS * 3))
    assert read(f"{bucket}/in", slice_bytes=600).documents == DOCUMENTS * 3


def test_a_pattern_at_the_top_of_a_bucket_needs_no_role_on_the_bucket(gcs_bucket):
    storage.write_bytes(f"{gcs_bucket}/a.jsonl", WRITERS["jsonl"](DOCUMENTS))
    assert read(f"{gcs_bucket}/*.jsonl").documents == read(gcs_bucket).documents == DOCUMENTS
    with pytest.raises(UsageError, match="check the path"):
        read("gs://no-such-bucket/*.jsonl")


@pytest.mark.parametrize("suffix", ["txt", "jsonl", "parquet"])
@pytest.mark.parametrize("slice_bytes", [4000, 1 << 30])
def test_an_object_that_gcs_decompresses_is_read_whole(upload_gzipped, suffix, slice_bytes):
    lines = LINES[:300] if suffix == "parquet" else LINES
    location = upload_gzipped(f"data.{suffix}", WRITERS[suffix](lines))
    assert read(location, slice_bytes=slice_bytes).documents == lines


def test_a_gzip_file_that_was_uploaded_with_gzip_encoding_is_read(upload_gzipped):
    assert read(upload_gzipped("a.txt.gz", gzip.compress(WRITERS["txt"](LINES)))).documents == LINES


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_that_gcs_decompresses_is_read(upload_gzipped, tmp_path, kind):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.jsonl").write_bytes(WRITERS["jsonl"](LINES))
    archive = Path(shutil.make_archive(tmp_path / "a", kind, tmp_path / "in"))
    assert read(upload_gzipped(archive.name, archive.read_bytes()), slice_bytes=4000).documents == LINES


def test_an_object_that_gcs_decompresses_has_the_limit_of_an_archive(upload_gzipped, monkeypatch):
    monkeypatch.setattr("maskmill.transforms.read.streams.limits.MAX_EXPANDED_BYTES", 1000)
    with pytest.raises(DataError, match="expands over 200 times"):
        read(upload_gzipped("a.txt", b"again\n\n" * 300_000))


def test_an_object_that_gcs_sends_as_stored_is_read_as_gzip(upload_gzipped):
    location = upload_gzipped("a.txt", WRITERS["txt"](LINES), **{"Cache-Control": "no-transform"})
    assert read(location).documents == LINES


def test_an_object_that_gcs_decompresses_has_all_its_bytes_and_no_random_access(upload_gzipped):
    location = upload_gzipped("tokenizer.json", b"text " * 1000)
    assert storage.read_bytes(location) == b"text " * 1000
    with pytest.raises(DataError, match="Content-Encoding: gzip"):
        storage.open_file(location)


def test_a_decompressed_download_goes_on_after_a_failure(gcs_endpoint, upload_gzipped):
    location = upload_gzipped("a", NOISE)
    with failing(gcs_endpoint, "alt=media", CUT, times=1):
        chunks = storage.read_chunks(location, 100_000)
        first = next(chunks)
    with failing(gcs_endpoint, "alt=media", 401, times=1):  # so PyArrow can't resume it
        assert first + b"".join(chunks) == NOISE


@pytest.mark.usefixtures("stand_ins")
@pytest.mark.parametrize("first", ["write", "list", "read"])
def test_a_bucket_in_another_region_is_found(s3_endpoint, monkeypatch, first):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_endpoint)
    bucket = create_bucket(s3_endpoint, f"test-{uuid.uuid4().hex[:8]}-{OTHER_REGION}", OTHER_REGION)
    with monkeypatch.context() as there:
        if first != "write":
            there.setenv("AWS_REGION", OTHER_REGION)
        storage.write_bytes(f"{bucket}/a", b"text")
    assert first == "read" or listed(bucket) == {"a": 4}
    assert storage.read_bytes(f"{bucket}/a") == b"text"


@pytest.mark.usefixtures("stand_ins", "no_pauses")
@pytest.mark.parametrize(
    "call",
    ["^HEAD", "list-type", r"^GET.*\.parquet", r"^GET.*\.txt", r"\?uploads|^PUT", "partNumber=2", "^DELETE"],
)
def test_each_kind_of_s3_request_survives_a_run_of_503s(s3_endpoint, s3_bucket, call):
    noise = NOISE * (20 if "part" in call else 1)
    for suffix in ("parquet", "txt"):
        storage.write_bytes(f"{s3_bucket}/in/data.{suffix}", WRITERS[suffix](DOCUMENTS))
    with failing(s3_endpoint, call, 503, times=7):
        assert read(f"{s3_bucket}/in").documents == DOCUMENTS * 2
        storage.write_bytes(f"{s3_bucket}/out", noise)
        assert storage.read_bytes(f"{s3_bucket}/out") == noise
        storage.delete(f"{s3_bucket}/out")
    assert storage.stat(f"{s3_bucket}/out") is None


@pytest.mark.usefixtures("stand_ins", "no_pauses")
@pytest.mark.parametrize(
    ("call", "status"),
    [
        ("alt=media", 401),
        ("bytes=", 401),
        ("alt=media", CUT),
        ("prefix=", 401),
        ("^PUT", 401),
        ("^DELETE", 401),
    ],
)
def test_each_kind_of_gcs_request_survives_failures(gcs_endpoint, gcs_bucket, call, status):
    storage.write_bytes(f"{gcs_bucket}/in/data.arrow", WRITERS["arrow"](DOCUMENTS))
    with failing(gcs_endpoint, call, status, times=3):
        assert read(f"{gcs_bucket}/in/*.arrow").documents == DOCUMENTS
        storage.write_bytes(f"{gcs_bucket}/out", NOISE)
        assert storage.read_bytes(f"{gcs_bucket}/out") == NOISE
        storage.delete(f"{gcs_bucket}/out")
    assert storage.stat(f"{gcs_bucket}/out") is None


@pytest.mark.usefixtures("stand_ins")
def test_every_status_from_gcs_is_an_oserror(gcs_endpoint, gcs_bucket):
    with failing(gcs_endpoint, "", 400), pytest.raises(OSError, match="a planned failure"):
        storage.stat(f"{gcs_bucket}/a")


@pytest.mark.usefixtures("stand_ins", "no_pauses")
def test_a_failed_listing_does_not_hide_a_gcs_folder(gcs_endpoint, gcs_bucket):
    storage.write_bytes(f"{gcs_bucket}/in/a", b"text")
    with failing(gcs_endpoint, "prefix=", 401, times=2):
        assert storage.stat(f"{gcs_bucket}/in").is_folder
    with failing(gcs_endpoint, "prefix=", 403):
        assert storage.stat(f"{gcs_bucket}/missing") is None


def test_an_outage_is_not_blamed_on_access_or_on_the_file(endpoint, bucket, monkeypatch):
    monkeypatch.setattr("maskmill.schemas.storage.retrying._PAUSES", (0,))
    storage.write_bytes(f"{bucket}/data.parquet", WRITERS["parquet"](LINES * 20, row_group_size=50_000))
    with failing(endpoint, r"bytes=[1-9]", 503), pytest.raises(MaskmillError) as caught:
        read(f"{bucket}/data.parquet")
    assert re.fullmatch(
        rf"{bucket}/data.parquet: the store is unavailable.*; try again later", str(caught.value)
    )


def test_a_failed_upload_publishes_nothing(endpoint, bucket, monkeypatch):
    monkeypatch.setattr("maskmill.schemas.storage.retrying._PAUSES", (0,))
    storage.write_bytes(f"{bucket}/a", b"old")
    with failing(endpoint, "partNumber=1|upload_id", 500), pytest.raises(MaskmillError, match="unavailable"):
        storage.write_bytes(f"{bucket}/a", NOISE * 20)
    assert storage.read_bytes(f"{bucket}/a") == b"old"


def test_a_refusal_is_not_retried(endpoint, bucket):
    storage.write_bytes(f"{bucket}/a", b"text")
    for call in (storage.stat, storage.open_file, storage.read_bytes, storage.list_files):
        with failing(endpoint, "", 403, times=1), pytest.raises(PermissionError):
            call(f"{bucket}/a")


@pytest.mark.usefixtures("stand_ins", "no_pauses")
def test_a_refused_gcs_download_gives_its_reason(gcs_endpoint, gcs_bucket):
    storage.write_bytes(f"{gcs_bucket}/a", b"text")
    with failing(gcs_endpoint, "alt=media", 403), pytest.raises(PermissionError, match="a planned failure"):
        storage.open_file(f"{gcs_bucket}/a").read()


def test_a_store_that_has_never_answered_fails_soon(monkeypatch):
    pauses = []
    monkeypatch.setattr(
        "maskmill.schemas.storage.retrying._pause", lambda attempts, _: pauses.append(attempts) or 0
    )
    with pytest.raises(OSError, match="NETWORK_CONNECTION"):
        storage.stat("s3://nobody-listens/a")  # at the closed port of conftest.py
    assert pauses == [1, 2, 3]


@pytest.mark.usefixtures("stand_ins")
def test_a_stop_ends_the_wait_to_retry(s3_endpoint, s3_bucket):
    from maskmill.schemas.storage.retrying import retries_until

    stop = threading.Event()
    stop.set()
    with (
        failing(s3_endpoint, "", 503),
        retries_until(stop),
        pytest.raises(MaskmillError, match="unavailable"),
    ):
        storage.stat(f"{s3_bucket}/a")


def test_no_s3_client_outlives_pyarrows_exit_handler(s3_bucket):
    script = f"""
import atexit, weakref, pyarrow.fs
atexit.register(lambda: print("alive" if client() else "gone"))  # runs just before PyArrow's
from maskmill.schemas import storage
client = weakref.ref(storage.clients.client_for(storage.clients.store_of("{s3_bucket}")))
storage.read_bytes("{s3_bucket}/missing")  # its traceback stays until the end
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120)
    assert (done.stdout, "FileNotFoundError" in done.stderr) == ("gone\n", True)


@pytest.mark.parametrize("code", REFUSALS)
def test_a_refusal_fails_at_once_with_its_cause_and_leaves_no_upload_open(
    s3_endpoint, s3_bucket, stand_ins, code, tmp_path
):
    # PyArrow reads the error into the file's buffer, so the file must be the longer one.
    storage.write_bytes(f"{s3_bucket}/a.txt", b"ba ko " * 200)
    status = REFUSALS[code]
    attempts = {400: 2, 501: 3}.get(status, 1)  # PyArrow's own client may repeat a 501 twice
    with (
        failing(s3_endpoint, r"^GET.*a\.txt", code, times=attempts),
        pytest.raises(OSError, match="Glacier" if status == 403 else f"status {status}|planned failure"),
    ):
        storage.read_bytes(f"{s3_bucket}/a.txt")
    with (
        failing(s3_endpoint, "^PUT", code, times=1),
        pytest.raises(MaskmillError, match=r"planned failure.*CHECKSUM_CALC"),
    ):
        build(f"{s3_bucket}/a.txt", f"{s3_bucket}/out", Config(tokenizer=write_tokenizer(tmp_path)))
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{s3_endpoint}/{s3_bucket[5:]}?uploads") as response:
        assert b"<UploadId>" not in response.read()
