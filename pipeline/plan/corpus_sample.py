"""Takes an unbiased sample of a corpus in two steps, because reading is much cheaper than tokenizing.

First the start of some file slices is read, to learn how much text their bytes hold. That text is then
subsampled, so that every part of the corpus has the same probability of being tokenized.
"""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import random
import time
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from maskmill.pipeline.plan.text_columns import declared_text_bytes
from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally, opening
from maskmill.transforms.read import FileSlice, TextKind, read_slice
from maskmill.transforms.read.streams.cleaning import like
from maskmill.transforms.tokenize.sentences import piece_texts

#: About how much text is read, and how much of it is tokenized.
READ_BYTES, SAMPLE_BYTES = 2**27, 2**23
#: How many slices are read: few if they are large or remote, many if they are tiny.
FEWEST_SLICES, MOST_SLICES, MOST_REMOTE_SLICES = 40, 4096, 128
_BYTES_PER_DOCUMENT = 64  # the overhead of one document, as bytes of text
_USUAL_EXPANSION = 3
_REMOTE_READERS = 16


class SampledText(NamedTuple):
    content: bytes  # a document, or a piece of a long one
    kind: TextKind


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusSample:
    texts: list[SampledText]
    is_everything: bool  # `texts` are the whole corpus, uncut
    #: Estimates for the whole corpus: "in.documents", "in.text_bytes" and what the readers count.
    counts: Counter[str]
    reading_seconds: float  # of CPU, for the whole corpus
    tally: Tally  # of what was read, not scaled up
    openings: list[str]  # the start of two documents
    share_read: float  # of the stored bytes
    cut_short: list[FileSlice]  # slices of which only the start was read
    #: Estimates of the "documents" and "text_bytes" of each value of --sources-by that was seen.
    sources: dict[str, Counter[str]]

    @property
    def scale(self) -> float:
        """How many times larger the corpus is than `texts`."""
        return self.counts["in.text_bytes"] / max(1, sum(len(text.content) for text in self.texts))


@dataclasses.dataclass(kw_only=True)
class _SliceSample:
    file_slice: FileSlice
    represents: float  # how many stored bytes of the corpus this slice represents
    texts: list[bytes] = dataclasses.field(default_factory=list)
    openings: list[str] = dataclasses.field(default_factory=list)  # of the first two documents
    kind: TextKind = TextKind()  # noqa: RUF009
    tally: Tally = dataclasses.field(default_factory=Tally)
    stored_bytes: int = 0  # how many of the slice's bytes were read
    scale: float = 1  # the bytes of the corpus that each byte read represents
    stride: int = 1  # if above 1, `texts` holds only every n-th piece of the documents
    seconds: float = 0
    sources: defaultdict[str, Counter[str]] = dataclasses.field(default_factory=lambda: defaultdict(Counter))


