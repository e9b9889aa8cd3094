"""What must be known of the whole corpus before any shard is written. It is small, and sums in any order."""

import dataclasses
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally, sum_tallies
from maskmill.transforms.numeric.arrays import Int64s, UInt64s, count_within
from maskmill.transforms.runtime.options import check_same, own_options
from maskmill.transforms.tokenize.blocks import (
    VALIDATION_BIT,
    column,
    decode_block,
    differs_from_previous,
    encode_block,
    merge_blocks,
    with_copies,
)
from maskmill.transforms.tokenize.source_counts import SourceCounts, sum_source_counts

#: The reserve gives random Bs where one document fills a whole range, and shows how many documents there are.
RESERVE_DOCUMENTS = 32


@dataclasses.dataclass
class Census:
    tally: Tally = dataclasses.field(default_factory=Tally)
    #: By split, copies included.
    tokens: Counter[str] = dataclasses.field(default_factory=Counter)
    pieces: Counter[str] = dataclasses.field(default_factory=Counter)
    #: The sum of a hash of each piece: tells whether finished shards came from the same text.
    digest: int = 0
    #: For pairs, an encoded block: the openings of each split's documents with the lowest keys.
    reserve: bytes = b""
    sources: SourceCounts = dataclasses.field(default_factory=SourceCounts)
    #: What the text was tokenized with. A rerun does not load it, as its later options may differ.
    config: Config | None = None


def sum_censuses(censuses: Iterable[Census]) -> Census:
    parts = list(censuses)
    reserves = [decode_block(part.reserve) for part in parts if part.reserve]
    return Census(
        tally=sum_tallies(part.tally for part in parts),
        tokens=sum((part.tokens for part in parts), Counter()),
        pieces=sum((part.pieces for part in parts), Counter()),
        digest=sum(part.digest for part in parts) % 2**64,
        reserve=choose_reserve(reserves) if reserves else b"",
        sources=sum_source_counts(part.sources for part in parts),
        config=_common_config([part.config for part in parts if part.config]),
    )


def _common_config(configs: list[Config]) -> Config | None:
    for config in configs[1:]:
        check_same("Tokenize", configs[0], config, own_options("Tokenize", config))
    return configs[0] if configs else None


def choose_reserve(openings: list[pa.RecordBatch]) -> bytes:
    block = merge_blocks(openings)
    chosen = block.take(lowest_keys(column(block, "source"), column(block, "key")))
    return bytes(encode_block(with_copies(chosen, np.zeros(len(chosen), np.int64))))


def lowest_keys(sources: UInt64s, keys: UInt64s) -> Int64s:
    """Among sorted pieces, the places of the first few distinct keys of each source and split."""
    distinct = np.flatnonzero(differs_from_previous([sources, keys]))
    starts = np.flatnonzero(differs_from_previous([sources[distinct], keys[distinct] >= VALIDATION_BIT]))
    return distinct[count_within(np.diff(starts, append=len(distinct))) < RESERVE_DOCUMENTS]
