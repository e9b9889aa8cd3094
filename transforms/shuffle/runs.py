"""Writes tokenized text to runs, and reads ranges of keys from many runs."""

import bisect
import concurrent.futures
import dataclasses
import itertools
import mmap
import os
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import pyarrow as pa
import xxhash

from maskmill.schemas import storage
from maskmill.transforms.shuffle.run_file import (
    Index,
    Run,
    as_index_keys,
    locate,
    page_keys,
    pieces_in,
    write_pages,
)
from maskmill.transforms.tokenize.blocks import BlockMerger
from maskmill.transforms.tokenize.census import Census, sum_censuses

REQUESTS_AT_ONCE = 16
_LARGEST_RUN = 2**29  # in a bucket. The worker's disk holds it twice.
_PAGES_MERGED_AT_ONCE = 256
_BYTES_IN_FLIGHT = 2**25
_FEW = 8  # with no more ranges than this, a copy costs more than it saves
_NARROWING = 16


@dataclasses.dataclass(frozen=True)
class Spill:
    """Some tokenized text: its census and its runs."""

    census: Census = dataclasses.field(default_factory=Census)
    runs: list[Run] = dataclasses.field(default_factory=list)

    def is_intact(self, sizes: Mapping[str, int]) -> bool:
        """`sizes` has the files of the runs' folder. An object appears whole, but a power cut can damage a file."""
        return all(
            sizes.get(run.location) == run.size
            and (storage.is_remote(run.location) or _checksum(run.location) == run.checksum)
            for run in self.runs
        )


def sum_spills(spills: Iterable[Spill]) -> Spill:
    parts = list(spills)
    return Spill(sum_censuses(part.census for part in parts), [run for part in parts for run in part.runs])