def sample_corpus(slices: list[FileSlice], config: Config) -> CorpusSample:
    total = sum(_weight(file_slice) for file_slice in slices)
    is_remote = any(storage.is_remote(file_slice.location) for file_slice in slices)
    chosen = _choose(slices, MOST_REMOTE_SLICES if is_remote else MOST_SLICES)

    def probe(file_slice: FileSlice, represents: float) -> _SliceSample:
        return _probe(file_slice, represents, READ_BYTES * represents / total, config)

    def correct(own: list[_SliceSample]) -> list[_SliceSample]:
        first = own[0].file_slice
        if first.stored_bytes < first.file_size and not all(found.texts for found in own):
            # A slice that lies inside one huge record yields no text, so read the file from its start.
            own = [probe(first.whole(), sum(found.represents for found in own))]
        _use_declared_size(own, config)
        return own

    pool = concurrent.futures.ThreadPoolExecutor(_REMOTE_READERS if is_remote else 1)
    try:
        probed = pool.map(probe, chosen, chosen.values())
        by_file = itertools.groupby(probed, lambda found: found.file_slice.whole())
        probes = [found for own in pool.map(correct, [list(own) for _, own in by_file]) for found in own]
    finally:
        pool.shutdown(cancel_futures=True)

    tally, estimates, sources = Tally(), dict[str, float](), defaultdict[str, Counter[str]](Counter)
    for found in probes:
        tally.add(found.tally)
        for name, count in found.tally.counts.items():
            estimates[name] = estimates.get(name, 0) + count * found.scale
        for value, own in found.sources.items():
            sources[value].update({name: max(1, round(count * found.scale)) for name, count in own.items()})
    counts = Counter({name: round(count) for name, count in estimates.items()})
    cut_short = [found.file_slice for found in probes if found.stored_bytes < found.file_slice.stored_bytes]
    weight = counts["in.text_bytes"] + _BYTES_PER_DOCUMENT * counts["in.documents"]
    share_read = sum(found.stored_bytes for found in probes) / max(1, sum(s.stored_bytes for s in slices))
    is_everything = len(chosen) == len(slices) and not cut_short and weight <= SAMPLE_BYTES
    texts = (
        [SampledText(text, found.kind) for found in probes for text in found.texts] if is_everything else []
    )
    openings = [opening for found in probes for opening in found.openings]
    return CorpusSample(
        texts=texts if is_everything else _subsample(probes, weight, config),
        is_everything=is_everything,
        counts=counts,
        reading_seconds=sum(found.seconds * found.scale for found in probes),
        tally=tally,
        openings=[*openings[:1], *openings[1:][-1:]],
        share_read=share_read,
        cut_short=cut_short,
        sources=sources,
    )


def _weight(file_slice: FileSlice) -> int:
    return max(1, file_slice.stored_bytes)


def _choose(slices: list[FileSlice], most: int) -> dict[FileSlice, float]:
    """Draws slices in proportion to their size. Each maps to the stored bytes that it represents."""
    sizes = np.array([_weight(file_slice) for file_slice in slices], np.float64)
    # bzip2 decompresses 900 kB at a time, so measuring its ratio needs longer reads of fewer slices.
    is_coarse = (
        np.average([file_slice.location.lower().endswith(".bz2") for file_slice in slices], weights=sizes)
        > 0.5
    )
    fewest = FEWEST_SLICES // 4 if is_coarse else FEWEST_SLICES
    usual_cost = np.average(np.minimum(sizes * _USUAL_EXPANSION, READ_BYTES / fewest), weights=sizes)
    count = min(most, max(fewest, int(READ_BYTES / usual_cost)))
    if len(slices) <= count or (len(slices) <= most and sizes.sum() * _USUAL_EXPANSION <= READ_BYTES):
        return dict(zip(slices, sizes.tolist(), strict=True))
    # A slice so large that it is sure to be drawn represents only itself. The others share the remaining draws.
    is_sure = np.zeros(len(slices), np.bool_)
    while (more := ~is_sure & (sizes * (count - is_sure.sum()) > sizes[~is_sure].sum())).any():
        is_sure |= more
    ends, draws = np.cumsum(sizes * ~is_sure), count - int(is_sure.sum())
    step, rng = ends[-1] / draws, random.Random(0)
    # One random draw in each interval, because fixed steps could coincide with a pattern in the file names.
    hits = ends.searchsorted([(number + rng.random()) * step for number in range(draws)])
    weights = sizes * is_sure + np.bincount(hits, minlength=len(slices)) * step
    return {slices[number]: float(weights[number]) for number in np.flatnonzero(weights)}


