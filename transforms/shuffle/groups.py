"""Groups: neighbouring shards that one worker writes, from one pass over the runs."""

import concurrent.futures
import dataclasses
import itertools
import uuid
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import bounds_of
from maskmill.transforms.runtime.destination import name_for
from maskmill.transforms.runtime.site import Site
from maskmill.transforms.shuffle.layout import ShardPlan, stored_tokens
from maskmill.transforms.shuffle.near_copies import load_dropped
from maskmill.transforms.shuffle.run_file import Run, as_index_keys, locate
from maskmill.transforms.shuffle.runs import REQUESTS_AT_ONCE, BucketRuns, NarrowedRuns, Runs
from maskmill.transforms.shuffle.shuffled_shard import ShardInfo, ShuffledShard
from maskmill.transforms.shuffle.sources import PlannedDataset
from maskmill.transforms.tokenize.blocks import differs_from_previous
from maskmill.transforms.tokenize.tokenizer.loading import Vocabulary

# Each worker gets several groups, so that it copies little at a time.
_FEWEST_GROUPS, _GROUPS_FOR_A_WORKER = 32, 8
#: Every group reads from every run, so this bounds the requests to a bucket.
_MOST_GROUPS = 1024
_BYTES_ON_A_WORKERS_DISK = 2**30  # until that would take more than the most groups
_TOKENS_FOR_A_SHARD = 200_000  # take as long to write as an empty one


class _Table(NamedTuple):
    """A file beside the runs. It lists them and, in a bucket, has each group's span of bytes in each of them."""

    location: str
    list_bytes: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class Group:
    number: int
    plans: list[ShardPlan]  # in order of key
    datasets: dict[int, PlannedDataset]  # by source
    tally: Tally  # of the whole input in the first group, and else empty
    config: Config
    table: _Table
    ranges_at_once: int  # see NarrowedRuns
    dropped: str | None = None  # the file that lists the near copies

    def shards(self, vocabulary: Vocabulary, scratch_folder: str | None) -> Iterator[ShuffledShard]:
        ranges = sorted({keys for plan in self.plans for keys in plan.ranges()})
        runs = NarrowedRuns(_read_table(self.table, self.number), ranges, self.ranges_at_once, scratch_folder)
        dropped = load_dropped(self.dropped)
        try:
            for plan in self.plans:
                dataset = self.datasets[plan.source]
                info = ShardInfo(
                    split=plan.split,
                    number=plan.number,
                    config=self.config,
                    vocabulary=vocabulary,
                    content=name_for(dataset.digest, plan, dataset.source and dataset.source.folder),
                    input_tally=self.tally if plan is self.plans[0] else Tally(),
                    source=dataset.source,
                )
                yield ShuffledShard(info, plan, runs, dataset.reserve, dropped)
        finally:
            runs.free_disk()


def make_groups(
    datasets: list[PlannedDataset], tally: Tally, config: Config, runs: list[Run], site: Site
) -> list[Group]:
    plans = [plan for dataset in datasets for plan in dataset.shards]
    sizes = [stored_tokens(plan.tokens, config, plan.split) for plan in plans]
    site.monitor.start("Writing", sum(sizes), " tokens", parts=len(plans))
    count = group_count(sum(run.size for run in runs), site)
    groups = [plans[start:stop] for start, stop in group_shards(sizes, count)]
    # The pools of pairs can make neighbouring groups overlap.
    edges = [(group[0].ranges()[0][0], group[-1].ranges()[-1][1]) for group in groups]
    table = _write_table(runs, edges, site.runs_folder)
    by_source = {dataset.shards[0].source: dataset._replace(shards=[]) for dataset in datasets}
    ranges_at_once = -(-sum(len(plan.ranges()) for plan in plans) // count) + 1
    return [
        Group(
            number=number,
            plans=group,
            datasets={plan.source: by_source[plan.source] for plan in group},
            tally=Tally() if number else tally,
            config=config,
            table=table,
            ranges_at_once=ranges_at_once,
        )
        for number, group in enumerate(groups)
    ]


def group_count(run_bytes: int, site: Site) -> int:
    """A multiple of the workers."""
    each = max(_GROUPS_FOR_A_WORKER, _FEWEST_GROUPS // site.workers)
    if site.scratch_folder is None:
        each = max(each, -(-run_bytes // (_BYTES_ON_A_WORKERS_DISK * site.workers)))
        each = max(1, min(each, _MOST_GROUPS // site.workers))
    return each * site.workers


def group_shards(sizes: list[int], count: int) -> list[tuple[int, int]]:
    """The range of shards in each group. The larger groups come first, so that dealing them in turn is even."""
    costs = bounds_of(np.add(sizes, _TOKENS_FOR_A_SHARD))
    starts = np.flatnonzero(differs_from_previous([costs[:-1] * count // costs[-1]])).tolist()
    return sorted(itertools.pairwise([*starts, len(sizes)]), key=lambda span: costs[span[0]] - costs[span[1]])


def _write_table(runs: list[Run], edges: list[tuple[int, int]], folder: str) -> _Table:
    listed, spans = msgspec.json.encode(runs), b""
    if storage.is_remote(folder):
        keys = as_index_keys(edges)
        with concurrent.futures.ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
            located = list(pool.map(lambda run: locate(run.read_index(), keys), runs))
        spans = np.stack(located, 1).astype("<i8", copy=False).tobytes()  # [group, run, 2]
    table = _Table(storage.join(folder, f"{uuid.uuid4().hex}.table"), len(listed))
    storage.write_bytes(table.location, listed + spans)
    return table


def _read_table(table: _Table, group: int) -> Runs:
    runs = msgspec.json.decode(storage.read_range(table.location, 0, table.list_bytes), type=list[Run])
    if not storage.is_remote(table.location):
        return Runs(runs)
    start, stop = (table.list_bytes + 16 * len(runs) * number for number in (group, group + 1))
    spans = np.frombuffer(storage.read_range(table.location, start, stop), "<i8")
    return BucketRuns(runs, spans.reshape(-1, 2).tolist())
