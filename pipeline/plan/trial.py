"""Builds the sample with a build's own steps, in this process, and scales its counts and times to the corpus."""

import dataclasses
import itertools
import os
import random
import time
from collections import Counter
from typing import Any

from maskmill.pipeline.plan.corpus_sample import CorpusSample, SampledText, filters_whole_documents
from maskmill.schemas.config import Config, makes_pairs, rate_of
from maskmill.schemas.errors import DataError
from maskmill.schemas.manifest import SPLITS
from maskmill.schemas.tally import Tally
from maskmill.transforms.mask.masked_shard import mask_shard, tokenizer_weights
from maskmill.transforms.pack.packed_shard import pack_shard
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.runtime.site import Site
from maskmill.transforms.shuffle.groups import make_groups
from maskmill.transforms.shuffle.layout import ShardPlan, plan_shards
from maskmill.transforms.shuffle.near_copies import index_runs, search_runs, settle
from maskmill.transforms.shuffle.runs import RunWriter, Spill, sum_spills
from maskmill.transforms.shuffle.sources import PlannedDataset, plan_unjudged
from maskmill.transforms.tokenize.blocks import merge_blocks
from maskmill.transforms.tokenize.census import Census
from maskmill.transforms.tokenize.filters import Exclusions
from maskmill.transforms.tokenize.pieces import DocumentTokenizer
from maskmill.transforms.tokenize.source_counts import check_values, source_number
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer
from maskmill.transforms.write.shard_file import write_shard_file

#: Pairs are drawn for as many dupes as fit in so many tokens of text, and the other dupes count as alike.
_PAIRED_TOKENS = 2**22
_NOT_FOR_EACH_DUPE = ("documents", "text_tokens", "duplicate_tokens", "shards")
_NO_VALIDATION: dict[str, Any] = {"validation_fraction": 0, "validation_by": None, "validation_where": None}
_SIZES = ("documents", "text_bytes", "tokens")