def _probe(file_slice: FileSlice, represents: float, budget: float, config: Config) -> _SliceSample:
    found, started = _SliceSample(file_slice=file_slice, represents=represents), time.thread_time()
    counts, weight, first = found.tally.counts, 0, (0, 0)
    with contextlib.closing(read_slice(file_slice, config, found.tally)) as batches:  # type: ignore[type-var]
        for number, batch in enumerate(batches):
            size = sum(map(len, batch.documents))
            counts.update({"in.documents": len(batch.documents), "in.text_bytes": size})
            found.texts += batch.documents
            found.kind = batch.kind
            found.stored_bytes += batch.stored_bytes
            weight += size + _BYTES_PER_DOCUMENT * len(batch.documents)
            if number == 0:
                first = size, batch.stored_bytes
            elif weight >= budget and first[1] < found.stored_bytes < file_slice.stored_bytes:
                # Leave out the first batch, because its stored bytes include the reader's read-ahead.
                rate = (counts["in.text_bytes"] - first[0]) / (found.stored_bytes - first[1])
                found.scale = rate * represents / counts["in.text_bytes"]
                break
        else:
            found.stored_bytes, found.scale = file_slice.stored_bytes, represents / _weight(file_slice)
    found.seconds = time.thread_time() - started
    for text in (text for text in found.texts if config.sources_by):
        found.sources[getattr(text, "value", "")].update(documents=1, text_bytes=len(text))
    found.openings = [opening(text) for text in found.texts[:2]]
    if weight > (held := max(2 * budget, SAMPLE_BYTES)):  # one document can be 256 MiB
        found.stride = int(2 * weight / held)
        found.texts = _pieces(found.texts, config)[:: found.stride]
    return found


def filters_whole_documents(config: Config) -> bool:
    return any((config.min_tokens, config.max_tokens, config.exclude, config.exclude_overlap))


def _use_declared_size(probes: list[_SliceSample], config: Config) -> None:
    """Rescales the probes of one file, if it was read only in part and its metadata gives its text size."""
    file_slice = probes[0].file_slice
    estimate = sum(found.scale * found.tally.counts["in.text_bytes"] for found in probes)
    # The metadata also counts the records that --where drops.
    if (
        estimate
        and not (config.where or config.ids_field)
        and sum(found.stored_bytes for found in probes) < file_slice.file_size
    ):
        texts = max((found.texts for found in probes), key=len)
        has_copies = sum(map(len, set(texts))) < 0.97 * sum(map(len, texts))
        if declared := declared_text_bytes(file_slice.location, config, has_copies=has_copies):
            factor = declared / file_slice.file_size * sum(found.represents for found in probes) / estimate
            for found in probes:
                found.scale *= factor


def _pieces(texts: list[bytes], config: Config) -> list[bytes]:
    """Cuts long documents into pieces of 128 KiB to 1 MiB, so that a sample can hold many of them."""
    if config.ids_field and not filters_whole_documents(config):
        return [like(text, text[at : at + 2**18]) for text in texts for at in range(0, len(text), 2**18)]
    config = dataclasses.replace(config, max_seq_length=min(config.max_seq_length, 4096))
    if filters_whole_documents(config) or len(piece_texts(max(texts, key=len, default=b""), config)) == 1:
        return texts
    return [
        like(text, piece) for text in texts for part in piece_texts(text, config) if (piece := part.strip())
    ]


def _subsample(probes: list[_SliceSample], weight: int, config: Config) -> list[SampledText]:
    pieces = [_pieces(found.texts, config) for found in probes]
    texts, counts = list(itertools.chain(*pieces)), list(map(len, pieces))
    if not texts:
        return []
    represents = np.repeat([found.scale * found.stride for found in probes], counts)
    is_plain = np.repeat([found.kind.plain for found in probes], counts)
    sizes = np.fromiter(map(len, texts), np.int64, len(texts))
    # A piece can be taken only once, so the most heavily weighted ones (ignoring the top 1%) limit the rate.
    by_scale = np.argsort(represents)
    text_so_far = np.cumsum((represents * sizes)[by_scale])
    heaviest = represents[by_scale[text_so_far.searchsorted(0.99 * text_so_far[-1])]]
    share = min(SAMPLE_BYTES / weight, 1 / heaviest)
    # Stratify by size. Otherwise a few long pieces more or fewer would skew the sample.
    order = np.argsort(np.frexp(sizes)[1], kind="stable")
    taken = order[np.diff(np.floor(np.cumsum(represents[order] * share) + 0.5), prepend=0) > 0]
    return [
        SampledText(texts[number], TextKind(bool(is_plain[number]), has_ids=bool(config.ids_field)))
        for number in taken.tolist() or [0]
    ]
