import hashlib
import json
import subprocess
import sys
import tracemalloc
import types

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maskmill.loader.order.schedule import Epoch
from maskmill.schemas import Config, UsageError
from support.plain import Loader
from support.synthetic import bag, rows_of, write_dataset


def epoch_of(sizes, batch_rows, *, seed, epoch):
    """The order of shards that exist only as sizes."""
    split = types.SimpleNamespace(
        shards=[types.SimpleNamespace(dupe_rows=(size,), batch_rows=batch_rows) for size in sizes],
        manifest=types.SimpleNamespace(config=Config(tokenizer="none")),
        dupe_and_mask=lambda _: (0, 0),
    )
    return Epoch(split, seed=seed, epoch=epoch)


def stored_rows(order, first, batch_size, rank=0, world_size=1):
    """A step's rows as shard, record batch and row."""
    step = order.step(first, batch_size=batch_size, rank=rank, world_size=world_size)
    runs = map(order.stretch_at, step.lanes.tolist(), step.depths.tolist())
    return [
        (*run.shuffled.batch_at(run.place), int(run.shuffled.rows_at(run.place)[run.start])) for run in runs
    ]


@pytest.mark.parametrize("name", ["mlm", "nsp"])
@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 7), (2, 8), (3, 5), (7, 2), (8, 3), (40, 1)])
def test_each_step_takes_the_next_stretch_of_one_order(name, world_size, batch_size, request):
    path = request.getfixturevalue(name).path
    order = rows_of(*Loader(path, batch_size=1, seed=3))
    ranks = [
        Loader(path, batch_size=batch_size, seed=3, rank=r, world_size=world_size) for r in range(world_size)
    ]
    stride = world_size * batch_size
    assert {len(rank) for rank in ranks} == {len(order) // stride}
    steps = list(zip(*ranks, strict=True))
    assert len(steps) == len(order) // stride
    for number, step in enumerate(steps):
        assert {len(batch["labels"]) for batch in step} == {batch_size}
        assert bag(rows_of(*step)) == bag(order[number * stride : (number + 1) * stride])


@pytest.mark.parametrize("name", ["mlm", "nsp"])
@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 1000), (2, 4), (3, 7), (5, 9), (8, 5), (50, 2)])
def test_validation_yields_every_example_once_and_no_empty_batch(name, world_size, batch_size, request):
    dataset, batches = request.getfixturevalue(name), []
    for rank in range(world_size):
        loader = Loader(
            dataset.path, split="validation", batch_size=batch_size, rank=rank, world_size=world_size
        )
        steps, own = len(loader), list(loader)
        assert len(own) == steps
        batches += own
    assert all(0 < len(batch["labels"]) <= batch_size for batch in batches)
    assert bag(rows_of(*batches)) == bag(dataset.epoch(0, "validation"))


def test_validation_is_the_same_every_time_even_after_a_break(mlm):
    loader = Loader(mlm.path, split="validation", batch_size=4)
    first = rows_of(*loader)
    next(iter(loader))
    assert rows_of(*loader) == first


def test_every_seed_and_epoch_has_an_order_of_its_own(tmp_path):
    write_dataset(tmp_path, [20], batch_rows=100, dupe_factor=1)  # a single record batch must shuffle too
    loaders = [Loader(tmp_path, batch_size=20, seed=seed) for seed in range(3)]
    assert len({str(rows_of(*loader)) for loader in loaders for _ in range(3)}) == 9


def test_a_batch_mixes_many_record_batches_and_the_dropped_rows_vary():
    dropped = set()
    for epoch in range(5):
        order = epoch_of([5000] * 4, 100, seed=0, epoch=epoch)
        assert len({row[:2] for row in stored_rows(order, 0, 32)}) == 32
        dropped |= set(stored_rows(order, 19_990, 10))
    assert len(dropped) >= 48


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    sizes=st.lists(st.integers(0, 400), min_size=1, max_size=8).filter(any),
    batch_rows=st.sampled_from([1, 2, 7, 500]),
    world_size=st.integers(1, 9),
    batch_size=st.integers(3, 40),
)
def test_the_shares_of_any_layout_cover_each_row_once(sizes, batch_rows, world_size, batch_size):
    order = epoch_of(sizes, batch_rows, seed=1, epoch=2)
    rows = [
        row
        for first in range(0, sum(sizes), batch_size * world_size)
        for rank in range(world_size)
        for row in stored_rows(order, first, batch_size, rank, world_size)
    ]
    expected = [(shard, *divmod(row, batch_rows)) for shard, size in enumerate(sizes) for row in range(size)]
    assert sorted(rows) == expected


