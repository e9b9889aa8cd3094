"""Reads one shard and checks all that can be checked within it. A worker process does this for one shard at a time."""

import hashlib
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import xxhash

from maskmill.pipeline.verify.dataset_reader import END_OF_STREAM, DatasetReader, check_checksum
from maskmill.pipeline.verify.document_checks import DocumentChecks
from maskmill.pipeline.verify.faults import Fault, FaultError
from maskmill.pipeline.verify.mask_checks import MaskChecks, Sums
from maskmill.pipeline.verify.overlap import MOST_NGRAMS, Finder, Fingerprints, fingerprints
from maskmill.pipeline.verify.random_bs import RandomBs, pair_table
from maskmill.pipeline.verify.repeats import Repeats
from maskmill.pipeline.verify.row_checks import TokenKinds, check_rows
from maskmill.pipeline.verify.stored_batch import StoredBatch
from maskmill.schemas import storage
from maskmill.schemas.config import makes_pairs
from maskmill.schemas.manifest import MANIFEST_NAME, Manifest, Shard
from maskmill.transforms.numeric.arrays import Int64s, UInt64s

_REMOTE_READ_BYTES = 2**24  # each read is a request


class Findings:
    """A shard's faults, and its part of the checks across shards."""

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self.is_whole = True  # no fault stopped the reading
        self.sums, self.documents, self.random_bs = Sums(), DocumentChecks(), RandomBs()
        self.fingerprints: list[Fingerprints] = []  # of a validation shard
        self.found_ngrams = np.empty(0, np.int64)  # of a training shard, by their places among the wanted


def check_shard(
    dataset: DatasetReader,
    kinds: TokenKinds,
    held_out: Int64s,
    wanted: UInt64s,
    advance: Callable[[int], object] | None,
    number: int,
    shard: Shard,
) -> Findings:
    """`number` is the shard's place in the manifest. `held_out` are sorted ids of documents that it must not have.

    `wanted` are the n-grams of validation to look for.
    """
    finder, room = (
        Finder(wanted),
        MOST_NGRAMS * (shard.split == "validation" and shard.number == shard.part == 0),
    )
    manifest, found, repeats, checksum = dataset.manifest, Findings(), Repeats(shard), hashlib.sha256()
    sums, hashes = found.sums, defaultdict[str, xxhash.xxh3_128](xxhash.xxh3_128)
    try:
        with dataset.opened(shard) as file:
            entries = dataset.index(shard)
            is_remote = storage.is_remote(dataset.folder)
            stream = pa.BufferedInputStream(file, _REMOTE_READ_BYTES) if is_remote else file

            def take(size: int) -> pa.Buffer:
                checksum.update(data := stream.read_buffer(size))
                if advance:
                    advance(size)
                return data

            schema = dataset.schema(shard, take(entries[0].offset))
            for entry in entries:
                batch = dataset.batch(shard, schema, entry, take(entry.length), first_row=sums.counts["rows"])
                is_text, a_ends = check_rows(batch, entry.dupe, manifest, kinds)
                if batch.masks_per_row:
                    surprisals = MaskChecks(batch, is_text, shard.split, manifest, kinds).run(sums)
                    repeats.add(batch, entry.dupe, surprisals, sums)
                if a_ends is not None:
                    found.random_bs.add(pair_table(batch, manifest.frame, a_ends, entry.dupe, number))
                found.documents.add(batch, manifest, shard.split, number, held_out)
                finder.add(batch, manifest)
                if room > 0:
                    found.fingerprints.append(fingerprints(batch, manifest))
                    room -= len(batch.ids)
                sums.counts.update(_counts(batch, manifest))
                _hash_values(batch, hashes)
            if take(len(END_OF_STREAM)).to_pybytes() != END_OF_STREAM:
                raise FaultError(shard.path, "its last 8 bytes", "are not the end of an Arrow stream")
        check_checksum(shard, checksum.hexdigest())
        repeats.finish()
    except FaultError as error:
        found.faults, found.is_whole = [error.fault], False
        return found
    found.found_ngrams = np.flatnonzero(finder.is_found)
    listed = "".join(f"{name} {hashes[name].hexdigest()}\n" for name in sorted(hashes))
    values_hash = xxhash.xxh3_128_hexdigest(listed.encode())
    for name, value in (("tokens", sums.counts["tokens"]), ("values_hash", values_hash)):
        if value != (stated := getattr(shard, name)):
            problem = f"gives {name} {value}, but {MANIFEST_NAME} says {stated}"
            found.faults.append(Fault(shard.path, "", problem))
    return found


def _hash_values(batch: StoredBatch, hashes: defaultdict[str, xxhash.xxh3_128]) -> None:
    for name, values in batch.values.items():
        hashes[name].update(values.data)
        for depth, lengths in enumerate(reversed(batch.lengths[name])):
            hashes[f"{name}/{depth}"].update(lengths.astype("<u4").data)


def _counts(batch: StoredBatch, manifest: Manifest) -> dict[str, int]:
    tokens, sequences = len(batch.ids), len(batch.sequence_lengths)
    counts = {"rows": batch.rows, "sequences": sequences, "tokens": tokens}
    counts |= {"masks": batch.rows * batch.masks_per_row, "candidate_tokens": tokens * batch.masks_per_row}
    if makes_pairs(manifest.config):
        return counts | {"pairs_labelled_1": int(np.count_nonzero(batch.values["next_sentence_labels"]))}
    unknown = manifest.special_ids.unk
    return counts | {
        "documents": int(np.count_nonzero(batch.values["document_offsets"] == 0)),
        "text_tokens": tokens - sequences * manifest.frame.size,
        "unknown_tokens": 0 if unknown is None else int(np.count_nonzero(batch.ids == unknown)),
    }
