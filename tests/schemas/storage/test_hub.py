import gzip
import json
import random
import re
import socket
import subprocess
import sys
import time

import pyarrow as pa
import pytest
from huggingface_hub import constants

from maskmill.schemas import Config, DataError, MaskmillError, UsageError, read_manifest, storage
from maskmill.schemas.storage import clients
from maskmill.schemas.storage import hub as hub_module
from maskmill.schemas.tally import Tally
from maskmill.transforms.read import find_files, plan_slices, read_slice
from maskmill.transforms.read.files import workload
from maskmill.transforms.read.streams import input_file, limits
from support.building import build_toy
from support.corpora import DOCUMENTS, WRITERS, as_parquet, read, refusal
from support.hub import DATASET, TOKEN, Hub
from support.serving import CUT, failing, in_a_thread
from support.toy import write_tokenizer

CONFIG = Config(tokenizer="unused")
ROOT = f"hf://datasets/{DATASET}"
FILES = {
    ".gitattributes": b"*.parquet filter=lfs",
    "README.md": b"# A dataset card",
    "data/en/test-0.parquet": WRITERS["parquet"](["test"]),
    "data/en/train-0.parquet": WRITERS["parquet"](DOCUMENTS),
    "data/en/train-1.arrow": WRITERS["arrow"](["arrow"]),
    "data/fr/train é#0.jsonl.gz": gzip.compress(WRITERS["jsonl"](["français"])),
    "notes.txt": WRITERS["txt"](["one", "two"]),
}


@pytest.fixture
def hub(monkeypatch):
    """The stand-in, with FILES on main. No other host can be reached."""
    others, look_up = [], socket.getaddrinfo

    def look_up_loopback(host, *arguments, **settings):
        if host != "127.0.0.1":
            others.append(host)
            raise socket.gaierror(f"the tests don't contact {host}")
        return look_up(host, *arguments, **settings)

    with in_a_thread(Hub()) as hub:
        hub.commit(FILES)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        monkeypatch.setattr(socket, "getaddrinfo", look_up_loopback)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_TOKEN", "hf_without_access")
        yield hub
    assert others == []


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("", ["test", *DOCUMENTS, "arrow", "français", "one", "two"]),
        ("/data/fr/", ["français"]),
        ("/notes.txt", ["one", "two"]),
        ("/*.txt", ["one", "two"]),
        ("/data/*/train*", [*DOCUMENTS, "arrow", "français"]),
        ("@main/**/t?st-*.parquet", ["test"]),
    ],
)
def test_files_folders_and_patterns_are_read(hub, path, expected):
    assert read(ROOT + path, slice_bytes=400).documents == expected


@pytest.mark.parametrize("revision", ["v1", "refs/convert/parquet", "refs%2Fconvert%2Fparquet", None])
def test_a_revision_is_read(hub, revision):
    commit = hub.commit({"data/a.txt": b"earlier"}, "v1")
    hub.commit({"data/a.txt": b"earlier"}, "refs/convert/parquet")
    for path in ("", "/data/a.txt", "/data/*.txt"):
        assert read(f"{ROOT}@{revision or commit}{path}").documents == ["earlier"]


def test_a_small_file_costs_one_download_and_no_call_to_the_api(hub, monkeypatch):
    hub.commit({f"data/{number:03}.parquet": WRITERS["parquet"]([f"{number}"]) for number in range(60)})
    slices = plan_slices(find_files([ROOT])[0], CONFIG, slice_bytes=100)
    clients._client.cache_clear()  # as in a worker
    hub.requests.clear()
    assert [batch.documents for part in slices for batch in read_slice(part, CONFIG, Tally())] == [
        [b"%d" % number] for number in range(60)
    ]
    assert (len(hub.requests), [path for path in hub.requests if "/api/" in path]) == (2 * 60, [])


