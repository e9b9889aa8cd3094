"""What must be known of the whole corpus before any shard is written. It is small, and sums in any order."""

import dataclasses
from collections import Counter
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally, sum_tallies
from maskmill.transforms.runtime.options import check_same, own_options
from maskmill.transforms.tokenize.blocks import (
    SPLIT_KEYS,
    column,
    decode_block,
    differs_from_previous,
    encode_block,
    key_range,
    merge_blocks,
    with_copies,
)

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
        config=_common_config([part.config for part in parts if part.config]),
    )


def _common_config(configs: list[Config]) -> Config | None:
    for config in configs[1:]:
        check_same("Tokenize", configs[0], config, own_options("Tokenize", config))
    return configs[0] if configs else None


def choose_reserve(openings: list[pa.RecordBatch]) -> bytes:
    block = merge_blocks(openings)
    block = block.filter(differs_from_previous([column(block, "key")]))
    splits = [key_range(block, *keys) for keys in SPLIT_KEYS.values()]
    chosen = pa.concat_batches([split.slice(0, RESERVE_DOCUMENTS) for split in splits])
    return bytes(encode_block(with_copies(chosen, np.zeros(len(chosen), np.int64))))
