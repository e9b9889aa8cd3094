"""`Shuffle`: sends each piece of text to its shard. It is the only step that differs by runner.

The DirectRunner's GroupByKey holds everything in memory, so a local pipeline writes its blocks to sorted files,
and each shard reads its part of them. On a cluster, the runner's own GroupByKey carries the blocks.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import apache_beam as beam
import numpy as np

from maskmill.schemas.config import Config, keyword_errors
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import bounds_of
from maskmill.transforms.runtime.context import Context, context_of
from maskmill.transforms.runtime.destination import Destination, name_for
from maskmill.transforms.runtime.elements import ConfiguredTransform, LazyCoder
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.runtime.options import after_step
from maskmill.transforms.shuffle.layout import ShardPlan, stored_tokens
from maskmill.transforms.shuffle.runs import NarrowedRuns, Runs, Spill, TemporaryRuns, sum_spills, write_run
from maskmill.transforms.shuffle.shuffled_shard import ShardInfo, ShuffledShard
from maskmill.transforms.shuffle.slots import Slots
from maskmill.transforms.shuffle.sources import PlannedDataset, plan_datasets
from maskmill.transforms.tokenize.blocks import (
    bytes_before,
    decode_block,
    differs_from_previous,
    encode_block,
    key_bounds,
)
from maskmill.transforms.tokenize.census import sum_censuses
from maskmill.transforms.tokenize.tokenizer.loading import Vocabulary
from maskmill.transforms.tokenize.transform import TokenBlock

# Beyond this many shards, neighbours share a key of the shuffle, so that elements stay some kB large.
_GROUPS_WANTED, _GROUPS_FOR_A_SLOT = 2048, 4
_MOST_SHARDS_IN_A_GROUP = 8  # Flink holds a key's values in memory
_ELEMENT_BYTES = 2**20  # and refuses an element that is larger than its sort buffer

# Locally a group shares one pass over the runs. Each worker gets several, so that it copies little at a time.
_LOCAL_GROUPS, _GROUPS_FOR_A_WORKER = 32, 8
_TOKENS_FOR_A_SHARD = 200_000  # take as long to write as an empty one

beam.coders.registry.register_coder(ShuffledShard, LazyCoder)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Layout:
    groups: list[list[ShardPlan]]  # each of neighbouring shards, in order of key
    keys: list[int]  # of the groups in the GroupByKey
    datasets: dict[int, PlannedDataset]  # by source
    tally: Tally
    config: Config
    runs: list[str]
    ranges_at_once: int  # see NarrowedRuns


@beam.typehints.with_input_types(TokenBlock)
@beam.typehints.with_output_types(ShuffledShard)
class Shuffle(ConfiguredTransform):
    """`PCollection[TokenBlock]` to `PCollection[ShuffledShard]`: each shard is a random sample of the corpus."""

    @keyword_errors()
    def expand(self, blocks: beam.PCollection[TokenBlock]) -> beam.PCollection[ShuffledShard]:
        config, context = self._config, context_of(blocks.pipeline)
        spills = blocks | "Spill" >> beam.ParDo(_SpillFn(config, context))
        if finished := context.prepared(Spill):  # what an earlier run tokenized
            kept = blocks.pipeline | "Kept" >> beam.Create([finished], reshuffle=False)
            spills = (spills, kept) | "Old and new" >> beam.Flatten()
        workers = context.local_workers
        local_groups = (
            workers * max(_GROUPS_FOR_A_WORKER, _LOCAL_GROUPS // workers) if context.local_folder else 0
        )
        layouts = (
            spills
            | "Census" >> beam.CombineGlobally(sum_spills)
            | "Lay out" >> beam.Map(_lay_out, config, local_groups, context.prepared(Slots), context.monitor)
        )
        layout = beam.pvalue.AsSingleton(layouts)
        keyed = layouts | "Groups" >> beam.FlatMap(_empty_groups).with_output_types(tuple[int, bytes])
        if not context.local_folder:
            cut = blocks | "Cut" >> beam.FlatMap(_cut, layout, context.monitor.guard).with_output_types(
                tuple[int, bytes]
            )
            keyed = (keyed, cut) | "All" >> beam.Flatten()
        vocabulary, folder = (
            context.tokenizer_for(config).vocabulary,
            context.runs_folder or context.local_folder,
        )
        shards = beam.FlatMap(_shards, layout, vocabulary, folder)
        return keyed | "Group" >> beam.GroupByKey() | "Shards" >> shards.with_output_types(ShuffledShard)


class _SpillFn(beam.DoFn):  # type: ignore[misc]
    """Writes each block to a run if the pipeline is local, and records each finished task for a rerun."""

    def __init__(self, config: Config, context: Context) -> None:
        super().__init__()
        self._config, self._monitor = config, context.monitor
        self._folder = context.runs_folder or context.local_folder
        self._destination = context.prepared(Destination) if context.runs_folder else None
        self._task: list[Spill] = []

    def process(self, block: TokenBlock) -> Iterator[Spill]:
        with self._monitor.writing():
            config = after_step("Shuffle", block._config, self._config)
            runs = write_run(block._block, self._folder) if self._folder else {}
            spill = Spill(dataclasses.replace(block._census, config=config), runs)
            if self._destination:
                self._task.append(Spill(block._census, runs))
                if block._ends_task:
                    self._destination.save(f"tasks/{block._ends_task}", sum_spills(self._task))
                    self._task = []
        yield spill


def _lay_out(
    corpus: Spill, config: Config, local_groups: int, slots: Slots | None, monitor: Monitor
) -> _Layout:
    with monitor.reporting_errors():
        census = sum_censuses([corpus.census])  # a copy, as Beam's elements must not be changed
        datasets, tally = plan_datasets(census, config)
    plans = [plan for dataset in datasets for plan in dataset.shards]
    sizes = [stored_tokens(plan.tokens, config, plan.split) for plan in plans]
    monitor.start("Writing", sum(sizes), " tokens")
    spans, keys = group_shards(sizes, local_groups, slots)
    ranges = sum(len(plan.ranges()) for plan in plans)
    return _Layout(
        groups=[plans[start:stop] for start, stop in spans],
        keys=keys,
        datasets={dataset.shards[0].source: dataset._replace(shards=[]) for dataset in datasets},
        tally=tally,
        config=census.config or config,
        runs=list(corpus.runs),
        ranges_at_once=-(-ranges // (local_groups or _LOCAL_GROUPS)) + 1,
    )


def group_shards(
    sizes: list[int], local_groups: int, slots: Slots | None
) -> tuple[list[tuple[int, int]], list[int]]:
    """The range of shards in each group, and each group's key."""
    fewest = max(_GROUPS_WANTED, -(-len(sizes) // _MOST_SHARDS_IN_A_GROUP))
    count = local_groups or (max(fewest, _GROUPS_FOR_A_SLOT * slots.count, slots.tasks) if slots else fewest)
    costs = bounds_of(np.add(sizes, _TOKENS_FOR_A_SHARD))
    starts = np.flatnonzero(differs_from_previous([costs[:-1] * count // costs[-1]])).tolist()
    # The larger groups come first, so that dealing them in turn is even.
    spans = sorted(
        itertools.pairwise([*starts, len(sizes)]), key=lambda span: costs[span[0]] - costs[span[1]]
    )
    loads = [int(costs[stop] - costs[start]) for start, stop in spans]
    return spans, slots.keys_for(loads) if slots else list(range(len(spans)))


def _empty_groups(layout: _Layout) -> list[tuple[int, bytes]]:
    """Makes each group come out of the GroupByKey, even if no block is sent to it."""
    return [(key, b"") for key in layout.keys]


def _cut(token_block: TokenBlock, layout: _Layout, _guard: object) -> Iterator[tuple[int, bytes]]:
    block = token_block._block
    # The pools of pairs can make neighbouring groups overlap.
    edges = ((group[0].ranges()[0][0], group[-1].ranges()[-1][1]) for group in layout.groups)
    element_of = bytes_before(block) // _ELEMENT_BYTES
    for key, (first, end) in zip(layout.keys, key_bounds(block, edges), strict=True):
        cuts = first + np.flatnonzero(differs_from_previous([element_of[first:end]]))
        for start, stop in itertools.pairwise([*cuts.tolist(), end]):
            yield key, bytes(encode_block(block.slice(start, stop - start)))


def _shards(
    group: tuple[int, Iterable[bytes]],
    layout: _Layout,
    vocabulary: Vocabulary,
    folder: str | None,
) -> Iterator[ShuffledShard]:
    number, blocks = layout.keys.index(group[0]), group[1]
    source = Runs(layout.runs) if folder else TemporaryRuns(decode_block(block) for block in blocks if block)
    ranges = sorted({keys for plan in layout.groups[number] for keys in plan.ranges()})
    runs = NarrowedRuns(source, ranges, layout.ranges_at_once, folder)
    for plan in layout.groups[number]:
        dataset = layout.datasets[plan.source]
        info = ShardInfo(
            split=plan.split,
            number=plan.number,
            config=layout.config,
            vocabulary=vocabulary,
            content=name_for(dataset.digest, plan, dataset.source and dataset.source.folder),
            input_tally=layout.tally if plan is layout.groups[0][0] else Tally(),
            source=dataset.source,
        )
        yield ShuffledShard(info, plan, runs, dataset.reserve)
