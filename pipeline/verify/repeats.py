"""Finds masks that have the same positions more often than chance allows."""

import functools
import hashlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskmill.pipeline.verify.faults import FaultError
from maskmill.pipeline.verify.mask_checks import Sums
from maskmill.pipeline.verify.stored_batch import StoredBatch, sum_between
from maskmill.schemas.manifest import Shard
from maskmill.transforms.numeric.arrays import Floats, Int64s, UInt64s

# A probability of 1e-20 for each row, so that even ten billion rows raise no false alarm.
_TOO_SURPRISING = 46
#: How many masks of a shard are compared across rows. A shard of the default size has fewer.
_REMEMBERED = 2**19


class Repeats:
    """For one shard. `surprisals` are minus the log of each mask's probability."""

    def __init__(self, shard: Shard) -> None:
        self._file = shard.path
        self._room = [_REMEMBERED // len(shard.dupe_rows)] * len(shard.dupe_rows)
        self._seen: list[tuple[NDArray[Any], ...]] = []
        self._masks_per_row = 1

    def add(self, batch: StoredBatch, dupe: int, surprisals: Floats, sums: Sums) -> None:
        """Compares the masks within each row."""
        per_row = self._masks_per_row = batch.masks_per_row
        hashes = sum_between(_position_hashes().take(batch.positions), batch.mask_bounds, np.uint64)
        masks = batch.first_row * per_row + np.arange(len(hashes))
        if len(same := _improbable_group(hashes + (masks // per_row).astype(np.uint64), surprisals, per_row)):
            numbers = ", ".join(map(str, (same % per_row).tolist()))
            place = batch.at_row(int(same[0]) // per_row)
            raise FaultError(self._file, place, f"the masks {numbers} have the same positions")
        # Short rows may each repeat a mask by chance, but not too many of them.
        sums.counts["repeats"] += int(np.count_nonzero(np.diff(hashes.reshape(-1, per_row)) == 0))
        sums.expected["repeats"] += float(np.exp(-surprisals.reshape(-1, per_row)[:, :-1]).sum())
        if room := min(self._room[dupe], len(hashes)):
            self._room[dupe] -= room
            checks = sum_between(batch.positions, batch.mask_bounds, np.uint16)
            self._seen.append((hashes[:room], surprisals[:room], masks[:room], checks[:room]))

    def finish(self) -> None:
        """Compares the masks of different rows."""
        if not self._seen:
            return
        hashes, surprisals, masks, checks = map(np.concatenate, zip(*self._seen, strict=True))
        same = _improbable_group(hashes, surprisals, len(hashes))
        if len(same) and checks[same[0]] == checks[same[1]]:  # `checks` rules out a hash collision
            first, last = (divmod(mask, self._masks_per_row) for mask in masks[same[[0, -1]]])
            problem = f"has the same positions as row {last[0]}, mask {last[1]} ({len(same)} masks have them)"
            raise FaultError(self._file, f"row {first[0]}, mask {first[1]}", problem)


def _improbable_group(hashes: UInt64s, surprisals: Floats, candidates: int) -> Int64s:
    """The indices of a group of equal hashes that is too unlikely among `candidates` masks. Empty if none is."""
    order = np.argsort(hashes)
    starts = np.flatnonzero(np.append(True, np.diff(hashes[order]) != 0))
    sizes = np.diff(starts, append=len(order))
    if len(starts) < len(order):
        # The first mask of a group is no coincidence. Groups of m masks number under (e * candidates / m) ** m.
        grouped = surprisals[order]
        surprisal = np.add.reduceat(grouped, starts) - np.maximum.reduceat(grouped, starts)
        surprisal -= sizes * np.log(math.e * candidates / sizes)
        if surprisal[worst := surprisal.argmax()] > _TOO_SURPRISING:
            return np.sort(order[starts[worst] : starts[worst] + sizes[worst]])
    return np.empty(0, np.int64)


@functools.cache
def _position_hashes() -> UInt64s:
    return np.frombuffer(hashlib.shake_128(b"positions").digest(8 * 2**15), np.uint64)
