"""`Shuffle`: sends each piece of text to its shard.

The token ids go through sorted files, the runs, of which each shard reads its part. Beam carries only their names.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from maskmill.schemas.config import Config, keyword_errors
from maskmill.transforms.runtime.context import site_of
from maskmill.transforms.runtime.destination import Destination
from maskmill.transforms.runtime.elements import ConfiguredTransform, LazyCoder
from maskmill.transforms.runtime.options import after_step
from maskmill.transforms.runtime.site import Site
from maskmill.transforms.shuffle.groups import Group, make_groups
from maskmill.transforms.shuffle.near_copies import Search, Searched, index_runs, search_runs, settle
from maskmill.transforms.shuffle.runs import RunWriter, Spill, sum_spills
from maskmill.transforms.shuffle.shuffled_shard import ShuffledShard
from maskmill.transforms.shuffle.sources import plan_datasets
from maskmill.transforms.tokenize.census import sum_censuses
from maskmill.transforms.tokenize.tokenizer.loading import Vocabulary, load_tokenizer
from maskmill.transforms.tokenize.transform import TokenBlock

beam.coders.registry.register_coder(ShuffledShard, LazyCoder)


@beam.typehints.with_input_types(TokenBlock)
@beam.typehints.with_output_types(ShuffledShard)
class Shuffle(ConfiguredTransform):
    """`PCollection[TokenBlock]` to `PCollection[ShuffledShard]`: each shard is a random sample of the corpus.

    It keeps the token ids in Beam's --temp_location, which a cluster must be given.
    """

    @keyword_errors()
    def expand(self, blocks: beam.PCollection[TokenBlock]) -> beam.PCollection[ShuffledShard]:
        site = site_of(blocks.pipeline, shuffles=True)
        return shuffle_blocks(blocks, self._config, load_tokenizer(self._config).vocabulary, site)


def shuffle_blocks(
    blocks: beam.PCollection[TokenBlock],
    config: Config,
    vocabulary: Vocabulary,
    site: Site,
    *,
    records: Destination | None = None,
    kept: Spill | None = None,
    may_hold_out: bool = True,
) -> beam.PCollection[ShuffledShard]:
    """Each finished task is recorded in `records`, for a rerun. `kept` is what an earlier run tokenized."""
    spills = blocks | "Spill" >> beam.ParDo(_SpillFn(config, site, records))
    if kept:
        old = blocks.pipeline | "Kept" >> beam.Create([kept], reshuffle=False)
        spills = (spills, old) | "Old and new" >> beam.Flatten()
    corpus = spills | "Census" >> beam.CombineGlobally(sum_spills)
    searched: Any = []
    if may_hold_out:
        searched = beam.pvalue.AsList(
            corpus
            | "Index validation" >> beam.FlatMap(_index, vocabulary, config, site)
            | "Deal runs" >> beam.Reshuffle()
            | "Find near copies" >> beam.Map(_search, vocabulary, site)
        )
    return (
        corpus
        | "Lay out" >> beam.FlatMap(_lay_out, searched, config, site)
        | "Deal" >> beam.Reshuffle()  # in turn, also on Flink and Spark, where keys would go by their hashes
        | "Shards" >> beam.FlatMap(_shards, vocabulary, site).with_output_types(ShuffledShard)
    )


class _SpillFn(beam.DoFn):  # type: ignore[misc]
    def __init__(self, config: Config, site: Site, records: Destination | None) -> None:
        super().__init__()
        self._config, self._site, self._records = config, site, records

    def start_bundle(self) -> None:
        self._writer = RunWriter(self._site.runs_folder)
        self._task: list[Spill] = []

    def process(self, block: TokenBlock) -> Iterator[Spill]:
        with self._site.monitor.reporting_errors():
            config = after_step("Shuffle", block._config, self._config)
            runs = self._writer.add(block._block)
            if block._ends_task:
                runs += self._writer.finish()
            if self._records:
                self._task.append(Spill(block._census, runs))
                if block._ends_task:
                    self._records.save(f"tasks/{block._ends_task}", sum_spills(self._task))
                    self._task = []
        yield Spill(dataclasses.replace(block._census, config=config), runs)

    def finish_bundle(self) -> Iterator[Any]:
        with self._site.monitor.reporting_errors():
            runs = self._writer.finish()
        if runs:
            yield beam.window.GlobalWindows.windowed_value(Spill(runs=runs))


def _index(corpus: Spill, vocabulary: Vocabulary, config: Config, site: Site) -> list[Search]:
    with site.monitor.reporting_errors():
        return index_runs(corpus, vocabulary, config, site)


def _search(search: Search, vocabulary: Vocabulary, site: Site) -> Searched:
    with site.monitor.reporting_errors():
        return search_runs(search, vocabulary, site)


def _lay_out(corpus: Spill, searched: list[Searched], config: Config, site: Site) -> list[Group]:
    with site.monitor.reporting_errors():
        census = sum_censuses([corpus.census])  # a copy, as Beam's elements must not be changed
        made_with = census.config or config
        census, dropped = settle(census, searched, made_with)
        datasets, tally = plan_datasets(census, config)
        groups = make_groups(datasets, tally, made_with, corpus.runs, site)
        return [dataclasses.replace(group, dropped=dropped) for group in groups]


def _shards(group: Group, vocabulary: Vocabulary, site: Site) -> Iterator[ShuffledShard]:
    with site.monitor.reporting_errors():
        yield from group.shards(vocabulary, site.scratch_folder)
