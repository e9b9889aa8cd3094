"""A loader's position as JSON. Every later release must open what this one writes.

A mixture's holds enough of its past to tell whether another mixture continues it.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from types import UnionType
from typing import Any, TypedDict, get_args, get_origin, is_typeddict

from maskmill.loader.mixture.sources import PlannedPhase, Source
from maskmill.loader.order.shuffling import ORDER_VERSION
from maskmill.loader.reading.split import StoredSplit
from maskmill.schemas.errors import DataError
from maskmill.schemas.errors.notes import note

_DAMAGED = "this is not a loader's state, or it is damaged; give what state_dict() returned"
#: Up to so many sources are listed by name. More become a count and a hash, to keep the state small.
_MOST_NAMED = 16


class _State(TypedDict):
    order_version: int
    seed: int
    consumed: int  # examples of the epoch or the phase


class _DatasetState(_State):
    epoch: int
    fingerprint: str
    split: str
    layout: str


class _MixtureState(_State):
    phase: int
    rows: list[int]  # of each phase that has ended
    shares: list[dict[str, float] | str]  # of each phase that has begun, by source
    datasets: dict[str, str] | str
    groups: dict[str, str] | None  # what each pattern matched; left out if there is none


def identity_of(stored: StoredSplit) -> dict[str, Any]:
    """What, with the seed and the epoch, determines the order. The fingerprint omits the record batches."""
    return {
        "order_version": ORDER_VERSION,
        "fingerprint": stored.manifest.fingerprint,
        "split": stored.split,
        "layout": _hash([[shard.batch_rows, *shard.dupe_rows] for shard in stored.shards]),
    }


def position_in(state: Mapping[str, Any], stored: StoredSplit) -> tuple[int, int, int]:
    """A state's seed, epoch and examples consumed; `DataError` unless it fits the split."""
    _check(state, _DatasetState)
    afresh = "or skip load_state_dict() and use set_epoch()"
    faults = {
        "fingerprint": "another dataset (fingerprint {}, not {}); load that one, " + afresh,
        "split": "the {} split, not for {}; give each loader its own state",
        "layout": "another build of it (layout {}, not {}); load that build, " + afresh,
    }
    for key, ours in identity_of(stored).items():
        if state[key] != ours:
            fault = faults[key].format(state[key], ours)
            raise DataError(f"the state given for {stored.folder} was saved for {fault}")
    if state["consumed"] > stored.examples(state["epoch"]):
        raise DataError(_DAMAGED)
    return state["seed"], state["epoch"], state["consumed"]


def mixture_state(
    sources: Sequence[Source], phases: Sequence[PlannedPhase], seed: int, phase: int, consumed: int
) -> dict[str, Any]:
    begun, groups = phases[: phase + (consumed > 0)], _groups(sources)
    return {
        "order_version": ORDER_VERSION,
        "seed": seed,
        "phase": phase,
        "consumed": consumed,
        "rows": [plan.rows for plan in phases[:phase]],
        "shares": [_summary(_shares(plan)) for plan in begun],
        "datasets": _summary(_datasets(begun)),
        **({"groups": groups} if groups else {}),
    }


def position_in_mixture(
    state: Mapping[str, Any], sources: Sequence[Source], phases: Sequence[PlannedPhase]
) -> tuple[int, int, int]:
    """A state's seed, phase and examples consumed; `DataError` unless the phases have the same past."""
    _check(state, _MixtureState)
    phase, consumed, groups = state["phase"], state["consumed"], state.get("groups") or {}
    if (len(state["rows"]), len(state["shares"])) != (phase, phase + (consumed > 0)):
        raise DataError(_DAMAGED)
    if difference := _difference(state, phases):
        hint = "; a pattern must match the same folders as then" if groups else ""
        raise DataError(f"the state was saved for a mixture with another past: {difference}{hint}")
    for group, now in _groups(sources).items():
        if groups.get(group, now) != now:
            note(
                f"the pattern of {group!r} matched other folders when the run was saved ({groups[group]}; "
                f"now {now}), which changes later phases"
            )
    return state["seed"], phase, consumed


