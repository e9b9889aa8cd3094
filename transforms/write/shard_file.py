"""Writes record batches as one Arrow stream, with its index and hashes."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import xxhash

from maskmill.schemas.config import dupes_of, makes_pairs
from maskmill.schemas.manifest import Shard, StoredFile
from maskmill.schemas.shards import BatchEntry, batch_checksum, encode_index
from maskmill.transforms.mask.masked_shard import MaskedBatch
from maskmill.transforms.shuffle.shuffled_shard import ShardInfo

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def write_shard_file(file: BinaryIO, info: ShardInfo, batches: Iterable[MaskedBatch]) -> tuple[Shard, bytes]:
    """Takes one batch at least. Returns the shard's entry in the manifest, and the content of its index."""
    checksum, size, tokens = hashlib.sha256(), 0, 0
    entries, dupe_rows = [], Counter[int]()
    value_hashes: defaultdict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)

    def write(data: bytes | pa.Buffer) -> int:
        checksum.update(data)
        file.write(data)
        return len(data)

    for batch in batches:
        size = size or write(batch.columns.schema.serialize())
        message, rows, dupe = batch.columns.serialize(), len(batch.columns), batch.dupe
        crc = batch_checksum(message)
        entries.append(BatchEntry(offset=size, length=len(message), rows=rows, dupe=dupe, checksum=crc))
        size += write(message)
        tokens += batch.tokens
        dupe_rows[dupe] += rows
        _hash_values(batch.columns, value_hashes)
    size += write(_END_OF_STREAM)

    dupes = dupes_of(info.config, info.split) if makes_pairs(info.config) else 1
    values = "".join(f"{name} {hashed.hexdigest()}\n" for name, hashed in sorted(value_hashes.items()))
    stem, index = f"{info.split}-{info.number:05}-{checksum.hexdigest()[:16]}", encode_index(entries)
    shard = Shard(
        path=f"{stem}.arrow",
        bytes=size,
        checksum=checksum.hexdigest(),
        split=info.split,
        number=info.number,
        part=batch.part,
        rows=dupe_rows.total(),
        tokens=tokens,
        batch_rows=batch.batch_rows,
        dupe_rows=tuple(dupe_rows[dupe] for dupe in range(dupes)),
        values_hash=xxhash.xxh3_128_hexdigest(values.encode()),
        index=StoredFile(path=f"{stem}.index", bytes=len(index), checksum=hashlib.sha256(index).hexdigest()),
    )
    return shard, index


def _hash_values(batch: pa.RecordBatch, hashes: defaultdict[str, xxhash.xxh3_128]) -> None:
    """Hashes each column's values, and its lists' lengths as "name/0" (innermost), "name/1" and so on."""
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        # `Rows.to_arrow` makes buffers that hold nothing else. Between them lie the unused null bitmaps.
        *levels, values = array.buffers()[1::2]
        hashes[name].update(values)
        for depth, level in enumerate(reversed(levels)):
            offsets = np.frombuffer(level, np.uint32)
            hashes[f"{name}/{depth}"].update((offsets[1:] - offsets[:-1]).data)
