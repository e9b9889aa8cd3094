"""Checks across shards that no document is in both splits, and that none has a missing or repeated sequence."""

import threading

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
        self._lock = threading.Lock()

    def add(self, table: Int64s) -> None:
        with self._lock:
            if len(table := table[table[:, _ID] <= self.highest_id]):
                self._tables.append(table)
                self._count += len(table)
            while self._count > MAX_SEQUENCES:
                self.highest_id = self.highest_id // 4 * 3 - 1
                table = np.concatenate(self._tables)
                self._tables = [table[table[:, _ID] <= self.highest_id]]
                self._count = len(self._tables[0])

    def share(self) -> float:
        return (self.highest_id + 1) / _IDS

    def table(self) -> Int64s:
        """Sorted by id, then offset, then position in the dataset."""
        table = np.concatenate([np.empty((0, 6), np.int64), *self._tables])
        return np.asarray(table[np.lexsort(table.T[::-1])])


class DocumentChecks:
    """Add all validation rows, call `close_validation`, then add the training rows. Thread-safe."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._documents = max(1, sum(manifest.counts.get(split, {}).get("documents", 0) for split in SPLITS))
        self._all, self._validation, self._in_both = _Sample(), _Sample(), _Sample()
        self._held_out = np.empty(0, np.int64)

    def add(self, batch: StoredBatch, shard: int) -> None:
        """`shard` is the shard's index in the manifest."""
        rows = np.repeat(np.arange(batch.rows), batch.sequence_counts)
        table = np.column_stack(
            [
                batch.values["document_ids"],
                batch.values["document_offsets"],
                batch.sequence_lengths - self._manifest.frame.size,
                np.full(len(rows), shard),
                batch.first_row + rows,
                np.arange(len(rows)) - batch.first_sequences[rows],
            ]
        )
        if not makes_pairs(self._manifest.config):
            self._all.add(table)
        if self._manifest.shards[shard].split == "validation":
            self._validation.add(table[np.unique(table[:, _ID], return_index=True)[1]])
        elif len(self._held_out):
            nearest = self._held_out.take(self._held_out.searchsorted(table[:, _ID]), mode="clip")
            self._in_both.add(table[nearest == table[:, _ID]])

    def close_validation(self) -> None:
        self._held_out = np.unique(self._validation.table()[:, _ID])

    def leaks(self) -> list[Fault]:
        return self._faults(self._in_both.table(), len(self._held_out), "is in the validation split too")

    def broken_documents(self) -> list[Fault]:
        """In `mlm`, a document's sequences follow each other from offset 0, each stored once for each copy."""
        table = self._all.table()
        if not len(table):
            return []
        firsts = np.flatnonzero(np.append(True, np.diff(table[:, :_SHARD], axis=0).any(axis=1)))
        copies, table = np.diff(firsts, append=len(table)), table[firsts]
        continues = np.append(False, np.diff(table[:, _ID]) == 0)
        is_broken = table[:, _OFFSET] != np.where(
            continues, np.roll(table[:, _OFFSET] + table[:, _LENGTH], 1), 0
        )
        is_broken |= continues & (copies != np.roll(copies, 1))
        compared = len(table) - int(continues.sum())
        faults = self._faults(table[is_broken], compared, "has lost or repeated text before this sequence")
        if self._manifest.config.dedup:
            faults += self._faults(table[copies > 1], compared, "is stored more than once, despite dedup")
        return faults

    def notes(self) -> list[str]:
        shares = {"held-out documents were looked for in training": self._validation.share()}
        shares["documents were checked for lost or repeated sequences"] = self._all.share()
        return [
            f"to bound memory, a random {100 * s:.2g}% of the {what}" for what, s in shares.items() if s < 1
        ]

    def _faults(self, table: Int64s, compared: int, problem: str) -> list[Fault]:
        """Allows for hash collisions: among billions of documents, a few have the same 63-bit id."""
        documents = len(np.unique(table[:, _ID]))
        if not is_beyond_chance(documents, compared * self._documents / _IDS):
            return []
        first, more = table[0], f" ({documents - 1:,} more have this fault)" if documents > 1 else ""
        path, place = (
            self._manifest.shards[first[_SHARD]].path,
            f"row {first[_ROW]}, sequence {first[_SEQUENCE]}",
        )
        return [Fault(path, place, f"the document {first[_ID]} {problem}{more}")]
