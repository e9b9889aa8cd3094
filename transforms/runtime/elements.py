"""What our Beam steps have in common: their config, their counters and their coder."""

import pickle
from collections.abc import Callable
from typing import Any

import apache_beam as beam

from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally


class ConfiguredTransform(beam.PTransform):  # type: ignore[misc]
    def __init__(self, config: Config) -> None:
        super().__init__()
        self._config = config


class Composite(beam.PTransform):  # type: ignore[misc]
    """A function as one step. `beam.ptransform_fn` would print its arguments, tokenizer and all, into the graph."""

    def __init__(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> None:
        super().__init__()
        self._function, self._arguments, self._keywords = function, arguments, keywords

    def expand(self, elements: Any) -> Any:
        return self._function(elements, *self._arguments, **self._keywords)


def count(tally: Tally) -> None:
    """Shows a tally as Beam counters. They are for watching only: a retried bundle may count twice."""
    for name, value in (+tally.counts).items():
        beam.metrics.Metrics.counter("maskmill", name).inc(value)


class LazyCoder(beam.coders.Coder):  # type: ignore[misc]
    """Beam encodes some elements only to measure them, which would load a lazy shard into memory."""

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        return 1
