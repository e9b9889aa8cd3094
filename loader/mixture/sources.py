"""Opens a mixture's datasets, and works out each phase's shares and length. No seed is involved yet."""

import dataclasses
import decimal
import math
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from maskmill.loader.mixture.groups import list_sources
from maskmill.loader.mixture.interleave import MOST_EXAMPLES
from maskmill.loader.reading.cache import DEFAULT_CACHE_BYTES
from maskmill.loader.reading.remote import fetch_manifest
from maskmill.loader.reading.split import StoredSplit
from maskmill.loader.reading.vocabulary import vocabulary_hash
from maskmill.schemas import storage
from maskmill.schemas.config import makes_pairs, packs_rows
from maskmill.schemas.errors import MaskmillError, UsageError
from maskmill.schemas.errors.notes import note
from maskmill.schemas.manifest import Manifest, shards_of
from maskmill.schemas.mixture import Mixture, Phase, as_mixture, check_known, is_mixture
from maskmill.schemas.tally import Note

_OPENED_AT_ONCE = 16  # from object stores


class Source(NamedTuple):
    number: int  # in the order of the mixture's `sources`
    name: str
    split: StoredSplit
    tokens: int  # of one pass
    group: str | None


class Rate(NamedTuple):
    """A phase's own mask rate, which goes from `first` to `last` in a line."""

    first: float
    last: float
    rows: int

    def at(self, examples: Any) -> Any:
        """For the examples of these numbers, so whatever the steps and the ranks."""
        return self.first + (self.last - self.first) * examples / max(1, self.rows - 1)

    def __str__(self) -> str:
        return " to ".join(f"{rate * 100:g}%" for rate in dict.fromkeys((self.first, self.last)))


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlannedPhase:
    number: int
    sources: tuple[Source, ...]  # by name, so that the order in which they are listed doesn't matter
    shares: tuple[float, ...]  # of the tokens
    row_shares: tuple[float, ...]
    rows: int
    width: int
    tokens_a_row: float
    tokens: int  # as given, so that users can subtract them; the rows differ by up to half a row
    tokens_before: int  # in earlier phases
    masked_lm_prob: float | Sequence[float] | None

    @property
    def rate(self) -> Rate | None:
        if isinstance(given := self.masked_lm_prob, Sequence):
            return Rate(given[0], given[1], self.rows)
        return Rate(given, given, self.rows) if given else None

    def check_fills(self, step_rows: int, option: str) -> None:
        if self.rows < step_rows:
            raise UsageError(
                f"phase {self.number} has {self.rows} rows, fewer than one step's {step_rows}; "
                f"lower {option}, or give the phase more tokens"
            )

    def tokens_at(self, consumed: int) -> int:
        """The run's tokens after so many of this phase's examples, counting each as an average row."""
        return self.tokens_before + round(consumed * self.tokens_a_row)


