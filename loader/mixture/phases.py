"""The order of a mixture's examples, and each rank's share of it.

A phase interleaves its sources (interleave.py). Each source is a series of passes, and each pass is a shuffled
list of rows that is cut into lanes, like an epoch (shuffling.py). A source has lanes in proportion to its share of
the phase, so a new phase cuts what is left of the current pass anew. Nothing depends on later phases or on the
phase's own length, which may therefore change on resume.

Any change to what this file computes needs a new `ORDER_VERSION`.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from maskmill.loader.mixture.interleave import Interleaving
from maskmill.loader.mixture.sources import PlannedPhase, Source
from maskmill.loader.order.schedule import Holding, Step, Stretch
from maskmill.loader.order.shuffling import MOST_LANES, POSITION_OF_TURN, Lanes, Shuffled, dealt_to, key_of
from maskmill.loader.reading.row_views import Integers
from maskmill.schemas.shards import token_dtype

# A step has a few examples more or fewer from each lane, so ranks also read the lanes next to their own. Many
# thin lanes keep that waste small, until the record batches that their edges cut outweigh it.
_LANES_A_PHASE, _FEWEST_LANES, _BATCHES_A_LANE = 512, 32, 4
_EXAMPLES_AT_ONCE = 8192  # shares the fixed cost of the array calls among small steps
_OPEN_BYTES = 350_000_000  # of the rows that one rank's lanes hold


class _Visit(NamedTuple):
    """One phase's use of a source: the source's examples from `first` up to `end`, counted through the run."""

    first: int
    end: int
    lanes: int


class _Pass(NamedTuple):
    shuffled: Shuffled
    lanes: Lanes
    earlier: list[tuple[Lanes, int]]  # earlier phases' cuts, latest first, and where each stopped


class PhaseOrder:
    def __init__(self, plan: PlannedPhase, seed: int, visits: dict[str, list[_Visit]]) -> None:
        """Appends this phase to `visits`, which holds the earlier phases by source."""
        self.plan, self.width, self._seed = plan, plan.width, seed
        self._interleaving = Interleaving(plan.row_shares, key_of("mixture", seed, plan.number))
        counts = self._interleaving.counts(plan.rows)
        for source, share, count in zip(plan.sources, plan.row_shares, counts, strict=True):
            earlier = visits.get(source.name, [])
            first = earlier[-1].end if earlier else 0
            visits[source.name] = [*earlier, _Visit(first, first + count, _lane_count(source, share))]
        self._visits = [visits[source.name] for source in plan.sources]
        self._lanes = np.array([of_source[-1].lanes for of_source in self._visits])
        self.lane_count = int(self._lanes.sum())
        self._first_lanes = np.cumsum(self._lanes) - self._lanes
        self._source_numbers = np.array([source.number for source in plan.sources])
        # Spreads the sources' lanes among each other, so that those with few don't all go to the first rank.
        nudges = np.array([int(key_of("lanes", seed, source.name)) >> 48 for source in plan.sources])
        self._nudges = nudges * MOST_LANES // self._lanes
        self._passes: dict[int, dict[int, _Pass]] = {}  # by source, its two latest

    def steps(self, first: int, batch_size_at: Callable[[int], int], rank: int, world: int) -> Iterator[Step]:
        """The steps from example `first` on. `batch_size_at` takes the examples consumed before a step."""
        start = stop = first
        while (end := first + (batch_size := batch_size_at(first)) * world) <= self.plan.rows:
            if end > stop:
                start, stop = first, max(end, first + _EXAMPLES_AT_ONCE)
                located, positions = self.locate(np.arange(start, stop))
            own = located[:, first - start : end - start]
            if world > 1:
                # A step that leans to high positions would push every rank onto its neighbour's lanes.
                # Rotating the deal by that lean saves about a third of the reads that ranks share.
                of_step = positions[first - start : end - start]
                lean = round(int(of_step.sum()) / (MOST_LANES << 16) - len(of_step) / 2)
                own = own[:, dealt_to(rank, batch_size, of_step, lean)]
            yield Step(own[0], own[1], own[2], own[3], end)
            first = end

    def locate(self, examples: Integers) -> tuple[Integers, Integers]:
        """The first four fields of `Step` as [4, examples], and the positions of the examples' lanes."""
        sources, numbers = self._interleaving.find(examples)
        depths, turns = np.divmod(numbers, self._lanes[sources])
        located = examples, self._source_numbers[sources], self._first_lanes[sources] + turns, depths
        return np.stack(located), (POSITION_OF_TURN[turns] << 16) + self._nudges[sources]

    def stretch_at(self, lane: int, depth: int) -> Stretch | None:
        which = int(self._first_lanes.searchsorted(lane, side="right")) - 1
        source, visit = self.plan.sources[which], self._visits[which][-1]
        number = depth * visit.lanes + lane - int(self._first_lanes[which])
        if visit.first + number >= visit.end:
            return None
        epoch, passes = source.split.epoch_at(visit.first + number), self._passes.setdefault(which, {})
        if epoch not in passes:
            passes[epoch] = self._make_pass(which, epoch)
            if len(passes) > 2:
                del passes[next(iter(passes))]
        shuffled, lanes, earlier = passes[epoch]
        listed, rows = lanes.find(number)
        for earlier_lanes, stop in earlier:
            listed, in_lane = earlier_lanes.find_unused(listed, stop)
            rows = min(rows, in_lane)
        place, start, in_batch = shuffled.find(listed)
        return Stretch(source.number, source.split, shuffled, place, start, min(rows, in_batch))

    def holding(self, world_size: int) -> Holding:
        """The most that fits into a rank's memory budget."""
        share_of_lanes = min(1, 2 / world_size)  # its own and its neighbours'
        splits = [source.split for source in self.plan.sources]
        sizes = np.array([sum(shard.bytes for shard in split.shards) for split in splits])
        open_share = self._lanes / np.array([split.record_batches for split in splits])
        for batches in (2, 1):
            if (sizes * np.minimum(1, batches * open_share)).sum() * share_of_lanes <= _OPEN_BYTES:
                return Holding(reads_ahead=batches == 2)
        row_bytes = 2 * self.width * token_dtype(splits[0].manifest.vocab_size).itemsize  # with a mask
        rows = int(_OPEN_BYTES / (row_bytes * self.lane_count * share_of_lanes))
        return Holding(reads_ahead=False, rows=max(1, rows))

    def _make_pass(self, which: int, number: int) -> _Pass:
        source, visits = self.plan.sources[which], self._visits[which]
        split, seed = source.split, int(key_of("source", self._seed, source.name))
        first, end = split.examples_before(number), split.examples_before(number + 1)
        # Each visit's lanes cut all that is left of the pass, and count examples from the visit's start.
        cuts = [
            (Lanes(visit.lanes, max(0, first - visit.first), end - visit.first), visit.end - visit.first)
            for visit in reversed(visits)
            if visit.end > first
        ]
        shuffled = Shuffled(split.shards, dupe=split.dupe_and_mask(number)[0], seed=seed, epoch=number)
        return _Pass(shuffled, cuts[0][0], cuts[1:])


def phase_orders(phases: Sequence[PlannedPhase], seed: int, start: int = 0) -> Iterator[PhaseOrder]:
    """The orders of the phases from number `start` on."""
    visits: dict[str, list[_Visit]] = {}
    return itertools.islice((PhaseOrder(plan, seed, visits) for plan in phases), start, None)


def _lane_count(source: Source, row_share: float) -> int:
    by_share = 2 ** max(0, int(row_share * _LANES_A_PHASE - 1e-9)).bit_length()
    by_size = max(_FEWEST_LANES, source.split.record_batches // _BATCHES_A_LANE)
    return int(min(by_share, 2 ** (by_size.bit_length() - 1), MOST_LANES))
