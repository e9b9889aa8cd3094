"""What a prefetcher is told of an epoch or a phase: each step's examples, and where their rows are stored."""

from typing import NamedTuple, Protocol

import numpy as np

from maskmill.loader.order.shuffling import MOST_LANES, POSITION_OF_TURN, Lanes, Shuffled, dealt_to
from maskmill.loader.reading.row_views import Integers
from maskmill.loader.reading.split import StoredSplit

# Two ranks that share a lane both read it, so more lanes suit more hosts. But each lane keeps two record
# batches open, and the record batch that a lane's edge cuts is read twice.
_FEWEST_LANES, _BATCHES_A_LANE = 32, 16


class Step(NamedTuple):
    """One rank's examples of a step, in the order of its batch."""

    examples: Integers  # their numbers in the epoch or phase
    sources: Integers  # all 0 for a single dataset
    lanes: Integers  # numbered through all sources
    depths: Integers  # how many examples each one's lane gave before it
    end: int  # the examples consumed after this step, over all ranks


class Stretch(NamedTuple):
    """A lane's next rows within one record batch: `shuffled.rows_at(place)[start : start + rows]`."""

    source: int
    split: StoredSplit
    shuffled: Shuffled
    place: int
    start: int
    rows: int


class Holding(NamedTuple):
    """What a prefetcher keeps in memory for each lane: by default, its record batch and the next."""

    reads_ahead: bool = True
    rows: int | None = None  # in place of the record batch, a copy of so many rows; it is read again for more


class Schedule(Protocol):
    width: int  # of the rows in a batch
    lane_count: int

    def holding(self, world_size: int) -> Holding: ...

    def stretch_at(self, lane: int, depth: int) -> Stretch | None:
        """None after the lane's last example."""


class Epoch:
    def __init__(self, split: StoredSplit, *, seed: int, epoch: int) -> None:
        self._split, self.width = split, split.manifest.config.max_seq_length
        self._shuffled = Shuffled(split.shards, dupe=split.dupe_and_mask(epoch)[0], seed=seed, epoch=epoch)
        self.examples = self._shuffled.rows
        wanted = min(max(self._shuffled.record_batches // _BATCHES_A_LANE, _FEWEST_LANES), MOST_LANES)
        self.lane_count = 2 ** (wanted.bit_length() - 1)
        self._lanes = Lanes(self.lane_count, 0, self.examples)

    def step(self, first: int, *, batch_size: int, rank: int, world_size: int) -> Step:
        """The step that starts at example `first`. The epoch's last may be short or empty."""
        end = first + batch_size * world_size
        examples = np.arange(first, end)
        if world_size > 1:
            examples = examples[dealt_to(rank, batch_size, POSITION_OF_TURN[examples % self.lane_count])]
        if end > self.examples:
            examples = examples[examples < self.examples]
        depths, lanes = np.divmod(examples, self.lane_count)
        return Step(examples, np.zeros(len(examples), np.int64), lanes, depths, end)

    def holding(self, world_size: int) -> Holding:
        return Holding()

    def stretch_at(self, lane: int, depth: int) -> Stretch | None:
        example = depth * self.lane_count + lane
        if example >= self.examples:
            return None
        listed, in_lane = self._lanes.find(example)
        place, start, in_batch = self._shuffled.find(listed)
        return Stretch(0, self._split, self._shuffled, place, start, min(in_lane, in_batch))
