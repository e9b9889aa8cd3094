"""Which options each step depends on, so that later steps can vary theirs and a rerun can keep earlier work."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from maskmill.schemas.config import MASKING_OPTIONS, READING_OPTIONS, Config, makes_pairs
from maskmill.schemas.errors import UsageError

_OWN = {
    "ReadDocuments": (*READING_OPTIONS, "where", "sources_by", "validation_by", "validation_where"),
    "Shuffle": ("shard_tokens", "num_shards"),
    "Pack": ("packing", "short_seq_prob", "dedup"),
    "Mask": MASKING_OPTIONS,
    "Write": ("allow",),
}
#: Every step from `Tokenize` on depends on these.
_COMMON = ("tokenizer", "objective", "max_seq_length", "seed", "sources_by")


def own_options(step: str, config: Config) -> dict[str, Any]:
    """The options that this step is the first to use. `Tokenize` has all that are not listed for another."""
    first_step = {name: other for other, names in _OWN.items() for name in names}
    if makes_pairs(config):  # pairs are stored once for each dupe, which decides the number of shards
        first_step["dupe_factor"] = "Shuffle"
    return {name: value for name, value in vars(config).items() if first_step.get(name, "Tokenize") == step}


def after_step(step: str, made_with: Config, config: Config) -> Config:
    """The options that an element was made with, once it has passed a step that was given `config`."""
    check_same(
        step, made_with, config, (*_COMMON, *["dupe_factor"] * (makes_pairs(config) and step != "Shuffle"))
    )
    return dataclasses.replace(made_with, **own_options(step, config))


def check_same(step: str, made_with: Config, config: Config, names: Iterable[str] = ()) -> None:
    """Compares the named options, or else all but those for reading and `allow`."""
    for name in names or [name for name in vars(config) if name not in (*READING_OPTIONS, "where", "allow")]:
        own, earlier = getattr(config, name), getattr(made_with, name)
        if own is not earlier and own != earlier:  # mask weights are slow to compare
            raise UsageError(
                f"{step} and an earlier step were given different configs: {name} is {own!r} "
                f"here and {earlier!r} there; give both the same value"
            )
