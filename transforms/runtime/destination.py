"""The output folder while a build runs (docs/crashes.md).

Its work folder holds:

    claims/     one empty file for each file that a build has put, or is about to put, in the output folder
    tasks/      one record for each task of reading and tokenizing that is finished
    done/       one record for each finished shard, named by a hash of all that it depends on
    scratch/    files being written
    runs/       the shuffle's files
    reports/    the progress and errors of a cluster's workers
    job         names the input files and the options
    lease       on an object store, who is building
    superseded  the files of the dataset that is being replaced
    committed   the job, and a hash of each manifest that it is writing
    summary     what the finished build has to say and its manifests don't hold, until its caller has read that

With --sources-by, the datasets lie in folders of the output folder, and share its work folder.
"""

import contextlib
import dataclasses
import hashlib
import importlib.metadata
import json
import mmap
import os
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import msgspec
import pyarrow as pa

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.manifest import (
    FORMAT_VERSION,
    MANIFEST_NAME,
    RECIPE_VERSION,
    WORK_FOLDER,
    Manifest,
    decode_manifest,
    encode_manifest,
)
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer


def name_for(*dependencies: object) -> str:
    return hashlib.sha256(ascii(dependencies).encode()).hexdigest()[:32]


def name_of(manifest: Manifest) -> str:
    return hashlib.sha256(encode_manifest(manifest)).hexdigest()[:32]


def recipe_of(options: object, tokenizer: Tokenizer) -> str:
    """Names all that decides a result besides the text."""
    if isinstance(options, Config):  # so that a rerun with --allow keeps what was done
        options = dataclasses.replace(options, allow=None)
    versions: list[object] = [
        FORMAT_VERSION,
        RECIPE_VERSION,
        *map(importlib.metadata.version, ("sentencex", "tokenizers")),
    ]
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        versions.append(importlib.metadata.version("maskmill"))
    return name_for(options, tokenizer.digest, versions)


class Summary(NamedTuple):
    """Raw text and paths, which a manifest leaves out as it may be published."""

    samples: dict[str, list[str]]  # by a dataset's folder, the start of two documents
    notes: dict[str, str]  # for a manifest's note, the same with the files' names
    more_notes: list[str]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Destination:
    folder: str
    overwrite: bool
    recipe: str
    #: Names the recipe and the input files, where those are known.
    job: str | None = None
    has_sources: bool = False

    def path(self, name: str) -> str:
        return storage.join(self.folder, name)

    def work(self, *names: str) -> str:
        return storage.join(self.folder, WORK_FOLDER, *names)

    def current_manifests(self, *, with_others: bool = False) -> dict[str, Manifest]:
        """The datasets that this build may replace, by their folders. The output folder's own is "".

        Others lie in its folders, but not where --sources-by put them: a copy, or a dataset behind a link.
        """
        found = {"": self.current_manifest()}
        for entry in storage.list_files(self.folder) if self.has_sources else ():
            folder, _, name = entry.location[len(self.folder) + 1 :].partition("/")
            if name == MANIFEST_NAME and not self.is_behind_link(f"{folder}/{name}"):
                with contextlib.suppress(UsageError):
                    manifest = self.current_manifest(folder)
                    if manifest and (with_others or (manifest.source or {}).get("folder") == folder):
                        found[folder] = manifest
        return {folder: manifest for folder, manifest in found.items() if manifest}

    def is_behind_link(self, name: str) -> bool:
        """Whether a folder between the output folder and this file is a link, and so may lead out of it."""
        folders = [name.rsplit("/", up)[0] for up in range(1, name.count("/") + 1)]
        return not storage.is_remote(self.folder) and any(os.path.islink(self.path(f)) for f in folders)

    def current_manifest(self, folder: str = "") -> Manifest | None:
        location = self.path(storage.join(folder, MANIFEST_NAME))
        if storage.stat(location) is None:
            return None
        try:
            return decode_manifest(storage.read_bytes(location), location)
        except DataError:
            raise UsageError(
                f"{location} is not a manifest that this maskmill can read, so it won't be replaced; "
                "move it away, or choose another --output"
            ) from None

    def check_is_free(self) -> None:
        storage.check_writable(self.folder)
        found = storage.stat(self.folder)
        if found and not found.is_folder:
            raise UsageError(f"--output {self.folder} is a file; give a folder")
        job, own = self.load("committed") or (None, dict[str, str]())
        for folder, manifest in {} if self.overwrite else self.current_manifests().items():
            if not (job and job == self.job and own.get(folder) == name_of(manifest)):
                raise self.taken(folder)

    def taken(self, folder: str) -> UsageError:
        return UsageError(
            f"{self.path(folder).rstrip('/')} already holds a dataset; "
            "add --overwrite to replace it, or choose another --output"
        )

    def save(self, name: str, record: Any) -> None:
        storage.write_bytes(self.work(name), json.dumps(msgspec.to_builtins(record)).encode())

    def load(self, name: str, kind: Any = Any) -> Any:
        """A saved record, or None if there is none or a power cut has damaged it."""
        try:
            stored = json.loads(storage.read_bytes(self.work(name)))
            return msgspec.convert(stored, kind, dec_hook=lambda _, counts: Counter(counts))
        except (FileNotFoundError, ValueError, msgspec.ValidationError):
            return None

    def claimed(self) -> list[str]:
        folder = self.work("claims")
        return [entry.location[len(folder) + 1 :] for entry in storage.list_files(folder)]

    @contextlib.contextmanager
    def scratch_file(self) -> Iterator[BinaryIO]:
        """A local file to fill and `publish`. It is gone afterwards."""
        if storage.is_remote(self.folder):
            with storage.blamed_on(tempfile.gettempdir()), tempfile.TemporaryFile() as unnamed:
                yield unnamed
            return
        os.makedirs(self.work("scratch"), exist_ok=True)
        path = self.work("scratch", uuid.uuid4().hex)
        try:
            with open(path, "xb") as file:
                yield file
        finally:
            storage.delete(path)

    def _claim(self, name: str) -> None:
        if self.is_behind_link(name):
            raise UsageError(
                f"{os.path.dirname(self.path(name))} is a link, and a build writes nothing outside --output; "
                "remove the link, or choose another --output"
            )
        # A source's folder and a file's name together may be too long for the name of a file.
        if name != MANIFEST_NAME:
            storage.write_bytes(self.work("claims", name), b"")

    def publish(self, file: BinaryIO, name: str) -> None:
        """Makes a scratch file appear whole in the output folder. Doing so twice, even at once, is harmless."""
        file.flush()
        self._claim(name)
        if storage.is_remote(self.folder):
            storage.write_bytes(self.path(name), _mapped(file))
        else:
            os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
            os.replace(file.name, self.path(name))
            if hasattr(os, "posix_fadvise"):  # starts the write to disk, which the commit would wait for
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def publish_bytes(self, name: str, data: bytes, *, same_as: str | None = None) -> None:
        """`same_as` names a published file with this content. Where the file system allows, both are one file."""
        with self.scratch_file() as file:
            if same_as and not storage.is_remote(self.folder):
                self._claim(name)
                with contextlib.suppress(OSError):
                    os.makedirs(os.path.dirname(self.path(name)), exist_ok=True)
                    os.link(self.path(same_as), link := f"{file.name}.link")
                    return os.replace(link, self.path(name))
            file.write(data)
            self.publish(file, name)


def _mapped(file: BinaryIO) -> pa.Buffer:
    return pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
