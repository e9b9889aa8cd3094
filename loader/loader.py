"""The streaming loader."""

import dataclasses
import os
from collections.abc import Iterator, Mapping
from typing import Any

from maskmill.loader.order.schedule import Epoch, Step
from maskmill.loader.order.shuffling import key_of
from maskmill.loader.reading.split import StoredSplit
from maskmill.loader.state import identity_of, position_in
from maskmill.loader.stream import Stream
from maskmill.schemas.arguments import whole_number
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.mixture import is_mixture


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Loader(Stream):
    """Shuffled batches of one split for one rank, an epoch for each loop over it (docs/loader.md).

    The order of examples depends on the dataset, `seed` and the epoch alone, and each step takes the next
    `batch_size * world_size` of them. So a state can be restored on any world size and batch size.
    The other options are the fields of `Stream` and `BatchOptions`.
    """

    #: The dataset's folder: local, `s3://` or `gs://`.
    path: str | os.PathLike[str] = dataclasses.field(kw_only=False)
    #: Rows in a batch of this rank.
    batch_size: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        self._batch_size = whole_number("batch_size", self.batch_size, low=1)
        if is_mixture(self.path):
            raise UsageError("Loader reads one dataset's folder; use MixtureLoader for a mixture")
        self._split = StoredSplit(
            self.path, split=self.split, cache_dir=self.cache_dir, cache_bytes=self.cache_bytes
        )
        self._open([self._split])
        self._stride = self._batch_size * self._world_size
        self._identity = identity_of(self._split)
        self._training = self.split == "train"
        fewest = min(map(self._split.examples, range(max(1, self._split.dupes))))  # in any epoch
        if self._training and fewest < self._stride:
            raise UsageError(
                f"an epoch of {self._split.folder} has {fewest} rows, fewer than one step's "
                f"{self._batch_size} x {self._world_size} ranks; lower batch_size, or build from more text"
            )
        self._epoch = self._consumed = 0
        self._restored = False  # the position is from a state, and no loop has begun since
        self._epoch_named = False  # the next loop is for `_epoch`, even if nothing is left of it

    @property
    def manifest(self) -> Manifest:
        """The dataset's manifest, with its `config`, `vocab_size` and `special_ids`."""
        return self._split.manifest

    @property
    def epoch(self) -> int:
        """The epoch of the loop in progress or, between loops, of the next."""
        if self._prefetcher is not None or self._epoch_named:
            return self._epoch
        return self._epoch + self._is_last(self._consumed, self._split.examples(self._epoch))

    def __len__(self) -> int:
        """This rank's steps in the whole of `epoch`."""
        return self.steps_in(self.epoch)

    def rows_in(self, epoch: int) -> int:
        """Over all ranks. Only epochs of pairs differ."""
        return self._split.examples(epoch)

    def steps_in(self, epoch: int) -> int:
        steps, rest = divmod(self.rows_in(epoch), self._stride)
        if rest and not self._training:
            steps += len(self._step(self._schedule(), steps * self._stride).examples) > 0
        return steps

    @property
    def mask_rate(self) -> float:
        """The `masked_lm_prob` of the training masks; for diffusion, its mean."""
        if self.diffusion:
            return 0.5
        return self.masked_lm_prob or self.manifest.config.masked_lm_prob

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of an epoch, but keeps a position in it that `load_state_dict` has just restored."""
        epoch = whole_number("epoch", epoch, low=0)
        self.close()
        if not (self._restored and epoch == self._epoch):
            self._epoch, self._consumed, self._restored = epoch, 0, False
        self._epoch_named = True

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as JSON values. In training, all ranks give the same."""
        return self._identity | {"seed": self.seed, "epoch": self._epoch, "consumed": self._consumed}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes a state's seed and position, whatever rank, world size and batch size saved it."""
        self.seed, self._epoch, self._consumed = position_in(state, self._split)
        self.close()
        self._restored, self._epoch_named = True, False

    def _loop(self, parts: int | None) -> Iterator[Any]:
        """The rest of the epoch. Validation starts from its beginning, unless a state was just restored."""
        self._start_loop()
        if self.epoch != self._epoch or not (self._training or self._restored):
            self._epoch, self._consumed = self.epoch, 0
        self._restored = self._epoch_named = False
        schedule = self._schedule()
        examples = schedule.examples

        def advance(step: Step) -> None:
            # After the last step, the epoch is over for a smaller step as well.
            self._consumed = examples if self._is_last(step.end, examples) else step.end

        firsts = range(self._consumed, examples - (self._stride - 1) * self._training, self._stride)
        steps = (step for first in firsts if len((step := self._step(schedule, first)).examples))
        yield from self._batches(
            schedule, steps, advance, key_of("masks", self.seed, self._epoch * self._training), parts
        )
        self._epoch, self._consumed = self._epoch + 1, 0

    def _is_last(self, consumed: int, examples: int) -> bool:
        return examples - consumed < (self._stride if self._training else 1)

    def _schedule(self) -> Epoch:
        epoch = self.epoch if self._training else 0  # the same validation batches give comparable sums
        return Epoch(self._split, seed=self.seed, epoch=epoch)

    def _step(self, schedule: Epoch, first: int) -> Step:
        return schedule.step(first, batch_size=self._batch_size, rank=self._rank, world_size=self._world_size)
