"""The stored rows of any training step, found without reading the steps before it."""

import functools
import itertools
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from maskmill.loader.mixture.phases import phase_orders
from maskmill.loader.mixture.sources import open_mixture
from maskmill.loader.order.schedule import Epoch, Schedule, Step, Stretch
from maskmill.loader.reading.cache import DEFAULT_CACHE_BYTES
from maskmill.loader.reading.split import StoredSplit
from maskmill.loader.state import position_in, position_in_mixture
from maskmill.schemas.arguments import whole_number
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.mixture import Mixture, is_mixture


class StepRow(NamedTuple):
    source: str | None  # None for a single dataset, like `phase`
    folder: str
    manifest: Manifest
    epoch: int  # in a mixture, the source's pass
    phase: int | None
    columns: dict[str, Any]  # the stored row, as Python lists


def step_rows(
    path: Mixture | str | os.PathLike[str],
    *,
    batch_size: int,
    step: int = 0,
    seed: int = 0,
    state: Mapping[str, Any] | None = None,
) -> list[StepRow]:
    """The rows of a dataset's or a mixture's step, in the order of a single rank's batch.

    `batch_size` is over all ranks. With a `state`, the seed is that state's, and step 0 is the one after it.
    """
    batch_size, step = whole_number("batch_size", batch_size, low=1), whole_number("step", step, low=0)
    seed = whole_number("seed", seed, low=0, high=2**64 - 1)
    if not isinstance(path, Mixture) and not is_mixture(path):
        split = StoredSplit(path, split="train", cache_dir=None, cache_bytes=DEFAULT_CACHE_BYTES)
        seed, epoch, consumed = (seed, 0, 0) if state is None else position_in(state, split)
        epoch, first = _epoch_and_first(split, epoch, consumed, step, batch_size)
        schedule = Epoch(split, seed=seed, epoch=epoch)
        found = schedule.step(first, batch_size=batch_size, rank=0, world_size=1)
        return _read(schedule, found, [None], None)
    sources, phases = open_mixture(path)
    seed, phase, consumed = (seed, 0, 0) if state is None else position_in_mixture(state, sources, phases)
    steps_before = 0
    for order in phase_orders(phases, seed, phase):
        first = consumed + (step - steps_before) * batch_size
        for found in order.steps(first, lambda _: batch_size, 0, 1):
            return _read(order, found, [source.name for source in sources], order.plan.number)
        steps_before, consumed = steps_before + (order.plan.rows - consumed) // batch_size, 0
    raise UsageError(
        f"there is no step {step}: the mixture ends after {steps_before} steps of {batch_size} rows; "
        "check the step and the batch size"
    )


def _epoch_and_first(split: StoredSplit, epoch: int, consumed: int, step: int, size: int) -> tuple[int, int]:
    steps_of_dupe = [split.examples(dupe) // size for dupe in range(max(1, split.dupes))]
    if not all(steps_of_dupe):
        raise UsageError(f"an epoch of {split.folder} has fewer than {size} rows; check the batch size")
    steps_left = (split.examples(epoch) - consumed) // size
    if step < steps_left:
        return epoch, consumed + step * size
    rounds, step = divmod(step - steps_left, sum(steps_of_dupe))
    for later in itertools.count(epoch + 1 + rounds * len(steps_of_dupe)):
        if step < (steps := steps_of_dupe[later % len(steps_of_dupe)]):
            break
        step -= steps
    return later, step * size


def _read(schedule: Schedule, step: Step, names: list[Any], phase: int | None) -> list[StepRow]:
    read = functools.lru_cache(maxsize=1)(StoredSplit.read)

    def row_of(stretch: Stretch | None) -> StepRow:
        assert stretch is not None
        split, shuffled = stretch.split, stretch.shuffled
        batch = read(split, *shuffled.batch_at(stretch.place)).batch
        (columns,) = batch.slice(shuffled.rows_at(stretch.place)[stretch.start], 1).to_pylist()
        return StepRow(names[stretch.source], split.folder, split.manifest, shuffled.epoch, phase, columns)

    examples = list(zip(step.lanes.tolist(), step.depths.tolist(), strict=True))
    rows = {at: row_of(schedule.stretch_at(*at)) for at in sorted(examples)}  # a lane at a time
    return [rows[at] for at in examples]
