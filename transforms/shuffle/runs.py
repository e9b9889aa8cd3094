"""Runs: sorted blocks in local files, from which any range of keys can be read without reading the rest."""

import bisect
import dataclasses
import os
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import xxhash

from maskmill.schemas import storage
from maskmill.transforms.tokenize.blocks import BlockMerger, decode_block, encode_block, key_range
from maskmill.transforms.tokenize.census import Census, sum_censuses

_FEW = 8  # with no more ranges than this, a copy costs more than it saves
_NARROWING = 16
_MAPPED_AT_ONCE = 4  # the kernel may map much more of a file than is read, which counts as resident memory


@dataclasses.dataclass(frozen=True)
class Spill:
    """Some tokenized text: its census and, in a local build, the path and checksum of each of its runs."""

    census: Census = dataclasses.field(default_factory=Census)
    runs: dict[str, str] = dataclasses.field(default_factory=dict)

    def is_intact_in(self, folder: str) -> bool:
        return all(
            os.path.dirname(path) == folder and os.path.isfile(path) and _checksum(_mapped(path)) == checksum
            for path, checksum in self.runs.items()
        )


def sum_spills(spills: Iterable[Spill]) -> Spill:
    parts = list(spills)
    runs = {path: checksum for part in parts for path, checksum in part.runs.items()}
    return Spill(sum_censuses(part.census for part in parts), runs)


def write_run(block: pa.RecordBatch, folder: str) -> dict[str, str]:
    if not len(block):
        return {}
    data, path = encode_block(block), os.path.join(folder, f"{uuid.uuid4().hex}.run")
    storage.write_bytes(path, data)
    return {path: _checksum(data)}


class Runs:
    """Reads ranges of keys from a list of runs."""

    def __init__(self, paths: list[str]) -> None:
        self.paths = paths

    def read(self, low: int, high: int) -> pa.RecordBatch:
        merger = BlockMerger()
        for block in self.slices(low, high):
            merger.add(block)
        return merger.finish()

    def slices(self, low: int, high: int) -> Iterator[pa.RecordBatch]:
        for first in range(0, len(self.paths), _MAPPED_AT_ONCE):  # copies, so that the files can be closed
            blocks = (decode_block(_mapped(path)) for path in self.paths[first : first + _MAPPED_AT_ONCE])
            yield pa.concat_batches([key_range(block, low, high) for block in blocks])


class NarrowedRuns(Runs):
    """Reads many narrow ranges, in order, without opening every run for each of them.

    That would take time in the square of the corpus. So `at_once` neighbouring ranges are first copied to a few
    runs of their own, and those are narrowed again in the same way.
    """

    def __init__(self, source: Runs, ranges: list[tuple[int, int]], at_once: int, folder: str | None) -> None:
        super().__init__(source.paths)
        self._source, self._ranges, self._at_once, self._folder = source, ranges, at_once, folder
        self._copied: tuple[int, Runs] | None = None

    def read(self, low: int, high: int) -> pa.RecordBatch:
        if min(self._at_once, len(self._ranges)) <= _FEW or len(self.paths) <= 1:
            return super().read(low, high)
        first = bisect.bisect_left(self._ranges, (low, high)) // self._at_once * self._at_once
        if self._copied is None or self._copied[0] != first:
            self._copied, ranges = None, self._ranges[first : first + self._at_once]
            copy = TemporaryRuns(self.slices(ranges[0][0], ranges[-1][1]), self._folder)
            self._copied = first, NarrowedRuns(copy, ranges, len(ranges) // _NARROWING, self._folder)
        return self._copied[1].read(low, high)

    def __reduce__(self) -> tuple[Any, ...]:
        return NarrowedRuns, (self._source, self._ranges, 1, None)  # a shard on its own has no use for a copy


class TemporaryRuns(Runs):
    """Blocks on this worker's own disk, so that memory holds one range at a time. Deleted with the object."""

    def __init__(self, blocks: Iterable[pa.RecordBatch], parent: str | None = None) -> None:
        super().__init__([])
        folder, merger = tempfile.mkdtemp(prefix="maskmill-", dir=parent), BlockMerger()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for block in blocks:
            merger.add(block)
            if merger.is_full:
                self.paths += write_run(merger.finish(), folder)
        self.paths += write_run(merger.finish(), folder)

    def __reduce__(self) -> tuple[Any, ...]:
        # A user's step can make the runner send an element to another machine, so the content goes along.
        return TemporaryRuns, ([decode_block(_mapped(path)) for path in self.paths],)


def _checksum(data: pa.Buffer) -> str:
    return xxhash.xxh3_64_hexdigest(data)


def _mapped(path: str) -> pa.Buffer:
    with pa.memory_map(path) as file:
        return file.read_buffer()
