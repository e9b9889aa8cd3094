import contextlib
import threading
import time
import types

import pytest

from maskmill.loader import ShardDataset
from maskmill.loader.order.schedule import Epoch, Holding
from maskmill.schemas import DataError, UsageError, storage
from support.notes import noted
from support.plain import Collator, Loader
from support.serving import failing
from support.synthetic import bag, rows_of, write_dataset


@pytest.fixture
def small(s3_bucket):
    return write_dataset(f"{s3_bucket}/data", [50, 14], [9])


@pytest.fixture
def wire(monkeypatch):
    """Records the range reads from the store, and lets `fault(location, offset, data)` stand in for each."""
    wire, open_file = (
        types.SimpleNamespace(reads=[], bytes=[], fault=lambda *read: read[-1]),
        storage.open_file,
    )

    @contextlib.contextmanager
    def watched(location):
        def read_at(length, offset):
            wire.reads.append((location, offset))
            wire.bytes.append(length)
            return wire.fault(location, offset, file.read_at(length, offset))

        with open_file(location) as file:
            yield types.SimpleNamespace(read_at=read_at)

    monkeypatch.setattr(storage, "open_file", watched)
    return wire


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("options", [{}, {"objective": "nsp"}, {"extra_column": True}], ids=str)
def test_a_store_gives_the_batches_and_the_state_of_a_local_copy(bucket, tmp_path, options):
    local = Loader(write_dataset(tmp_path / "data", [40, 9], **options).path, batch_size=7)
    remote = Loader(
        write_dataset(bucket, [40, 9], **options).path + "/", batch_size=7, cache_dir=tmp_path / "c"
    )
    assert rows_of(*remote, *remote) == rows_of(*local, *local)
    assert remote.state_dict() == local.state_dict()


