"""A mixture's position as JSON, with enough of its past to tell whether another mixture continues it."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from maskmill.loader.mixture.sources import PlannedPhase
from maskmill.loader.order.shuffling import ORDER_VERSION
from maskmill.loader.order.state import DAMAGED, identity_of
from maskmill.schemas.errors import DataError

#: Up to so many sources are listed by name. More become a count and a hash, to keep the state small.
_MOST_NAMED = 16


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
    if not isinstance(state, Mapping) or "order_version" not in state:
        raise DataError(DAMAGED)
    if state["order_version"] != ORDER_VERSION:
        raise DataError(f"the state has order version {state['order_version']}; upgrade maskmill")
    if "epoch" in state:
        raise DataError("this state was saved for a single dataset, not for a mixture; give it to a Loader")
    numbers: list[Any] = [state.get(key) for key in ("seed", "phase", "consumed")]
    seed, phase, consumed = numbers
    if any(type(number) is not int or number < 0 for number in numbers):
        raise DataError(DAMAGED)
    try:
        if (len(state["rows"]), len(state["shares"])) != (phase, phase + (consumed > 0)):
            raise DataError(DAMAGED)
        difference = _difference(state, phases)
    except (KeyError, TypeError, AttributeError):
        raise DataError(DAMAGED) from None
    if difference:
        raise DataError(f"the state was saved for a mixture with another past: {difference}")
    return seed, phase, consumed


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
