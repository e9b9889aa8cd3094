"""The columns of a shard, and the index of its record batches (docs/format.md)."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np
import pyarrow as pa

from maskmill.schemas.errors import DataError
from maskmill.schemas.manifest import StoredFile

try:  # the same checksum, several times faster; the loader runs without it
    from isal.isal_zlib import crc32
except ImportError:
    from zlib import crc32  # type: ignore[assignment, unused-ignore]


def token_dtype(vocab_size: int) -> np.dtype[Any]:
    return np.dtype(np.uint16 if vocab_size <= 2**16 else np.uint32)


def shard_schema(vocab_size: int, *, pairs: bool) -> pa.Schema:
    token = pa.from_numpy_dtype(token_dtype(vocab_size))
    columns = {
        "input_ids": pa.list_(token),
        "sequence_lengths": pa.list_(pa.uint16()),
        "document_ids": pa.list_(pa.int64()),
        "document_offsets": pa.list_(pa.uint32()),
        "masked_lm_positions": pa.list_(pa.list_(pa.uint16())),
        "masked_lm_replacements": pa.list_(pa.list_(token)),
    }
    if pairs:
        columns |= {
            "dupe": pa.uint16(),
            "first_lengths": pa.list_(pa.uint16()),
            "next_sentence_labels": pa.list_(pa.uint8()),
        }
    return pa.schema(columns)


@dataclasses.dataclass(frozen=True, kw_only=True)
class BatchEntry:
    """Where one record batch's IPC message lies in its shard. The schema's message precedes the first."""

    offset: int
    length: int
    rows: int
    dupe: int  # 0 for `mlm`
    checksum: int  # CRC-32 of those bytes


def batch_checksum(message: bytes | memoryview) -> int:
    return crc32(message)


def encode_index(entries: list[BatchEntry]) -> bytes:
    return json.dumps({"batches": [vars(entry) for entry in entries]}, separators=(",", ":")).encode()


def decode_index(data: bytes, expected: StoredFile, location: str) -> list[BatchEntry]:
    if hashlib.sha256(data).hexdigest() != expected.checksum:
        raise DataError(f"{location} does not match the manifest's checksum; copy or build the dataset again")
    names = [field.name for field in dataclasses.fields(BatchEntry)]
    return [BatchEntry(**{name: entry[name] for name in names}) for entry in json.loads(data)["batches"]]
