"""A loader's position as JSON. Every later release must open what this one writes."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from maskmill.loader.order.shuffling import ORDER_VERSION
from maskmill.loader.reading.split import StoredSplit
from maskmill.schemas.errors import DataError

DAMAGED = "this is not a loader's state, or it is damaged; give what state_dict() returned"


def identity_of(stored: StoredSplit) -> dict[str, Any]:
    """What, with the seed and the epoch, determines the order. The fingerprint omits the record batches."""
    layout = json.dumps([[shard.batch_rows, *shard.dupe_rows] for shard in stored.shards])
    return {
        "order_version": ORDER_VERSION,
        "fingerprint": stored.manifest.fingerprint,
        "split": stored.split,
        "layout": hashlib.sha256(layout.encode()).hexdigest()[:16],
    }


def position_in(state: Mapping[str, Any], stored: StoredSplit) -> tuple[int, int, int]:
    """A state's seed, epoch and examples consumed; `DataError` unless it fits the split."""
    if not isinstance(state, Mapping) or "order_version" not in state:
        raise DataError(DAMAGED)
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
        if key not in state:
            raise DataError(DAMAGED)
        if state[key] != ours:
            raise DataError(f"the state given for {stored.folder} {faults[key].format(state[key], ours)}")
    numbers: list[Any] = [state.get(key) for key in ("seed", "epoch", "consumed")]
    seed, epoch, consumed = numbers
    if any(type(number) is not int or number < 0 for number in numbers) or consumed > stored.examples(epoch):
        raise DataError(DAMAGED)
    return seed, epoch, consumed
