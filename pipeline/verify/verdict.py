"""`verify`: reads every byte of a dataset and checks it against the format, the manifest and the config."""

import concurrent.futures
import dataclasses
import hashlib
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from maskmill.pipeline.console.escaping import printable
from maskmill.pipeline.console.progress import progress_bar
from maskmill.pipeline.console.summary import counted, entry_line, human_bytes
from maskmill.pipeline.verify.dataset_reader import END_OF_STREAM, DatasetReader, check_checksum
from maskmill.pipeline.verify.document_checks import DocumentChecks
from maskmill.pipeline.verify.faults import Fault, FaultError
from maskmill.pipeline.verify.manifest_checks import count_faults, listing_faults, statistical_faults
from maskmill.pipeline.verify.mask_checks import SCHEME_CHECKS, MaskChecks, Sums
from maskmill.pipeline.verify.random_bs import RandomBs
from maskmill.pipeline.verify.repeats import Repeats
from maskmill.pipeline.verify.row_checks import TokenKinds, check_rows, token_kinds
from maskmill.pipeline.verify.stored_batch import StoredBatch
from maskmill.schemas import storage
from maskmill.schemas.config import makes_pairs
from maskmill.schemas.manifest import MANIFEST_NAME, RECIPE_VERSION, SPLITS, Manifest, Shard, stored_files

_REMOTE_READ_BYTES = 2**24  # each read is a request
_FAULTS_SHOWN = 50


@dataclasses.dataclass(kw_only=True)
class Verdict:
    """Its fields are the keys of `--json`, besides `ok`."""

    dataset: str
    fingerprint: str | None = None
    files: int = 0
    bytes: int = 0
    #: The totals of each split. Empty unless every shard could be read to its end.
    splits: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    faults: list[Fault] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)


def verify(folder: str, *, workers: int) -> Verdict:
    """Finds the first fault of each file. Raises only if there is no readable manifest."""
    verdict = Verdict(dataset=folder)
    try:
        dataset = DatasetReader.open(folder)
    except FaultError as error:
        verdict.faults.append(error.fault)
        return verdict
    manifest, files = dataset.manifest, stored_files(dataset.manifest)
    verdict.fingerprint, verdict.files = manifest.fingerprint, len(files)
    verdict.bytes = sum(file.bytes for file in files)
    if manifest.config.masking not in SCHEME_CHECKS:
        problem = f"verify has no checks for the scheme {manifest.config.masking!r}"
        verdict.faults.append(Fault(MANIFEST_NAME, "config.masking", problem))
        return verdict
    for file in manifest.files:
        try:
            dataset.read(file)
        except FaultError as error:
            verdict.faults.append(error.fault)
    try:
        kinds = token_kinds(dataset)
    except FaultError as error:
        verdict.faults = list(dict.fromkeys([*verdict.faults, error.fault]))
        verdict.notes.append("the shards were not checked, as that needs the tokenizer")
        return verdict
    verdict.faults += listing_faults(manifest, kinds)
    with progress_bar("Verifying", sum(shard.bytes for shard in manifest.shards), "B") as advance:
        _ShardChecks(dataset, kinds, advance).run(verdict, workers)
    verdict.notes += _notes(dataset)
    return verdict


def verdict_lines(verdict: Verdict) -> list[str]:
    name = printable(verdict.dataset)
    if verdict.faults:
        lines = [f"FAILED: {name} has {counted(len(verdict.faults), 'fault')}"]
    else:
        lines = [f"OK: {name} is valid ({counted(verdict.files, 'file')}, {human_bytes(verdict.bytes)})"]
    lines += [entry_line("FAULT", str(fault)) for fault in verdict.faults[:_FAULTS_SHOWN]]
    if len(verdict.faults) > _FAULTS_SHOWN:
        lines.append(entry_line("", f"and {len(verdict.faults) - _FAULTS_SHOWN:,} more, which --json lists"))
    for split, found in verdict.splits.items():
        totals = (counted(found[f"{noun}s"], noun) for noun in ("row", "sequence", "token", "prediction"))
        lines.append(entry_line(split, ", ".join(totals)))
        if found["predictions"]:
            expected = f" ({found['expected_rate']:.2%} expected)" if found["expected_rate"] else ""
            shares = (f"{found[f'{kind}_share']:.1%} {kind}" for kind in ("masked", "replaced", "kept"))
            lines.append(entry_line("", f"{found['rate']:.2%} predicted{expected}: {', '.join(shares)}"))
    if not verdict.faults:
        lines.append(entry_line("fingerprint", str(verdict.fingerprint)))
    lines += [entry_line("note", note) for note in verdict.notes]
    if verdict.faults:
        lines.append("Copy or build the dataset again. If a fresh build fails too, please report it.")
    return lines


