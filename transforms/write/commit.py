"""Writes a build's manifests, and deletes what it no longer needs."""

import contextlib
import os
import random
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.errors import MaskmillError
from maskmill.schemas.manifest import MANIFEST_NAME, Manifest, encode_manifest, is_inside_folder, stored_files
from maskmill.schemas.tally import Note
from maskmill.transforms.runtime.destination import Destination, Summary, name_of
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer
from maskmill.transforms.write.manifests import FinishedShard, LostTokensError, describe

_PAUSES = (0.1, 0.2, 0.5, 1)  # seconds, at most
#: With the record of the commit, a rerun can tell that it has only the summary left to show.
_FOR_THE_CALLER = ("summary", "committed")
_REQUESTS_AT_ONCE, _NAMED = 16, 20


def commit(
    destination: Destination, tokenizer: Tokenizer, config: Config, finished: list[FinishedShard]
) -> list[Manifest]:
    """Makes the written shards a dataset, or one for each source."""
    try:
        manifests, files, summary = describe(finished, tokenizer, config)
    except LostTokensError:
        for name in ("tasks", "done"):  # a rerun must not trust them
            storage.delete_folder(destination.work(name))
        raise
    for pause in _PAUSES:
        try:
            return _commit(destination, manifests, files, summary)
        except OSError:
            # The runner may run this step twice at once; the first to finish deletes the work folder.
            if not destination.current_manifests():
                raise
            time.sleep(random.SystemRandom().uniform(0, pause))  # so that they don't collide again
    return _commit(destination, manifests, files, summary)


def _commit(
    destination: Destination, manifests: dict[str, Manifest], files: dict[str, bytes], summary: Summary
) -> list[Manifest]:
    replaced, first = _earlier_build(destination.current_manifests(), manifests), next(iter(manifests))

    def check_is_free(folder: str) -> None:
        if found := replaced.get(folder) or destination.current_manifest(folder):
            replaced[folder] = found
            is_same = folder in manifests and found.fingerprint == manifests[folder].fingerprint
            if not (is_same or destination.overwrite):
                raise destination.taken(folder)

    def complete(folder: str) -> None:
        for name, data in files.items():
            same_as = None if folder == first else storage.join(first, name)
            destination.publish_bytes(storage.join(folder, name), data, same_as=same_as)
        _make_sure_of_files(destination.path(folder), manifests[folder])

    def publish(folder: str) -> None:
        with destination.scratch_file() as file:
            file.write(encode_manifest(manifests[folder]))
            file.flush()
            os.fsync(file.fileno())
            destination.publish(file, storage.join(folder, MANIFEST_NAME))

    _for_each(destination, check_is_free, sorted({*manifests, *replaced}))
    complete(first)
    _for_each(destination, complete, list(manifests)[1:])
    if replaced:
        destination.save("superseded", [*(destination.load("superseded") or []), *_paths(replaced)])
    if destination.job:  # else nobody waits to read it
        destination.save(
            "summary", summary._replace(more_notes=[*summary.more_notes, *_what_goes(replaced, manifests)])
        )
    destination.save(
        "committed", [destination.job, {folder: name_of(manifest) for folder, manifest in manifests.items()}]
    )
    # The old sources go first. A kill then leaves some without a manifest, and never old ones beside new ones.
    outdated = [f for f, old in replaced.items() if f and old != manifests.get(f)]
    _for_each(
        destination, lambda folder: storage.delete(destination.path(f"{folder}/{MANIFEST_NAME}")), outdated
    )
    _for_each(destination, publish, manifests)
    clean_up(destination, manifests)
    return list(manifests.values())


def _earlier_build(found: dict[str, Manifest], manifests: dict[str, Manifest]) -> dict[str, Manifest]:
    """The datasets to replace. Sources of one build have the same counts of its corpus; others were put there."""
    builds = defaultdict[str, dict[str, Manifest]](dict)
    for folder, manifest in found.items():
        builds[repr(manifest.counts.get("corpus"))][folder] = manifest
    own = [build for build in builds.values() if len(builds) == 1 or build.keys() & {"", *manifests}]
    return {folder: manifest for build in own for folder, manifest in build.items()}


