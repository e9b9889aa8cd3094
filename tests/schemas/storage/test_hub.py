import gzip
import socket
import subprocess
import sys
import time

import pytest
from huggingface_hub import constants

from maskmill.schemas import Config, DataError, UsageError, read_manifest, storage
from maskmill.schemas.tally import Tally
from maskmill.transforms.read import find_files, plan_slices, read_slice
from support.building import build_toy
from support.corpora import DOCUMENTS, WRITERS, read, refusal
from support.hub import DATASET, TOKEN, Hub
from support.serving import failing, in_a_thread
from support.toy import write_tokenizer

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


def test_the_files_of_a_commit_cost_no_api_calls_after_the_listing(hub):
    commit = hub.commit(FILES)
    assert len(read(f"{ROOT}@{commit}", slice_bytes=400).documents) == 9
    assert [path for path in hub.requests if "paths-info" in path] == []


def test_a_build_gives_the_shards_of_a_local_copy(hub, tmp_path):
    texts = [f"ba da {'ka ' * number}." for number in range(40)]
    hub.commit({"train.parquet": WRITERS["parquet"](texts)})
    remote, local = (read_manifest(build_toy(tmp_path, corpus)) for corpus in (ROOT, texts))
    assert remote.fingerprint == local.fingerprint


def test_a_new_commit_is_noticed_even_if_the_size_stays(hub):
    config = Config(tokenizer="unused")
    hub.commit({"a.txt": b"first"})
    (piece,) = plan_slices(find_files([ROOT])[0], config, slice_bytes=1000)
    hub.commit({"a.txt": b"later"})
    with pytest.raises(DataError, match="changed while"):
        list(read_slice(piece, config, Tally()))
    hub.commit({"a.txt": b"later", "b.txt": b"new"})
    assert read(ROOT).documents == ["later", "new"]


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


@pytest.mark.parametrize("call", [f"{DATASET} ", "/tree/", "cursor=", "paths-info", "/cdn/"])
def test_a_failed_request_is_retried_and_loses_no_file(hub, call):
    with failing(hub.url, call, 500 if "=" in call or "cdn" in call else 507, times=1):
        assert len(read(ROOT).documents) == 9


def test_a_rate_limit_is_waited_out(hub):
    start = time.monotonic()
    with failing(hub.url, "paths-info", 429, times=1):  # which asks for one second
        assert storage.stat(f"{ROOT}/notes.txt").size == 10
    assert time.monotonic() - start >= 1


def test_a_mirror_that_ignores_ranges_gives_an_error_and_no_wrong_text(hub):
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