def open_mixture(
    mixture: Mixture | str | os.PathLike[str],
    cache_dir: str | os.PathLike[str] | None = None,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> tuple[list[Source], list[PlannedPhase]]:
    mixture = as_mixture(mixture)
    listed = list_sources(mixture)

    def open_source(number: int, name: str) -> Source:
        try:
            split = StoredSplit(
                listed[name].folder, split="train", cache_dir=cache_dir, cache_bytes=cache_bytes
            )
        except MaskmillError as error:
            raise type(error)(f"source {name!r}: {error}") from None
        return Source(number, name, split, round(split.examples(0) * split.tokens_a_row), listed[name].group)

    is_remote = any(storage.is_remote(source.folder) for source in listed.values())
    with ThreadPoolExecutor(_OPENED_AT_ONCE if is_remote else 1) as pool:
        sources = list(pool.map(open_source, range(len(listed)), listed))
    _check_alike(sources)
    by_name = {source.name: source for source in sources}
    phases: list[PlannedPhase] = []
    for number, phase in enumerate(mixture.phases):
        tokens_before = phases[-1].tokens_before + phases[-1].tokens if phases else 0
        phases.append(_plan(number, phase, by_name, tokens_before))
    return sources, phases


def manifests_of(
    path: Mixture | str | os.PathLike[str],
    cache_dir: str | os.PathLike[str] | None = None,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> tuple[list[str], list[Manifest]]:
    """The folders and manifests of a mixture's sources, or of a single dataset."""
    if isinstance(path, Mixture) or is_mixture(path):
        splits = [source.split for source in open_mixture(path, cache_dir, cache_bytes)[0]]
        return [split.folder for split in splits], [split.manifest for split in splits]
    return [folder := storage.absolute(path)], [fetch_manifest(folder)]


def _check_alike(sources: list[Source]) -> None:
    def traits(source: Source) -> dict[str, Any]:
        config, special = source.split.manifest.config, source.split.manifest.special_ids
        return {
            "vocabulary": vocabulary_hash(source.split.folder, source.split.manifest)[:12],
            "mask, pad, cls and sep ids": (special.mask, special.pad, special.cls, special.sep),
            "objective": config.objective,
            "packing of pairs": "best-fit" if makes_pairs(config) and packs_rows(config) else "none",
        }

    first = traits(sources[0])
    for source in sources[1:]:
        for trait, value in traits(source).items():
            if value != first[trait]:
                raise UsageError(
                    f"the sources {sources[0].name!r} and {source.name!r} differ in their {trait} "
                    f"({first[trait]} and {value}); build them with the same tokenizer and objective"
                )


def validation_folders(sources: Sequence[Source]) -> dict[str, str]:
    """By name, the sources that have validation rows. A note names the others, unless none has any."""
    found = {s.name: s.split.folder for s in sources if shards_of(s.split.manifest, "validation")}
    if found and (others := [source.name for source in sources if source.name not in found]):
        note(
            f"these sources have no validation rows, and are left out of validation: {Note(len(others), others[:20])}"
        )
    return found


def _weights(number: int, phase: Phase, by_name: Mapping[str, Source]) -> dict[str, float]:
    """A group's name stands for those of its members that the phase doesn't name itself."""
    named = dict.fromkeys(phase.weights or phase.sources or by_name)
    members = {name: [name] for name in named if name in by_name}
    for source in by_name.values():
        if source.group in named:
            members.setdefault(str(source.group), []).extend([source.name] * (source.name not in named))
    check_known(named, {**by_name, **members}, f"phase {number} names the source")
    weights: dict[str, float] = {}
    for name, own in members.items():
        sizes = {member: _power(by_name[member].tokens, phase.size_exponent) for member in own}
        total = math.fsum(sizes.values())
        weights |= (
            {m: phase.weights[name] * (size / total) for m, size in sizes.items()} if phase.weights else sizes
        )
    if not any(weights.values()):
        raise UsageError(f"in phase {number}, no source has a weight above 0; give one")
    return weights


def _plan(number: int, phase: Phase, by_name: Mapping[str, Source], tokens_before: int) -> PlannedPhase:
    given = _weights(number, phase, by_name)
    sources = tuple(by_name[name] for name in sorted(given) if given[name])
    total = math.fsum(given.values())
    # Rounded, so that weights of 7, 2 and 1 give the same order as 0.7, 0.2 and 0.1.
    shares = tuple(float(f"{given[source.name] / total:.14g}") for source in sources)
    rows_a_token = [share / source.split.tokens_a_row for source, share in zip(sources, shares, strict=True)]
    tokens_a_row = 1 / math.fsum(rows_a_token)
    tokens = phase.tokens or math.fsum(
        source.split.examples(0) * source.split.tokens_a_row for source in sources
    )
    rows = round(tokens / tokens_a_row)
    if not 1 <= rows <= MOST_EXAMPLES:
        raise UsageError(f"phase {number} has {rows:,} rows; give it tokens for 1 to {MOST_EXAMPLES:,} rows")
    for source, share in zip(sources, shares, strict=True):
        # Half a row of slack, for shares that were rounded.
        if (
            phase.max_repeats
            and share * tokens > phase.max_repeats * source.tokens + source.split.tokens_a_row / 2
        ):
            raise UsageError(
                f"phase {number} needs {share * tokens:,.0f} tokens of {source.name!r}, which has "
                f"{source.tokens:,}: {share * tokens / source.tokens:.2f} passes, and max_repeats is "
                f"{phase.max_repeats:g}; lower that source's share or the phase's tokens, or raise max_repeats"
            )
    return PlannedPhase(
        number=number,
        sources=sources,
        shares=shares,
        row_shares=tuple(part * tokens_a_row for part in rows_a_token),
        rows=rows,
        width=max(source.split.manifest.config.max_seq_length for source in sources),
        tokens_a_row=tokens_a_row,
        tokens=phase.tokens or round(rows * tokens_a_row),
        tokens_before=tokens_before,
        masked_lm_prob=phase.masked_lm_prob,
    )


def _power(tokens: int, exponent: float) -> float:
    """In decimal, as the last bit of a float's power depends on the machine, and the order must not."""
    return float(decimal.Context(prec=20).power(tokens, decimal.Decimal(repr(exponent))))
