"""Map-style datasets, for `DataLoader`. Their items are for `Collator`."""

import bisect
import collections
import itertools
import operator
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch.utils.data import Dataset

from maskmill.loader.mixture.held_out import held_out_ids
from maskmill.loader.mixture.phases import phase_orders
from maskmill.loader.mixture.shuffle_guard import ShuffleGuard, check_rises_evenly
from maskmill.loader.mixture.sources import Rate, open_mixture
from maskmill.loader.order.shuffling import key_of, record_batches
from maskmill.loader.reading.cache import DEFAULT_CACHE_BYTES
from maskmill.loader.reading.row_views import Example, Integers, RowViews
from maskmill.loader.reading.split import StoredSplit
from maskmill.loader.reading.vocabulary import vocabulary_hash
from maskmill.schemas.arguments import whole_number
from maskmill.schemas.config import Config
from maskmill.schemas.errors.notes import note
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.mixture import Mixture

#: `last_change` of the shards that a batch has used so far.
_Changes = dict[tuple[StoredSplit, int], int]


class Origin(NamedTuple):
    """What `Collator` must know of an example's dataset or phase."""

    tokens: tuple[str, int, int]
    folder: str
    config: Config
    split: str
    width: int
    mask_key: np.uint64
    source: int | None = None  # in a mixture
    phase_rate: Rate | None = None
    phase: int | None = None  # if there are several
    held_out: Integers | None = None  # the validation documents of its mixture

    @staticmethod
    def tokens_of(folder: str, manifest: Manifest) -> tuple[str, int, int]:
        return vocabulary_hash(folder, manifest), manifest.special_ids.mask, manifest.special_ids.pad


class ShardDataset(Dataset[Example]):
    """`passes` epochs end to end, unshuffled: every row with its first mask, then with its second, and so on.

    The mask's number is part of the index because samplers and trainers don't reliably tell a dataset the
    epoch. So train for one epoch of this dataset. Validation needs no `passes`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        passes: int | None = None,
        split: str = "train",
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        if passes is None and split == "train":
            raise TypeError(
                "ShardDataset needs passes=, the number of epochs to train; then train for one epoch"
            )
        passes = whole_number("passes", 1 if passes is None else passes, low=1)
        stored = self._split = StoredSplit(path, split=split, cache_dir=cache_dir, cache_bytes=cache_bytes)
        size = sum(shard.bytes for shard in stored.shards)
        if passes > stored.dupes > 0:
            message = f"passes={passes} repeats masks, as the {split} split has only {stored.dupes} a row"
            note(message + ", unless the Collator has masked_lm_prob=" * (split == "train"))
        if stored.cache is not None and size > stored.cache.limit:
            note(
                f"random access to {size} remote bytes through a smaller cache fetches them many times "
                "over; raise cache_bytes, copy the dataset to a local disk, or use Loader"
            )
        self._length = stored.examples_before(passes)
        self._tables: dict[int, tuple[Integers, Integers, Integers]] = {}  # by dupe: shard, number, first row
        for dupe in {stored.dupe_and_mask(number)[0] for number in range(passes)}:
            shard, number, rows = record_batches(stored.shards, dupe)
            self._tables[dupe] = shard, number, np.cumsum(rows) - rows
        config, tokens = stored.manifest.config, Origin.tokens_of(stored.folder, stored.manifest)
        mask_key = key_of("dataset masks", stored.manifest.fingerprint)
        self._origin = Origin(tokens, stored.folder, config, split, config.max_seq_length, mask_key)
        self._open = _OpenBatches(128)

    @property
    def manifest(self) -> Manifest:
        """The dataset's manifest, with its `config`, `vocab_size` and `special_ids`."""
        return self._split.manifest

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Example:
        return self._example(index, {})

    def __getitems__(self, indexes: Sequence[int]) -> list[Example]:
        """`DataLoader` asks for a batch at once, so each shard's file is looked at only once for it."""
        if type(self).__getitem__ is not ShardDataset.__getitem__:  # a subclass changes its items
            return [self[index] for index in indexes]
        changes: _Changes = {}
        return [self._example(index, changes) for index in indexes]

    def _example(self, index: int, changes: _Changes) -> Example:
        index = _within(index, self._length)
        epoch = self._split.epoch_at(index)
        dupe, mask = self._split.dupe_and_mask(epoch)
        row = index - self._split.examples_before(epoch)
        shard, number, first_rows = self._tables[dupe]
        at = bisect.bisect_right(first_rows.data, row) - 1
        views = self._open.get(self._split, int(shard[at]), int(number[at]), changes)
        return views.example(row - int(first_rows[at]), mask, self._origin, index)


