"""A loader's place as JSON. Every later release must open what this one writes."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from maskmill.loader.order import ORDER_VERSION
from maskmill.loader.source import Source
from maskmill.schemas.errors import DataError


def identity_of(source: Source) -> dict[str, Any]:
    """What, with the seed and the epoch, determines the order. The fingerprint omits the record batches."""
    layout = json.dumps([[shard.batch_rows, *shard.dupe_rows] for shard in source.shards])
    return {
        "order_version": ORDER_VERSION,
        "fingerprint": source.manifest.fingerprint,
        "split": source.split,
        "layout": hashlib.sha256(layout.encode()).hexdigest()[:16],
    }


def place_in(state: Mapping[str, Any], source: Source) -> tuple[int, int, int]:
    """A state's seed, epoch and examples consumed; `DataError` unless it fits the source."""
    damaged = DataError("this is not a loader's state, or it is damaged; give what state_dict() returned")
    if not isinstance(state, Mapping) or "order_version" not in state:
        raise damaged
    afresh = "or skip load_state_dict() and use set_epoch()"
    faults = {
        "order_version": "has order version {}, and this maskmill knows {}; upgrade maskmill",
        "fingerprint": "is of another dataset, with fingerprint {} and not {}; load that one, " + afresh,
        "split": "is of the {} split, not of {}; give each loader its own state",
        "layout": "is of these rows in other record batches ({}, not {}); load that build, " + afresh,
    }
    for key, ours in identity_of(source).items():
        if key not in state:
            raise damaged
        if state[key] != ours:
            raise DataError(f"the state given for {source.folder} {faults[key].format(state[key], ours)}")
    place: list[Any] = [state.get(key) for key in ("seed", "epoch", "consumed")]
    seed, epoch, consumed = place
    if any(type(number) is not int or number < 0 for number in place) or consumed > source.examples(epoch):
        raise damaged
    return seed, epoch, consumed
