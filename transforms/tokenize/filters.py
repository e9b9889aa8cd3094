"""The filters that look at a document's text: `--exclude`, `--exclude-overlap`, `--min-tokens`, `--max-tokens`."""

import dataclasses
import functools
import hashlib

import numpy as np

from maskmill.schemas.config import Config
from maskmill.schemas.document_ids import read_document_ids
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import Bools, Int64s
from maskmill.transforms.read import FileSlice
from maskmill.transforms.read.files.workload import plan_workload
from maskmill.transforms.tokenize.overlap import Overlap, overlap_with


@dataclasses.dataclass(frozen=True)
class Exclusions:
    """What the options' files hold. It is read where the pipeline is built, and travels to the workers."""

    ids: Int64s  # sorted
    overlap_slices: tuple[FileSlice, ...]

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.ids.tobytes() + ascii(self.overlap_slices).encode()).hexdigest()

    def allows(self, documents: list[bytes], ids: Int64s, tally: Tally) -> Bools:
        keep = np.ones(len(documents), np.bool_)
        if len(self.ids):
            is_listed = self.ids[np.minimum(self.ids.searchsorted(ids), len(self.ids) - 1)] == ids
            _drop(keep, is_listed, "excluded", tally)
        if self.overlap_slices:
            _drop(keep, self._overlap.matches(documents), "overlapping", tally)
        return keep

    @functools.cached_property
    def _overlap(self) -> Overlap:
        return overlap_with(self.overlap_slices)


def load_exclusions(config: Config) -> Exclusions:
    ids = read_document_ids(config.exclude) if config.exclude else np.empty(0, np.int64)
    tasks = (
        plan_workload([config.exclude_overlap], Config(tokenizer="none")).tasks
        if config.exclude_overlap
        else []
    )
    return Exclusions(ids, tuple(file_slice for task in tasks for file_slice in task))


def has_wanted_length(lengths: Int64s, config: Config, tally: Tally) -> Bools:
    keep = np.ones(len(lengths), np.bool_)
    _drop(keep, lengths < (config.min_tokens or 0), "too_short", tally)
    _drop(keep, lengths > (config.max_tokens or 2**62), "too_long", tally)
    return keep


def _drop(keep: Bools, unwanted: Bools, reason: str, tally: Tally) -> None:
    """A document is counted under the first reason that drops it."""
    tally.counts[f"dropped.{reason}"] += int(np.count_nonzero(keep & unwanted))
    keep &= ~unwanted
