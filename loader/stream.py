"""From a schedule's steps to batches on their device: all that `Loader` and `MixtureLoader` share."""

import dataclasses
import functools
import itertools
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from maskmill.loader.batch_builder import BatchBuilder
from maskmill.loader.batching.prefetch import Prefetcher
from maskmill.loader.models.form import Batch
from maskmill.loader.options import BatchOptions, require_torch
from maskmill.loader.order.schedule import Schedule, Step
from maskmill.loader.order.shuffling import draws
from maskmill.loader.reading.row_views import Array, Columns
from maskmill.loader.reading.split import StoredSplit
from maskmill.schemas.arguments import whole_number
from maskmill.schemas.errors import UsageError

if TYPE_CHECKING:
    import torch

_USE_A_DATASET = "for DataLoader workers, use ShardDataset or MixtureDataset with a Collator"


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Stream(BatchOptions):
    #: "train" drops an epoch's last examples if they don't fill a step. "validation" drops none.
    split: str = "train"
    #: By default torch.distributed's.
    rank: int | None = None
    world_size: int | None = None
    #: Where the batches are wanted; by default the CPU.
    device: "torch.device | str | int | None" = None
    #: "numpy" gives NumPy arrays, and needs no torch.
    framework: str = "torch"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.framework not in ("torch", "numpy"):
            raise UsageError(f"framework can't be {self.framework!r}; give 'torch' or 'numpy'")
        if self.framework == "numpy" and self.device is not None:
            raise UsageError("NumPy arrays have no device; leave out device=, or use framework='torch'")
        self._transfer = None
        if self.framework == "torch":
            require_torch()
            from maskmill.loader.batching.transfer import Transfer

            self._transfer = Transfer(self.device)
        self._rank, self._world_size = _rank_and_world_size(self.rank, self.world_size)
        self._prefetcher: Prefetcher | None = None  # of the loop in progress

    @property
    def sampler(self) -> Any:
        """Lightning calls `sampler.set_epoch` before each of its epochs, and then looks at `batch_sampler`."""
        return types.SimpleNamespace(set_epoch=self._follow_lightning)

    batch_sampler: ClassVar[None] = None

    def _follow_lightning(self, epoch: int) -> None:
        """Unless `max_steps` is set, Lightning ignores our state in a checkpoint from an epoch's end."""
        raise NotImplementedError

    def _open(self, splits: Sequence[StoredSplit], phase_rates: Iterable[float | None] | None = None) -> None:
        """Takes a split for each source and, for a mixture, the phases' own mask rates."""
        manifests = [split.manifest for split in splits]
        self._builder = BatchBuilder(
            self, splits[0].folder, manifests, is_mixture=phase_rates is not None, framework=self.framework
        )
        self._rules = {  # by a phase's rate, then by source
            rate: [self._builder.rule_for(manifest.config, self.split, rate) for manifest in manifests]
            for rate in set(phase_rates or [None])
        }

    def _start_loop(self) -> None:
        torch_data = sys.modules.get("torch.utils.data")
        if torch_data and torch_data.get_worker_info() is not None:
            raise UsageError(
                "in a DataLoader worker, a loader would repeat rows and masks; loop over it directly "
                f"(it prefetches by itself) or, {_USE_A_DATASET}"
            )
        if _rank_and_world_size(self.rank, self.world_size) != (self._rank, self._world_size):
            raise UsageError(
                "torch.distributed has changed since the loader was made; make it after init_process_group"
            )
        self._end_loop()

    def _end_loop(self) -> None:
        if self._prefetcher is not None:
            self._prefetcher.close()
            self._prefetcher = None

    def _batches(
        self,
        schedule: Schedule,
        steps: Iterator[Step],
        advance: Callable[[Step], None],
        mask_key: np.uint64,
        *,
        phase_rate: float | None = None,
    ) -> Iterator[Batch]:
        """A batch for each step. `advance` is called just before each is handed out."""
        form, transfer, rule_of = self._builder.form(), self._transfer, self._rules[phase_rate]
        drawn_sources = {source for source, rule in enumerate(rule_of) if rule}
        if transfer is not None:
            transfer.prepare()

        def build(group: list[Step], columns: list[Columns], bounds: Array) -> list[Callable[[], Batch]]:
            sources, rules, keys = np.concatenate([step.sources for step in group]), [], None
            if drawn_sources:
                rules = [rule_of[source] for source in sources.tolist()]
                keys = draws(mask_key, np.concatenate([step.examples for step in group]))
            arrays = self._builder.arrays(
                columns, bounds, width=schedule.width, sources=sources, rules=rules, keys=keys
            )
            edges = itertools.pairwise(itertools.accumulate((len(s.examples) for s in group), initial=0))
            makers = (functools.partial(form.on_host, arrays, slice(*rows)) for rows in edges)
            return [make if transfer is None else transfer.start(make) for make in makers]

        prefetcher = self._prefetcher = Prefetcher(
            schedule, drawn_sources, schedule.holding(self._world_size)
        )
        try:
            for step, in_flight in prefetcher.batches(steps, build):
                batch = form.on_device(in_flight())
                advance(step)
                yield batch
                if prefetcher.is_forked:
                    raise UsageError(f"this loop began before a fork; start a new one or, {_USE_A_DATASET}")
                if self._prefetcher is not prefetcher:
                    raise UsageError("the loader was moved or iterated again in this loop; start a new loop")
        finally:
            prefetcher.close()
            if self._prefetcher is prefetcher:
                self._prefetcher = None


def _rank_and_world_size(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """Takes from torch.distributed what isn't given, and refuses where two ranks might get the same rows."""
    dist: Any = sys.modules.get("torch.distributed")
    in_group = dist and dist.is_available() and dist.is_initialized()
    group_rank, group_size = (dist.get_rank(), dist.get_world_size()) if in_group else (0, 1)
    if world_size is None:
        if not in_group and os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
            raise UsageError(
                f"WORLD_SIZE is {os.environ['WORLD_SIZE']} but torch.distributed is not initialised; "
                "call init_process_group first, or give rank= and world_size="
            )
        world_size = group_size
    world_size = whole_number("world_size", world_size, low=1)
    if rank is None:
        if world_size not in (1, group_size):
            raise UsageError(f"world_size={world_size} is not torch.distributed's; give rank= with it")
        rank = group_rank % world_size
    return whole_number("rank", rank, low=0, high=world_size - 1), world_size
