"""From a schedule's steps to batches on their device: all that `Loader` and `MixtureLoader` share."""

import functools
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from maskmill.loader.batching.drawing import Drawer, rule_of
from maskmill.loader.batching.padding import padded_arrays
from maskmill.loader.batching.prefetch import Prefetcher
from maskmill.loader.models.form import Batch, form_for
from maskmill.loader.options import excluded_ids, rank_and_world_size, require_torch
from maskmill.loader.order.schedule import Schedule, Step
from maskmill.loader.order.shuffling import draws
from maskmill.loader.reading.row_views import Array, Columns
from maskmill.loader.reading.split import StoredSplit
from maskmill.schemas.arguments import mask_rate
from maskmill.schemas.errors import UsageError

_USE_A_DATASET = "for DataLoader workers, use ShardDataset or MixtureDataset with a Collator"


class Stream:
    """`splits` holds one for each source, and `phase_rates` the phases' own mask rates. See `Loader` for the rest."""

    def __init__(
        self,
        splits: Sequence[StoredSplit],
        *,
        rank: int | None,
        world_size: int | None,
        device: Any,
        dynamic_masking: bool,
        masked_lm_prob: float | None,
        exclude: Any,
        id_keys: tuple[str, ...],
        framework: str,
        phase_rates: Sequence[float | None] = (None,),
        **form_options: Any,
    ) -> None:
        if framework not in ("torch", "numpy"):
            raise UsageError(f"framework can't be {framework!r}; give 'torch' or 'numpy'")
        if framework == "numpy" and device is not None:
            raise UsageError("NumPy arrays have no device; leave out device=, or use framework='torch'")
        self._transfer = None
        if framework == "torch":
            require_torch()
            from maskmill.loader.batching.transfer import Transfer

            self._transfer = Transfer(device)
        self._given_ranks = rank, world_size
        self.rank, self.world_size = rank_and_world_size(rank, world_size)
        manifests = [split.manifest for split in splits]
        self._manifest, self._id_keys = manifests[0], id_keys
        self._exclude = excluded_ids(exclude, self._manifest.config)
        form_options |= {"framework": framework, "expects_labels": self._exclude is not None}
        self._form = functools.partial(form_for, manifests, **form_options)
        self._form()
        default_rate = None if masked_lm_prob is None else mask_rate(masked_lm_prob)
        self._rules = {  # by a phase's rate, [sources, MaskRule's fields]
            rate: np.array(
                [
                    rule_of(s.manifest.config, s.split, dynamic=dynamic_masking, rate=rate or default_rate)
                    for s in splits
                ]
            )
            for rate in set(phase_rates)
        }
        draws_masks = any(rules[:, 0].any() for rules in self._rules.values())
        self._drawer = Drawer(splits[0].folder, manifests) if draws_masks else None
        self._prefetcher: Prefetcher | None = None  # of the loop in progress

    @property
    def is_looping(self) -> bool:
        return self._prefetcher is not None

    def start_loop(self) -> None:
        torch_data = sys.modules.get("torch.utils.data")
        if torch_data and torch_data.get_worker_info() is not None:
            raise UsageError(
                "in a DataLoader worker, a loader would repeat rows and masks; loop over it directly "
                f"(it prefetches by itself) or, {_USE_A_DATASET}"
            )
        if rank_and_world_size(*self._given_ranks) != (self.rank, self.world_size):
            raise UsageError(
                "torch.distributed has changed since the loader was made; make it after init_process_group"
            )
        self.end_loop()

    def end_loop(self) -> None:
        if self._prefetcher is not None:
            self._prefetcher.close()
            self._prefetcher = None

    def batches(
        self,
        schedule: Schedule,
        steps: Iterator[Step],
        advance: Callable[[Step], None],
        mask_key: np.uint64,
        *,
        phase_rate: float | None = None,
    ) -> Iterator[Batch]:
        """A batch for each step. `advance` is called just before each is handed out."""
        form, transfer, rules = self._form(), self._transfer, self._rules[phase_rate]
        drawn_sources = set(np.flatnonzero(rules[:, 0]).tolist())
        if transfer is not None:
            transfer.prepare()

        def build(group: list[Step], columns: list[Columns], bounds: Array) -> list[Callable[[], Batch]]:
            sources, draw_masks = np.concatenate([step.sources for step in group]), None
            if self._drawer is not None and rules[sources, 0].any():
                keys = draws(mask_key, np.concatenate([step.examples for step in group]))
                draw_masks = functools.partial(self._drawer.draw, keys, rules[sources])
            arrays = padded_arrays(
                columns,
                bounds,
                self._manifest,
                width=schedule.width,
                draw_masks=draw_masks,
                exclude=self._exclude,
                ids="document_ids" in self._id_keys,
            )
            if "source_ids" in self._id_keys:
                arrays["source_ids"] = sources
            edges = itertools.pairwise(itertools.accumulate((len(s.examples) for s in group), initial=0))
            makers = (functools.partial(form.on_host, arrays, slice(*rows)) for rows in edges)
            return [make if transfer is None else transfer.start(make) for make in makers]

        prefetcher = self._prefetcher = Prefetcher(schedule, drawn_sources, schedule.holding(self.world_size))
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