def _check(state: Any, kind: type) -> None:
    """No value is used before it has passed here, so that any damage is a `DataError`."""
    version = state.get("order_version") if isinstance(state, Mapping) else None
    if _fits(version, int) and version != ORDER_VERSION:
        raise DataError(f"the state has order version {version}; upgrade maskmill")
    if _fits(state, kind):
        return
    if _fits(state, _MixtureState):
        raise DataError("this state was saved for a mixture; give it to a MixtureLoader")
    if _fits(state, _DatasetState):
        raise DataError(
            "this state was saved for a single dataset, and can't go on in a mixture; give it to a Loader "
            "(start a run that may get more text as a mixture of one source)"
        )
    raise DataError(_DAMAGED)


def _fits(value: Any, kind: Any) -> bool:
    """Whether a JSON value has that type. An int is a count, and a float a share."""
    outer, inner = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        fields = kind.__annotations__.items()
        return isinstance(value, Mapping) and all(_fits(value.get(key), own) for key, own in fields)
    if outer is UnionType:
        return any(_fits(value, choice) for choice in inner)
    if outer is list:
        return isinstance(value, list | tuple) and all(_fits(item, *inner) for item in value)
    if outer is dict:
        return isinstance(value, Mapping) and all(all(map(_fits, item, inner)) for item in value.items())
    if kind is int:
        return type(value) is int and 0 <= value < 2**64
    return isinstance(value, int | float) and 0 <= value <= 1 if kind is float else isinstance(value, kind)


def _difference(state: Mapping[str, Any], phases: Sequence[PlannedPhase]) -> str | None:
    phase, consumed = state["phase"], state["consumed"]
    if phase >= len(phases):
        return f"it is in phase {phase}, and this mixture ends with phase {len(phases) - 1}; keep the earlier phases"
    begun = phases[: len(state["shares"])]
    for plan, saved in zip(begun, state["shares"], strict=True):
        names = set(_shares(plan))
        if isinstance(saved, Mapping) and (changed := sorted(set(saved) ^ names)):
            change = "has the new" if changed[0] in names else "lacks the"
            return (
                f"phase {plan.number} {change} source {changed[0]!r}; "
                "give that phase its old `sources`, and use new ones in a later phase"
            )
    saved, datasets = state["datasets"], _datasets(begun)
    if saved != _summary(datasets):
        if not isinstance(saved, Mapping):
            return f"the names or datasets of its sources differ ({saved}, now {_summary(datasets)}); restore them"
        name = next((name for name in saved if saved[name] != datasets.get(name)), None)
        return f"the source {name!r} is another dataset or build now; restore it, and add new text as a new source"
    for plan, saved in zip(begun, state["shares"], strict=True):
        if saved != _summary(shares := _shares(plan)):
            detail = ""
            if isinstance(saved, Mapping):
                name = max(shares, key=lambda name: saved[name] != shares[name])
                detail = f" ({name!r} had a share of {saved[name]:.6g}, now {shares[name]:.6g})"
            return f"the weights of phase {plan.number} differ{detail}; restore them, and add a new phase"
    for plan, rows in zip(phases, state["rows"], strict=False):
        if plan.rows != rows:
            return f"phase {plan.number} has ended with {_tokens(plan, rows)}; give it those tokens again"
    if consumed > phases[phase].rows:
        return f"phase {phase} has already given {_tokens(phases[phase], consumed)}; give it at least those"
    return None


def _tokens(plan: PlannedPhase, rows: int) -> str:
    return f"{round(rows * plan.tokens_a_row):,} tokens, and now has {round(plan.rows * plan.tokens_a_row):,}"


def _shares(plan: PlannedPhase) -> dict[str, float]:
    return {source.name: share for source, share in zip(plan.sources, plan.shares, strict=True)}


def _datasets(phases: Sequence[PlannedPhase]) -> dict[str, str]:
    splits = {source.name: source.split for plan in phases for source in plan.sources}
    return {name: _hash(identity_of(split)) for name, split in splits.items()}


def _groups(sources: Sequence[Source]) -> dict[str, str]:
    members = defaultdict[str, list[str]](list)
    for source in sources:
        if source.group:
            members[source.group].append(source.name)
    return {group: f"{len(names)} datasets, hash {_hash(names)}" for group, names in members.items()}


def _summary(by_source: Mapping[str, Any]) -> Mapping[str, Any] | str:
    return (
        by_source if len(by_source) <= _MOST_NAMED else f"{len(by_source)} sources, hash {_hash(by_source)}"
    )


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
