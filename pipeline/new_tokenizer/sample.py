"""Draws a sample from the whole corpus: the passages with the lowest seeded hashes that fit a number of bytes.

So it depends on the seed and the text alone, and holds a repeated passage once.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from maskmill.pipeline.console.progress import progress_bar
from maskmill.pipeline.runners.process_map import process_map
from maskmill.pipeline.runners.resources import usable_cores
from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import lengths_of
from maskmill.transforms.read import FileSlice, review
from maskmill.transforms.read.files.workload import plan_workload, stored_bytes
from maskmill.transforms.read.reader import read_slices
from maskmill.transforms.tokenize.document_batch import DocumentBatch
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.filters import Exclusions, load_exclusions, public_ids
from maskmill.transforms.tokenize.sentences import piece_texts
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

_HELD_OUT_SHARE, _MOST_HELD_OUT_BYTES = 0.05, 2**21
_BYTES_FOR_A_PROCESS = 2**28  # less is read before a process has started


class Sample(NamedTuple):
    training: list[bytes]
    held_out: list[bytes]  # empty only if the corpus is one passage
    tally: Tally  # of the whole corpus
    is_partial: bool


@dataclasses.dataclass(kw_only=True)
class _Lowest:
    """The passages by hash. None with a hash from `limit` up can be in the sample."""

    room: int
    limit: int = 2**64
    passages: dict[int, bytes] = dataclasses.field(default_factory=dict)
    _added: int = 0  # bytes since the last trim

    def add(self, passages: dict[int, bytes]) -> None:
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
    inputs: Sequence[str], config: Config, like: Tokenizer, *, size: int, workers: int | None, exclude: str
) -> Sample:
    """`like` counts tokens for --min-tokens and --max-tokens. `exclude` is the output folder."""
    workload = plan_workload(inputs, config, exclude=exclude, workers=workers or usable_cores())
    workers = workers or max(1, min(usable_cores(), workload.text_bytes // _BYTES_FOR_A_PROCESS))
    tasks, tally, lowest = workload.tasks, workload.tally, _Lowest(room=size)
    counter = like if config.min_tokens or config.max_tokens else None
    read = functools.partial(_read, config, load_exclusions(config), counter, size)
    with (
        progress_bar("Sampling", sum(map(stored_bytes, tasks)), "B") as advance,
        process_map(min(workers, len(tasks))) as pooled,
    ):
        done = 0
        # Each round reads as much as all before it, but with their limit, so it sends back about one sample.
        while batch := tasks[done : done + max(workers, done)]:
            results = pooled(read, itertools.repeat(lowest.limit), batch)
            for task, (passages, counts) in zip(batch, results, strict=True):
                lowest.add(passages)
                tally.add(counts)
                advance(stored_bytes(task))
            done += len(batch)
    lowest.trim()
    tally.warn_of_corpus(review(tally, config))
    texts = list(lowest.passages.values())
    ends = lengths_of(texts).cumsum()
    wanted = min(_MOST_HELD_OUT_BYTES, _HELD_OUT_SHARE * ends[-1:].sum())
    held_out = max(int(ends.searchsorted(wanted, "right")), int(len(texts) > 1))
    return Sample(texts[held_out:], texts[:held_out], tally, lowest.limit < 2**64)


def _read(
    config: Config,
    exclusions: Exclusions,
    counter: Tokenizer | None,
    size: int,
    limit: int,
    task: tuple[FileSlice, ...],
) -> tuple[dict[int, bytes], Tally]:
    lowest, tally = _Lowest(room=size, limit=limit), Tally()
    encoder = counter and Encoder(counter)
    for texts in read_slices(task, config, tally):
        batch = DocumentBatch(texts.documents, texts.kind, config, {})
        batch.drop(list(exclusions.unwanted(batch.documents, public_ids(batch.identities), texts.kind)))
        if encoder:
            batch.drop_by_length(encoder.encode(batch.documents, Tally())[1])
        batch.count("in.documents", np.ones(len(batch.documents), np.int64))
        batch.count("in.text_bytes", lengths_of(batch.documents))
        tally.add(batch.census.tally)
        passages = (bytes(text) for document in batch.documents for text in piece_texts(document, config))
        lowest.add({xxhash.xxh3_64_intdigest(text, config.seed): text for text in passages})
    return lowest.passages, tally
