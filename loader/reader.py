"""Reads an epoch's examples in background threads."""

import collections
import itertools
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from maskmill.loader.order import Integers, Order
from maskmill.loader.rows import Example, Rows
from maskmill.loader.source import Source

_THREAD_NAME = "maskmill-loader"
_READS_AT_ONCE = 8  # enough to hide an object store's latency
_STEPS_AHEAD = 4

_Batch = TypeVar("_Batch")
_Opened = Future[tuple[Rows, memoryview]]  # a record batch, and its rows' numbers in the epoch's order


class Reader:
    """Keeps, for each lane that it is asked for, the current record batch and the next."""

    _is_exiting = staticmethod(sys.is_finalizing)

    def __init__(self, source: Source, order: Order, *, mask: int) -> None:
        self._source, self._order, self._mask = source, order, mask
        self._stop = threading.Event()
        self._reads = ThreadPoolExecutor(_READS_AT_ONCE, _THREAD_NAME)
        self._steps = ThreadPoolExecutor(1, _THREAD_NAME)
        # By lane: the place, what it holds, and the reads that stay alive for the lane.
        self._lanes: dict[int, tuple[int, Rows, memoryview, list[_Opened]]] = {}
        # By place, as a record batch may lie in several lanes.
        self._opened: weakref.WeakValueDictionary[int, _Opened] = weakref.WeakValueDictionary()

    def batches(
        self, steps: Iterable[Integers], build: Callable[[Integers, list[Example]], _Batch]
    ) -> Iterator[_Batch]:
        """`build(numbers, examples)` for each step's example numbers, made a few steps ahead."""

        def step(numbers: Integers) -> _Batch:
            return build(numbers, self._examples(numbers))

        started = (self._steps.submit(step, numbers) for numbers in steps)
        pending = collections.deque(itertools.islice(started, _STEPS_AHEAD))
        while pending:
            batch = pending.popleft().result()
            pending.extend(itertools.islice(started, 1))
            yield batch

    def close(self) -> None:
        if self._is_exiting():  # the threads are gone by then, and so are the modules that `shutdown` needs
            return
        self._stop.set()
        # The garbage collector may call this in one of our threads, which can't wait for itself.
        wait = not threading.current_thread().name.startswith(_THREAD_NAME)
        self._steps.shutdown(wait=False, cancel_futures=True)
        self._reads.shutdown(wait=wait, cancel_futures=True)
        self._steps.shutdown(wait=wait)

    def _examples(self, numbers: Integers) -> list[Example]:
        lanes, places, indexes = (array.tolist() for array in self._order.locate(numbers))
        held, mask = self._lanes, self._mask
        # All that this step lacks is asked for before anything is waited for.
        lacking = {
            place: self._open(place)
            for lane, place in zip(lanes, places, strict=True)
            if lane not in held or held[lane][0] != place
        }
        examples = []
        for lane, place, index in zip(lanes, places, indexes, strict=True):
            if lane not in held or held[lane][0] != place:
                reads = [lacking[place]]
                if self._order.continues(lane, place):
                    reads.append(self._open(place + 1))
                held[lane] = (place, *lacking[place].result(), reads)
            _, rows, shuffled, _ = held[lane]
            examples.append(rows.example(shuffled[index], mask))
        return examples

    def _open(self, place: int) -> _Opened:
        opened = self._opened.get(place)
        if opened is None:
            opened = self._opened[place] = self._reads.submit(self._read, place)
        return opened

    def _read(self, place: int) -> tuple[Rows, memoryview]:
        rows = self._source.read(*self._order.batch_at(place), stop=self._stop)
        return rows, self._order.rows_at(place).data