def _what_goes(replaced: dict[str, Manifest], manifests: dict[str, Manifest]) -> Iterator[str]:
    changed = {folder for folder, manifest in replaced.items() if manifests.get(folder, manifest) != manifest}
    for verb, folders in (
        ("replaced", changed),
        ("deleted", replaced.keys() - manifests.keys()),
    ):
        if "" in folders:
            yield f"{verb} the earlier dataset in this folder"
        if names := sorted(folders - {""}):
            yield f"{verb} the earlier build's sources: {Note(len(names), names[:_NAMED])}"


def take_summary(destination: Destination) -> Summary | None:
    """For the caller of a finished job. It is the last of the work folder."""
    summary: Summary | None = destination.load("summary", Summary)
    for name in _FOR_THE_CALLER:
        storage.delete(destination.work(name))
    storage.delete_if_empty(destination.work())
    return summary


def finish_interrupted_commit(destination: Destination) -> dict[str, Manifest] | None:
    """The datasets, if this very job wrote their manifests and was stopped before it had cleaned up."""
    job, own = destination.load("committed") or (None, None)
    if own is None or job != destination.job:
        return None
    manifests = {folder: found for folder, found in destination.current_manifests().items() if folder in own}
    if {folder: name_of(manifest) for folder, manifest in manifests.items()} != own:
        return None
    clean_up(destination, manifests)
    return manifests


def clean_up(destination: Destination, manifests: Mapping[str, Manifest]) -> None:
    # The new manifests must outlast a power cut before the old shards go.
    for folder in () if storage.is_remote(destination.folder) else {"", *manifests}:
        _sync(destination.path(folder))
    delete_unlisted(destination, manifests)
    for name in ("runs", "tasks", "scratch", "reports"):
        storage.delete_folder(destination.work(name))
    if not destination.job:
        return storage.delete_folder(destination.work())
    for entry in storage.list_files(destination.work()):
        if entry.location not in map(destination.work, (*_FOR_THE_CALLER, "lease")):
            storage.delete(entry.location)


def delete_unlisted(destination: Destination, manifests: Mapping[str, Manifest]) -> None:
    """Deletes the files that builds made and the manifests don't list. No other file is touched."""
    own = {*destination.claimed(), *(destination.load("superseded") or [])}
    _, published = destination.load("committed") or (None, dict[str, str]())
    if any(f and (f not in manifests or name_of(manifests[f]) != name) for f, name in published.items()):
        # A kill left the sources half replaced. Those that remain would pass for the whole group.
        manifests = {f: manifest for f, manifest in manifests.items() if f"{f}/{MANIFEST_NAME}" not in own}
        storage.delete(destination.work("committed"))
    unlisted = [
        n
        for n in own.difference(_paths(manifests))
        if is_inside_folder(n) and not destination.is_behind_link(n)
    ]
    # A manifest goes before its shards.
    for name in sorted(unlisted, key=lambda name: not name.endswith(MANIFEST_NAME)):
        storage.delete(destination.path(name))
    for folder in {name.rsplit("/", up)[0] for name in unlisted for up in range(1, name.count("/") + 1)}:
        storage.delete_if_empty(destination.path(folder))
    for name in ("done", "claims"):
        storage.delete_folder(destination.work(name))
    storage.delete(destination.work("superseded"))


def _paths(manifests: Mapping[str, Manifest]) -> list[str]:
    return [
        storage.join(folder, name)
        for folder, manifest in manifests.items()
        for name in (MANIFEST_NAME, *(file.path for file in stored_files(manifest)))
    ]


def _for_each(destination: Destination, action: Callable[[str], None], folders: Iterable[str]) -> None:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        list((pool.map if storage.is_remote(destination.folder) else map)(action, folders))


def _make_sure_of_files(folder: str, manifest: Manifest) -> None:
    is_remote = storage.is_remote(folder)
    listed = {entry.location: entry for entry in storage.list_files(folder.rstrip("/"))} if is_remote else {}
    for file in stored_files(manifest):
        location = storage.join(folder, file.path)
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
