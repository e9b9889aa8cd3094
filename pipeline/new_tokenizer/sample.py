"""Draws a sample from the whole corpus: the passages with the lowest seeded hashes that fit a number of bytes.

So it depends on the seed and the text alone, and holds a repeated passage once. With --by, each value of the
field has a number of bytes of its own.
"""

import dataclasses
import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from maskmill.pipeline.console.progress import progress_bar
from maskmill.pipeline.runners.process_map import process_map
from maskmill.pipeline.runners.resources import usable_cores
from maskmill.schemas.config import Config
from maskmill.schemas.doubts import Doubt, refuse
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import lengths_of
from maskmill.transforms.read import FileSlice
from maskmill.transforms.read.corpus_checks import reading_doubts
from maskmill.transforms.read.files.workload import plan_workload, stored_bytes
from maskmill.transforms.read.reader import read_slices
from maskmill.transforms.review.corpus import option_doubts, whole_corpus_doubts
from maskmill.transforms.tokenize.document_batch import DocumentBatch
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.filters import Exclusions, load_exclusions, public_ids
from maskmill.transforms.tokenize.sentences import piece_texts
from maskmill.transforms.tokenize.source_counts import check_values
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

_HELD_OUT_SHARE, _MOST_HELD_OUT_BYTES = 0.05, 2**21
_BYTES_FOR_A_PROCESS = 2**28  # less is read before a process has started


class Group(NamedTuple):
    """The sample of one value of --by, or of the whole corpus."""

    training: list[bytes]
    held_out: list[bytes]  # empty only if there is one passage
    text_bytes: int  # in the corpus
    share: float  # of the text that is learnt from
    weight: float  # how often its text counts, to give it that share
    is_partial: bool


class Sample(NamedTuple):
    groups: dict[str, Group]  # by value, or "" for the whole corpus
    tally: Tally  # of the whole corpus
    doubts: list[Doubt]
    notes: list[str]


@dataclasses.dataclass(kw_only=True)
class _Lowest:
    """The passages by hash. None with a hash from `limit` up can be in the sample."""

    room: int
    limit: int = 2**64
    passages: dict[int, bytes] = dataclasses.field(default_factory=dict)
    text_bytes: int = 0  # of all passages, wanted or not
    _added: int = 0  # bytes since the last trim

    def add(self, passages: dict[int, bytes], text_bytes: int) -> None:
        self.text_bytes += text_bytes
        wanted = {key: text for key, text in passages.items() if key < self.limit}
        self.passages |= wanted
        self._added += sum(map(len, wanted.values()))
        if self._added > self.room // 2:
            self.trim()

    def trim(self) -> None:
        keys = sorted(self.passages)
        ends = lengths_of([self.passages[key] for key in keys]).cumsum()
        fitting = max(1, int(ends.searchsorted(self.room, "right")))
        self.limit = min(keys[fitting : fitting + 1], default=self.limit)
        self.passages, self._added = {key: self.passages[key] for key in keys[:fitting]}, 0


