"""Takes the chosen pieces out of the census and out of the shards."""

import dataclasses
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from maskmill.schemas.config import Config
from maskmill.schemas.tally import COMMON_PASSAGES, Tally
from maskmill.transforms.leaks.choice import Choice
from maskmill.transforms.leaks.search import Pieces
from maskmill.transforms.numeric.arrays import Int64s, UInt64s
from maskmill.transforms.tokenize.blocks import VALIDATION_BIT, column, decode_block, encode_block
from maskmill.transforms.tokenize.census import Census, sum_censuses
from maskmill.transforms.tokenize.source_counts import SourceCounts, summed


class Dropped(NamedTuple):
    keys: UInt64s  # ascending
    identities: UInt64s  # of each key's document, as two pieces can have one key

    @classmethod
    def of(cls, choice: Choice) -> "Dropped":
        pieces = np.concatenate(choice[:3])
        order = pieces["key"].argsort()
        return cls(pieces["key"][order], pieces["identity_high"][order])

    def left_of(self, block: pa.RecordBatch) -> pa.RecordBatch:
        if not len(self.keys):
            return block
        places = self.keys.searchsorted(keys := column(block, "key")).clip(max=len(self.keys) - 1)
        is_dropped = (self.keys[places] == keys) & (self.identities[places] == column(block, "identity_high"))
        return block.filter(~is_dropped) if is_dropped.any() else block


def census_without(census: Census, choice: Choice, config: Config) -> Census:
    """Its counts of bytes stay as they are, as the text is gone by now."""
    changes = [
        _change(choice.copies, "dropped.in_validation", config),
        _change(choice.endings, "dropped.endings_in_validation", config),
        _change(choice.held_out, "dropped.common_in_validation", config),
    ]
    result = sum_censuses([census, *changes])
    result.tally.counts[COMMON_PASSAGES] = choice.common_passages
    if census.reserve:
        result.reserve = bytes(encode_block(Dropped.of(choice).left_of(decode_block(census.reserve))))
    return result


def _change(pieces: Pieces, reason: str, config: Config) -> Census:
    """Holds whole documents, or else their endings alone."""
    opens = pieces["offset"] == 0
    lengths = (
        np.add.reduceat(pieces["tokens"], np.flatnonzero(opens)) if opens.any() else np.zeros(0, np.int64)
    )
    powers = np.zeros(len(pieces), np.int64)
    powers[opens] = 2 ** (np.frexp(lengths)[1].astype(np.int64) - 1)
    taken = {
        "in.documents": opens,
        "in.tokens": pieces["tokens"],
        "in.sentences": pieces["sentences"],
        "in.unknown_tokens": pieces["unknown"],
        **{f"documents_by_tokens.{power}": powers == power for power in np.unique(powers[opens]).tolist()},
    }
    amounts: dict[str, Int64s] = {name: -pieces["copies"] * own for name, own in taken.items()}
    amounts[reason] = pieces["copies"] * (opens if opens.any() else 1)
    census, is_validation = (
        Census(Tally(Counter({n: int(own.sum()) for n, own in amounts.items()}))),
        pieces["key"] >= np.uint64(VALIDATION_BIT),
    )
    for split, belongs in (("train", ~is_validation), ("validation", is_validation)):
        census.tokens[split], census.pieces[split] = (
            int(amounts["in.tokens"][belongs].sum()),
            -int(pieces["copies"][belongs].sum()),
        )
    # So that no shard of an earlier run is kept, if it was made with other pieces.
    digests = pieces["key"].view(np.int64) * pieces["copies"]
    census.digest = int(digests.sum())
    if config.sources_by and len(pieces):
        groups = pieces["source"].astype(np.int64) * 2 + is_validation
        amounts |= {"pieces": -pieces["copies"], "digest": digests}
        census = dataclasses.replace(
            census, sources=SourceCounts(sums={n: summed(groups, own) for n, own in amounts.items()})
        )
    return census
