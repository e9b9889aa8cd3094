"""Divides a corpus into the datasets that a build writes: one, or one for each value of --sources-by."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from maskmill.schemas.config import Config, makes_pairs
from maskmill.schemas.doubts import Doubt, refuse
from maskmill.schemas.errors import DataError
from maskmill.schemas.manifest import MANIFEST_NAME, SPLITS
from maskmill.schemas.tally import Note, Tally, sum_tallies
from maskmill.transforms.read.corpus_checks import ODD_SHARE, reading_doubts
from maskmill.transforms.review.corpus import option_doubts, token_doubts, unknown_share, whole_corpus_doubts
from maskmill.transforms.review.rows import foreseen_doubts
from maskmill.transforms.shuffle.layout import ShardPlan, check_census, plan_shards
from maskmill.transforms.tokenize.blocks import SPLIT_KEYS, decode_block, empty_block, encode_block, key_range
from maskmill.transforms.tokenize.census import Census
from maskmill.transforms.tokenize.source_counts import NO_SAMPLE, source_number
from maskmill.transforms.tokenize.unknown_text import MOST_UNKNOWN

_LONGEST_NAME, _LONGEST_ESCAPED = 100, 40  # bytes and characters; a file system allows 255 bytes
_SMALL_SOURCE_BYTES = 100_000
_LEFT_OUT = "dropped.in_small_sources"


class SourceValue(NamedTuple):
    value: str
    folder: str  # in the output
    tally: Tally  # of its own documents


class PlannedDataset(NamedTuple):
    source: SourceValue | None
    shards: list[ShardPlan]
    digest: int
    reserve: bytes


def plan_datasets(census: Census, config: Config) -> tuple[list[PlannedDataset], Tally]:
    """Refuses a doubtful corpus. Else also returns its tally, where sources too small to build count as dropped."""
    doubts, notes = reading_doubts(census.tally, config)
    foreseen = list(foreseen_doubts(counts := census.tally.counts, config))
    doubts += [*option_doubts(config, counts), *foreseen, *token_doubts(census.tally)]
    try:
        datasets, tally = plan_unjudged(census, config)
    except DataError as error:
        doubts = [doubt for doubt in doubts if doubt not in foreseen]
        if any(doubt.allow not in (config.allow or ()) for doubt in doubts):  # which may well be the cause
            refuse([*doubts, Doubt(error.message, "")], config.allow)
        raise
    doubts += whole_corpus_doubts(config, tally.counts, census.tokens["validation"])
    if config.sources_by:
        doubts += _source_doubts(datasets, {doubt.allow for doubt in doubts}, tally)
    tally.verdicts = [*notes, *refuse(doubts, config.allow)]
    return datasets, tally


def plan_unjudged(census: Census, config: Config) -> tuple[list[PlannedDataset], Tally]:
    tally = sum_tallies([census.tally])
    if config.sources_by:
        return _plan_sources(census, config, tally), tally
    return [PlannedDataset(None, plan_shards(census, config), census.digest, census.reserve)], tally


def _source_doubts(datasets: list[PlannedDataset], known: set[str], tally: Tally) -> Iterator[Doubt]:
    """A small source among many raises none. `known` names the doubts about the whole corpus."""
    counts = {d.source.folder: d.source.tally.counts for d in datasets if d.source}
    total = sum(own["in.text_bytes"] for own in counts.values())
    unknown = [
        folder
        for folder, own in sorted(counts.items())
        if unknown_share(own) > MOST_UNKNOWN
        and own["in.text_bytes"] >= min(_SMALL_SOURCE_BYTES, ODD_SHARE * total)
    ]
    if unknown and "unknown-tokens" not in known:
        problem = f"over {MOST_UNKNOWN:.0%} of the text of some sources becomes the unknown token"
        remedy = "use a --tokenizer that covers them, or leave them out with --where"
        yield Doubt(problem, remedy, "unknown-tokens", str(Note(len(unknown), unknown[:5])))
    lacking = sorted(d.source.folder for d in datasets if d.source and d.shards[-1].split != "validation")
    if len(lacking) < len(datasets):
        for folder in lacking:
            tally.note("some sources have no validation split", folder)
        if 2 * sum(counts[folder]["in.text_bytes"] for folder in lacking) > total:
            problem = "the sources with most of the text have no validation split"
            remedy = "raise --validation-fraction, or add them to --validation-input"
            yield Doubt(problem, remedy, "empty-validation", str(Note(len(lacking), lacking[:5])))


def _plan_sources(census: Census, config: Config, tally: Tally) -> list[PlannedDataset]:
    if not census.tokens["train"]:
        check_census(census, config)
    by_group, samples = census.sources.by_group(), census.sources.samples
    reserve = decode_block(census.reserve) if census.reserve else empty_block()
    numbers, datasets, folders = {value: source_number(value) for value in samples}, [], folder_names(samples)
    for value in sorted(numbers, key=numbers.__getitem__):
        number = numbers[value]
        counts = {split: by_group[2 * number + place] for place, split in enumerate(SPLITS)}
        own_reserve = _as_only_source(key_range(reserve, number * 2**64, (number + 1) * 2**64 - 1))
        # A pair needs a second document.
        has_text = {
            split: len(key_range(own_reserve, *SPLIT_KEYS[split])) > 1
            if makes_pairs(config)
            else own["in.tokens"] > 0
            for split, own in counts.items()
        }
        if not has_text["train"]:
            needed = (
                "two training documents, which pairs need" if makes_pairs(config) else "a training document"
            )
            tally.note(f"no dataset is written for values without {needed}", repr(value[:_LONGEST_ESCAPED]))
            for own in counts.values():
                _leave_out(own, tally)
            continue
        if not has_text["validation"] and counts["validation"]["in.tokens"]:
            tally.note("a source's only validation document is left out, as pairs need two", folders[value])
            counts["validation"] = _leave_out(counts["validation"], tally)
        own_census = Census(reserve=bytes(encode_block(own_reserve)) if makes_pairs(config) else b"")
        for split, own in counts.items():
            own_census.tokens[split], own_census.pieces[split] = own["in.tokens"], own.pop("pieces", 0)
            own_census.digest += own.pop("digest", 0)
            own_census.tally.counts.update(own)
        own_census.tally.samples = [samples[value]] if samples[value] != NO_SAMPLE else []
        source, shards = (
            SourceValue(value, folders[value], own_census.tally),
            plan_shards(own_census, config, number),
        )
        datasets.append(PlannedDataset(source, shards, own_census.digest, own_census.reserve))
    if not datasets:
        raise DataError(
            "no value of --sources-by has the two documents that pairs need; is that field an id?"
        )
    return datasets


def _leave_out(counts: Counter[str], corpus: Tally) -> Counter[str]:
    """Counts these documents of the corpus as dropped, and returns what that leaves of their counts."""
    kept = Counter({name: count for name, count in counts.items() if name.startswith("dropped.")})
    with_tokens = Counter(
        {name: count for name, count in counts.items() if name.startswith(("in.", "documents_by"))}
    )
    with_tokens["dropped.documents_without_tokens"] = kept.pop("dropped.documents_without_tokens", 0)
    corpus.counts.subtract(with_tokens)
    corpus.counts[_LEFT_OUT] += counts["in.documents"]
    return kept + Counter({_LEFT_OUT: counts["in.documents"]})


def _as_only_source(block: pa.RecordBatch) -> pa.RecordBatch:
    return block.set_column(0, "source", pa.array(np.zeros(len(block), np.uint64)))


def folder_names(values: Collection[str]) -> dict[str, str]:
    """ "pt-BR" names its folder. "pt/BR" becomes "pt_BR~" and a hash, as does "EN" if there is an "en"."""
    alike = defaultdict[str, list[str]](list)
    for value in filter(_is_safe, values):
        alike[_folded(value)].append(value)
    # Of those that some file systems take for one name, lower case keeps it.
    plain = {max(own, key=lambda value: (value.islower(), value)) for own in alike.values()}
    return {value: value if value in plain else _escaped(value) for value in values}


def _is_safe(value: str) -> bool:
    return (
        len(value.encode(errors="surrogatepass")) <= _LONGEST_NAME
        and re.fullmatch(
            r"\w(?:[\w.+@=, -]*[\w+])?", "".join("a" if _is_letter(c) else c for c in value), re.ASCII
        )
        is not None
        and _folded(value) != MANIFEST_NAME
    )


def _is_letter(character: str) -> bool:
    """Or a digit, or a mark such as Hindi's vowels."""
    return unicodedata.category(character)[0] in "LMN"


def _folded(value: str) -> str:
    return unicodedata.normalize("NFKD", value).upper().casefold()


def _escaped(value: str) -> str:
    """No safe name has a "~"."""
    readable = "".join(c if _is_letter(c) else "_" for c in value[:_LONGEST_ESCAPED]) or "empty"
    return f"{readable}~{source_number(value):016x}"
