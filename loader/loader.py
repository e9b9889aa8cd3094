"""The streaming loader."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from maskmill.loader.models.form import Batch
from maskmill.loader.order.schedule import Epoch, Step
from maskmill.loader.order.shuffling import key_of
from maskmill.loader.reading.cache import DEFAULT_CACHE_BYTES
from maskmill.loader.reading.split import StoredSplit
from maskmill.loader.state import identity_of, position_in
from maskmill.loader.stream import Stream
from maskmill.schemas.arguments import whole_number
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.mixture import is_mixture

if TYPE_CHECKING:
    import torch


class Loader:
    """Shuffled batches of one split for one rank, an epoch for each loop over it (docs/loader.md).

    The order of examples depends on the dataset, `seed` and the epoch alone, and each step takes the next
    `batch_size * world_size` of them. So a state can be restored on any world size and batch size.

    Args:
        path: The dataset's folder: local, `s3://` or `gs://`.
        batch_size: Rows in a batch of this rank.
        split: "train" drops an epoch's last examples if they don't fill a step. "validation" drops none.
        rank, world_size: By default torch.distributed's.
        device: Where the batches are wanted; by default the CPU.
        model_config: A Hugging Face model's config. A batch is then that model's keyword arguments.
        attention: "eager", "sdpa", "flash" or "flex", if not the config's or if there is no config.
        dtype: Of an additive mask, if not the config's.
        predicted_positions: Adds the flat indexes of the labels to each batch, under this name.
        dynamic_masking: Draws fresh token masks for training, in place of the stored ones.
        masked_lm_prob: The same, at this rate. It is no part of the state.
        exclude: Document ids, or a file of them. Their sequences become padding.
        ids: Adds `document_ids` to each batch.
        framework: "numpy" gives NumPy arrays, and needs no torch.
        cache_dir, cache_bytes: The cache for a remote dataset, which a host's ranks share.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        batch_size: int = 32,
        split: str = "train",
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        device: "torch.device | str | int | None" = None,
        model_config: Any = None,
        attention: str | None = None,
        dtype: Any = None,
        predicted_positions: bool = False,
        dynamic_masking: bool = False,
        masked_lm_prob: float | None = None,
        exclude: Iterable[int] | str | os.PathLike[str] | None = None,
        ids: bool = False,
        framework: str = "torch",
        cache_dir: str | os.PathLike[str] | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> None:
        self._batch_size = whole_number("batch_size", batch_size, low=1)
        self._seed = whole_number("seed", seed, low=0, high=2**64 - 1)
        if is_mixture(path):
            raise UsageError("Loader reads one dataset's folder; use MixtureLoader for a mixture")
        self._split = StoredSplit(path, split=split, cache_dir=cache_dir, cache_bytes=cache_bytes)
        self._stream = Stream(
            [self._split],
            rank=rank,
            world_size=world_size,
            device=device,
            model_config=model_config,
            attention=attention,
            dtype=dtype,
            predicted_positions=predicted_positions,
            dynamic_masking=dynamic_masking,
            masked_lm_prob=masked_lm_prob,
            exclude=exclude,
            id_keys=("document_ids",) if ids else (),
            framework=framework,
        )
        self._stride = self._batch_size * self._stream.world_size
        self._identity = identity_of(self._split)
        self._training = split == "train"
        fewest = min(map(self._split.examples, range(max(1, self._split.dupes))))
        if self._training and fewest < self._stride:
            raise UsageError(
                f"an epoch of {self._split.folder} has {fewest} rows, fewer than one step's "
                f"{self._batch_size} x {self._stream.world_size} ranks; lower batch_size, or build from more text"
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
        if self._stream.is_looping or self._epoch_named:
            return self._epoch
        return self._epoch + self._is_last(self._consumed, self._split.examples(self._epoch))

    def __len__(self) -> int:
        """This rank's steps in the whole of `epoch`."""
        steps, rest = divmod(self._split.examples(self.epoch), self._stride)
        if rest and not self._training:
            steps += len(self._step(self._schedule(), steps * self._stride).examples) > 0
        return steps

    def set_epoch(self, epoch: int) -> None:
        """Goes to the start of an epoch, but keeps a position in it that `load_state_dict` has just restored."""
        epoch = whole_number("epoch", epoch, low=0)
        self._stream.end_loop()
        if not (self._restored and epoch == self._epoch):
            self._epoch, self._consumed, self._restored = epoch, 0, False
        self._epoch_named = True

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as JSON values. In training, all ranks give the same."""
        return self._identity | {"seed": self._seed, "epoch": self._epoch, "consumed": self._consumed}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes a state's seed and position, whatever rank, world size and batch size saved it."""
        self._seed, self._epoch, self._consumed = position_in(state, self._split)
        self._stream.end_loop()
        self._restored, self._epoch_named = True, False

    def __iter__(self) -> Iterator[Batch]:
        """The rest of the epoch. Validation starts from its beginning, unless a state was just restored."""
        self._stream.start_loop()
        if self.epoch != self._epoch or not (self._training or self._restored):
            self._epoch, self._consumed = self.epoch, 0
        self._restored = self._epoch_named = False
        schedule = self._schedule()

        def advance(step: Step) -> None:
            # After the last step, the epoch is over for a smaller step as well.
            self._consumed = schedule.examples if self._is_last(step.end, schedule.examples) else step.end

        firsts = range(self._consumed, schedule.examples - (self._stride - 1) * self._training, self._stride)
        steps = (step for first in firsts if len((step := self._step(schedule, first)).examples))
        yield from self._stream.batches(schedule, steps, advance, key_of("masks", self._seed, self._epoch))
        self._epoch, self._consumed = self._epoch + 1, 0

    def _is_last(self, consumed: int, examples: int) -> bool:
        return examples - consumed < (self._stride if self._training else 1)

    def _schedule(self) -> Epoch:
        epoch = self.epoch if self._training else 0  # the same validation batches give comparable sums
        return Epoch(self._split, seed=self._seed, epoch=epoch)

    def _step(self, schedule: Epoch, first: int) -> Step:
        rank, world_size = self._stream.rank, self._stream.world_size
        return schedule.step(first, batch_size=self._batch_size, rank=rank, world_size=world_size)
