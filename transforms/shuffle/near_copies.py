"""Searches the runs for near copies of the validation split: index it, search each run, and choose what to drop."""

import concurrent.futures
import functools
import io
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.transforms.leaks.choice import choose
from maskmill.transforms.leaks.dropping import Dropped, census_without
from maskmill.transforms.leaks.search import Found, HeldOut, index_validation, search_training
from maskmill.transforms.numeric.arrays import UInt64s
from maskmill.transforms.numeric.dealing import deal
from maskmill.transforms.numeric.hash_set import HashSet
from maskmill.transforms.review.corpus import MOST_VALIDATION_TOKENS
from maskmill.transforms.runtime.site import Site
from maskmill.transforms.shuffle.run_file import Run, as_index_keys, locate, pieces_in
from maskmill.transforms.shuffle.runs import REQUESTS_AT_ONCE, Spill
from maskmill.transforms.tokenize.blocks import VALIDATION_BIT, column, empty_block, merge_blocks
from maskmill.transforms.tokenize.census import Census
from maskmill.transforms.tokenize.source_counts import source_number
from maskmill.transforms.tokenize.tokenizer.loading import Vocabulary

_SHARED = (*HashSet._fields, "probes")
_ALL_KEYS = 0, 2**128 - 1
_SKIPPED_BYTES = 2**20  # a smaller gap is not worth another request


class Search(NamedTuple):
    """One worker's runs. Its files lie beside them, and their names start with `prefix`."""

    prefix: str
    runs: list[Run]


class Searched(NamedTuple):
    prefix: str
    results: list[str]


def index_runs(corpus: Spill, vocabulary: Vocabulary, config: Config, site: Site) -> list[Search]:
    tokens = corpus.census.tokens
    if not (tokens["train"] and 0 < tokens["validation"] <= MOST_VALIDATION_TOKENS):
        return []
    sources = sorted(map(source_number, corpus.census.sources.samples)) or [0]
    ranges = as_index_keys(
        [(source * 2**64 + VALIDATION_BIT, (source + 1) * 2**64 - 1) for source in sources]
    )
    with concurrent.futures.ThreadPoolExecutor(
        REQUESTS_AT_ONCE if storage.is_remote(site.runs_folder) else 1
    ) as pool:
        blocks = [
            block for own in pool.map(functools.partial(_validation_in, ranges), corpus.runs) for block in own
        ]
    held_out = index_validation(merge_blocks(blocks), vocabulary, config)
    prefix = storage.join(site.runs_folder, uuid.uuid4().hex)
    for name, array in zip(_SHARED, [*held_out.known, held_out.probes], strict=True):
        _save(f"{prefix}.{name}", [array])
    _save(f"{prefix}.held-out", held_out[2:])
    site.monitor.start(
        "Finding near copies", sum(run.size for run in corpus.runs), "B", parts=len(corpus.runs)
    )
    hands = deal([run.size for run in corpus.runs], min(site.workers, len(corpus.runs)))
    return [Search(prefix, [corpus.runs[number] for number in hand]) for hand in hands]


def search_runs(search: Search, vocabulary: Vocabulary, site: Site) -> Searched:
    (known, probes), results = _known(search.prefix), []
    for run in search.runs:
        pages = pieces_in(storage.read_range(run.location, 0, run.index_start), *_ALL_KEYS)
        found = search_training(pa.concat_batches(pages or [empty_block()]), known, probes, vocabulary)
        if len(found.pieces):
            results.append(f"{search.prefix}.{uuid.uuid4().hex}")
            _save(results[-1], found)
        site.monitor.advance(run.size)
    return Searched(search.prefix, results)


def settle(census: Census, searched: list[Searched], config: Config) -> tuple[Census, str | None]:
    """The census of what stays, and the file that lists what doesn't."""
    if not (locations := sorted(location for one in searched for location in one.results)):
        return census, None

    def results() -> Iterator[Found]:
        return (Found(*_load(location)) for location in locations)

    held_out = HeldOut(*_known(searched[0].prefix), *_load(f"{searched[0].prefix}.held-out"))
    choice = choose(held_out, results, census, config)
    _save(listing := f"{searched[0].prefix}.dropped-{uuid.uuid4().hex}", Dropped.of(choice))
    return census_without(census, choice, config), listing


def load_dropped(listing: str | None) -> Dropped | None:
    return Dropped(*_load(listing)) if listing else None


def _validation_in(ranges: Any, run: Run) -> list[pa.RecordBatch]:
    spans = locate(run.read_index(), ranges)
    firsts = np.flatnonzero(np.append(True, spans[1:, 0] > spans[:-1, 1] + _SKIPPED_BYTES))
    reads = zip(spans[firsts, 0].tolist(), np.maximum.reduceat(spans[:, 1], firsts).tolist(), strict=True)
    pages = (
        page for span in reads for page in pieces_in(storage.read_range(run.location, *span), *_ALL_KEYS)
    )
    return [page.filter(column(page, "key") >= np.uint64(VALIDATION_BIT)) for page in pages]


def _known(prefix: str) -> tuple[HashSet, UInt64s]:
    """On a disk the files are mapped, so that a machine's workers share one copy."""
    *known, probes = (
        next(_load(location)) if storage.is_remote(prefix) else np.asarray(np.load(location, mmap_mode="c"))
        for location in (f"{prefix}.{name}" for name in _SHARED)
    )
    return HashSet(*known), probes


def _save(location: str, arrays: Iterable[Any]) -> None:
    """Not as a zip archive, whose checksums would take as long as choosing does."""
    file = io.BytesIO()
    for array in arrays:
        np.save(file, array)
    storage.write_bytes(location, file.getvalue())


def _load(location: str) -> Iterator[Any]:
    file = io.BytesIO(content := storage.read_bytes(location))
    while file.tell() < len(content):
        yield np.load(file)
