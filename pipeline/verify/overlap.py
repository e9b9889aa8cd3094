"""Measures how much of the validation split is in training. It shares no code with the build's own search."""

import dataclasses
from typing import NamedTuple

import numpy as np

from maskmill.pipeline.verify.stored_batch import StoredBatch, sum_between
from maskmill.schemas.config import makes_pairs
from maskmill.schemas.manifest import Manifest, flat_counts
from maskmill.schemas.tally import COMMON_PASSAGES, CORPUS
from maskmill.transforms.numeric.arrays import Bools, Int64s, UInt64s, bounds_of

NGRAM = 13
#: About how many n-grams of validation are looked for. Those of its first rows are a random sample.
MOST_NGRAMS = 2**20
_FACTOR, _MARK_BITS = 0xD6E8FEB86659FD93, 23
_POWERS = [np.uint64(pow(_FACTOR, count, 2**64)) for count in range(NGRAM + 1)]


@dataclasses.dataclass(frozen=True)
class Overlap:
    sequences: int  # of validation, which were looked for
    in_training: (
        int  # of those: half of their n-grams are in training or, if they are shorter, an equal sequence
    )

    def __str__(self) -> str:
        return f"{self.in_training:,} of {self.sequences:,} validation sequences have a near copy in training"


def is_leak(overlap: Overlap, manifest: Manifest) -> bool:
    """Beyond the common text that the manifest owns up to."""
    counts, config = flat_counts(manifest), manifest.config
    common = counts[COMMON_PASSAGES] + counts[CORPUS + COMMON_PASSAGES]
    if "near-copies" in (config.allow or ()) or (common and makes_pairs(config)):
        return False
    # A pair is not what the build searched for, and an older build searched for nothing.
    is_exact = manifest.recipe_version >= 3 and not makes_pairs(config)
    return overlap.in_training > common + (0 if is_exact else max(5, overlap.sequences // 10))


class Fingerprints(NamedTuple):
    hashes: UInt64s  # of each sequence's n-grams, or of the whole of a shorter one
    counts: Int64s  # [sequence]


def fingerprints(batch: StoredBatch, manifest: Manifest) -> Fingerprints:
    is_text = np.ones(manifest.vocab_size, np.bool_)
    is_text[[*manifest.frame.before, *manifest.frame.between, *manifest.frame.after]] = False
    is_text = is_text.take(batch.ids)
    # [token]: the hashes of 1, 2, 4, 12 and 13 tokens from there on.
    ones = np.append(batch.ids, np.zeros(2 * NGRAM, batch.ids.dtype)).astype(np.uint64) + np.uint64(1)
    twos = ones[:-1] * _POWERS[1] + ones[1:]
    fours = twos[:-2] * _POWERS[2] + twos[2:]
    twelves = fours[:-8] * _POWERS[8] + fours[4:-4] * _POWERS[4] + fours[8:]
    hashes = twelves[: len(is_text)] * _POWERS[1] + ones[12 : 12 + len(is_text)]
    breaks = bounds_of(np.append(~is_text, np.ones(NGRAM, np.bool_)))
    room = np.repeat(batch.sequence_bounds[1:], batch.sequence_lengths) - np.arange(len(is_text))
    is_whole = (breaks[NGRAM:-1] == breaks[: -NGRAM - 1]) & (room >= NGRAM)
    starts = batch.sequence_bounds[:-1][batch.sequence_lengths - manifest.frame.size < NGRAM]
    lengths = room[starts]
    hashes[starts], is_whole[starts] = 0, True
    for place in range(int(lengths.max(initial=0))):
        own = starts[place < lengths]
        hashes[own] = hashes[own] * _POWERS[1] + ~ones[own + place]
    return Fingerprints(hashes[is_whole] * _POWERS[1], sum_between(is_whole, batch.sequence_bounds))


class Search:
    """Takes the validation split's fingerprints, and tells which of them a training batch has."""

    def __init__(self, parts: list[Fingerprints]) -> None:
        self._all = (
            Fingerprints(*(np.concatenate(own) for own in zip(*parts, strict=True))) if parts else None
        )
        self.wanted = np.unique(self._all.hashes) if self._all else np.empty(0, np.uint64)

    def overlap(self, is_found: Bools) -> Overlap | None:
        if not self._all:
            return None
        hashes, counts = self._all
        found = sum_between(is_found[self.wanted.searchsorted(hashes)], bounds_of(counts))
        return Overlap(len(counts), int(((2 * found >= counts) & (counts > 0)).sum()))


class Finder:
    def __init__(self, wanted: UInt64s) -> None:
        self._wanted, self.is_found = wanted, np.zeros(len(wanted), np.bool_)
        self._marks = np.zeros(2**_MARK_BITS if len(wanted) else 0, np.bool_)
        self._marks[_top(wanted)] = True

    def add(self, batch: StoredBatch, manifest: Manifest) -> None:
        if len(self._wanted):
            hashes = fingerprints(batch, manifest).hashes
            hashes = np.sort(hashes[self._marks.take(_top(hashes))])
            places = self._wanted.searchsorted(hashes).clip(max=len(self._wanted) - 1)
            self.is_found[places[self._wanted[places] == hashes]] = True


def _top(hashes: UInt64s) -> Int64s:
    return (hashes >> np.uint64(64 - _MARK_BITS)).view(np.int64)
