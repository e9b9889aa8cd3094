"""Checks a build's counts, writes its manifest and deletes what it no longer needs."""

import contextlib
import dataclasses
import hashlib
import json
import os
import random
import time
from collections import Counter

from maskmill.schemas import storage
from maskmill.schemas.config import Config, makes_pairs, packs_rows
from maskmill.schemas.errors import MaskmillError
from maskmill.schemas.manifest import (
    MANIFEST_NAME,
    SPLITS,
    Manifest,
    Shard,
    StoredFile,
    encode_manifest,
    format_version_of,
    is_inside_folder,
    stored_files,
)
from maskmill.schemas.tally import TOKENIZED_WITH, Tally, sum_tallies
from maskmill.transforms.runtime.destination import Destination, name_for
from maskmill.transforms.tokenize.losses import loss_warnings
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, Vocabulary
from maskmill.transforms.write.warnings import find_warnings
from maskmill.transforms.write.writer import Written

_PAUSES = (0.1, 0.2, 0.5, 1)  # seconds, at most


def commit(
    destination: Destination, tokenizer: Tokenizer, config: Config, written: list[Written]
) -> Manifest:
    """Makes the written shards a dataset."""
    for pause in _PAUSES:
        try:
            return _commit(destination, tokenizer, config, written)
        except OSError:
            # The runner may run this step twice at once; the first to finish deletes the work folder.
            if destination.current_manifest() is None:
                raise
            time.sleep(random.SystemRandom().uniform(0, pause))  # so that they don't collide again
    return _commit(destination, tokenizer, config, written)


def _commit(
    destination: Destination, tokenizer: Tokenizer, config: Config, written: list[Written]
) -> Manifest:
    tally = sum_tallies(result.tally for result in written)
    vocabulary = tokenizer.vocabulary
    _check_counts(tally.counts, vocabulary, config)
    shards = sorted(
        (part for result in written for part in result.parts),
        key=lambda shard: (SPLITS.index(shard.split), shard.number, shard.part),
    )
    fingerprint = _fingerprint(shards, vocabulary)
    replaced = destination.current_manifest()
    if replaced and not destination.overwrite and replaced.fingerprint != fingerprint:
        raise destination.taken()

    notes = [*tokenizer.notes, *tally.note_lines()]
    if config.num_shards and (made := sum(shard.split == "train" for shard in shards)) < config.num_shards:
        notes.append(f"the text fills only {made} of the {config.num_shards} shards asked for")
    warnings = [*tokenizer.warnings, *loss_warnings(tally.counts, tokenizer), *tally.warning_lines()]
    warnings += find_warnings(tally.counts, config, vocabulary.frame)
    counts = _grouped(tally.counts)
    versions = ", ".join(counts.pop(TOKENIZED_WITH.rstrip("."), ()))
    if "," in versions:
        warnings.append(
            f"the workers had different versions of tokenizers ({versions}), which may give some characters "
            "different ids; install the same one on all"
        )
    folder = f"tokenizer-{tokenizer.digest}"
    files = [
        destination.publish_bytes(f"{folder}/tokenizer.json", tokenizer.definition),
        destination.publish_bytes(f"{folder}/tokenizer_config.json", tokenizer.settings),
    ]
    bad_records = _list_bad_records(destination, tally)
    manifest = Manifest(
        format_version=format_version_of(config),
        fingerprint=fingerprint,
        config=dataclasses.replace(config, packing="best-fit" if packs_rows(config) else "none"),
        vocab_size=vocabulary.size,
        vocabulary_hash=vocabulary.tokens_hash,
        tokenizers_version=versions or None,
        special_ids=vocabulary.special_ids,
        frame=vocabulary.frame,
        tokenizer=folder,
        bad_records=bad_records.path if bad_records else None,
        counts=counts,
        samples=tuple(text for _, text in tally.samples),
        notes=tuple(dict.fromkeys(notes)),
        warnings=tuple(sorted(set(warnings))),
        files=(*files, bad_records) if bad_records else tuple(files),
        shards=tuple(shards),
    )
    _make_sure_of_files(destination, manifest)

    if replaced:
        earlier = destination.load("superseded") or []
        destination.save("superseded", [*earlier, *(file.path for file in stored_files(replaced))])
    destination.save("committed", [destination.job, name_for(encode_manifest(manifest))])
    with destination.scratch_file() as file:
        file.write(encode_manifest(manifest))
        file.flush()
        os.fsync(file.fileno())
        destination.publish(file, MANIFEST_NAME)
    clean_up(destination, manifest)
    return manifest


