"""The order of an epoch's examples, and each rank's share of it.

The epoch's record batches are permuted, and the rows within each. That list of rows is cut into lanes of
equal length, and the order takes one row from each lane in turn. A step's examples are dealt to the ranks by
lane, so a rank reads only its own lanes' record batches, one at a time in each, whatever the world size.

Any change to what this file computes needs a new `ORDER_VERSION`, and the old order kept for stored states.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from maskmill.schemas.manifest import Shard

ORDER_VERSION = 1
# Two ranks that share a lane both read it, so more lanes serve more hosts. But each lane keeps two record
# batches open, and the record batch that a lane's edge cuts is read twice.
_FEWEST_LANES, _MOST_LANES, _BATCHES_A_LANE = 32, 512, 16

Integers = NDArray[np.int64]


def key_of(*parts: int | str) -> np.uint64:
    digest = hashlib.blake2b(",".join(map(str, parts)).encode(), digest_size=8).digest()
    return np.uint64(int.from_bytes(digest, "little"))


def draws(key: np.uint64 | NDArray[np.uint64], counters: Integers) -> NDArray[np.uint64]:
    """64 random bits for each counter (SplitMix64). Unlike NumPy's generators, it can never change."""
    bits = counters.astype(np.uint64) * 0x9E3779B97F4A7C15 + key
    bits ^= bits >> 30
    bits *= 0xBF58476D1CE4E5B9
    bits ^= bits >> 27
    bits *= 0x94D049BB133111EB
    bits ^= bits >> 31
    return bits


def _permutation(key: np.uint64, size: int) -> Integers:
    return draws(key, np.arange(size)).argsort()  # distinct counters never tie


def record_batches(shards: Sequence[Shard], dupe: int) -> tuple[Integers, Integers, Integers]:
    """For each record batch of a stored dupe: its shard, its number in that shard, and its rows."""
    rows = np.array([shard.dupe_rows[dupe] for shard in shards], np.int64)
    full = np.array([shard.batch_rows for shard in shards], np.int64)
    earlier = np.array([sum(-(-n // s.batch_rows) for n in s.dupe_rows[:dupe]) for s in shards], np.int64)
    counts = -(-rows // full)
    shard = np.repeat(np.arange(len(shards)), counts)
    within = np.arange(len(shard)) - (np.cumsum(counts) - counts)[shard]
    return shard, earlier[shard] + within, np.minimum(full[shard], rows[shard] - within * full[shard])


class Order:
    """One epoch. Examples are numbered in their order; a *place* is a record batch's in the permutation."""

    def __init__(self, shards: Sequence[Shard], *, dupe: int, seed: int, epoch: int) -> None:
        self._seed, self._epoch = seed, epoch
        shard, number, rows = record_batches(shards, dupe)
        shuffled = _permutation(key_of("batches", seed, epoch), len(rows))
        self._shard, self._number = shard[shuffled], number[shuffled]
        self._batch_edges = np.concatenate([[0], np.cumsum(rows[shuffled])])
        self.examples = int(self._batch_edges[-1])

        bits = min(max(len(rows) // _BATCHES_A_LANE, _FEWEST_LANES), _MOST_LANES).bit_length() - 1
        self.lanes: int = 2**bits
        # Turns visit the lanes in bit-reversed order (0 4 2 6 1 5 3 7), so that any stretch of examples
        # spreads evenly over them.
        self._lane_of_turn = np.array([int(f"{turn:0{bits}b}"[::-1], 2) for turn in range(self.lanes)])
        rounds, extra = divmod(self.examples, self.lanes)
        lane_rows = rounds + (self._lane_of_turn < extra)  # bit reversal is its own inverse
        self._lane_edges = np.concatenate([[0], np.cumsum(lane_rows)])

    def share(self, first: int, *, batch_size: int, rank: int, world_size: int) -> Integers:
        """One rank's examples, ascending, of the step that starts at example `first`."""
        examples = np.arange(first, first + batch_size * world_size)
        if world_size > 1:
            by_lane = np.argsort(self._lane_of_turn[examples % self.lanes], kind="stable")
            examples = examples[np.sort(by_lane[rank * batch_size : (rank + 1) * batch_size])]
        return examples[examples < self.examples]

    def locate(self, examples: Integers) -> tuple[Integers, Integers, Integers]:
        """Each example's lane, its record batch's place, and its index into `rows_at(place)`."""
        depth, turn = np.divmod(examples, self.lanes)
        lane = self._lane_of_turn[turn]
        listed = self._lane_edges[lane] + depth
        place = self._batch_edges.searchsorted(listed, side="right") - 1
        return lane, place, listed - self._batch_edges[place]

    def batch_at(self, place: int) -> tuple[int, int]:
        """The shard of the record batch at a place, and its number in that shard."""
        return int(self._shard[place]), int(self._number[place])

    def rows_at(self, place: int) -> Integers:
        rows = int(self._batch_edges[place + 1] - self._batch_edges[place])
        return _permutation(key_of("rows", self._seed, self._epoch, place), rows)

    def continues(self, lane: int, place: int) -> bool:
        """Whether a lane goes on into the record batch after `place`."""
        return bool(self._batch_edges[place + 1] < self._lane_edges[lane + 1])
