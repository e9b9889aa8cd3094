"""The filters that look at a document's text: `--exclude`, `--exclude-overlap` and `--validation-input`."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import xxhash

from maskmill.schemas.config import Config
from maskmill.schemas.document_ids import read_document_ids
from maskmill.schemas.errors import DataError
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import Bools, Int64s, UInt64s
from maskmill.transforms.read import FileSlice, TextKind, read_slice
from maskmill.transforms.read.files.workload import plan_workload
from maskmill.transforms.tokenize.overlap import Overlap, overlap_with

#: Their ids take 128 MiB, which a machine's workers share.
MOST_VALIDATION_DOCUMENTS = 2**24


def identities_of(documents: list[bytes]) -> UInt64s:
    """[document, 2]: the halves of its hash."""
    digests = b"".join(map(xxhash.xxh3_128_digest, documents))
    return np.frombuffer(digests, ">u8").astype(np.uint64).reshape(-1, 2)


def public_ids(identities: UInt64s) -> Int64s:
    return (identities[:, 0] >> np.uint64(1)).astype(np.int64)


@dataclasses.dataclass(frozen=True)
class Exclusions:
    """What the options' files hold. It is read where the pipeline is built, and travels to the workers."""

    ids: Int64s  # sorted
    overlap_slices: tuple[FileSlice, ...]
    validation_ids: Int64s  # sorted
    validation_bytes: int = 0

    @property
    def digest(self) -> str:
        lists = [hashlib.sha256(ids.data).hexdigest() for ids in (self.ids, self.validation_ids)]
        return hashlib.sha256(ascii([lists, self.overlap_slices]).encode()).hexdigest()

    def unwanted(self, documents: list[bytes], ids: Int64s, kind: TextKind) -> Iterator[tuple[str, Bools]]:
        """Each reason to drop documents, with those that it applies to."""
        if len(self.ids):
            yield "excluded", _is_among(ids, self.ids)
        if len(self.validation_ids) and not kind.is_validation:
            yield "in_validation", _is_among(ids, self.validation_ids)
        if self.overlap_slices and not kind.is_validation:  # which may be the very text to keep out
            yield "overlapping", self._overlap.matches(documents)

    @functools.cached_property
    def _overlap(self) -> Overlap:
        return overlap_with(self.overlap_slices)


def load_exclusions(config: Config, slices: Iterable[FileSlice] = ()) -> Exclusions:
    """`slices` are the build's. Those of --validation-input are read."""
    ids = read_document_ids(config.exclude) if config.exclude else np.empty(0, np.int64)
    overlap = (
        plan_workload([config.exclude_overlap], Config(tokenizer="none")).slices
        if config.exclude_overlap
        else []
    )
    return Exclusions(ids, tuple(overlap), *_validation_ids([s for s in slices if s.is_validation], config))


def _validation_ids(slices: list[FileSlice], config: Config) -> tuple[Int64s, int]:
    parts, count, size = [np.empty(0, np.int64)], 0, 0
    files = dict.fromkeys(file_slice.whole() for file_slice in slices)
    for texts in (texts for file in files for texts in read_slice(file, config, Tally())):
        parts.append(public_ids(identities_of(texts.documents)))
        count, size = count + len(texts.documents), size + sum(map(len, texts.documents))
        if count > MOST_VALIDATION_DOCUMENTS:
            raise DataError(
                f"--validation-input has over {MOST_VALIDATION_DOCUMENTS:,} documents, which is the limit; "
                "check that it isn't the training input, or give fewer of its files"
            )
    if slices and not count:
        raise DataError(f"--validation-input has no documents; check {slices[0].location}, and any --where")
    ids = np.concatenate(parts)
    ids.sort()
    return ids, size


def _is_among(ids: Int64s, listed: Int64s) -> Bools:
    return np.asarray(listed.take(listed.searchsorted(ids), mode="clip") == ids)
