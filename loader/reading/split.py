"""One split of a dataset, read a checked record batch at a time. No file stays open."""

import bisect
import itertools
import os
import threading
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from maskmill.loader.reading import remote
from maskmill.loader.reading.cache import Cache
from maskmill.loader.reading.row_views import Integers, RowViews
from maskmill.schemas import storage
from maskmill.schemas.config import dupes_of, makes_pairs
from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.manifest import SPLITS, Manifest, Shard, StoredFile, shards_of
from maskmill.schemas.shards import batch_checksum, decode_index, shard_schema, token_dtype


class StoredSplit:
    """Safe to share between threads, to fork and to pickle."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        split: str,
        cache_dir: str | os.PathLike[str] | None,
        cache_bytes: int,
        manifest: Manifest | None = None,
    ) -> None:
        if split not in SPLITS:
            raise UsageError(f"split can't be {split!r}; give one of {', '.join(SPLITS)}")
        self.folder, self.split = storage.absolute(path), split
        self.manifest = manifest or remote.fetch_manifest(self.folder)
        self._cache_dir, self._cache_bytes = cache_dir, cache_bytes
        self.shards = [shard for shard in shards_of(self.manifest, split) if shard.rows]
        if not self.shards:
            change = "--validation-input or a larger" if split == "validation" else "a smaller"
            raise UsageError(f"{self.folder} has no {split} rows; build with {change} --validation-fraction")
        self.dupes = dupes_of(self.manifest.config, split)
        self.tokens_a_row = sum(s.tokens for s in self.shards) / sum(s.rows for s in self.shards)
        self.cache = Cache(cache_dir, cache_bytes) if storage.is_remote(self.folder) else None
        self._pairs = makes_pairs(self.manifest.config)
        self._token = token_dtype(self.manifest.vocab_size)
        self._indexes: dict[int, Integers] = {}
        self._schema: pa.Schema | None = None
        by_dupe = map(sum, zip(*(shard.dupe_rows for shard in self.shards), strict=True))
        self._dupe_edges = list(itertools.accumulate(by_dupe, initial=0))  # in rows
        self.record_batches = sum(-(-shard.dupe_rows[0] // shard.batch_rows) for shard in self.shards)
        self._check_sizes()

    def other(self, split: str) -> "StoredSplit":
        """Another split of the same dataset."""
        return StoredSplit(
            self.folder,
            split=split,
            cache_dir=self._cache_dir,
            cache_bytes=self._cache_bytes,
            manifest=self.manifest,
        )

    def dupe_and_mask(self, epoch: int) -> tuple[int, int | None]:
        """Which stored dupe an epoch reads, and which mask of each of its rows, if they have any."""
        if self._pairs:
            return epoch % self.dupes, 0
        return 0, epoch % self.dupes if self.dupes else None

    def examples(self, epoch: int) -> int:
        return self.examples_before(epoch + 1) - self.examples_before(epoch)

    def examples_before(self, epoch: int) -> int:
        rounds, dupe = divmod(epoch, len(self._dupe_edges) - 1)
        return rounds * self._dupe_edges[-1] + self._dupe_edges[dupe]

    def epoch_at(self, example: int) -> int:
        """The epoch of an example, counting through all epochs."""
        rounds, rest = divmod(example, self._dupe_edges[-1])
        return rounds * (len(self._dupe_edges) - 1) + bisect.bisect_right(self._dupe_edges, rest) - 1

    def last_change(self, shard: int) -> int:
        """When a local shard was last written to. Always 1 for a remote one, and 0 if it is gone."""
        try:
            return 1 if self.cache else os.stat(f"{self.folder}/{self.shards[shard].path}").st_ctime_ns
        except OSError:
            return 0

    def read(
        self,
        shard: int,
        number: int,
        *,
        mapped: bool = False,
        stop: threading.Event | None = None,
    ) -> RowViews:
        """A record batch. A local one is checked the first time, and after its file has changed.

        `mapped` is faster for a few rows, but touching them after the file has shrunk kills the process.
        Setting `stop` ends a wait to retry.
        """
        file = self.shards[shard]
        if shard not in self._indexes:
            self._indexes[shard] = self._read_index(file, stop)
        index = self._indexes[shard]
        if self._schema is None:
            self._schema = self._read_schema(file, int(index[0, 0]), stop)
        offset, length, rows, checksum, checked = index[number].tolist()
        changed = 0

        def is_sound(message: pa.Buffer) -> bool:
            nonlocal changed
            changed = self.last_change(shard)  # after the read, so that a write during it is noticed
            is_known: bool = self.cache is None and changed == checked
            return is_known or batch_checksum(memoryview(message)) == checksum

        message = self._read_range(file, offset, length, is_sound, stop, mapped=mapped)
        try:
            batch = RowViews(pa.ipc.read_record_batch(message, self._schema), self._token, pairs=self._pairs)
        except (pa.ArrowException, OSError, EOFError) as error:
            raise self._damaged(file, f"has an unreadable record batch at byte {offset}") from error
        masks = 1 if self._pairs else self.dupes
        if checked < 0 and not batch.holds(rows=rows, masks=masks, width=self.manifest.config.max_seq_length):
            raise self._damaged(file, f"has other rows or masks at byte {offset} than the manifest says")
        index[number, -1] = changed
        return batch

    def _read_index(self, shard: Shard, stop: threading.Event | None) -> Integers:
        """[record batches, 5]: offset, length, rows, checksum, and the file's `last_change` when it was checked."""
        file = shard.index

        def entries(data: pa.Buffer) -> list[tuple[int, int, int, int]]:
            return [(e.offset, e.length, e.rows, e.checksum) for e in decode_index(bytes(data), file, "")]

        index = entries(self._read_range(file, 0, file.bytes, _parses(entries), stop))
        full = shard.batch_rows
        expected = [min(full, rows - start) for rows in shard.dupe_rows for start in range(0, rows, full)]
        if [rows for _, _, rows, _ in index] != expected:
            raise self._damaged(file, "lists other record batches than the manifest says")
        return np.array([(*entry, -1) for entry in index], np.int64)

    def _read_schema(self, shard: Shard, length: int, stop: threading.Event | None) -> pa.Schema:
        """The stored schema, as a later release may add columns."""
        known = shard_schema(self.manifest.vocab_size, pairs=self._pairs)

        def has_known_columns(message: pa.Buffer) -> None:
            stored = pa.ipc.read_schema(message)
            if any(stored.field(field.name).type != field.type for field in known):
                raise ValueError

        return pa.ipc.read_schema(self._read_range(shard, 0, length, _parses(has_known_columns), stop))

    def _read_range(
        self,
        file: StoredFile,
        offset: int,
        length: int,
        is_sound: remote.Check,
        stop: threading.Event | None,
        *,
        mapped: bool = False,
    ) -> pa.Buffer:
        location = storage.join(self.folder, file.path)
        try:
            if self.cache is None:
                with (pa.memory_map if mapped else pa.OSFile)(location) as opened:
                    opened.seek(min(offset, opened.size()))
                    data = opened.read_buffer(length)  # keeps the mapping, but not the descriptor
                data = data if len(data) == length and is_sound(data) else None
            else:
                data = self.cache.get(
                    f"{file.checksum}:{offset}:{length}",
                    lambda: remote.fetch_range(location, offset, length, is_sound, stop),
                    is_sound,
                )
        except FileNotFoundError:
            raise self._damaged(file, "is missing") from None
        except OSError as error:
            cause = " ".join(str(error).split())
            raise DataError(f"{location} can't be read ({cause}); check your access, then resume") from None
        if data is None:
            raise self._damaged(file, f"is damaged between bytes {offset} and {offset + length}")
        return data

    def _check_sizes(self) -> None:
        """Finds an incomplete copy now, and not days into the run."""
        listed = remote.listed_sizes(self.folder) if self.cache else None
        if self.cache and listed is None:
            return
        for file in (file for shard in self.shards for file in (shard, shard.index)):
            location = storage.join(self.folder, file.path)
            if listed is not None:
                size = listed.get(location)
            elif os.path.isfile(location):
                size = os.path.getsize(location)
            else:
                size = None
            if size is None:
                raise self._damaged(file, "is missing")
            if size != file.bytes:
                fault = "truncated" if size < file.bytes else "too long"
                raise self._damaged(file, f"is {fault}: it has {size} bytes, the manifest says {file.bytes}")

    def _damaged(self, file: StoredFile, fault: str) -> DataError:
        return DataError(f"{storage.join(self.folder, file.path)} {fault}; copy or build the dataset again")


def _parses(parse: Callable[[pa.Buffer], object]) -> remote.Check:
    def is_sound(data: pa.Buffer) -> bool:
        try:
            parse(data)
        except (ValueError, KeyError, OSError, EOFError, pa.ArrowException):
            return False
        return True

    return is_sound