class Trial:
    """Its public attributes are estimates for the whole corpus. Times are of one core. `folder` is temporary."""

    def __init__(
        self, sample: CorpusSample, tokenizer: Tokenizer, config: Config, exclusions: Exclusions, folder: str
    ) -> None:
        self._sample, self._tokenizer, self._weights = sample, tokenizer, tokenizer_weights(config, tokenizer)
        self._site = Site(workers=1, deals_once=True, monitor=Monitor(), runs_folder=folder)
        self.tally = Tally()  # as a build's, with "<split>.bytes" and "<split>.shards"
        self.shards: list[ShardPlan] = []
        self.sources: dict[str, dict[str, int]] = {}
        self.run_bytes = 0
        self.kept_documents = 0  # of the sample, after the filters
        self.loading_seconds = self.tokenizing_seconds = self.writing_seconds = 0.0
        if sample.is_everything:
            self._build_everything(config, exclusions)
        else:
            self._build_and_scale(config, exclusions)

    def _build_everything(self, config: Config, exclusions: Exclusions) -> None:
        corpus, vocabulary = self._tokenize(config, exclusions), self._tokenizer.vocabulary
        # `in.documents` and the like are counted again by the tokenizer, after the filters.
        corpus.census.tally.counts = Counter({**self._sample.counts, **corpus.census.tally.counts})
        searches = index_runs(corpus, vocabulary, config, self._site)
        census, dropped = settle(
            corpus.census, [search_runs(s, vocabulary, self._site) for s in searches], config
        )
        datasets, self.tally = plan_unjudged(census, config)
        self.tally.counts += self._write(corpus, datasets, config, dropped)
        self.shards = [shard for dataset in datasets for shard in dataset.shards]
        for source in filter(None, (dataset.source for dataset in datasets)):
            self.sources[source.value] = {name: source.tally.counts[f"in.{name}"] for name in _SIZES}

    def _build_and_scale(self, config: Config, exclusions: Exclusions) -> None:
        """A sample has too few copies and held-out documents to count them, so all of it stands for each split."""
        sample, held_out = self._sample, _held_out_share(self._sample, config, exclusions)
        exclusions = dataclasses.replace(exclusions, validation_ids=exclusions.validation_ids[:0])
        plain = dataclasses.replace(config, dedup=False, sources_by=None, num_shards=1, **_NO_VALIDATION)
        corpus = self._tokenize(plain, exclusions)
        if not corpus.census.tokens.total():
            raise DataError(
                "the sample has no text to tokenize; check the input, --text-field and any filters"
            )
        datasets, self.tally = plan_unjudged(corpus.census, plain)
        counts, read = _scaled(self.tally.counts, sample.scale), sample.counts.copy()
        if filters_whole_documents(config):  # then only the trial can tell how much of what was read is kept
            del read["in.documents"], read["in.text_bytes"]

        # Validation comes first, even if there is none, so that loading the kernels isn't timed.
        one_mask = dataclasses.replace(plain, dupe_factor=1, masked_lm_prob=rate_of(config, "validation"))
        written = _scaled(self._write(corpus, datasets, one_mask), sample.scale * held_out)
        if exclusions.validation_bytes or held_out * sample.counts["in.documents"] >= 0.5:
            counts.update({name.replace("train.", "validation."): n for name, n in written.items()})
        counts += _scaled(self._write(corpus, datasets, plain), sample.scale * (1 - held_out))

        if config.sources_by:
            self.sources = _source_sizes(sample, self._tokenizer, config, exclusions)
        sizes = [size["tokens"] for size in self.sources.values()] or [1]
        for size in sizes:
            tokens = Counter({split: counts[f"{split}.text_tokens"] * size // sum(sizes) for split in SPLITS})
            self.shards += plan_shards(
                Census(tokens=tokens | Counter(train=1), reserve=corpus.census.reserve), config
            )
        shards = {f"{split}.shards": sum(shard.split == split for shard in self.shards) for split in SPLITS}
        self.tally.counts = Counter({**counts, **read, **shards})

    def _tokenize(self, config: Config, exclusions: Exclusions) -> Spill:
        """The first half loads the tokenizer and fills its word cache, so the second gives the speed."""
        texts = random.Random(0).sample(self._sample.texts, len(self._sample.texts))
        if makes_pairs(config) and self._sample.counts["in.documents"] == 1:
            texts = texts[:1]  # its pieces would pass for documents
        started = time.process_time()
        worker, writer = (
            DocumentTokenizer(self._tokenizer, config, exclusions),
            RunWriter(self._site.runs_folder),
        )
        spills, first, second = [], texts[: len(texts) // 2], texts[len(texts) // 2 :]
        for half in (first, second):
            half_started = time.process_time()
            for kind in sorted({text.kind for text in half}):
                block, census = worker.tokenize([text.content for text in half if text.kind == kind], kind)
                spills.append(Spill(census, writer.add(merge_blocks([block]))))
        seconds = (time.process_time() - half_started) * _size(texts) / max(1, _size(second))
        self.loading_seconds = max(0, time.process_time() - started - seconds)
        self.tokenizing_seconds = seconds * self._sample.scale
        corpus = sum_spills(spills)
        self.kept_documents = corpus.census.tally.counts["in.documents"]
        self.run_bytes = round(sum(run.size for run in corpus.runs) * self._sample.scale)
        return corpus

    def _write(
        self, corpus: Spill, datasets: list[PlannedDataset], config: Config, dropped: str | None = None
    ) -> Counter[str]:
        """Returns the counts of the sample's shards, whose bytes are thrown away."""
        counts, started, repeats = Counter[str](), time.process_time(), 1.0
        if makes_pairs(config):
            dupes = min(config.dupe_factor, max(1, _PAIRED_TOKENS // corpus.census.tokens["train"]))
            repeats, config = config.dupe_factor / dupes, dataclasses.replace(config, dupe_factor=dupes)
        for group in make_groups(datasets, Tally(), config, corpus.runs, self._site):
            for shuffled in dataclasses.replace(group, dropped=dropped).shards(
                self._tokenizer.vocabulary, None
            ):
                shard, tally = mask_shard(pack_shard(shuffled, config), config, self._weights), Tally()
                for _, batches in itertools.groupby(shard._batches(tally), lambda batch: batch.part):
                    with open(os.devnull, "wb") as file:
                        part, _index = write_shard_file(file, shard._info, batches)
                    tally.counts.update({f"{part.split}.bytes": part.bytes, f"{part.split}.shards": 1})
                for name, count in tally.counts.items():
                    is_once = shard.split != "train" or name.endswith(_NOT_FOR_EACH_DUPE)
                    counts[name] += count if is_once else round(count * repeats)
        self.writing_seconds = (time.process_time() - started) * repeats * self._sample.scale
        return counts


def _held_out_share(sample: CorpusSample, config: Config, exclusions: Exclusions) -> float:
    marked = _size([text for text in sample.texts if getattr(text.content, "is_held_out", False)])
    given = exclusions.validation_bytes or marked * sample.scale
    return config.validation_fraction or min(0.999, given / max(1, sample.counts["in.text_bytes"]))


def _source_sizes(
    sample: CorpusSample, tokenizer: Tokenizer, config: Config, exclusions: Exclusions
) -> dict[str, dict[str, int]]:
    """Languages differ in their tokens for a byte, so each gets its own rate if the sample has text of it."""
    check_values(sample.sources)
    worker = DocumentTokenizer(tokenizer, dataclasses.replace(config, **_NO_VALIDATION), exclusions)
    _, census = worker.tokenize([text.content for text in sample.texts], sample.texts[0].kind)
    by_group, offered, sizes = census.sources.by_group(), Counter[str](), {}
    for text in sample.texts:
        offered[getattr(text.content, "value", "")] += len(text.content)
    for value, read in sample.sources.items():
        tried = by_group[2 * source_number(value)] if offered[value] else census.tally.counts
        size = offered[value] or offered.total()
        if tokens := round(read["text_bytes"] * tried["in.tokens"] / size):
            sizes[value] = {**_scaled(read, tried["in.text_bytes"] / size), "tokens": tokens}
    return sizes


def _size(texts: list[SampledText]) -> int:
    return sum(len(text.content) for text in texts)


def _scaled(counts: Counter[str], scale: float) -> Counter[str]:
    return Counter({name: max(1, round(count * scale)) for name, count in counts.items() if count})
