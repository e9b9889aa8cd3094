"""Draws short passages evenly from a whole corpus, for `evaluate`: those with the lowest seeded hashes."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from maskmill.pipeline.console.progress import progress_bar
from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import count_within, lengths_of
from maskmill.transforms.numeric.draws import draw
from maskmill.transforms.read.files.workload import plan_workload, stored_bytes
from maskmill.transforms.read.reader import read_slices
from maskmill.transforms.tokenize.encoding.encoder import character_start
from maskmill.transforms.tokenize.source_counts import check_values

_SPACE = re.compile(rb"\s")


class Passage(NamedTuple):
    document: int  # a hash
    text: str


def draw_passages(
    inputs: Sequence[str], config: Config, *, size: int, passage_bytes: int
) -> tuple[dict[str, list[Passage]], Tally]:
    """About `size` bytes for each value of `config.sources_by`, or for "". Any start of a list is a fair sample."""
    workload = plan_workload(inputs, config, workers=1)
    found = defaultdict[str, dict[int, Passage]](dict)
    limits = defaultdict[str, int](lambda: 2**64)  # no passage with a key from there up can be in the sample
    with progress_bar("Sampling", sum(map(stored_bytes, workload.tasks)), "B") as advance:
        for texts in read_slices(itertools.chain(*workload.tasks), config, workload.tally):
            workload.tally.counts["in.documents"] += len(texts.documents)
            counts = -(-lengths_of(texts.documents) // passage_bytes)
            hashes = np.array(
                [xxhash.xxh3_64_intdigest(text, config.seed) for text in texts.documents], np.uint64
            )
            owners, numbers = np.repeat(np.arange(len(counts)), counts), count_within(counts)
            keys = draw(hashes[owners], numbers.astype(np.uint64))
            values = [getattr(document, "value", "") for document in texts.documents]
            for key, owner, number in zip(keys.tolist(), owners.tolist(), numbers.tolist(), strict=True):
                if key < limits[value := values[owner]]:
                    text = _part(texts.documents[owner], number, int(counts[owner]))
                    found[value][key] = Passage(int(hashes[owner]), text)
            check_values(found)
            for value in set(values):
                kept = first_bytes([found[value][key] for key in sorted(found[value])], size)
                if len(kept) < len(found[value]):
                    *lowest, limits[value] = sorted(found[value])[: len(kept) + 1]
                    found[value] = dict(zip(lowest, kept, strict=True))
            advance(texts.stored_bytes)
    return {value: [own[key] for key in sorted(own)] for value, own in sorted(found.items())}, workload.tally


def first_bytes(passages: list[Passage], size: int) -> list[Passage]:
    """As many as fit, and one at least."""
    ends = np.cumsum([len(passage.text.encode()) for passage in passages])
    return passages[: max(1, int(ends.searchsorted(size, "right")))]


def _part(document: bytes, number: int, count: int) -> str:
    """One of `count` parts of about equal size. They end at a space, if one is near."""

    def cut(number: int) -> int:
        at = len(document) * number // count
        if number in (0, count):
            return at
        space = _SPACE.search(document, at, at + len(document) // count // 4)
        return space.start() if space else character_start(document, at)

    return document[cut(number) : cut(number + 1)].decode().strip()
