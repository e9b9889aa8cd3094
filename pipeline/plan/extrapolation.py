"""From the trial run on a sample to the counts of the whole build."""

import dataclasses
from collections import Counter
from typing import Any, NamedTuple

from maskmill.pipeline.plan.corpus_sample import CorpusSample, filters_whole_documents
from maskmill.pipeline.plan.trial import Stored, Tokenized, store_sample, tokenize_sample
from maskmill.schemas.config import Config, makes_pairs
from maskmill.schemas.errors import DataError
from maskmill.schemas.manifest import SPLITS
from maskmill.schemas.tally import Tally
from maskmill.transforms.leaks.choice import choose
from maskmill.transforms.leaks.dropping import Dropped, census_without
from maskmill.transforms.leaks.search import index_validation, search_training
from maskmill.transforms.mask.masked_shard import tokenizer_weights
from maskmill.transforms.shuffle.layout import ShardPlan, plan_shards
from maskmill.transforms.shuffle.sources import plan_unjudged
from maskmill.transforms.tokenize.blocks import VALIDATION_BIT, column
from maskmill.transforms.tokenize.census import Census
from maskmill.transforms.tokenize.filters import Exclusions
from maskmill.transforms.tokenize.source_counts import check_values, source_number
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, Vocabulary

_NO_VALIDATION: dict[str, Any] = {"validation_fraction": 0, "validation_by": None, "validation_where": None}
_SIZES = ("documents", "text_bytes", "tokens")


class Extrapolated(NamedTuple):
    counts: Counter[str]
    tokenized: Tokenized  # the sample
    shards: list[ShardPlan]
    writing_seconds: float  # of CPU
    sources: dict[str, dict[str, int]]
    notes: list[str]


def extrapolate(
    sample: CorpusSample, tokenizer: Tokenizer, config: Config, exclusions: Exclusions
) -> Extrapolated:
    trial, held_out = config, config.validation_fraction
    if not sample.is_everything:  # it shows too few duplicates and held-out documents to count them
        trial = dataclasses.replace(config, dedup=False, sources_by=None, **_NO_VALIDATION)
        marked = sum(
            len(text.content) for text in sample.texts if getattr(text.content, "is_held_out", False)
        )
        given = exclusions.validation_bytes or (marked and marked * sample.scale)
        held_out = held_out or min(0.999, given / max(1, sample.counts["in.text_bytes"]))
        exclusions = dataclasses.replace(exclusions, validation_ids=exclusions.validation_ids[:0])
    texts = sample.texts[:1] if makes_pairs(config) and sample.counts["in.documents"] == 1 else sample.texts
    weights = tokenizer_weights(config, tokenizer)
    tokenized = tokenize_sample(texts, tokenizer, trial, exclusions)
    if sample.is_everything and tokenized.census.tokens["validation"]:
        tokenized = _without_near_copies(tokenized, tokenizer.vocabulary, config)
    census = tokenized.census
    if not sample.is_everything and not census.tokens.total():
        raise DataError("the sample has no text to tokenize; check the input, --text-field and any filters")
    checked = dataclasses.replace(census, tally=Tally(census.tally.counts + dropped_in(sample.counts)))
    datasets, tally = plan_unjudged(checked, trial)  # raises what the build would

    def store(shard: ShardPlan, reserve: bytes = census.reserve, text: Tokenized = tokenized) -> Stored:
        return store_sample(text, shard, reserve, tokenizer.vocabulary, trial, weights)

    whole = ShardPlan("train", 0, 0, 2**63 - 1, census.tokens["train"], source=datasets[0].shards[0].source)
    store(
        whole, datasets[0].reserve, dataclasses.replace(tokenized, block=tokenized.block[:40])
    )  # loads kernels
    if sample.is_everything:
        stored = [store(shard, dataset.reserve) for dataset in datasets for shard in dataset.shards]
        counts = sum((shard.counts for shard in stored), Counter({**sample.counts, **tally.counts}))
        sources = {
            d.source.value: {n: d.source.tally.counts[f"in.{n}"] for n in _SIZES}
            for d in datasets
            if d.source
        }
        shards = [shard for dataset in datasets for shard in dataset.shards]
        return Extrapolated(
            counts, tokenized, shards, sum(s.seconds for s in stored), sources, tally.note_lines()
        )

    scale, read = sample.scale, sample.counts.copy()
    counts, seconds = _scaled(census.tally.counts, scale), 0.0
    if filters_whole_documents(config):  # then only the trial can tell how much of what was read is kept
        del read["in.documents"], read["in.text_bytes"]
    for split, share in zip(SPLITS, (1 - held_out, held_out), strict=True):
        is_given = split == "train" or exclusions.validation_bytes
        if is_given or share * sample.counts["in.documents"] >= 0.5:
            result = store(dataclasses.replace(whole, split=split))
            counts += _scaled(result.counts, scale * share)
            seconds += result.seconds * scale * share
    sources = _source_sizes(sample, tokenizer, config, exclusions) if config.sources_by else {}
    total, shards = sum(size["tokens"] for size in sources.values()), []
    for share in [size["tokens"] / total for size in sources.values()] or [1]:
        tokens = Counter({split: round(share * counts[f"{split}.text_tokens"]) for split in SPLITS})
        shards += plan_shards(Census(tokens=tokens | Counter(train=1), reserve=census.reserve), config)
    replaced = {f"{split}.shards": sum(shard.split == split for shard in shards) for split in SPLITS}
    return Extrapolated(Counter({**counts, **read, **replaced}), tokenized, shards, seconds, sources, [])


def _without_near_copies(tokenized: Tokenized, vocabulary: Vocabulary, config: Config) -> Tokenized:
    block, census = tokenized.block, tokenized.census
    held_out = index_validation(block.filter(column(block, "key") >= VALIDATION_BIT), vocabulary, config)
    found = search_training(block, held_out.known, held_out.probes, vocabulary)
    choice = choose(held_out, lambda: [found], census, config)
    return dataclasses.replace(
        tokenized, block=Dropped.of(choice).left_of(block), census=census_without(census, choice, config)
    )


def _source_sizes(
    sample: CorpusSample, tokenizer: Tokenizer, config: Config, exclusions: Exclusions
) -> dict[str, dict[str, int]]:
    """Languages differ in their tokens for a byte, so each gets its own rate if the trial has text of it."""
    check_values(sample.sources)
    census = tokenize_sample(
        sample.texts, tokenizer, dataclasses.replace(config, **_NO_VALIDATION), exclusions
    ).census
    by_group, offered, sizes = census.sources.by_group(), Counter[str](), {}
    for text in sample.texts:
        offered[text.content.value] += len(text.content)  # type: ignore[attr-defined]
    for value, read in sample.sources.items():
        tried, size = (
            (by_group[2 * source_number(value)], offered[value])
            if offered[value]
            else (census.tally.counts, offered.total())
        )
        kept, tokens = tried["in.text_bytes"] / size, round(read["text_bytes"] * tried["in.tokens"] / size)
        if tokens:
            sizes[value] = {
                **{name: max(1, round(count * kept)) for name, count in read.items()},
                "tokens": tokens,
            }
    return sizes


def dropped_in(counts: Counter[str]) -> Counter[str]:
    return Counter({name: count for name, count in counts.items() if count and name.startswith("dropped.")})


def _scaled(counts: Counter[str], scale: float) -> Counter[str]:
    return Counter({name: max(1, round(count * scale)) for name, count in counts.items() if count})
