"""How shards are dealt to workers, and what reading them from a bucket costs."""

import random
from collections import Counter

import pytest

from maskmill.schemas import Config
from maskmill.schemas.storage import Entry
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.files import workload
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.runtime.site import Site
from maskmill.transforms.shuffle import run_file
from maskmill.transforms.shuffle.groups import group_count, group_shards, make_groups
from maskmill.transforms.shuffle.runs import RunWriter
from maskmill.transforms.shuffle.sources import plan_datasets
from maskmill.transforms.tokenize.blocks import key_range, merge_blocks
from maskmill.transforms.tokenize.census import Census
from support.blocks import random_blocks
from support.serving import counted_requests

CONFIG = Config(tokenizer="unused")


def site(workers, folder="unused", **more):
    return Site(workers=workers, deals_once=False, monitor=Monitor(), runs_folder=folder, **more)


def gets(runs, groups):
    """The index of each run; then each group's two parts of the table, and its range of each run."""
    return runs + groups * (2 + runs)


@pytest.mark.parametrize(("runs", "workers", "groups"), [(2, 1, 3), (5, 2, 6)])
@pytest.mark.usefixtures("stand_ins")
def test_a_group_reads_each_run_in_a_bucket_once(s3_bucket, s3_endpoint, monkeypatch, runs, workers, groups):
    monkeypatch.setattr(run_file, "PAGE_BYTES", 300)
    monkeypatch.setattr("maskmill.transforms.shuffle.groups._MOST_GROUPS", groups)
    added, writer = random_blocks(runs, 400), RunWriter(s3_bucket)
    written = [run for block in added for run in writer.add(block) + writer.finish()]
    datasets, tally = plan_datasets(Census(tokens=Counter(train=60 * CONFIG.shard_tokens)), CONFIG)
    whole, pieces = merge_blocks(added), 0
    with counted_requests(s3_endpoint) as requests:
        for group in make_groups(datasets, tally, CONFIG, written, site(workers, s3_bucket)):
            for shard in group.shards(None, None):
                (keys,) = shard._plan.ranges()
                block = shard._runs.read(*keys)
                assert block == key_range(whole, *keys)
                pieces += len(block)
    assert pieces == 400 * runs
    # PyArrow asks for an object's size before it reads.
    assert requests == {"GET range": gets(runs, groups), "HEAD": gets(runs, groups), "PUT": 1}


@pytest.mark.parametrize(("terabytes", "most"), [(1, 2.1e6), (10, 21e6)])
@pytest.mark.parametrize("workers", [16, 128, 1000])
def test_a_terabyte_takes_two_million_gets_and_ten_take_ten_times_that(monkeypatch, terabytes, most, workers):
    files = [Entry(f"/{n}.jsonl", False, 5 * 10**7, 0) for n in range(20_000 * terabytes)]
    monkeypatch.setattr(workload, "find_files", lambda *_, **__: (files, Tally()))
    tasks = workload.plan_workload(["/"], CONFIG, workers=workload.CLUSTER_WORKERS).tasks
    assert gets(len(tasks), group_count(terabytes * 460 * 10**9, site(workers))) < most


@pytest.mark.parametrize("shards", [57, 1601, 2400, 13_500])
@pytest.mark.parametrize("workers", [16, 200])
@pytest.mark.parametrize("scratch", [None, "a folder"])
def test_groups_dealt_in_turn_keep_every_worker_busy_to_the_end(shards, workers, scratch):
    spans = group_shards([16_000_000] * shards, group_count(0, site(workers, scratch_folder=scratch)))
    assert sorted(number for span in spans for number in range(*span)) == list(range(shards))
    loads = [sum(stop - start for start, stop in spans[worker::workers]) for worker in range(workers)]
    assert max(loads) - min(loads) <= 1


def test_the_unequal_shards_of_many_sources_are_even_too():
    draw = random.Random(0)
    sizes = [min(16_000_000, int(draw.paretovariate(0.5) * 10**5)) for _ in range(2000)]
    spans = group_shards(sizes, group_count(0, site(64)))
    loads = [sum(sum(sizes[start:stop]) for start, stop in spans[worker::64]) for worker in range(64)]
    assert max(loads) < 1.3 * sum(sizes) / 64