def finish_interrupted_commit(destination: Destination) -> Manifest | None:
    """The dataset, if this very job wrote its manifest and was stopped before it had cleaned up."""
    manifest, committed = destination.current_manifest(), destination.load("committed")
    if manifest is None or committed != [destination.job, name_for(encode_manifest(manifest))]:
        return None
    clean_up(destination, manifest)
    return manifest


def clean_up(destination: Destination, manifest: Manifest) -> None:
    if not storage.is_remote(destination.folder):
        _sync(destination.folder)  # the new manifest must outlast a power cut before the old shards go
    delete_unlisted(destination, manifest)
    # The record of the commit goes last, so that a rerun can still tell that it has only this left to do.
    for name in ("runs", "tasks", "scratch"):
        storage.delete_folder(destination.work(name))
    storage.delete_folder(destination.work())


def delete_unlisted(destination: Destination, manifest: Manifest | None) -> None:
    """Deletes the files that builds made and the manifest doesn't list. No other file is touched."""
    own = {*destination.claimed(), *(destination.load("superseded") or [])}
    listed = {file.path for file in stored_files(manifest)} if manifest else set()
    unlisted = sorted(filter(is_inside_folder, own - listed))
    for name in unlisted:
        storage.delete(destination.path(name))
    for folder in {os.path.dirname(name) for name in unlisted} - {""}:
        storage.delete_if_empty(destination.path(folder))
    for name in ("done", "claims"):
        storage.delete_folder(destination.work(name))
    storage.delete(destination.work("superseded"))


def _check_counts(counts: Counter[str], vocabulary: Vocabulary, config: Config) -> None:
    """Every token that was read must have reached a shard, or be counted as a duplicate."""
    arrived = sum(counts[f"{split}.text_tokens"] for split in SPLITS)
    framing = vocabulary.frame.size * sum(counts[f"{split}.sequences"] for split in SPLITS)
    stored = sum(counts[f"{split}.tokens"] for split in SPLITS) - framing
    expected = counts["in.tokens"] - counts["dropped.duplicate_tokens"]
    if not arrived or arrived != expected or (stored != expected and not makes_pairs(config)):
        raise MaskmillError(
            f"{expected:,} tokens were read, but {arrived:,} came out of the shuffle and {stored:,} were stored, "
            "so no manifest is written; if no step of your own dropped a shard, please report this as a bug"
        )


def _fingerprint(shards: list[Shard], vocabulary: Vocabulary) -> str:
    ids = vocabulary.special_ids
    described = [vocabulary.tokens_hash, ids.mask, ids.pad, [[s.split, s.values_hash] for s in shards]]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:32]


def _grouped(counts: Counter[str]) -> dict[str, dict[str, int]]:
    groups: dict[str, dict[str, int]] = {group: {} for group in ("in", "dropped", *SPLITS)}
    for key, count in sorted((+counts).items()):
        group, name = key.split(".", 1)
        groups.setdefault(group, {})[name] = count
    return groups


def _list_bad_records(destination: Destination, tally: Tally) -> StoredFile | None:
    if not tally.bad_records:
        return None
    records = sorted(tally.bad_records, key=lambda record: (record.file, len(record.place), record.place))
    data = "".join(json.dumps(record._asdict()) + "\n" for record in records).encode()
    return destination.publish_bytes(f"bad-records-{hashlib.sha256(data).hexdigest()[:16]}.jsonl", data)


def _make_sure_of_files(destination: Destination, manifest: Manifest) -> None:
    is_remote = storage.is_remote(destination.folder)
    listed = {entry.location: entry for entry in storage.list_files(destination.folder)} if is_remote else {}
    for file in stored_files(manifest):
        location = destination.path(file.path)
        found = listed.get(location) or storage.stat(location)
        if found is None or found.size != file.bytes:
            raise MaskmillError(
                f"{location} was written but is now missing or cut short; "
                "make sure that all workers see the same --output, and run the build again"
            )
        if not is_remote:
            _sync(location)


def _sync(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError) if os.path.isdir(path) else contextlib.nullcontext():
            os.fsync(descriptor)  # some file systems refuse this for a folder
    finally:
        os.close(descriptor)