def draw_sample(
    inputs: Sequence[str],
    config: Config,
    like: Tokenizer,
    *,
    size: int,
    size_exponent: float = 1,
    workers: int | None,
    exclude: str,
) -> Sample:
    """`like` counts tokens for --min-tokens and --max-tokens. `exclude` is the output folder.

    `config.sources_by` is the field of --by.
    """
    workload = plan_workload(inputs, config, exclude=exclude, workers=workers or usable_cores())
    refuse([*like.doubts, *(_reworded(doubt) for doubt, _ in workload.tally.recorded_doubts())], config.allow)
    workers = workers or max(1, min(usable_cores(), workload.text_bytes // _BYTES_FOR_A_PROCESS))
    counter = like if config.min_tokens or config.max_tokens else None
    read = functools.partial(_read, config, load_exclusions(config), counter)
    shares, tally = {"": 1.0}, workload.tally
    with process_map(min(workers, len(workload.tasks))) as pooled:

        def read_all(title: str, rooms: dict[str, int], tally: Tally) -> dict[str, _Lowest]:
            tasks, lowest, done = workload.tasks, {value: _Lowest(room=n) for value, n in rooms.items()}, 0
            with progress_bar(title, sum(map(stored_bytes, tasks)), "B") as advance:
                # Each round reads as much as all before it, but with their limits, so it sends back about one sample.
                while batch := tasks[done : done + max(workers, done)]:
                    limits = {value: (own.room, own.limit) for value, own in lowest.items()}
                    results = pooled(read, itertools.repeat(limits), batch)
                    for task, (found, counts) in zip(batch, results, strict=True):
                        for value, own in found.items():
                            lowest.setdefault(value, _Lowest(room=0, limit=0)).add(
                                own.passages, own.text_bytes
                            )
                        check_values(lowest)
                        tally.add(counts)
                        advance(stored_bytes(task))
                    done += len(batch)
            return {value: lowest[value] for value in sorted(lowest) if lowest[value].text_bytes}

        if config.sources_by:
            sizes = {
                value: own.text_bytes**size_exponent for value, own in read_all("Sizing", {}, Tally()).items()
            }
            total = sum(sizes.values())
            shares = {value: own / total for value, own in sizes.items()}
        lowest = read_all("Sampling", {value: int(size * share) for value, share in shares.items()}, tally)
    doubts, notes = reading_doubts(tally, config)
    doubts += [
        *like.doubts,
        *option_doubts(config, tally.counts),
        *whole_corpus_doubts(config, tally.counts, 0),
    ]
    groups = {value: _group(own, shares[value]) for value, own in lowest.items()}
    # A value with too little text for its share counts several times.
    drawn = {value: sum(map(len, group.training)) for value, group in groups.items()}
    whole = min(
        max(size, sum(drawn.values())), max((n / shares[value] for value, n in drawn.items()), default=0)
    )
    groups = {value: own._replace(weight=whole * own.share / drawn[value]) for value, own in groups.items()}
    return Sample(groups, tally, list(map(_reworded, doubts)), [*tally.note_lines(), *notes])


def _reworded(doubt: Doubt) -> Doubt:
    """A build would make test files its validation split, and this command has none."""
    return doubt._replace(remedy="name only the other files") if doubt.allow == "test-files" else doubt


def _group(lowest: _Lowest, share: float) -> Group:
    lowest.trim()
    texts = list(lowest.passages.values())
    ends = lengths_of(texts).cumsum()
    wanted = min(_MOST_HELD_OUT_BYTES * share, _HELD_OUT_SHARE * ends[-1])
    held_out = max(int(ends.searchsorted(wanted, "right")), int(len(texts) > 1))
    return Group(texts[held_out:], texts[:held_out], lowest.text_bytes, share, 1, lowest.limit < 2**64)


def _read(
    config: Config,
    exclusions: Exclusions,
    counter: Tokenizer | None,
    limits: dict[str, tuple[int, int]],
    task: tuple[FileSlice, ...],
) -> tuple[dict[str, _Lowest], Tally]:
    """`limits` has each value's room and limit. The text of any other value is only measured."""
    lowest, tally = dict[str, _Lowest](), Tally()
    encoder = counter and Encoder(counter)
    sources: dict[str, int] = {}
    for texts in read_slices(task, config, tally):
        batch = DocumentBatch(texts.documents, texts.kind, config, sources)
        batch.drop(list(exclusions.unwanted(batch.documents, public_ids(batch.identities), texts.kind)))
        if encoder:
            batch.drop_by_length(encoder.encode(batch.documents, Tally())[1])
        batch.count("in.documents", np.ones(len(batch.documents), np.int64))
        batch.count("in.text_bytes", lengths_of(batch.documents))
        tally.add(batch.census.tally)
        by_value = defaultdict[str, list[bytes]](list)
        for document in batch.documents:
            by_value[getattr(document, "value", "")] += map(bytes, piece_texts(document, config))
        for value, passages in by_value.items():
            room, limit = limits.get(value, (0, 0))
            hashed = {xxhash.xxh3_64_intdigest(text, config.seed): text for text in passages}
            lowest.setdefault(value, _Lowest(room=room, limit=limit)).add(hashed, sum(map(len, passages)))
    return lowest, tally
