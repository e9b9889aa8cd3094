"""A training run's data: its length, and how far it has come."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from maskmill.loader import Loader, MixtureLoader
from maskmill.loader.batching.update import Update
from maskmill.loader.mixture.sources import open_mixture
from maskmill.schemas.arguments import real_number, whole_number
from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.mixture import Mixture, Phase, is_mixture

Size = int | Callable[[int], int]


class Run:
    """What `Trainer` takes for its data loader. A loop over it gives updates, to the end of a pass.

    One update is one step of the loader, so its rows don't depend on how it is divided.
    """

    def __init__(self, data: Any, args: Any, *, passes: float | None, **options: Any) -> None:
        self._parts, self._world_size = args.gradient_accumulation_steps, args.world_size
        self._max_steps = args.max_steps if args.max_steps > 0 else None
        sizes = {
            name: size
            for name in ("batch_size", "batch_tokens")
            if (size := options.pop(name, None)) is not None
        }
        sizes = sizes or {"batch_size": args.per_device_train_batch_size}
        sizes = {name: self._of_update(name, size) for name, size in sizes.items()}
        self.loader: Loader | MixtureLoader
        self._passes: float | None = None  # over a dataset, unless `max_steps` alone ends the run
        if is_mixture(data):
            if passes not in (None, 1) or args.num_train_epochs not in (1, 3):  # 3 is the default
                raise UsageError(
                    "a mixture's phases give the run's length; leave out passes and num_train_epochs, "
                    "and set their tokens"
                )
            self.loader = MixtureLoader(data, **sizes, **options)
            return
        if passes is not None or not self._max_steps:
            name, value = (
                ("num_train_epochs", args.num_train_epochs) if passes is None else ("passes", passes)
            )
            self._passes = real_number(name, value, may_be_zero=False)
        cache = {name: options[name] for name in ("cache_dir", "cache_bytes") if name in options}
        if len(sizes) > 1 or any(map(callable, sizes.values())):  # ramps are the mixture loader's
            (source,), _ = open_mixture(Mixture(sources={"dataset": data}), **cache)
            tokens = round(source.tokens * self._passes) if self._passes else 2**35
            mixture = Mixture(sources={"dataset": data}, phases=[Phase(tokens=tokens)])
            self.loader = MixtureLoader(mixture, **sizes, **options)
            return
        if "batch_tokens" in sizes:
            width = Loader(data, batch_size=1, **options).manifest.config.max_seq_length
            sizes["batch_size"] = whole_number("batch_tokens", sizes["batch_tokens"], low=width) // width
        self.loader = Loader(data, batch_size=sizes["batch_size"], **options)

    def _of_update(self, name: str, size: Size) -> Any:
        if callable(size):
            return lambda tokens: size(tokens) * self._parts
        return whole_number(name, size, low=1) * self._parts

    def __iter__(self) -> Iterator[Update]:
        return self.loader.updates(self._parts)

    def restore(self, state: Mapping[str, Any]) -> None:
        """Raises `DataError` unless this run goes on with the rows that would have followed."""
        seed = self.loader.seed
        self.loader.load_state_dict(state)
        if self.loader.seed != seed:
            saved, self.loader.seed = self.loader.seed, seed
            raise DataError(f"its data had the seed {saved}, and now has {seed}; give seed={saved}")

    @property
    def first_rows(self) -> int:
        """Of the first update, over all processes."""
        loader = self.loader
        rows = loader.first_batch_size if isinstance(loader, MixtureLoader) else loader.batch_size
        return int(rows * self._world_size)

    @property
    def passes_done(self) -> float:
        """Over a dataset. A mixture has none."""
        if not isinstance(self.loader, Loader):
            return 0
        state = self.loader.state_dict()
        return float(state["epoch"] + state["consumed"] / self.loader.rows_in(state["epoch"]))

    def plan(self, done: int) -> tuple[int, int]:
        """The run's updates in all, of which `done` are behind it, and how many passes it touches."""
        wanted = math.inf if self._max_steps is None else max(0, self._max_steps - done)
        if isinstance(self.loader, MixtureLoader):
            left, passes = self.loader.steps_left(at_most=wanted), 1
        else:
            left, passes = self._steps_left(self.loader, wanted)
        if self._max_steps and left < wanted:
            raise UsageError(
                f"max_steps={self._max_steps} is more than the run's {done + left} updates; lower it, "
                "or give more passes (for a mixture, more tokens)"
            )
        if not done + left:
            raise UsageError(
                "the run has fewer rows than one update; give more passes, or lower the batch size"
            )
        return done + int(min(left, wanted)), passes if min(left, wanted) else 1

    def _steps_left(self, loader: Loader, wanted: float) -> tuple[int, int]:
        state, rows_a_step = loader.state_dict(), loader.batch_size * self._world_size
        steps, consumed, passes = 0, state["consumed"], self._passes or math.inf
        for epoch in itertools.count(state["epoch"]):
            if steps >= wanted or epoch >= passes:
                break
            rows = round(loader.rows_in(epoch) * min(1, passes - epoch))
            steps, consumed = steps + max(0, rows - consumed) // rows_a_step, 0
        return steps, epoch
