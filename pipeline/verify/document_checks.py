"""Checks across shards that no document is in both splits, and that none has a missing or repeated sequence."""

import functools

import numpy as np

from maskmill.pipeline.verify.faults import Fault
from maskmill.pipeline.verify.probability import is_beyond_chance
from maskmill.pipeline.verify.stored_batch import StoredBatch
from maskmill.schemas.config import makes_pairs
from maskmill.schemas.manifest import SPLITS, Manifest
from maskmill.transforms.numeric.arrays import Int64s

#: About how many sequences are remembered for each of the two checks, at 48 bytes each.
MAX_SEQUENCES = 2**20
_IDS = 2**63
# The columns of a table of sequences.
_ID, _OFFSET, _LENGTH, _SHARD, _ROW, _SEQUENCE = range(6)


class _Sample:
    """The sequences of the documents with the lowest ids. Ids are hashes, so those are a random sample."""

    def __init__(self) -> None:
        self.highest_id = _IDS - 1
        self._tables: list[Int64s] = []
        self._count = 0

    def add(self, table: Int64s) -> None:
        if len(table := table[table[:, _ID] <= self.highest_id]):
            self._tables.append(table)
            self._count += len(table)
        while self._count > MAX_SEQUENCES:
            self._lower(self.highest_id // 4 * 3 - 1)

    def merge(self, other: "_Sample") -> None:
        """The result is as if the other's sequences had been added here."""
        if other.highest_id < self.highest_id:
            self._lower(other.highest_id)
        self.add(other._joined())

    def _lower(self, highest_id: int) -> None:
        table = self._joined()
        self.highest_id, self._tables = highest_id, [table[table[:, _ID] <= highest_id]]
        self._count = len(self._tables[0])

    def _joined(self) -> Int64s:
        return np.concatenate([np.empty((0, 6), np.int64), *self._tables])

    def share(self) -> float:
        return (self.highest_id + 1) / _IDS

    def table(self) -> Int64s:
        """Sorted by id, then offset, then position in the dataset."""
        table = self._joined()
        return np.asarray(table[np.lexsort(table.T[::-1])])


class DocumentChecks:
    """Of one shard, or of those that were merged. Training rows need the `held_out` of all validation rows."""

    def __init__(self) -> None:
        self._all, self._validation, self._in_both = _Sample(), _Sample(), _Sample()

    def add(self, batch: StoredBatch, manifest: Manifest, split: str, shard: int, held_out: Int64s) -> None:
        """`shard` is the shard's index in the manifest."""
        rows = np.repeat(np.arange(batch.rows), batch.sequence_counts)
        table = np.column_stack(
            [
                batch.values["document_ids"],
                batch.values["document_offsets"],
                batch.sequence_lengths - manifest.frame.size,
                np.full(len(rows), shard),
                batch.first_row + rows,
                np.arange(len(rows)) - batch.first_sequences[rows],
            ]
        )
        if not makes_pairs(manifest.config):
            self._all.add(table)
        if split == "validation":
            self._validation.add(table[np.unique(table[:, _ID], return_index=True)[1]])
        elif len(held_out):
            nearest = held_out.take(held_out.searchsorted(table[:, _ID]), mode="clip")
            self._in_both.add(table[nearest == table[:, _ID]])

    def merge(self, other: "DocumentChecks") -> None:
        self._all.merge(other._all)
        self._validation.merge(other._validation)
        self._in_both.merge(other._in_both)

    def held_out(self) -> Int64s:
        return np.unique(self._validation.table()[:, _ID])

    def leaks(self, manifest: Manifest) -> list[Fault]:
        problem = "is in the validation split too"
        return _faults(manifest, self._in_both.table(), problem, len(self.held_out()))

    def broken_documents(self, manifest: Manifest) -> list[Fault]:
        """In `mlm`, a document's sequences follow each other from offset 0, each stored once for each copy."""
        table = self._all.table()
        if not len(table):
            return []
        firsts = np.flatnonzero(np.append(True, np.diff(table[:, :_SHARD], axis=0).any(axis=1)))
        copies, table = np.diff(firsts, append=len(table)), table[firsts]
        continues = np.append(False, np.diff(table[:, _ID]) == 0)
        expected = np.where(continues, np.roll(table[:, _OFFSET] + table[:, _LENGTH], 1), 0)
        is_broken = (table[:, _OFFSET] != expected) | continues & (copies != np.roll(copies, 1))
        fault_of = functools.partial(_faults, manifest, compared=len(table) - int(continues.sum()))
        faults = fault_of(table[is_broken], "has lost or repeated text before this sequence")
        if manifest.config.dedup:
            faults += fault_of(table[copies > 1], "is stored more than once, despite dedup")
        return faults

    def notes(self) -> list[str]:
        shares = {"held-out documents were looked for in training": self._validation.share()}
        shares["documents were checked for lost or repeated sequences"] = self._all.share()
        return [
            f"to bound memory, a random {100 * s:.2g}% of the {what}" for what, s in shares.items() if s < 1
        ]


def _faults(manifest: Manifest, table: Int64s, problem: str, compared: int) -> list[Fault]:
    """Allows for hash collisions: among billions of documents, a few have the same 63-bit id."""
    stored = max(1, sum(manifest.counts.get(split, {}).get("documents", 0) for split in SPLITS))
    documents = len(np.unique(table[:, _ID]))
    if not is_beyond_chance(documents, compared * stored / _IDS):
        return []
    first, more = table[0], f" ({documents - 1:,} more have this fault)" if documents > 1 else ""
    place = f"row {first[_ROW]}, sequence {first[_SEQUENCE]}"
    return [Fault(manifest.shards[first[_SHARD]].path, place, f"the document {first[_ID]} {problem}{more}")]
