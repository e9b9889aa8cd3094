"""The slices of a compressed file share one pass, and give the same documents whatever befalls it."""

import concurrent.futures
import errno
import fcntl
import gzip
import multiprocessing
from pathlib import Path

import pytest

from maskmill.pipeline import build
from maskmill.schemas import Config, DataError, MaskmillError, storage
from maskmill.schemas.tally import Tally, sum_tallies
from maskmill.transforms.read import find_files, plan_slices
from maskmill.transforms.read.files import relay, shares, workload
from maskmill.transforms.read.reader import read_slices
from maskmill.transforms.read.streams import limits
from maskmill.transforms.tokenize.pieces import DocumentTokenizer
from support.corpora import COMPRESSORS, as_jsonl, as_parquet, as_tar, as_zip
from support.toy import toy_documents, write_tokenizer

CONFIG = Config(tokenizer="unused")
TEXTS = [f"text {number}" for number in range(3000)]
MEMBERS = {
    **{f"{at}.jsonl": as_jsonl(TEXTS[at : at + 10]) for at in range(0, 1000, 10)},
    "large.jsonl": as_jsonl(TEXTS[1000:2000]),
    "large.parquet": as_parquet(TEXTS[2000:]),
    "README": "skipped",
}
CONTAINERS = {
    "gz": COMPRESSORS["gz"](as_jsonl(TEXTS)),
    "xz": COMPRESSORS["xz"](as_jsonl(TEXTS)),
    "tar": as_tar(MEMBERS),
    "tgz": COMPRESSORS["gz"](as_tar(MEMBERS)),
    "zip": as_zip(MEMBERS),
}


@pytest.fixture(autouse=True)
def passes(monkeypatch):
    """Makes all buffers tiny, and lists the slices that make a pass."""
    for module, name, value in [
        (limits, "STRIPE_BYTES", 500),
        (limits, "BATCH_BYTES", 100),
        (relay, "_BATCH_BYTES", 2000),
    ]:
        monkeypatch.setattr(module, name, value)
    made, deliveries = [], shares._deliveries

    def listed(source):
        made.append(source.slice)
        yield from deliveries(source)

    monkeypatch.setattr(shares, "_deliveries", listed)
    return made


def readers(path, folder):
    """A lazy reader for each of four slices, and their tallies."""
    slices = plan_slices(find_files([path])[0], CONFIG, slice_bytes=50, workers=4, has_relay=True)
    shared, tallies = relay.relay_for([slices], str(folder)), [Tally() for _ in range(4)]
    return [
        read_slices([one], CONFIG, tally, shared) for one, tally in zip(slices, tallies, strict=True)
    ], tallies


def texts_of(*batches):
    return sorted(text.decode() for some in batches for batch in some for text in batch.documents)


def at_once(readers):
    with concurrent.futures.ThreadPoolExecutor(len(readers)) as pool:
        return list(pool.map(list, readers))


@pytest.mark.parametrize("container", CONTAINERS)
def test_slices_that_run_at_once_make_one_pass(save, tmp_path, passes, container):
    path = save("a", CONTAINERS[container])
    lazy, tallies = readers(path, tmp_path)
    assert texts_of(*at_once(lazy)) == sorted(TEXTS)
    assert len(passes) == 1
    assert [file.name for file in tmp_path.glob("*/**/*") if file.suffix != ".started"] == ["lock"]
    whole = Tally()
    list(read_slices([passes[0].whole()], CONFIG, whole))
    assert sum_tallies(tallies) == whole


def test_a_file_on_s3_is_passed_over_once(s3_bucket, tmp_path, passes):
    storage.write_bytes(f"{s3_bucket}/a.gz", CONTAINERS["gz"])
    assert texts_of(*at_once(readers(f"{s3_bucket}/a.gz", tmp_path)[0])) == sorted(TEXTS)
    assert len(passes) == 1


@pytest.mark.parametrize(("room", "expected"), [(128, 1), (2, 4)])
def test_a_slice_that_starts_late_is_never_waited_for(save, tmp_path, monkeypatch, passes, room, expected):
    monkeypatch.setattr(relay, "_MOST_BATCHES", room)
    assert texts_of(*readers(save("a", CONTAINERS["gz"]), tmp_path)[0]) == sorted(TEXTS)
    assert len(passes) == expected


@pytest.mark.parametrize("container", ["gz", "tgz"])
@pytest.mark.parametrize("fault", ["falls silent", "fails"])
def test_a_slice_goes_on_from_where_its_sender_stopped(save, tmp_path, monkeypatch, passes, container, fault):
    path = save("a", CONTAINERS[container])
    expected = texts_of(readers(path, tmp_path)[0][1])
    monkeypatch.setattr(relay, "_PATIENCE_SECONDS", 0.05 if fault == "falls silent" else 1000)
    sender, receiver, *_ = readers(path, tmp_path)[0]
    for _ in range(6):
        next(sender)
    passes.clear()
    first = next(receiver)
    assert not passes
    if fault == "fails":
        sender.close()
    assert texts_of([first], receiver) == expected
    assert len(passes) == 1


@pytest.mark.parametrize(("owner", "name"), [(Path, "write_bytes"), (fcntl, "flock")])
def test_a_temporary_folder_that_fails_only_costs_more_passes(
    save, tmp_path, monkeypatch, passes, owner, name
):
    lazy, _ = readers(save("a", CONTAINERS["gz"]), tmp_path)

    def fail(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(owner, name, fail)
    assert texts_of(*at_once(lazy)) == sorted(TEXTS)
    assert len(passes) == 4


def test_every_slice_of_a_truncated_file_fails(save, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "HEAD_BYTES", 1000)
    for reader in readers(save("a", CONTAINERS["gz"][:-100]), tmp_path)[0]:
        with pytest.raises(DataError, match="truncated"):
            list(reader)


@pytest.mark.parametrize("workers", [3, 2])
def test_a_build_that_stops_amid_a_shared_file_resumes_with_any_workers(save, tmp_path, monkeypatch, workers):
    monkeypatch.setattr(workload, "_SMALLEST", 2000)
    data, config = (
        as_jsonl(toy_documents(200)),
        Config(tokenizer=write_tokenizer(tmp_path), max_seq_length=64),
    )
    expected = build(save("a.jsonl", data), tmp_path / "plain", config, workers=1)
    path, tokenize = save("b.jsonl.gz", gzip.compress(data)), DocumentTokenizer.tokenize
    calls = multiprocessing.get_context("fork").Value("i")  # shared with the workers

    def third_fails(*arguments, **options):
        with calls.get_lock():
            calls.value = count = calls.value + 1
        if count == 3:
            raise MaskmillError("stopped")
        return tokenize(*arguments, **options)

    monkeypatch.setattr(DocumentTokenizer, "tokenize", third_fails)
    with pytest.raises(MaskmillError, match="stopped"):
        build(path, tmp_path / "shared", config, workers=3)
    assert build(path, tmp_path / "shared", config, workers=workers).fingerprint == expected.fingerprint