class RunWriter:
    """On a disk, each block is a run. In a bucket, where every read is paid for, blocks are merged into one."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._gathered: TemporaryRuns | None = None

    def add(self, block: pa.RecordBatch) -> list[Run]:
        """Returns the runs that it has written."""
        if not len(block):
            return []
        if not storage.is_remote(self._folder):
            os.makedirs(self._folder, exist_ok=True)
            with storage.blamed_on(path := self._new_location()), open(path, "wb") as file:
                return [_write_run([block], file, path)]
        if self._gathered is None:
            self._gathered = TemporaryRuns(None)
        self._gathered.add(block)
        return self.finish() if self._gathered.size >= _LARGEST_RUN else []

    def finish(self) -> list[Run]:
        gathered, self._gathered = self._gathered, None
        if gathered is None:
            return []
        with storage.blamed_on(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
            run = _write_run(gathered.in_order(), file, self._new_location())
            file.flush()
            content = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        storage.write_bytes(run.location, content)
        return [run]

    def _new_location(self) -> str:
        return storage.join(self._folder, f"{uuid.uuid4().hex}.run")


def _write_run(blocks: Iterable[pa.RecordBatch], file: IO[bytes], location: str) -> Run:
    checksum = xxhash.xxh3_64()

    def write(data: Any) -> None:
        file.write(data)
        checksum.update(data)

    write((index := write_pages(blocks, write)).tobytes())
    return Run(location, file.tell(), int(index["offset"][-1]), checksum.hexdigest())


def _checksum(path: str) -> str:
    with pa.memory_map(path) as file:
        return xxhash.xxh3_64_hexdigest(file.read_buffer())


class Runs:
    """Reads ranges of keys from runs on a disk."""

    def __init__(self, runs: list[Run]) -> None:
        self._runs = runs

    def __len__(self) -> int:
        return len(self._runs)

    def read(self, low: int, high: int) -> pa.RecordBatch:
        merger = BlockMerger()
        for block in self.slices(low, high):
            merger.add(block)
        return merger.finish()

    def slices(self, low: int, high: int) -> Iterator[pa.RecordBatch]:
        for data in self._pages(low, high):
            if pieces := pieces_in(data, low, high):
                yield pa.concat_batches(pieces)  # a copy, which frees the rest of the outer pages

    def _pages(self, low: int, high: int) -> Iterator[bytes | pa.Buffer]:
        keys = as_index_keys([(low, high)])
        for run in self._runs:
            start, stop = locate(run.read_index(), keys)[0].tolist()
            with pa.memory_map(run.location) as file:  # which spares a copy
                file.seek(start)
                yield file.read_buffer(stop - start)


class BucketRuns(Runs):
    """Reads the one range of keys that `spans` were located for, with one ranged read of each run."""

    def __init__(self, runs: list[Run], spans: list[list[int]]) -> None:
        super().__init__(runs)
        self._spans = spans

    def _pages(self, low: int, high: int) -> Iterator[bytes]:
        reads = [(run.location, *span) for run, span in zip(self._runs, self._spans, strict=True)]
        largest = max(stop - start for start, stop in self._spans)
        at_once = max(1, min(REQUESTS_AT_ONCE, _BYTES_IN_FLIGHT // max(1, largest)))
        with concurrent.futures.ThreadPoolExecutor(at_once) as pool:
            for first in range(0, len(reads), at_once):
                yield from pool.map(lambda read: storage.read_range(*read), reads[first : first + at_once])


class TemporaryRuns(Runs):
    """Runs in a file without a name, of which not even a killed worker leaves anything."""

    def __init__(self, folder: str | None) -> None:
        self._folder = folder or tempfile.gettempdir()
        self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)
        self._indexes: list[Index] = []
        self._merger = BlockMerger()
        self.size = 0

    def __len__(self) -> int:
        return len(self._indexes) + bool(self._merger.bytes)

    def add(self, block: pa.RecordBatch) -> None:
        self._merger.add(block)
        if self._merger.is_full:
            self.flush()

    def flush(self) -> None:
        if self._merger.bytes:
            with storage.blamed_on(self._folder):
                self._indexes.append(write_pages([self._merger.finish()], self._file.write, self.size))
                self._file.flush()
            self.size = self._file.tell()

    def in_order(self) -> Iterator[pa.RecordBatch]:
        """All that was added, merged, in blocks that follow each other in key."""
        if not self._indexes:
            yield self._merger.finish()
            return
        self.flush()
        keys = sorted(key for index in self._indexes for key in page_keys(index))
        for low, end in itertools.pairwise([*sorted(set(keys[::_PAGES_MERGED_AT_ONCE])), 2**128]):
            yield self.read(low, end - 1)

    def _pages(self, low: int, high: int) -> Iterator[bytes]:
        self.flush()
        keys = as_index_keys([(low, high)])
        for start, stop in (locate(index, keys)[0].tolist() for index in self._indexes):
            yield os.pread(self._file.fileno(), stop - start, start)


class NarrowedRuns:
    """Reads many narrow ranges, in order, without opening every run for each of them.

    That would take time in the square of the corpus. So the ranges are first copied to a few runs of their own in
    `folder`, and `at_once` of them at a time are narrowed again in the same way.
    """

    def __init__(self, source: Runs, ranges: list[tuple[int, int]], at_once: int, folder: str | None) -> None:
        self._source, self._ranges, self._at_once, self._folder = source, ranges, at_once, folder
        self._copied: tuple[int, NarrowedRuns] | None = None

    def read(self, low: int, high: int) -> pa.RecordBatch:
        is_bucket = isinstance(self._source, BucketRuns)
        if not is_bucket and (min(self._at_once, len(self._ranges)) <= _FEW or len(self._source) <= 1):
            return self._source.read(low, high)
        at_once = len(self._ranges) if is_bucket else self._at_once
        first = bisect.bisect_left(self._ranges, (low, high)) // at_once * at_once
        if self._copied is None or self._copied[0] != first:
            self._copied, ranges = None, self._ranges[first : first + at_once]
            copy = TemporaryRuns(self._folder)
            for block in self._source.slices(ranges[0][0], ranges[-1][1]):
                copy.add(block)
            self._copied = first, NarrowedRuns(copy, ranges, len(ranges) // _NARROWING, self._folder)
        return self._copied[1].read(low, high)

    def free_disk(self) -> None:
        self._copied = None

    def __reduce__(self) -> tuple[Any, ...]:
        return NarrowedRuns, (self._source, self._ranges, 1, None)  # a shard on its own has no use for a copy