def test_files_that_are_named_one_by_one_share_a_listing(hub, monkeypatch):
    monkeypatch.setattr("support.hub._PAGE", 1000)
    hub.commit({f"data/{number}.txt": b"a" for number in range(600)})
    assert len(find_files([f"{ROOT}/data/{number}.txt" for number in range(600)])[0]) == 600
    assert hub.used["api"] == 4


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "jsonl.gz"])
@pytest.mark.parametrize("count", [700, 3000, 9000])
def test_a_large_file_costs_a_request_for_each_32_mb_plus_three(hub, monkeypatch, suffix, count):
    """All sizes are a 256th of the real ones."""
    for owner, name in [
        (workload, "HUB_SLICE_BYTES"),
        (hub_module, "_WORTH_A_REQUEST"),
        (input_file, "_REMOTE_READ_BYTES"),
    ]:
        monkeypatch.setattr(owner, name, getattr(owner, name) >> 8)
    monkeypatch.setattr(hub_module, "_TAIL_BYTES", 100_000)
    monkeypatch.setattr(limits, "HEAD_BYTES", 4096)
    monkeypatch.setattr(limits, "CHUNK_BYTES", 1024)
    texts = [random.Random(number).randbytes(200).hex() for number in range(count)]
    if suffix == "parquet":
        data = as_parquet(
            pa.table({"n": range(count), "text": texts}), row_group_size=50, write_statistics=False
        )
    else:
        data = b"".join(json.dumps({"n": n, "text": text}).encode() + b"\n" for n, text in enumerate(texts))
    hub.commit({f"a.{suffix}": (data := gzip.compress(data) if suffix.endswith("gz") else data)})
    assert sorted(read(ROOT, slice_bytes=1000, workers=8, where="n >= 0").documents) == sorted(texts)
    assert len([path for path in hub.requests if "/api/" not in path]) <= 3 + len(data) / (32e6 / 256)


def test_a_build_gives_the_shards_of_a_local_copy(hub, tmp_path):
    texts = [f"ba da {'ka ' * number}." for number in range(40)]
    hub.commit({"train.parquet": WRITERS["parquet"](texts)})
    remote, local = (read_manifest(build_toy(tmp_path, corpus)) for corpus in (ROOT, texts))
    assert remote.fingerprint == local.fingerprint


def test_a_branch_is_read_at_the_commit_that_it_had_when_it_was_listed(hub, tmp_path):
    commit = hub.commit({"a.txt": b"first"})
    assert f"read from the hub at commit {commit}: {ROOT}" in read_manifest(build_toy(tmp_path, ROOT)).notes
    (piece,) = plan_slices(find_files([ROOT])[0], CONFIG, slice_bytes=1000)
    hub.commit({"a.txt": b"later", "b.txt": b"new"})
    assert [batch.documents for batch in read_slice(piece, CONFIG, Tally())] == [[b"first"]]
    assert read(ROOT).documents == ["later", "new"]


def test_a_partial_conversion_is_refused(hub):
    hub.commit({"en/partial-train/0.txt": b"a", "en/impartial-view/0.txt": b"b"}, "refs/convert/parquet")
    assert re.search(
        r"only the first 5 GB .*/en/partial-train\)", read(f"{ROOT}@refs/convert/parquet/en").doubts
    )


@pytest.mark.parametrize("call", ["listing", "download"])
def test_a_call_that_gets_no_answer_times_out_and_is_made_again(hub, monkeypatch, call):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.3)
    location = find_files([f"{ROOT}/notes.txt"])[0][0].location
    hub.requests.clear()
    hub.stalls.release()
    assert storage.read_bytes(location if call == "download" else f"{ROOT}/notes.txt") == FILES["notes.txt"]
    assert hub.requests[0] == hub.requests[1]


def test_a_refusal_by_the_download_server_is_not_blamed_on_the_login(hub, no_pauses):
    with failing(hub.url, "/cdn/", 403, times=5):
        assert read(f"{ROOT}/notes.txt").documents == ["one", "two"]
    with failing(hub.url, "/cdn/", 403), pytest.raises(MaskmillError, match="download server answered 403"):
        read(f"{ROOT}/notes.txt")


