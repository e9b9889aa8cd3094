"""Rows without their masks, in flat arrays."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from maskmill.schemas import storage
from maskmill.schemas.errors import DataError
from maskmill.schemas.manifest import Shard
from maskmill.schemas.shards import batch_checksum, decode_index, shard_schema
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import Int64s, Tokens, bounds_of, sum_within


@dataclasses.dataclass(frozen=True)
class Rows:
    input_ids: Tokens  # [token]
    sequence_counts: Int64s  # [row]
    #: The shard's columns that have one value a sequence, by name, each [sequence].
    sequences: dict[str, NDArray[Any]]
    dupe: int = 0
    part: int = 0  # which file of an overfull shard they go to

    def __len__(self) -> int:
        return len(self.sequence_counts)

    def lengths(self) -> Int64s:
        return sum_within(self.sequences["sequence_lengths"], self.sequence_counts)

    def split_at(self, row: int) -> tuple["Rows", "Rows"]:
        sequence = int(self.sequence_counts[:row].sum())
        token = int(self.sequences["sequence_lengths"][:sequence].sum())
        head = {name: values[:sequence] for name, values in self.sequences.items()}
        tail = {name: values[sequence:] for name, values in self.sequences.items()}
        return (
            Rows(self.input_ids[:token], self.sequence_counts[:row], head, self.dupe, self.part),
            Rows(self.input_ids[token:], self.sequence_counts[row:], tail, self.dupe, self.part),
        )

    def to_arrow(self, schema: pa.Schema, **columns: pa.Array) -> pa.RecordBatch:
        by_row = bounds_of(self.sequence_counts)
        columns["input_ids"] = list_array(
            self.input_ids, bounds_of(self.sequences["sequence_lengths"])[by_row]
        )
        columns["dupe"] = pa.array(np.full(len(self), self.dupe, np.uint16))
        columns |= {name: list_array(values, by_row) for name, values in self.sequences.items()}
        return pa.RecordBatch.from_arrays([columns[name] for name in schema.names], schema=schema)


def join_rows(parts: Sequence[Rows]) -> Rows:
    return Rows(
        np.concatenate([part.input_ids for part in parts]),
        np.concatenate([part.sequence_counts for part in parts]),
        {name: np.concatenate([part.sequences[name] for part in parts]) for name in parts[0].sequences},
        parts[0].dupe,
        parts[0].part,
    )


def read_rows(folder: str, shard: Shard, vocab_size: int, _tally: Tally) -> Iterator[Rows]:
    """The rows of a stored `mlm` shard, each record batch checked against its checksum."""
    location, index_location = storage.join(folder, shard.path), storage.join(folder, shard.index.path)
    names = ("sequence_lengths", "document_ids", "document_offsets")
    try:
        entries = decode_index(storage.read_bytes(index_location), shard.index, index_location)
        with storage.open_file(location) as file:
            schema = pa.ipc.read_schema(file.read_buffer(entries[0].offset))
            if not all(field in list(schema) for field in shard_schema(vocab_size, pairs=False)):
                raise pa.ArrowInvalid("its columns are not a shard's")
            for entry in entries:
                message = file.read_buffer(entry.length)
                if batch_checksum(message) != entry.checksum:
                    raise pa.ArrowInvalid(f"the record batch at byte {entry.offset} fails its checksum")
                batch = pa.ipc.read_record_batch(message, schema)
                yield Rows(
                    np.asarray(batch.column("input_ids").flatten()),
                    np.asarray(batch.column("sequence_lengths").value_lengths()).astype(np.int64),
                    {name: np.asarray(batch.column(name).flatten()) for name in names},
                    part=shard.part,
                )
    except (OSError, KeyError, pa.ArrowException) as error:
        raise DataError(
            f"{location} is missing or damaged ({error}); copy or build the dataset again"
        ) from None


def list_array(values: NDArray[Any], *bounds: Int64s) -> pa.Array:
    """`bounds` are those of the innermost lists first."""
    array = pa.array(values)
    for level in bounds:
        array = pa.ListArray.from_arrays(pa.array(level.astype(np.int32)), array)
    return array
