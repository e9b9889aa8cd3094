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

from maskmill.loader.reading.row_views import Integers
from maskmill.schemas.manifest import Shard

ORDER_VERSION = 1
MOST_LANES = 512
#: Where in the list the lane of each turn lies, out of `MOST_LANES`. Turns visit the lanes in bit-reversed
#: order (0 4 2 6 1 5 3 7), so that any stretch of examples spreads evenly over them.
POSITION_OF_TURN = np.array([int(f"{turn:09b}"[::-1], 2) for turn in range(MOST_LANES)])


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


def permutation(key: np.uint64, size: int) -> Integers:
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


def dealt_to(rank: int, batch_size: int, positions: Integers, shift: int = 0) -> Integers:
    """Which of a step's examples a rank gets, ascending, given the position of each one's lane."""
    by_lane = np.roll(np.argsort(positions, kind="stable"), shift)
    return np.sort(by_lane[rank * batch_size : (rank + 1) * batch_size])


class Shuffled:
    """The list of one epoch's rows. A *place* is a record batch's number in the permutation."""

    def __init__(self, shards: Sequence[Shard], *, dupe: int, seed: int, epoch: int) -> None:
        self._seed, self.epoch = seed, epoch
        shard, number, rows = record_batches(shards, dupe)
        shuffled = permutation(key_of("batches", seed, epoch), len(rows))
        self._shard, self._number = shard[shuffled], number[shuffled]
        self._edges = np.concatenate([[0], np.cumsum(rows[shuffled])])
        self.record_batches, self.rows = len(rows), int(self._edges[-1])

    def find(self, listed: int) -> tuple[int, int, int]:
        """For a row of the list: its place, its index into `rows_at(place)`, and the rows left from there."""
        place = int(self._edges.searchsorted(listed, side="right")) - 1
        return place, listed - int(self._edges[place]), int(self._edges[place + 1]) - listed

    def batch_at(self, place: int) -> tuple[int, int]:
        """The shard of the record batch at a place, and its number in that shard."""
        return int(self._shard[place]), int(self._number[place])

    def rows_at(self, place: int) -> Integers:
        rows = int(self._edges[place + 1] - self._edges[place])
        return permutation(key_of("rows", self._seed, self.epoch, place), rows)


class Lanes:
    """Cuts a list into `count` lanes, a power of two, for the examples numbered from `first` up to `end`.

    Example n comes from the lane of turn `n % count`. With 4 lanes, `first` 0 and `end` 10:
        list position   0 1 2 | 3 4 | 5 6 7 | 8 9
        example         0 4 8 | 2 6 | 1 5 9 | 3 7
    """

    def __init__(self, count: int, first: int, end: int) -> None:
        self.count, self._first = count, first
        self._turns = POSITION_OF_TURN[:count] * count // MOST_LANES  # by lane; and the lanes, by turn
        self._edges = np.concatenate([[0], np.cumsum(self._taken_before(end))])

    def find(self, example: int) -> tuple[int, int]:
        """An example's position in the list, and the rows left in its lane from there."""
        lane = self._turns[example % self.count]
        listed = int(self._edges[lane]) + (example - self._first) // self.count
        return listed, int(self._edges[lane + 1]) - listed

    def find_unused(self, nth: int, stop: int) -> tuple[int, int]:
        """Like `find`, for the nth of the list's rows that the examples before `stop` leave unused."""
        unused_ends = np.cumsum(np.diff(self._edges) - self._taken_before(stop))
        lane = unused_ends.searchsorted(nth, side="right")
        left = int(unused_ends[lane]) - nth
        return int(self._edges[lane + 1]) - left, left

    def _taken_before(self, stop: int) -> Integers:
        last, before_first = stop - 1 - self._turns, self._first - 1 - self._turns
        return np.asarray(last // self.count - before_first // self.count)
