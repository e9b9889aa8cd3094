"""Reads the examples of an epoch or a phase in background threads."""

import collections
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from maskmill.loader.order.schedule import Holding, Schedule, Step, Stretch
from maskmill.loader.reading.row_views import BOUNDS_BYTES, Array, Columns, Integers, copy_rows

_THREAD_NAME = "maskmill-loader"
_READS_AT_ONCE = 8  # enough to hide an object store's latency
# Steps are built in groups, to share the fixed cost of the array calls. Larger groups outgrow the CPU's cache.
_GROUP_TOKENS, _GROUP_STEPS = 3 * 2**16, 16
_STEPS_AHEAD = 4  # at least

_Batch = TypeVar("_Batch")
_Opened = Future[tuple[Columns, bytes]]  # rows, and their bounds in shuffled order


class Prefetcher:
    """Keeps open only the lanes that it is asked for. The rows of `drawn_sources` come without stored masks."""

    _is_exiting = staticmethod(sys.is_finalizing)
    _process_id = staticmethod(os.getpid)

    def __init__(self, schedule: Schedule, drawn_sources: Collection[int], holding: Holding) -> None:
        self._schedule, self._drawn_sources = schedule, drawn_sources
        self._reads_ahead, self._rows_a_lane = holding
        self._process = self._process_id()
        self._stop = threading.Event()
        self._reads = ThreadPoolExecutor(_READS_AT_ONCE, _THREAD_NAME)
        self._steps = ThreadPoolExecutor(1, _THREAD_NAME)
        self._ends = np.zeros(schedule.lane_count, np.int64)  # the depth at which each lane's stretch ends
        # By lane: where depth 0 would lie in the bounds, the columns, the bounds, and the reads kept alive for it.
        self._lanes: dict[int, tuple[int, Columns, bytes, object]] = {}
        # By record batch, which may lie in several lanes.
        self._opened: weakref.WeakValueDictionary[object, _Opened] = weakref.WeakValueDictionary()

    @property
    def is_forked(self) -> bool:
        """A forked child has none of the threads, and would wait for them forever."""
        return self._process_id() != self._process

    def batches(
        self, steps: Iterator[Step], build: Callable[[list[Step], list[Columns], Array], list[_Batch]]
    ) -> Iterator[tuple[Step, _Batch]]:
        """Each step with its batch. `build` gets a few steps, and their rows' columns and bounds."""

        def work(group: list[Step]) -> list[_Batch]:
            lanes, depths = np.concatenate([(step.lanes, step.depths) for step in group], axis=1)
            return build(group, *self._gather(lanes, depths))

        def start_more() -> None:
            while sum(len(group) for group, _ in pending) < _STEPS_AHEAD and (group := self._group(steps)):
                pending.append((group, self._steps.submit(work, group)))

        pending: collections.deque[tuple[list[Step], Future[list[_Batch]]]] = collections.deque()
        start_more()
        while pending:
            ready = collections.deque(zip(pending[0][0], pending.popleft()[1].result(), strict=True))
            start_more()
            while ready:
                yield ready.popleft()

    def close(self) -> None:
        if self._is_exiting() or self.is_forked:  # the threads are gone
            return
        self._stop.set()
        # The garbage collector may call this in one of our threads, which can't wait for itself.
        wait = not threading.current_thread().name.startswith(_THREAD_NAME)
        self._steps.shutdown(wait=False, cancel_futures=True)
        self._reads.shutdown(wait=wait, cancel_futures=True)
        self._steps.shutdown(wait=wait)

    def _group(self, steps: Iterator[Step]) -> list[Step]:
        group = []
        for step in steps:
            group.append(step)
            tokens_with_another = (len(group) + 1) * len(step.examples) * self._schedule.width
            if tokens_with_another > _GROUP_TOKENS or len(group) == _GROUP_STEPS:
                break
        return group

    def _gather(self, lanes: Integers, depths: Integers) -> tuple[list[Columns], Array]:
        # All that these steps lack is asked for before anything is waited for.
        held, ends, lacking = self._lanes, self._ends, []
        for row in np.flatnonzero(depths >= ends[lanes]).tolist():
            lane, depth = lanes.item(row), depths.item(row)
            if depth >= ends[lane]:
                stretch = self._schedule.stretch_at(lane, depth)
                assert stretch is not None
                stretch = stretch._replace(rows=min(stretch.rows, self._rows_a_lane or stretch.rows))
                ends[lane] = depth + stretch.rows
                lacking.append((row, (lane, depth, stretch, self._open(stretch))))
        columns: list[Columns] = []
        bounds, examples = [], zip(lanes.tolist(), (depths * BOUNDS_BYTES).tolist(), strict=True)
        for stop, entry in [*lacking, (len(lanes), None)]:  # so that the loop over rows tests nothing
            for lane, at in itertools.islice(examples, stop - len(columns)):
                shift, of_stretch, table, _ = held[lane]
                at += shift
                columns.append(of_stretch)
                bounds.append(table[at : at + BOUNDS_BYTES])
            if entry:
                self._enter(*entry)
        return columns, np.frombuffer(b"".join(bounds), np.int32).reshape(len(columns), -1)

    def _enter(self, lane: int, depth: int, stretch: Stretch, opened: _Opened) -> None:
        start, kept = 0, None
        if not self._rows_a_lane:
            following = self._schedule.stretch_at(lane, depth + stretch.rows) if self._reads_ahead else None
            start, kept = stretch.start, (opened, following and self._open(following))
        self._lanes[lane] = (start - depth) * BOUNDS_BYTES, *opened.result(), kept

    def _open(self, stretch: Stretch) -> _Opened:
        start = stretch.start if self._rows_a_lane else None
        key = stretch.source, stretch.shuffled.epoch, stretch.place, start
        opened = self._opened.get(key)
        if opened is None:
            opened = self._opened[key] = self._reads.submit(self._read, stretch)
        return opened

    def _read(self, stretch: Stretch) -> tuple[Columns, bytes]:
        views = stretch.split.read(*stretch.shuffled.batch_at(stretch.place), stop=self._stop)
        is_drawn = stretch.source in self._drawn_sources
        mask = None if is_drawn else stretch.split.dupe_and_mask(stretch.shuffled.epoch)[1]
        columns, bounds = views.columns, views.bounds(stretch.shuffled.rows_at(stretch.place), mask)
        if self._rows_a_lane:
            columns, bounds = copy_rows(columns, bounds[stretch.start : stretch.start + stretch.rows])
        return columns, bounds.tobytes()
