"""From a schedule's steps to batches on their device: all that `Loader` and `MixtureLoader` share."""

import dataclasses
import functools
import itertools
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from maskmill.loader.batch_builder import BatchBuilder
from maskmill.loader.batching.prefetch import Prefetcher
from maskmill.loader.batching.update import Update
from maskmill.loader.mixture.sources import Rate
from maskmill.loader.models.form import Batch
from maskmill.loader.options import BatchOptions, require_torch
from maskmill.loader.order.schedule import Schedule, Step
from maskmill.loader.order.shuffling import draws
from maskmill.loader.reading.row_views import NO_LABEL, Array, Columns
from maskmill.loader.reading.split import StoredSplit
from maskmill.schemas.arguments import whole_number
from maskmill.schemas.errors import UsageError
from maskmill.schemas.errors.notes import note

if TYPE_CHECKING:
    import torch

_USE_A_DATASET = "for DataLoader workers, use ShardDataset or MixtureDataset with a Collator"


class _Built(NamedTuple):
    """A step's batches on the way to their device."""

    step: Step
    in_flight: list[Callable[[], Batch]]
    targets: int
    tokens: int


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
        self._held_out: Array | None = None  # a mixture's validation documents
        #: The batches so far that had no label, and so were skipped or replaced.
        self.unlabelled_batches = 0

    def __iter__(self) -> Iterator[Batch]:
        """The rest of the epoch or, for a mixture, of the run."""
        return self._loop(None)

    def updates(self, batches: int) -> Iterator[Update]:
        """The same loop, with each step cut into so many batches."""
        return self._loop(whole_number("batches", batches, low=1))

    def _loop(self, parts: int | None) -> Iterator[Any]:
        raise NotImplementedError

    @property
    def sampler(self) -> Any:
        """Lightning calls `sampler.set_epoch` before it trains, and would lose our position on some resumes."""

        def refuse(_: int) -> NoReturn:
            raise UsageError(
                "in Lightning, use maskmill.training.lightning.ShardDataModule in place of a bare loader; "
                "in a loop of your own, leave out sampler.set_epoch"
            )

        if self.split != "train":
            raise AttributeError("sampler")
        return types.SimpleNamespace(set_epoch=refuse)

    def _open(self, splits: Sequence[StoredSplit], phase_rates: Iterable[Rate | None] | None = None) -> None:
        """Takes a split for each source and, for a mixture, the phases' own mask rates."""
        manifests = [split.manifest for split in splits]
        self._builder = BatchBuilder(
            self, splits[0].folder, manifests, is_mixture=phase_rates is not None, framework=self.framework
        )
        self._rules = {  # by a phase's rate, then by source
            rate: [
                self._builder.rule_for(manifest.config, self.split, rate and rate.first)
                for manifest in manifests
            ]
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
        self.close()

    @property
    def draws_masks(self) -> bool:
        """Whether any batch gets new masks in place of the stored ones."""
        return any(map(any, self._rules.values()))

    def close(self) -> None:
        """Ends the loop in progress and its threads. A new loop goes on from there."""
        if self._prefetcher is not None:
            self._prefetcher.close()
            self._prefetcher = None

    def _batches(
        self,
        schedule: Schedule,
        steps: Iterator[Step],
        advance: Callable[[Step], None],
        mask_key: np.uint64,
        parts: int | None,
        *,
        phase_rate: Rate | None = None,
    ) -> Iterator[Batch | Update]:
        """For each step a batch, or an update of so many `parts`. `advance` is called just before it is handed out."""
        form, transfer, rule_of = self._builder.form(), self._transfer, self._rules[phase_rate]
        drawn_sources = {source for source, rule in enumerate(rule_of) if rule}
        if transfer is not None:
            transfer.prepare()

        def build(group: list[Step], columns: list[Columns], bounds: Array) -> list[_Built]:
            sources, rules = np.concatenate([step.sources for step in group]), []
            keys = rates = None
            if drawn_sources:
                rules = [rule_of[source] for source in sources.tolist()]
                examples = np.concatenate([step.examples for step in group])
                keys, rates = draws(mask_key, examples), phase_rate.at(examples) if phase_rate else None
            arrays = self._builder.arrays(
                columns,
                bounds,
                width=schedule.width,
                sources=sources,
                rules=rules,
                keys=keys,
                held_out=self._held_out,
                rates=rates,
            )
            edges = itertools.pairwise(itertools.accumulate((len(s.examples) for s in group), initial=0))
            return [start(step, arrays, *rows) for step, rows in zip(group, edges, strict=True)]

        def start(step: Step, arrays: dict[str, Array], first: int, end: int) -> _Built:
            count = parts or 1
            if count > end - first:
                raise UsageError(
                    f"a step of {end - first} rows can't be cut into {count} batches; give it more"
                )
            cuts = itertools.pairwise(first + (end - first) * part // count for part in range(count + 1))
            makers = (functools.partial(form.on_host, arrays, slice(*rows)) for rows in cuts)
            in_flight = [make if transfer is None else transfer.start(make) for make in makers]
            # For a plain batch it only matters whether there is a label, and the first row mostly shows that.
            if parts is None and arrays["labels"][first].max() != NO_LABEL:
                return _Built(step, in_flight, 1, 0)
            tokens = int(np.count_nonzero(arrays["sequence_ids"][first:end]))
            return _Built(step, in_flight, self._builder.targets(arrays, slice(first, end)), tokens)

        prefetcher = self._prefetcher = Prefetcher(
            schedule, drawn_sources, schedule.holding(self._world_size)
        )
        try:
            found = (built for _, built in prefetcher.batches(steps, build))
            for step, in_flight, targets, tokens in found if parts else self._labelled(found):
                batches = [arrive() for arrive in in_flight]
                item = Update(form, batches, targets, tokens) if parts else form.on_device(dict(batches[0]))
                advance(step)
                yield item
                if prefetcher.is_forked:
                    raise UsageError(f"this loop began before a fork; start a new one or, {_USE_A_DATASET}")
                if self._prefetcher is not prefetcher:
                    raise UsageError("the loader was moved or iterated again in this loop; start a new loop")
        finally:
            prefetcher.close()
            if self._prefetcher is prefetcher:
                self._prefetcher = None

    def _labelled(self, found: Iterator[_Built]) -> Iterator[_Built]:
        """Skips a batch without a label, whose mean loss would be NaN. For diffusion, one that could have none.

        Ranks that train together need equally many steps, so there a rank's next batch also takes its place.
        """
        replaces = self.split == "train" and self._world_size > 1
        waiting: list[Step] = []
        latest = None
        for built in found:
            if built.targets:
                latest = built
                yield from (built._replace(step=step) for step in waiting if replaces)
                waiting.clear()
                yield built
                continue
            waiting.append(built.step)
            if not self.unlabelled_batches:
                fate = "this rank's next batch takes its place" if replaces else "it is skipped"
                note(f"a batch has nothing left to predict, so {fate}; loader.unlabelled_batches counts them")
            self.unlabelled_batches += 1
        if latest is not None:
            yield from (latest._replace(step=step) for step in waiting if replaces)
        elif waiting and (replaces or waiting[0].examples[0] == 0):
            raise UsageError(
                "no batch of this epoch or phase has anything left to predict; exclude fewer documents, "
                "or give fewer tokens a mask weight of 0"
            )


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
