"""The streaming loader for a mixture."""

import dataclasses
import functools
import math
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from maskmill.loader.mixture.held_out import held_out_ids
from maskmill.loader.mixture.phases import phase_orders
from maskmill.loader.mixture.sources import PlannedPhase, open_mixture, validation_folders
from maskmill.loader.order.schedule import Step
from maskmill.loader.order.shuffling import key_of
from maskmill.loader.state import mixture_state, position_in_mixture
from maskmill.loader.stream import Stream
from maskmill.schemas.arguments import whole_number
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.mixture import Mixture


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class MixtureLoader(Stream):
    """One rank's batches of a whole run, through all of a mixture's phases (docs/mixtures.md).

    The order of examples depends on the mixture and `seed` alone, so a state can be restored on any world size
    and batch size. The other options are the fields of `Stream` and `BatchOptions`.
    """

    #: A `Mixture`, or the path of its TOML file.
    mixture: Mixture | str | os.PathLike[str] = dataclasses.field(kw_only=False)
    #: Rows in a batch of this rank; or a function that gives them for `loader.tokens`, for a ramp.
    batch_size: int | Callable[[int], int] | None = None
    #: In place of `batch_size`, rows times their length. It may be such a function too.
    batch_tokens: int | Callable[[int], int] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.split != "train":
            raise UsageError(
                "a mixture is for training; validate each source with Loader(path, split='validation')"
            )
        if (self.batch_size is None) == (self.batch_tokens is None):
            raise UsageError("give exactly one of batch_size (rows) and batch_tokens (rows x length)")
        self._size_name = "batch_size" if self.batch_tokens is None else "batch_tokens"
        self._size = getattr(self, self._size_name)
        self._sources, self._phases = open_mixture(self.mixture, self.cache_dir, self.cache_bytes)
        self._open([source.split for source in self._sources], [plan.rate for plan in self._phases])
        for plan in self._phases:
            plan.check_fills(self._step_rows(plan, 0), self._size_name)
        self._held_out = held_out_ids(self._sources, self._phases)
        self._phase = self._consumed = 0

    def validation_folders(self) -> dict[str, str]:
        """Each source's folder, for `Loader(folder, split="validation")`. A note names those without such rows."""
        return validation_folders(self._sources)

    @property
    def manifests(self) -> dict[str, Manifest]:
        """Each source's manifest, in the order that `source_ids` counts."""
        return {source.name: source.split.manifest for source in self._sources}

    @property
    def phase(self) -> int:
        """The phase of the last batch handed out, counting from 0."""
        return self._phase

    @property
    def tokens(self) -> int:
        """The run's tokens so far, over all ranks, counting each row as its phase's average."""
        return self._phases[self._phase].tokens_at(self._consumed)

    @property
    def mask_rate(self) -> float:
        """The `masked_lm_prob` of the last row handed out, or the mean of its sources' own or of diffusion's."""
        plan = self._phases[self._phase]
        if self.diffusion:
            return 0.5
        if plan.rate:
            return round(float(plan.rate.at(max(0, self._consumed - 1))), 9)
        own = (source.split.manifest.config.masked_lm_prob for source in plan.sources)
        return self.masked_lm_prob or round(float(sum(map(operator.mul, plan.shares, own))), 9)

    def __len__(self) -> int:
        """The steps of the whole run. A ramp is called once for each."""
        return self._steps_from(0, 0)

    def steps_left(self, *, at_most: float = math.inf) -> int:
        return self._steps_from(self._phase, self._consumed, at_most)

    @property
    def first_batch_size(self) -> int:
        return self._batch_size(self._phases[0], 0)

    def _steps_from(self, phase: int, consumed: int, at_most: float = math.inf) -> int:
        steps = 0
        for plan in self._phases[phase:]:
            if callable(self._size):
                while (
                    steps < at_most and (consumed := consumed + self._step_rows(plan, consumed)) <= plan.rows
                ):
                    steps += 1
            else:
                steps += (plan.rows - consumed) // self._step_rows(plan, 0)
            consumed = 0
        return int(min(steps, at_most))

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch handed out, as JSON values. All ranks give the same."""
        return mixture_state(self._sources, self._phases, self.seed, self._phase, self._consumed)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Takes the seed and position of a state that was saved for any mixture with the same past."""
        self.seed, self._phase, self._consumed = position_in_mixture(state, self._sources, self._phases)
        self.close()

    def _loop(self, parts: int | None) -> Iterator[Any]:
        self._start_loop()
        for order in phase_orders(self._phases, self.seed, self._phase):
            plan = order.plan
            first = self._consumed if plan.number == self._phase else 0
            yield from self._batches(
                order,
                order.steps(first, functools.partial(self._batch_size, plan), self._rank, self._world_size),
                functools.partial(self._advance, plan),
                key_of("mixture masks", self.seed, plan.number),
                parts,
                phase_rate=plan.rate,
            )

    def _advance(self, plan: PlannedPhase, step: Step) -> None:
        self._phase, self._consumed = plan.number, step.end

    def _batch_size(self, plan: PlannedPhase, consumed: int) -> int:
        size = self._size(plan.tokens_at(consumed)) if callable(self._size) else self._size
        row = plan.width if self._size_name == "batch_tokens" else 1
        return whole_number(self._size_name, size, low=row) // row

    def _step_rows(self, plan: PlannedPhase, consumed: int) -> int:
        return self._batch_size(plan, consumed) * self._world_size
