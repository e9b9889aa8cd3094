"""The validation documents of a mixture's sources, on which none of them may train."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from maskmill.loader.mixture.sources import PlannedPhase, Source
from maskmill.loader.order.shuffling import record_batches
from maskmill.loader.reading.row_views import Integers, is_among
from maskmill.loader.reading.split import StoredSplit
from maskmill.schemas.config import makes_pairs
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest, shards_of

_READ_AT_ONCE = 16  # from object stores


def held_out_ids(sources: Sequence[Source], phases: Sequence[PlannedPhase]) -> Integers | None:
    """Ascending, or None if no source can have one in training. It reads every validation split once."""
    rules = {_split_rule(source.split.manifest) for source in sources}
    if len(sources) == 1 or (len(rules) == 1 and None not in rules):
        return None
    splits = [s.split.other("validation") for s in sources if shards_of(s.split.manifest, "validation")]
    if not splits:
        return None
    ids = np.unique(np.concatenate(list(_document_ids(splits))))
    if not makes_pairs(sources[0].split.manifest.config):
        return ids
    for source in {source.name: source for plan in phases for source in plan.sources}.values():
        if count := count_held_out(source, ids):
            raise UsageError(
                f"the source {source.name!r} trains on {count:,} validation documents of other sources, and their "
                "text can't be left out of pairs; build all sources with the same --validation-fraction, "
                "or the same --validation-input"
            )
    return None


def count_held_out(source: Source, ids: Integers | None) -> int:
    """How many of the documents that a source would train on are among these. It reads all its rows."""
    if ids is None:
        return 0
    return len(np.unique(np.concatenate([own[is_among(own, ids)] for own in _document_ids([source.split])])))


def _split_rule(manifest: Manifest) -> tuple[float, int] | None:
    """Datasets with the same rule give a text the same split. None if more than the text decides."""
    config = manifest.config
    by_text = config.validation_fraction and not vars(config).get("validation_by")
    return (config.validation_fraction, manifest.recipe_version) if by_text else None


def _document_ids(splits: Sequence[StoredSplit]) -> Iterator[Integers]:
    """For each record batch, its distinct ids. The first set of pairs has every document."""
    places = [
        (split, int(shard), int(number))
        for split in splits
        for shard, number in zip(*record_batches(split.shards, 0)[:2], strict=True)
    ]

    def read(place: tuple[StoredSplit, int, int]) -> Integers:
        return np.unique(StoredSplit.read(*place).document_ids)

    if not any(split.cache for split in splits):
        yield from map(read, places)
        return
    with ThreadPoolExecutor(_READ_AT_ONCE) as pool:
        yield from pool.map(read, places)