class MixtureDataset(Dataset[Example]):
    """A mixture's whole run in `MixtureLoader`'s order. It is shuffled already, and must be read in order.

    `batch_size` is the rows of one update over all ranks. Less than that is dropped at the end of each phase,
    so that no update spans two.
    """

    def __init__(
        self,
        mixture: Mixture | str | os.PathLike[str],
        *,
        batch_size: int = 1,
        seed: int = 0,
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        batch_size = whole_number("batch_size", batch_size, low=1)
        self._seed = whole_number("seed", seed, low=0, high=2**64 - 1)
        sources, phases = open_mixture(mixture, cache_dir, cache_bytes)
        self._orders = list(phase_orders(phases, self._seed))
        self._edges = list(itertools.accumulate((p.rows - p.rows % batch_size for p in phases), initial=0))
        for plan in phases:
            plan.check_fills(batch_size, "batch_size")
        self._held_out = held_out_ids(sources, phases)
        self._tokens = Origin.tokens_of(sources[0].split.folder, sources[0].split.manifest)
        self._guard = ShuffleGuard() if len(phases) > 1 else None
        self._open = _OpenBatches(1024)  # one for each lane

    def __len__(self) -> int:
        return self._edges[-1]

    def __getitem__(self, index: int) -> Example:
        index = _within(index, len(self))
        if self._changes_items and self._guard:  # else it is a look at any row, or a wrapper's for `Collator`
            self._guard.see(index)
        return self._examples_at([index])[0]

    def __getitems__(self, indexes: Sequence[int]) -> list[Example]:
        """`DataLoader` asks for a batch at once."""
        indexes = [_within(index, len(self)) for index in indexes]
        check_rises_evenly(indexes, len(self))
        if self._changes_items:
            return [self[index] for index in indexes]
        if self._guard and indexes:
            self._guard.see(indexes[0])
        return self._examples_at(indexes)

    @property
    def _changes_items(self) -> bool:
        return type(self).__getitem__ is not MixtureDataset.__getitem__

    def _examples_at(self, indexes: Sequence[int]) -> list[Example]:
        by_phase = itertools.groupby(indexes, lambda index: bisect.bisect_right(self._edges, index) - 1)
        return [example for phase, own in by_phase for example in self._examples(phase, list(own))]

    def _examples(self, phase: int, indexes: list[int]) -> list[Example]:
        order, numbers = self._orders[phase], np.array(indexes) - self._edges[phase]
        origins, examples = dict[int, Origin](), []
        changes: _Changes = {}
        mask_key, rate = key_of("mixture masks", self._seed, phase), order.plan.rate
        guarded = phase if self._guard else None
        for number, source, lane, depth in order.locate(numbers)[0].T.tolist():
            stretch = order.stretch_at(lane, depth)
            assert stretch is not None
            split, shuffled = stretch.split, stretch.shuffled
            if source not in origins:
                stored = split.folder, split.manifest.config, "train"
                origins[source] = Origin(
                    self._tokens, *stored, order.width, mask_key, source, rate, guarded, self._held_out
                )
            views = self._open.get(split, *shuffled.batch_at(stretch.place), changes)
            row, mask = shuffled.rows_at(stretch.place)[stretch.start], split.dupe_and_mask(shuffled.epoch)[1]
            examples.append(views.example(row, mask, origins[source], number))
        return examples


class _OpenBatches:
    """The record batches used last. Local ones are memory-mapped, as only a row of each is wanted at a time."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._open: collections.OrderedDict[object, tuple[int, RowViews]] = collections.OrderedDict()

    def get(self, split: StoredSplit, shard: int, number: int, changes: _Changes) -> RowViews:
        # Touching the mapping of a file that has shrunk would kill the process with SIGBUS.
        if (split, shard) not in changes:
            changes[split, shard] = split.last_change(shard)
        changed, entry = changes[split, shard], self._open.pop((split, shard, number), None)
        if entry is None or entry[0] != changed:
            entry = changed, split.read(shard, number, mapped=True)
        self._open[split, shard, number] = entry
        if len(self._open) > self._limit:
            self._open.popitem(last=False)
        return entry[1]

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": collections.OrderedDict()}


def _within(index: int, length: int) -> int:
    index = operator.index(index)
    if not -length <= index < length:
        raise IndexError(f"index {index} is outside a dataset of {length} examples")
    return index % length
