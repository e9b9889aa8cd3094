"""Reads a finished dataset, checking each file as it is read."""

import contextlib
import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa

from maskmill.pipeline.verify.faults import FaultError
from maskmill.pipeline.verify.stored_batch import StoredBatch, item_of
from maskmill.schemas import storage
from maskmill.schemas.config import dupes_of, makes_pairs, masks_per_row
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import MANIFEST_NAME, SPLITS, Manifest, Shard, StoredFile, read_manifest
from maskmill.schemas.shards import BatchEntry, batch_checksum, decode_index, shard_schema
from maskmill.transforms.mask.weights import ids_by_word
from maskmill.transforms.numeric.arrays import bounds_of
from maskmill.transforms.tokenize.tokenizer.definition import Definition

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


@dataclasses.dataclass(frozen=True)
class DatasetReader:
    """Raises `FaultError` for any damage, and a plain `DataError` if the manifest is missing or unreadable."""

    folder: str
    manifest: Manifest

    @classmethod
    def open(cls, folder: str) -> "DatasetReader":
        _check_manifest(manifest := read_manifest(folder))
        return cls(storage.absolute(folder), manifest)

    @contextlib.contextmanager
    def opened(self, file: StoredFile) -> Iterator[pa.NativeFile]:
        try:
            with storage.open_file(storage.join(self.folder, file.path)) as stream:
                if stream.size() != file.bytes:
                    raise FaultError(file.path, "", f"has {stream.size():,} bytes, not {file.bytes:,}")
                yield stream
        except FileNotFoundError:
            raise FaultError(file.path, "", "is missing") from None
        except (OSError, UnicodeError, pa.ArrowException) as error:
            raise FaultError(file.path, "", f"can't be read ({' '.join(str(error).split())})") from None

    def read(self, file: StoredFile) -> bytes:
        with self.opened(file) as stream:
            data = bytes(stream.read())
        check_checksum(file, hashlib.sha256(data).hexdigest())
        return data

    def read_path(self, path: str) -> bytes:
        for file in self.manifest.files:
            if file.path == path:
                return self.read(file)
        raise FaultError(MANIFEST_NAME, "files", f"{path} is not listed")

    def definition(self) -> Definition:
        return dict(json.loads(self.read_path(f"{self.manifest.tokenizer}/tokenizer.json")))

    def weighted_ids(self) -> dict[str, list[int]]:
        """The token ids of each word of `mask_weights`."""
        if not (weights := self.manifest.config.mask_weights):
            return {}
        try:
            return ids_by_word(weights, self.definition(), self.manifest.special_ids)
        except UsageError as error:
            raise FaultError(MANIFEST_NAME, "config", error.message.partition("; ")[0]) from None

    def index(self, shard: Shard) -> list[BatchEntry]:
        """A shard's record batches. They must be contiguous and have the row counts that the manifest gives."""
        path, data = shard.index.path, self.read(shard.index)
        try:
            entries = decode_index(data, shard.index, path)
            msgspec.convert([vars(entry) for entry in entries], list[BatchEntry])
        except (ValueError, KeyError, TypeError, msgspec.ValidationError) as error:
            raise FaultError(path, "", f"is not an index ({type(error).__name__}: {error})") from None
        count = sum(-(-rows // shard.batch_rows) for rows in shard.dupe_rows)
        if len(entries) != count:
            problem = f"lists {len(entries)} record batches, but dupe_rows and batch_rows make {count}"
            raise FaultError(path, "", problem)
        ends = [*(entry.offset for entry in entries[1:]), shard.bytes - len(END_OF_STREAM)]
        for number, (dupe, rows) in enumerate(batches_of(shard)):
            entry, end = entries[number], ends[number]
            if (entry.dupe, entry.rows) != (dupe, len(rows)):
                expected = f"dupe_rows and batch_rows make it {len(rows)} of dupe {dupe}"
                problem = f"has {entry.rows} rows of dupe {entry.dupe}, but {expected}"
                raise FaultError(path, f"record batch {number}", problem)
            if not 0 < entry.offset < entry.offset + entry.length == end:
                raise FaultError(path, f"record batch {number}", f"should end at byte {end}")
        return entries

    def schema(self, shard: Shard, message: pa.Buffer) -> pa.Schema:
        try:
            schema = pa.ipc.read_schema(_one_message(message))
            found = [(field.name, field.type) for field in schema]
        except (OSError, EOFError, ValueError, pa.ArrowException) as error:
            raise FaultError(shard.path, "schema", f"can't be read ({error})") from None
        for wanted in shard_schema(self.manifest.vocab_size, pairs=makes_pairs(self.manifest.config)):
            if [kind for name, kind in found if name == wanted.name] != [wanted.type]:
                raise FaultError(shard.path, "schema", f"needs one column {wanted.name} of {wanted.type}")
        return schema

    def batch(
        self, shard: Shard, schema: pa.Schema, entry: BatchEntry, message: pa.Buffer, *, first_row: int
    ) -> StoredBatch:
        place = (
            f"bytes {entry.offset} to {entry.offset + entry.length - 1} "
            f"(rows {first_row} to {first_row + entry.rows - 1})"
        )
        if batch_checksum(message) != entry.checksum:
            raise FaultError(shard.path, place, "the record batch doesn't match the index's checksum")
        try:
            stored = pa.ipc.read_record_batch(_one_message(message), schema)
            stored.validate(full=True)
        except (OSError, EOFError, ValueError, pa.ArrowException) as error:
            raise FaultError(shard.path, place, f"is not one record batch ({error})") from None
        if len(stored) != entry.rows:
            raise FaultError(shard.path, place, f"has {len(stored)} rows, but the index says {entry.rows}")
        masks = masks_per_row(self.manifest.config, shard.split)
        return StoredBatch(stored, self.manifest, file=shard.path, first_row=first_row, masks_per_row=masks)

    def batch_holding(self, shard: Shard, row: int) -> StoredBatch:
        """Reads only the record batch that has this row of the shard."""
        entries = self.index(shard)
        starts = bounds_of(np.array([entry.rows for entry in entries]))
        entry, first_row = entries[number := item_of(starts, row)], int(starts[number])
        with self.opened(shard) as stream:
            schema = self.schema(shard, stream.read_buffer(entries[0].offset))
            stream.seek(entry.offset)
            message = stream.read_buffer(entry.length)
        return self.batch(shard, schema, entry, message, first_row=first_row)


def batches_of(shard: Shard) -> Iterator[tuple[int, range]]:
    """The dupe and the rows of each of a shard's record batches, according to the manifest."""
    for dupe, (start, end) in enumerate(itertools.pairwise([0, *itertools.accumulate(shard.dupe_rows)])):
        for first in range(start, end, shard.batch_rows):
            yield dupe, range(first, min(first + shard.batch_rows, end))


def check_checksum(file: StoredFile, found: str) -> None:
    if found != file.checksum:
        raise FaultError(file.path, "", "doesn't match the manifest's SHA-256")


def _one_message(data: pa.Buffer) -> pa.Message:
    """Refuses trailing bytes: a reader that streams the file would see them, and one that uses the index not."""
    reader = pa.BufferReader(data)
    message = pa.ipc.read_message(reader)
    if reader.tell() != len(data):
        raise ValueError(f"its message ends after {reader.tell()} of {len(data)} bytes")
    return message


def _check_manifest(manifest: Manifest) -> None:
    """Checks the parts of the manifest that reading depends on."""
    try:
        msgspec.convert(dataclasses.asdict(manifest), Manifest)
    except msgspec.ValidationError as error:
        raise FaultError(MANIFEST_NAME, "", f"has a value of the wrong type ({error})") from None
    ids, frame, config = manifest.special_ids, manifest.frame, manifest.config
    needed = {ids.mask, ids.pad, ids.unk, *frame.before, *frame.between, *frame.after} - {None}
    if not needed <= set(ids.all) or not all(0 <= i < manifest.vocab_size for i in ids.all):
        raise FaultError(
            MANIFEST_NAME, "special_ids", "`all` lacks a special id, or has one that is out of range"
        )
    for number, shard in enumerate(manifest.shards):
        dupes = dupes_of(config, shard.split) if makes_pairs(config) else 1
        problem = None
        if shard.split not in SPLITS:
            problem = f"the split {shard.split!r} is unknown"
        elif len(shard.dupe_rows) != dupes:
            problem = f"dupe_rows has {len(shard.dupe_rows)} entries, not {dupes}"
        elif shard.rows != sum(shard.dupe_rows) or min(shard.dupe_rows) < 0:
            problem = f"dupe_rows don't sum to its {shard.rows} rows"
        elif min(shard.rows, shard.batch_rows) < 1:
            problem = "rows and batch_rows must be 1 or more"
        if problem:
            raise FaultError(MANIFEST_NAME, f"shards[{number}]", problem)
    splits = {shard.split for shard in manifest.shards}
    if "train" not in splits:
        raise FaultError(MANIFEST_NAME, "shards", "none is for training")
    for group in ("in", "dropped"):
        if group not in manifest.counts:
            raise FaultError(MANIFEST_NAME, f"counts.{group}", "is missing")
    for split in sorted(splits):
        must_predict = dupes_of(config, split) and not config.mask_weights
        for name in ("rows", "sequences", "tokens", *(["predictions"] if must_predict else [])):
            if manifest.counts.get(split, {}).get(name, 0) < 1:
                raise FaultError(MANIFEST_NAME, f"counts.{split}.{name}", "is missing")