@pytest.mark.parametrize("access", ["private", "gated"])
def test_a_closed_dataset_asks_for_a_login_and_is_read_with_one(hub, access, monkeypatch):
    hub.access = access
    assert "hf auth login" in refusal(f"{ROOT}/notes.txt")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert read(f"{ROOT}/notes.txt").documents == ["one", "two"]


@pytest.mark.parametrize(
    ("location", "complaint"),
    [
        ("hf://datasets/someone/other", "no such dataset"),
        (f"{ROOT}@v9/data", "no such revision"),
        (f"{ROOT}/dtaa", "no such file or folder"),
        (f"{ROOT}/data/*.csv", "matches no files"),
        (f"hf://{DATASET}", "write hf://datasets/OWNER/NAME"),
        ("hf://datasets/wikitext", "write hf://datasets/OWNER/NAME"),
        ("hf://datasets/someone/*", "write hf://datasets/OWNER/NAME"),
    ],
)
def test_a_wrong_url_says_what_is_wrong(hub, location, complaint):
    with pytest.raises((DataError, UsageError), match=complaint):
        read(location)


@pytest.mark.parametrize("call", ["/revision/", "/tree/", "cursor=", "/resolve/", "/cdn/"])
def test_a_failed_request_is_retried_and_loses_no_file(hub, call):
    with failing(hub.url, call, 500 if "=" in call or "cdn" in call else 507, times=1):
        assert len(read(ROOT).documents) == 9


def test_a_rate_limit_is_waited_out(hub):
    start = time.monotonic()
    with failing(hub.url, "paths-info", 429, times=1):  # which asks for one second
        assert storage.stat(f"{ROOT}/notes.txt").size == 10
    assert time.monotonic() - start >= 1


def test_a_download_that_breaks_off_goes_on_at_the_same_byte(hub, monkeypatch):
    monkeypatch.setattr(hub_module, "_WORTH_A_REQUEST", 1000)
    monkeypatch.setattr(hub_module, "_TAIL_BYTES", 100)
    hub.commit({"a": (data := random.Random(0).randbytes(500_000))})
    with failing(hub.url, "/cdn/", CUT, times=2), storage.open_file(f"{ROOT}/a") as file:
        assert b"".join(iter(lambda: file.read(7000), b"")) == data
        for start in [*random.Random(0).sample(range(500_000), 30), 499_950, 499_800, 0]:
            assert file.read_at(150, start) == data[start : start + 150]


def test_a_mirror_that_ignores_ranges_gives_an_error_and_no_wrong_text(hub, monkeypatch):
    monkeypatch.setattr(hub_module, "_WORTH_A_REQUEST", 1)
    monkeypatch.setattr(hub_module, "_TAIL_BYTES", 1)
    hub.ignores_ranges = True
    with (
        storage.open_file(f"{ROOT}/notes.txt") as file,
        pytest.raises(OSError, match="ignores requests for a range"),
    ):
        file.read_at(3, 5)


def test_the_hub_is_refused_as_output(hub, tmp_path):
    from maskmill.pipeline import build

    (tmp_path / "a.txt").write_text("ba da.")
    with pytest.raises(UsageError, match="hf:// is read-only"):
        build(tmp_path / "a.txt", f"{ROOT}/shards", Config(tokenizer=write_tokenizer(tmp_path, "wordpiece")))
    for change in (storage.delete, storage.delete_folder, lambda path: storage.write_bytes(path, b"")):
        with pytest.raises(UsageError, match="hf:// is read-only"):
            change(f"{ROOT}/notes.txt")
    assert hub.requests == []


def test_huggingface_hub_is_imported_only_when_used():
    script = "import sys, maskmill.schemas.storage; print('huggingface_hub' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
