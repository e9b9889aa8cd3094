"""`verify`: reads every byte of a dataset and checks it against the format, the manifest and the config."""

import dataclasses
import functools
from typing import Any

import numpy as np

from maskmill.pipeline.console.escaping import printable
from maskmill.pipeline.console.progress import progress_bar
from maskmill.pipeline.console.summary import counted, entry_line, human_bytes
from maskmill.pipeline.runners.process_map import process_map
from maskmill.pipeline.verify.dataset_reader import DatasetReader
from maskmill.pipeline.verify.document_checks import DocumentChecks
from maskmill.pipeline.verify.faults import Fault, FaultError
from maskmill.pipeline.verify.manifest_checks import count_faults, listing_faults, statistical_faults
from maskmill.pipeline.verify.mask_checks import SCHEME_CHECKS, Sums
from maskmill.pipeline.verify.overlap import Fingerprints, Overlap, Search, is_leak
from maskmill.pipeline.verify.random_bs import RandomBs
from maskmill.pipeline.verify.row_checks import TokenKinds, token_kinds
from maskmill.pipeline.verify.shard_checks import check_shard
from maskmill.schemas import storage
from maskmill.schemas.manifest import MANIFEST_NAME, RECIPE_VERSION, SPLITS, stored_files

#: Checking so much takes about as long as starting a process.
BYTES_PER_WORKER = 2**26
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
    overlap: Overlap | None = None  # of validation with training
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
    _check_shards(dataset, kinds, verdict, workers)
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
    if verdict.overlap:
        lines.append(entry_line("overlap", str(verdict.overlap)))
    if not verdict.faults:
        lines.append(entry_line("fingerprint", str(verdict.fingerprint)))
    lines += [entry_line("note", note) for note in verdict.notes]
    if verdict.faults:
        lines.append("Copy or build the dataset again. If a fresh build fails too, please report it.")
    return lines


def _check_shards(dataset: DatasetReader, kinds: TokenKinds, verdict: Verdict, workers: int) -> None:
    manifest, documents, is_whole = dataset.manifest, DocumentChecks(), True
    sums, random_bs = {split: Sums() for split in SPLITS}, {split: RandomBs() for split in SPLITS}
    fingerprints: list[Fingerprints] = []
    size = sum(shard.bytes for shard in manifest.shards)
    workers = min(workers, len(manifest.shards), size // BYTES_PER_WORKER)
    # Each task gets a copy, which must not grow with the dataset.
    unlisted = DatasetReader(dataset.folder, dataclasses.replace(manifest, shards=()))
    with progress_bar("Verifying", size, "B") as advance, process_map(workers) as pooled:
        for split in ("validation", "train"):
            search = Search(fingerprints)
            is_found = np.zeros(len(search.wanted), np.bool_)
            shards = {number: shard for number, shard in enumerate(manifest.shards) if shard.split == split}
            own_progress = advance if workers <= 1 else None
            check = functools.partial(
                check_shard, unlisted, kinds, documents.held_out(), search.wanted, own_progress
            )
            for shard, found in zip(shards.values(), pooled(check, shards, shards.values()), strict=True):
                verdict.faults += found.faults
                is_whole &= found.is_whole
                sums[split].add(found.sums)
                documents.merge(found.documents)
                random_bs[split].merge(found.random_bs)
                fingerprints += found.fingerprints
                is_found[found.found_ngrams] = True
                advance(0 if own_progress else shard.bytes)
    verdict.faults += documents.leaks(manifest)
    if not is_whole:
        verdict.notes.append("the totals and the rates were not checked, as that needs every shard")
        return
    verdict.faults += [*documents.broken_documents(manifest), *count_faults(manifest, sums)]
    verdict.notes += documents.notes()
    verdict.overlap = search.overlap(is_found)
    if verdict.overlap and is_leak(verdict.overlap, manifest):
        verdict.faults.append(Fault("validation shards", "", str(verdict.overlap)))
    for split in (split for split in SPLITS if sums[split].counts["rows"]):
        verdict.faults += statistical_faults(manifest, split, sums[split], kinds)
        verdict.faults += random_bs[split].faults(split)
        verdict.splits[split] = _figures(sums[split])


def _figures(sums: Sums) -> dict[str, Any]:
    counts, predictions = sums.counts, sums.counts["predictions"]
    totals = {name: counts[name] for name in ("rows", "sequences", "tokens", "predictions")}
    rates = {"rate": predictions, "expected_rate": sums.expected["predictions"]}
    fates = {"masked": counts["masked"], "replaced": counts["changed"]}
    fates["kept"] = predictions - sum(fates.values())
    return (
        totals
        | {name: count / counts["candidate_tokens"] if count else None for name, count in rates.items()}
        | {f"{name}_share": count / predictions if predictions else None for name, count in fates.items()}
    )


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