class _ShardChecks:
    def __init__(self, dataset: DatasetReader, kinds: TokenKinds, advance: Callable[[int], object]) -> None:
        self._dataset, self._manifest, self._kinds, self._advance = dataset, dataset.manifest, kinds, advance
        self._documents = DocumentChecks(dataset.manifest)
        self._random_bs = {split: RandomBs(split, dataset.manifest.frame) for split in SPLITS}
        self._is_stopped = threading.Event()

    def run(self, verdict: Verdict, workers: int) -> None:
        manifest, sums, is_whole = self._manifest, {split: Sums() for split in SPLITS}, True
        pool = concurrent.futures.ThreadPoolExecutor(workers)  # NumPy and the hashes release the GIL
        try:
            for split in ("validation", "train"):
                numbers = [number for number, shard in enumerate(manifest.shards) if shard.split == split]
                for found, faults in pool.map(self._check, numbers):
                    verdict.faults += faults
                    sums[split].add(found or Sums())
                    is_whole &= found is not None
                if split == "validation":
                    self._documents.close_validation()
        finally:
            self._is_stopped.set()
            pool.shutdown(cancel_futures=True)
        verdict.faults += self._documents.leaks()
        if not is_whole:
            verdict.notes.append("the totals and the rates were not checked, as that needs every shard")
            return
        verdict.faults += [*self._documents.broken_documents(), *count_faults(manifest, sums)]
        verdict.notes += self._documents.notes()
        for split in (split for split in SPLITS if sums[split].counts["rows"]):
            verdict.faults += statistical_faults(manifest, split, sums[split], self._kinds)
            verdict.faults += self._random_bs[split].faults()
            verdict.splits[split] = _figures(sums[split])

    def _check(self, number: int) -> tuple[Sums | None, list[Fault]]:
        """The sums are None if a fault stopped the reading."""
        shard = self._manifest.shards[number]
        try:
            sums, values_hash = self._read(number, shard)
        except FaultError as error:
            return None, [error.fault]
        found = {"tokens": sums.counts["tokens"], "values_hash": values_hash}
        return sums, [
            Fault(shard.path, "", f"gives {name} {value}, but {MANIFEST_NAME} says {getattr(shard, name)}")
            for name, value in found.items()
            if value != getattr(shard, name)
        ]

    def _read(self, number: int, shard: Shard) -> tuple[Sums, str]:
        dataset, sums, repeats, checksum = self._dataset, Sums(), Repeats(shard), hashlib.sha256()
        hashes: defaultdict[str, xxhash.xxh3_128] = defaultdict(xxhash.xxh3_128)
        is_remote = storage.is_remote(dataset.folder)
        with dataset.opened(shard) as file:
            entries = dataset.index(shard)
            stream = pa.BufferedInputStream(file, _REMOTE_READ_BYTES) if is_remote else file

            def take(size: int) -> pa.Buffer:
                data = stream.read_buffer(size)
                checksum.update(data)
                self._advance(size)
                return data

            schema = dataset.schema(shard, take(entries[0].offset))
            for entry in entries:
                if self._is_stopped.is_set():
                    raise concurrent.futures.CancelledError
                batch = dataset.batch(shard, schema, entry, take(entry.length), first_row=sums.counts["rows"])
                is_text, a_ends = check_rows(batch, entry.dupe, self._manifest, self._kinds)
                if batch.masks_per_row:
                    surprisals = MaskChecks(batch, is_text, shard.split, self._manifest, self._kinds).run(
                        sums
                    )
                    repeats.add(batch, entry.dupe, surprisals, sums)
                if a_ends is not None:
                    self._random_bs[shard.split].add(batch, a_ends, entry.dupe, number)
                self._documents.add(batch, number)
                sums.counts.update(_counts(batch, self._manifest))
                _hash_values(batch, hashes)
            if take(len(END_OF_STREAM)).to_pybytes() != END_OF_STREAM:
                raise FaultError(shard.path, "its last 8 bytes", "are not the end of an Arrow stream")
        check_checksum(shard, checksum.hexdigest())
        repeats.finish()
        listed = "".join(f"{name} {hashes[name].hexdigest()}\n" for name in sorted(hashes))
        return sums, xxhash.xxh3_128_hexdigest(listed.encode())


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


def _figures(sums: Sums) -> dict[str, Any]:
    counts, predictions = sums.counts, sums.counts["predictions"]
    totals = {name: counts[name] for name in ("rows", "sequences", "tokens", "predictions")}
    if not predictions:
        return totals | dict.fromkeys(
            ("rate", "expected_rate", "masked_share", "replaced_share", "kept_share")
        )
    return totals | {
        "rate": predictions / counts["candidate_tokens"],
        "expected_rate": sums.expected["predictions"] / counts["candidate_tokens"] or None,
        "masked_share": counts["masked"] / predictions,
        "replaced_share": counts["changed"] / predictions,
        "kept_share": (predictions - counts["masked"] - counts["changed"]) / predictions,
    }


def _notes(dataset: DatasetReader) -> list[str]:
    manifest, notes = dataset.manifest, []
    if manifest.recipe_version > RECIPE_VERSION:
        notes.append("the dataset has a newer recipe_version, so budgets, words and repeats were not checked")
    listed = {storage.join(dataset.folder, shard.path) for shard in manifest.shards}
    try:
        found = [entry.location for entry in storage.list_files(dataset.folder)]
    except (OSError, UnicodeError):  # a user may be allowed to read files but not to list them
        found = []
    if others := [path for path in found if path.endswith(".arrow") and path not in listed]:
        notes.append(
            f"the folder holds {counted(len(others), 'Arrow file')} that the manifest doesn't list, such as "
            f"{others[0].removeprefix(dataset.folder + '/')}; the loader ignores those, but a glob would not"
        )
    return notes
