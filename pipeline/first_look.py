"""Refuses a build at its start, if its files' names, its options or a small sample clearly show a wrong result."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import itertools
import random
from collections import Counter
from collections.abc import Callable

from maskmill.schemas.config import Config
from maskmill.schemas.doubts import Doubt, refuse
from maskmill.schemas.errors import DataError
from maskmill.schemas.tally import Tally, sum_tallies
from maskmill.transforms.read import FileSlice, Texts, read_slice
from maskmill.transforms.read.corpus_checks import reading_doubts
from maskmill.transforms.read.files.workload import Workload
from maskmill.transforms.read.formats.format import format_by_name
from maskmill.transforms.read.streams import compression
from maskmill.transforms.read.streams.token_ids import for_reading
from maskmill.transforms.review.corpus import (
    MOST_VALIDATION_TOKENS,
    option_doubts,
    token_doubts,
    too_much_validation,
)
from maskmill.transforms.review.rows import foreseen_doubts
from maskmill.transforms.tokenize.pieces import DocumentTokenizer
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

#: Less text is tokenized in a few seconds, and then judged as a whole.
WORTH_A_SAMPLE = 2**26
_PLACES, _FEWEST_PLACES = 8, 4
_MOST_BYTES_FOR_A_TOKEN = 16  # of a file, which may hold other fields too
_TOKENIZED_BYTES, _LONGEST_DOCUMENT = 2**15, 2**22  # of each place


def look_first(workload: Workload, tokenizer: Tokenizer, config: Config) -> object:
    """A build that stops anyway also takes the sample, so that its message lists all that can be seen.

    While the caller holds the result, this process and its forks need not load the tokenizer again.
    """
    worker = functools.cache(
        lambda: DocumentTokenizer(tokenizer, dataclasses.replace(config, sources_by=None))
    )
    doubts = [*tokenizer.doubts, *option_doubts(config, workload.tally.counts)]
    if (
        held_out := config.validation_fraction * workload.text_bytes / _MOST_BYTES_FOR_A_TOKEN
    ) > MOST_VALIDATION_TOKENS:
        doubts.append(too_much_validation(held_out))
    listed = [doubt for doubt, _ in workload.tally.recorded_doubts()]
    will_stop = any(doubt.allow not in (config.allow or ()) for doubt in [*listed, *doubts])
    # With --where, the first batch of documents may lie at the end of a large file.
    if (will_stop or workload.text_bytes >= WORTH_A_SAMPLE) and not config.where:
        with contextlib.suppress(DataError):  # a broken file is for the build to report
            doubts += _sampled_doubts(workload, tokenizer, config, worker)
    refuse([*listed, *doubts], config.allow)
    return worker


def _sampled_doubts(
    workload: Workload, tokenizer: Tokenizer, config: Config, worker: Callable[[], DocumentTokenizer]
) -> list[Doubt]:
    # The slices of a compressed file all begin near its start, so they are one place.
    slices = list(dict.fromkeys(part.whole() if _is_one_place(part) else part for part in workload.slices))
    chosen = _spread(slices)
    reading = for_reading(config, tokenizer.vocabulary)
    with concurrent.futures.ThreadPoolExecutor(_PLACES) as pool:
        places = list(pool.map(_start_of, chosen, itertools.repeat(reading)))
    tally = sum_tallies(own for _, own in places)
    tally.counts["in.files"] = len(chosen)
    doubts, _ = reading_doubts(
        tally,
        config,
        size=sum(part.stored_bytes for part in slices),
        has_every_format=len({part.location for part in slices}) == len({part.location for part in chosen})
        or (len(chosen) >= _FEWEST_PLACES and len({format_by_name(part.location) for part in slices}) == 1),
    )
    samples = [texts for texts, _ in places if texts and max(map(len, texts.documents)) <= _LONGEST_DOCUMENT]
    is_small = len(samples) == len(slices) and workload.text_bytes < WORTH_A_SAMPLE
    filters = (config.min_tokens, config.max_tokens, config.exclude, config.exclude_overlap)
    if any(filters) or not (is_small or len(samples) >= _FEWEST_PLACES):  # filters may drop the doubtful text
        return doubts
    tallies = [worker().tokenize(_opening(texts.documents), texts.kind)[1].tally for texts in samples]

    def found_in(own: Tally) -> list[Doubt]:
        return [*token_doubts(own), *foreseen_doubts(own.counts, config)]

    votes = Counter(name for own in tallies for name in {doubt.allow for doubt in found_in(own)})
    is_all = (
        is_small
        and sum(len(document) for texts in samples for document in texts.documents) < _TOKENIZED_BYTES
    )
    needed = 0 if is_all else 0.75 * len(tallies)
    return [*doubts, *(doubt for doubt in found_in(sum_tallies(tallies)) if votes[doubt.allow] >= needed)]


def _is_one_place(part: FileSlice) -> bool:
    is_archive = format_by_name(part.location) in ("tar", "zip")
    return is_archive or part.location.lower().endswith(compression.SUFFIXES)


def _spread(slices: list[FileSlice]) -> list[FileSlice]:
    """By size, so that a few small files don't speak for the corpus."""
    if len(slices) <= _PLACES:
        return slices
    sizes = [part.stored_bytes + 1 for part in slices]
    return list(dict.fromkeys(random.Random(0).choices(slices, sizes, k=_PLACES)))


def _start_of(part: FileSlice, config: Config) -> tuple[Texts | None, Tally]:
    tally = Tally()
    with contextlib.closing(read_slice(part, config, tally)) as batches:  # type: ignore[type-var]
        texts = next(batches, None)
    tally.counts["in.documents"] = len(texts.documents) if texts else 0
    return texts, tally


def _opening(documents: list[bytes]) -> list[bytes]:
    """Whole documents from all over the batch, as cutting one would change its lengths."""
    return documents[:: max(1, sum(map(len, documents)) // _TOKENIZED_BYTES)]
