"""A training run's data recipe: named datasets, and the phases that mix them (docs/mixtures.md)."""

import dataclasses
import difflib
import os
import tomllib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NoReturn

from maskmill.schemas.arguments import is_number, mask_rate, real_number
from maskmill.schemas.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class Phase:
    """A part of the run with one mix of sources.

    Args:
        tokens: Its length, with special tokens and without padding. By default, its sources' tokens together.
        weights: By source or group, its share of the tokens. They need not add up to 1.
        sources: Without `weights`, the sources to use. By default, all.
        size_exponent: Without `weights`, and within a group, a source weighs its number of tokens to this power.
        masked_lm_prob: Draws masks at this rate, in place of the stored ones. Two are its start and its end.
        max_repeats: The phase is refused if it needs more passes than this over any source.
    """

    tokens: int | None = None
    weights: Mapping[str, float] | None = None
    sources: Sequence[str] | None = None
    size_exponent: float = 1.0
    masked_lm_prob: float | Sequence[float] | None = None
    max_repeats: float | None = None

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {"size_exponent": real_number("size_exponent", self.size_exponent, high=10)}
        if self.tokens is not None:
            if not is_number(self.tokens) or not 1 <= self.tokens < 2**63 or self.tokens % 1:
                raise UsageError(f"tokens can't be {self.tokens!r}; give a whole number above 0")
            checked["tokens"] = int(self.tokens)
        if isinstance(self.masked_lm_prob, list | tuple):
            if len(self.masked_lm_prob) != 2:
                raise UsageError(
                    f"masked_lm_prob can't be {self.masked_lm_prob!r}; give one rate, or a first and a last"
                )
            checked["masked_lm_prob"] = tuple(map(mask_rate, self.masked_lm_prob))
        elif self.masked_lm_prob is not None:
            checked["masked_lm_prob"] = mask_rate(self.masked_lm_prob)
        if self.max_repeats is not None:
            checked["max_repeats"] = real_number("max_repeats", self.max_repeats, may_be_zero=False)
        if self.weights is not None:
            if self.sources is not None:
                raise UsageError("weights already give the sources and shares; remove sources")
            if not isinstance(self.weights, Mapping):
                raise UsageError(f"weights can't be {self.weights!r}; give a number for each source's name")
            weights = {name: real_number(f"the weight of {name!r}", w) for name, w in self.weights.items()}
            if not any(weights.values()):
                raise UsageError("no source has a weight above 0; give one, or leave out weights")
            checked["weights"] = _FrozenDict(weights)
        if self.sources is not None:
            if not _are_names(self.sources) or len(set(self.sources)) < len(self.sources):
                raise UsageError(f"sources can't be {self.sources!r}; give a list of names, each once")
            checked["sources"] = tuple(self.sources)
        vars(self).update(checked)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Mixture:
    """`sources` gives each dataset's folder a name. Without `phases`, there is one pass over all of them.

    A pattern names a group: with `web = "shards/*"`, the sources are `web/de`, `web/en` and so on.
    """

    sources: Mapping[str, str | os.PathLike[str]]
    phases: Sequence[Phase] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.sources, Mapping) or not _are_names(list(self.sources)):
            raise UsageError("sources must give at least one name with its dataset's folder")
        for name, path in self.sources.items():
            if not isinstance(path, str | os.PathLike) or path == "":
                raise UsageError(
                    f"the source {name!r} can't be {path!r}; give a dataset's folder "
                    "(in TOML, quote a name that has a dot)"
                )
        phases = self.phases or [Phase()]
        if not isinstance(phases, list | tuple) or not all(isinstance(phase, Phase) for phase in phases):
            raise UsageError(f"phases can't be {phases!r}; give a list of Phase objects")
        groups = [name for name, path in self.sources.items() if set(os.fspath(path)) & set("*?[")]
        for number, phase in enumerate(phases):
            members = tuple(f"{group}/" for group in groups)  # are known once the folders are listed
            names = [
                name for name in phase.weights or phase.sources or () if not str(name).startswith(members)
            ]
            check_known(names, self.sources, f"phase {number} names the source")
            if phase.weights and phase.size_exponent != 1 and phase.weights.keys().isdisjoint(groups):
                raise UsageError(
                    f"in phase {number}, weights name no group, so they already give the shares; "
                    "remove sources and size_exponent"
                )
        sources = _FrozenDict({name: os.fspath(path) for name, path in self.sources.items()})
        vars(self).update(sources=sources, phases=tuple(phases))


def read_mixture(path: str | os.PathLike[str]) -> Mixture:
    """Reads a TOML file with a `[sources]` table and `[[phases]]`. Relative paths start at the file."""
    from maskmill.schemas import storage  # late, so that `maskmill --help` needs no PyArrow

    location = storage.absolute(path)
    try:
        mixture = _mixture_from(tomllib.loads(storage.read_bytes(location).decode("utf-8-sig")))
    except OSError as error:
        raise UsageError(f"{location} can't be read ({error}); give a mixture's TOML file") from None
    except UsageError as error:
        raise UsageError(f"{location}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{location} is not valid TOML in UTF-8 ({error}); fix it there") from None

    def beside_file(source: str) -> str:
        if "://" in source or source.startswith("~") or os.path.isabs(source):
            return storage.absolute(source)
        scheme, separator, rest = location.rpartition("://")
        return scheme + separator + os.path.normpath(os.path.join(os.path.dirname(rest), source))

    return dataclasses.replace(mixture, sources={n: beside_file(str(p)) for n, p in mixture.sources.items()})


def is_mixture(data: object) -> bool:
    """Whether this is a `Mixture` or its TOML file, as opposed to a dataset's folder."""
    return isinstance(data, Mixture) or str(data).lower().endswith(".toml")


def as_mixture(mixture: Mixture | str | os.PathLike[str]) -> Mixture:
    if not isinstance(mixture, Mixture | str | os.PathLike):
        raise UsageError(f"a {type(mixture).__name__} is not a mixture; give a Mixture or a TOML file's path")
    return mixture if isinstance(mixture, Mixture) else read_mixture(mixture)


def _mixture_from(stored: dict[str, Any]) -> Mixture:
    check_known(stored, Mixture.__dataclass_fields__, "it has the key")
    tables, phases = stored.get("phases", []), []
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UsageError("phases is not a list of tables; start each phase with [[phases]]")
    for number, table in enumerate(tables):
        check_known(table, Phase.__dataclass_fields__, f"phase {number} has the key")
        try:
            phases.append(Phase(**table))
        except UsageError as error:
            raise UsageError(f"in phase {number}, {error}") from None
    return Mixture(sources=stored.get("sources", {}), phases=phases)


def check_known(names: Collection[str], known: Collection[str], place: str) -> None:
    for name in names:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            choices = ", ".join(list(known)[:8]) + ", ..." * (len(known) > 8)
            remedy = f"did you mean {close[0]!r}?" if close else f"use one of {choices}"
            raise UsageError(f"{place} {name!r}, which is unknown; {remedy}")


def _are_names(names: Any) -> bool:
    return isinstance(names, list | tuple) and bool(names) and all(isinstance(n, str) and n for n in names)


class _FrozenDict(dict[str, Any]):
    """Unlike `MappingProxyType`, it can be pickled, hashed and saved as JSON."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a mixture can't be changed; make a new one with dataclasses.replace")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenDict, (dict(self),)