@pytest.mark.parametrize(
    ("batches", "world_size", "batch_size"), [(100, 32, 4), (9000, 24, 32), (9000, 7, 16)]
)
def test_ranks_read_few_of_each_others_record_batches(batches, world_size, batch_size):
    order, read = epoch_of([batches * 50], 50, seed=0, epoch=0), 0
    for rank in range(world_size):
        firsts = range(0, order.examples, batch_size * world_size)
        steps = [
            order.step(first, batch_size=batch_size, rank=rank, world_size=world_size) for first in firsts
        ]
        lanes, depths = (np.concatenate(column).tolist() for column in list(zip(*steps, strict=True))[2:4])
        places, ends = set(), {}
        for lane, depth in zip(lanes, depths, strict=True):
            if depth >= ends.get(lane, 0):
                run = order.stretch_at(lane, depth)
                places.add(run.place)
                ends[lane] = depth + run.rows
        read += len(places)
    assert read <= 1.35 * batches


def test_order_version_1_never_changes():
    """A stored state would silently name other examples."""
    orders = [epoch_of([rows, 3, rows // 2], 10, seed=5, epoch=1) for rows in (50, 9000, 99_000)]
    rows = [[stored_rows(o, at, 1)[0] for at in range(0, o.examples, o.examples // 70)] for o in orders]
    assert hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16] == "3f5fdfe56681d776"


def test_a_thousand_shards_need_few_file_handles(tmp_path):
    write_dataset(tmp_path, [1, 2] * 500, dupe_factor=1, max_seq_length=8)
    program = (
        "import resource, sys\n"
        "from maskmill.loader import Loader, ShardDataset\n"
        "resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))\n"
        "print(sum(len(batch['labels']) for batch in Loader(sys.argv[1], batch_size=100, attention='own')))\n"
        "print(len(list(ShardDataset(sys.argv[1], passes=1))))\n"
        "print(sorted({'apache_beam', 'numba', 'tokenizers', 'transformers', 'xxhash'} & set(sys.modules)))\n"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert output.split() == ["1500", "1500", "[]"]


def test_record_batches_are_let_go_as_the_epoch_goes_on(tmp_path):
    (shard,) = write_dataset(tmp_path, [2000], batch_rows=4, dupe_factor=1, max_seq_length=8).manifest.shards
    before, held, allocated = pa.total_allocated_bytes(), [], []
    tracemalloc.start()
    for _ in Loader(tmp_path, batch_size=4):
        held.append(pa.total_allocated_bytes() - before)
        allocated.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    # Of 500 record batches, each lane has two, and more while a step moves it on.
    assert 0 < max(held) <= shard.bytes * 5 * 32 / 500
    assert min(allocated[-100:-50]) < 1.5 * max(allocated[:50])


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"batch_size": 0}, "batch_size can't be 0"),
        ({"batch_size": 2.5}, "batch_size can't be 2.5"),
        ({"seed": -1}, "seed can't be -1"),
        ({"seed": None}, "seed can't be None"),
        ({"rank": 2, "world_size": 2}, "rank can't be 2; give a whole number from 0 to 1"),
        ({"rank": 1}, "rank can't be 1"),
        ({"world_size": 2}, "give rank="),
        ({"split": "test"}, "give one of train, validation"),
        ({"batch_size": 102, "rank": 0, "world_size": 2}, "has 203 rows, fewer than one step's 102 x 2"),
        ({"device": "abacus"}, "device can't be"),
        ({"framework": "jax"}, "give 'torch' or 'numpy'"),
        ({"framework": "numpy", "device": "cpu"}, "no device"),
        ({"framework": "numpy", "attention": "flex"}, "torch's own"),
        ({"framework": "numpy", "dtype": "int64"}, "dtype can't be"),
        ({"masked_lm_prob": 0}, "masked_lm_prob can't be 0"),
        ({"masked_lm_prob": 15}, "masked_lm_prob can't be 15"),
        ({"exclude": [1.5e18]}, "other than document ids"),
        ({"exclude": ["12"]}, "other than document ids"),
        ({"exclude": [2**63]}, "other than document ids"),
        ({"exclude": 12}, "other than document ids"),
        ({"attention": "magic"}, "'magic'"),
        ({"attention": "sdpa", "dtype": "int64"}, "dtype can't be"),
    ],
)
def test_a_wrong_call_is_refused(mlm, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        Loader(mlm.path, **options)


def test_a_launched_rank_without_a_process_group_does_not_take_all_rows(mlm, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "8")
    with pytest.raises(UsageError, match="init_process_group"):
        Loader(mlm.path)
    assert len(Loader(mlm.path, batch_size=1, world_size=1)) == 203


def test_a_loader_made_before_the_process_group_refuses_to_run(mlm, monkeypatch):
    loader = Loader(mlm.path)
    for name, value in {"is_initialized": True, "get_rank": 1, "get_world_size": 2}.items():
        monkeypatch.setattr(f"torch.distributed.{name}", lambda value=value: value)
    with pytest.raises(UsageError, match="after init_process_group"):
        next(iter(loader))
