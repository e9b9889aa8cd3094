"""A loader's position as JSON. Every later release must open what this one writes.

A mixture's holds enough of its past to tell whether another mixture continues it.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from maskmill.loader.mixture.sources import PlannedPhase, Source
from maskmill.loader.order.shuffling import ORDER_VERSION
from maskmill.loader.reading.split import StoredSplit
from maskmill.schemas.errors import DataError

_DAMAGED = "this is not a loader's state, or it is damaged; give what state_dict() returned"
#: Up to so many sources are listed by name. More become a count and a hash, to keep the state small.
_MOST_NAMED = 16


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
    _check_types(state, "order_version")
    if "phase" in state:
        raise DataError(f"the state given for {stored.folder} is a mixture's; give it to a MixtureLoader")
    afresh = "or skip load_state_dict() and use set_epoch()"
    faults = {
        "order_version": "has order version {}, and this maskmill knows {}; upgrade maskmill",
        "fingerprint": "was saved for another dataset (fingerprint {}, not {}); load that one, " + afresh,
        "split": "was saved for the {} split, not for {}; give each loader its own state",
        "layout": "was saved for another build of it (layout {}, not {}); load that build, " + afresh,
    }
    for key, ours in identity_of(stored).items():
        _check_types(state, key)
        if state[key] != ours:
            raise DataError(f"the state given for {stored.folder} {faults[key].format(state[key], ours)}")
    _check_types(state, "seed", "epoch", "consumed")
    if state["consumed"] > stored.examples(state["epoch"]):
        raise DataError(_DAMAGED)
    return state["seed"], state["epoch"], state["consumed"]


def mixture_state(phases: Sequence[PlannedPhase], seed: int, phase: int, consumed: int) -> dict[str, Any]:
    begun = phases[: phase + (consumed > 0)]
    return {
        "order_version": ORDER_VERSION,
        "seed": seed,
        "phase": phase,
        "consumed": consumed,
        "rows": [plan.rows for plan in phases[:phase]],
        "shares": [_summary(_shares(plan)) for plan in begun],
        "datasets": _summary(_datasets(begun)),
    }


def position_in_mixture(state: Mapping[str, Any], phases: Sequence[PlannedPhase]) -> tuple[int, int, int]:
    """A state's seed, phase and examples consumed; `DataError` unless the phases have the same past."""
    _check_types(state, "order_version")
    if state["order_version"] != ORDER_VERSION:
        raise DataError(f"the state has order version {state['order_version']}; upgrade maskmill")
    if "epoch" in state:
        raise DataError(
            "this state was saved for a single dataset, and can't go on in a mixture; give it to a Loader "
            "(start a run that may get more text as a mixture of one source)"
        )
    _check_types(state, "seed", "phase", "consumed", "rows", "shares", "datasets", "groups")
    phase, consumed = state["phase"], state["consumed"]
    if (len(state["rows"]), len(state["shares"])) != (phase, phase + (consumed > 0)):
        raise DataError(_DAMAGED)
    if difference := _difference(state, phases):
        hint = "; a pattern must match the same folders as then" if state.get("groups") else ""
        raise DataError(f"the state was saved for a mixture with another past: {difference}{hint}")
    return state["seed"], phase, consumed


def groups_state(sources: Sequence[Source]) -> dict[str, Any]:
    """What each pattern matched. It is part of the state only for a mixture with groups."""
    members = defaultdict[str, list[str]](list)
    for source in sources:
        if source.group:
            members[source.group].append(source.name)
    groups = {group: f"{len(names)} datasets, hash {_hash(names)}" for group, names in members.items()}
    return {"groups": groups} if groups else {}


def changed_groups(saved: Mapping[str, Any], state: Mapping[str, Any]) -> list[str]:
    before, now = saved.get("groups") or {}, state.get("groups", {})
    return [
        f"the pattern of {group!r} matched other folders when the run was saved ({before[group]}; now {now[group]})"
        for group in now
        if before.get(group, now[group]) != now[group]
    ]


def _check_types(state: object, *keys: str) -> None:
    """No value is used before it has passed here, so that any damage is a `DataError`."""

    def is_count(value: Any) -> bool:
        return type(value) is int and 0 <= value < 2**64

    def is_text(value: Any) -> bool:
        return isinstance(value, str)

    def is_share(value: Any) -> bool:
        return isinstance(value, int | float) and 0 <= value <= 1

    def is_list(value: Any, is_item: Callable[[Any], bool]) -> bool:
        return isinstance(value, list | tuple) and all(map(is_item, value))

    def is_summary(value: Any, is_item: Callable[[Any], bool]) -> bool:
        is_named = isinstance(value, Mapping) and len(value) <= _MOST_NAMED
        return all(is_text(name) and is_item(value[name]) for name in value) if is_named else is_text(value)

    checks: dict[str, Callable[[Any], bool]] = {
        **dict.fromkeys(["fingerprint", "split", "layout"], is_text),
        "rows": lambda value: is_list(value, is_count),
        "shares": lambda value: is_list(value, lambda shares: is_summary(shares, is_share)),
        "datasets": lambda value: is_summary(value, is_text),
        "groups": lambda value: (
            value is None or (isinstance(value, Mapping) and all(map(is_text, value.values())))
        ),
    }
    if not isinstance(state, Mapping) or not all(checks.get(key, is_count)(state.get(key)) for key in keys):
        raise DataError(_DAMAGED)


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
                name = next(name for name in shares if saved[name] != shares[name])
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


def _summary(by_source: Mapping[str, Any]) -> Mapping[str, Any] | str:
    return (
        by_source if len(by_source) <= _MOST_NAMED else f"{len(by_source)} sources, hash {_hash(by_source)}"
    )


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