def test_32_hosts_with_a_tenth_as_cache_fetch_at_most_one_and_a_half_datasets(s3_bucket, tmp_path, wire):
    dataset = write_dataset(s3_bucket, [1100, 500], batch_rows=16, max_seq_length=512, dupe_factor=4)
    size, rows = sum(shard.bytes for shard in dataset.manifest.shards), []
    for host in range(32):
        cache = {"cache_dir": tmp_path / str(host), "cache_bytes": size // 10}
        rows += rows_of(*Loader(s3_bucket, batch_size=5, rank=host, world_size=32, **cache))
    assert bag(rows) == bag(dataset.epoch(0))
    assert size < sum(wire.bytes) <= 1.5 * size


@pytest.mark.parametrize("cache_bytes", [0, 10_000])
def test_a_small_cache_stays_small_and_costs_few_more_reads(s3_bucket, tmp_path, wire, cache_bytes):
    dataset = write_dataset(s3_bucket, [640], batch_rows=16)
    rows = rows_of(*Loader(s3_bucket, cache_dir=tmp_path, cache_bytes=cache_bytes))
    assert bag(rows) == bag(dataset.epoch(0))
    assert size_of(tmp_path) <= cache_bytes
    assert sum(wire.bytes) < 1.5 * dataset.manifest.shards[0].bytes


def test_a_hosts_ranks_and_epochs_fetch_each_record_batch_once(small, tmp_path, wire):
    def run(rank):
        loader = Loader(small.path, batch_size=4, rank=rank, world_size=4, cache_dir=tmp_path)
        rows.extend(rows_of(*loader, *loader))

    rows, ranks = [], [threading.Thread(target=run, args=[rank]) for rank in range(4)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
    assert bag(rows) == bag(small.epoch(0) + small.epoch(1))
    assert len([offset for _, offset in wire.reads if offset]) == 7 + 2


def test_a_lanes_next_record_batch_is_fetched_before_it_is_needed(s3_bucket, tmp_path, wire):
    write_dataset(s3_bucket, [32 * 80], batch_rows=40, max_seq_length=8)  # 32 lanes of two record batches
    for _ in Loader(s3_bucket, batch_size=1, rank=0, world_size=32, cache_dir=tmp_path):
        deadline = time.monotonic() + 30  # the prefetched steps lie within the first
        while len([offset for _, offset in wire.reads if offset]) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        break


@pytest.mark.parametrize("fault", ["damaged", "short"])
def test_bytes_that_arrive_wrong_twice_are_fetched_again(small, tmp_path, wire, fault):
    def twice(location, offset, data):
        if wire.reads.count((location, offset)) > 2:
            return data
        return bytes(len(data)) if fault == "damaged" else data[:-1]

    wire.fault = twice
    assert bag(rows_of(*Loader(small.path, cache_dir=tmp_path))) == bag(small.epoch(0))


@pytest.mark.usefixtures("stand_ins")
def test_a_gcs_download_that_does_not_start_is_tried_again(gcs_endpoint, gcs_bucket, tmp_path):
    dataset = write_dataset(gcs_bucket, [64])
    with failing(gcs_endpoint, r"\.arrow.*alt=media", 401, times=2):  # as when a token has just expired
        assert bag(rows_of(*Loader(dataset.path, cache_dir=tmp_path))) == bag(dataset.epoch(0))


@pytest.mark.usefixtures("stand_ins", "no_pauses")
def test_an_outage_that_lasts_is_a_clear_error_and_the_epoch_can_go_on(s3_endpoint, small, tmp_path):
    loader = Loader(small.path, cache_dir=tmp_path)
    with failing(s3_endpoint, "", 503), pytest.raises(DataError, match=r"^s3://.*: the store is unavailable"):
        list(loader)
    assert bag(rows_of(*loader)) == bag(small.epoch(0))


@pytest.mark.usefixtures("stand_ins")
def test_a_break_does_not_wait_for_retries(s3_endpoint, s3_bucket, tmp_path, wire, monkeypatch):
    write_dataset(s3_bucket, [32 * 80], batch_rows=40, max_seq_length=8)
    options, paused = {"batch_size": 1, "rank": 0, "world_size": 32, "cache_bytes": 0}, threading.Event()
    with monkeypatch.context() as no_look_ahead:
        no_look_ahead.setattr(Epoch, "holding", lambda *_: Holding(reads_ahead=False))
        next(iter(Loader(s3_bucket, cache_dir=tmp_path, **options)))
    needed, start = wire.reads[-1][1], time.monotonic()
    monkeypatch.setattr("maskmill.schemas.storage.retrying._pause", lambda *_: paused.set() or 60)
    with failing(s3_endpoint, f"bytes=(?!0-|{needed}-)", 503):  # the record batch that is fetched ahead
        for _ in Loader(s3_bucket, cache_dir=tmp_path, **options):
            assert paused.wait(30)
            break
    assert time.monotonic() - start < 60


def test_a_missing_truncated_or_damaged_remote_dataset_is_a_clear_error(small, tmp_path):
    shard = f"{small.path}/train-00001.arrow"
    data = storage.read_bytes(shard)
    harms = {
        "is damaged": lambda: storage.write_bytes(shard, data[:-50] + b"\x55" * 50),
        "is truncated": lambda: storage.write_bytes(shard, data[:-50]),
        "is missing": lambda: storage.delete(shard),
        "unfinished": lambda: storage.delete(f"{small.path}/manifest.json"),
    }
    for complaint, harm in harms.items():
        harm()
        with pytest.raises(DataError, match=complaint):
            list(Loader(small.path, cache_dir=tmp_path))


@pytest.mark.usefixtures("stand_ins")
def test_reading_needs_no_permission_to_list(s3_endpoint, small, tmp_path):
    with failing(s3_endpoint, "list-type", 403):
        assert bag(rows_of(*Loader(small.path, cache_dir=tmp_path))) == bag(small.epoch(0))


def test_the_default_cache_is_private_and_an_impossible_one_is_refused(small, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    list(Loader(small.path))
    (folder,) = tmp_path.iterdir()
    assert (folder.stat().st_mode & 0o777, size_of(folder) > 0) == (0o700, True)
    (tmp_path / "file").touch()
    with pytest.raises(UsageError, match="give another cache_dir="):
        Loader(small.path, cache_dir=tmp_path / "file")


def test_shard_dataset_reads_remote_shards_and_notes_of_a_small_cache(small, tmp_path):
    with noted("raise cache_bytes"):
        dataset = ShardDataset(small.path, passes=1, cache_dir=tmp_path, cache_bytes=5000)
    assert rows_of(Collator(small.path)(list(dataset))) == small.epoch(0)
