"""Divides the keys into shards. Equal ranges of a hash hold equal, random samples of the corpus."""

import dataclasses
from collections.abc import Sequence

from maskmill.schemas.config import Config, dupes_of, makes_pairs
from maskmill.schemas.errors import DataError
from maskmill.schemas.manifest import SPLITS
from maskmill.transforms.tokenize.blocks import SPLIT_KEYS, column, decode_block, key_range
from maskmill.transforms.tokenize.census import RESERVE_DOCUMENTS, Census

#: About the most that is packed or paired at once. A heavier shard is made from several ranges.
RANGE_TOKENS = 22_000_000
#: What a piece's bookkeeping weighs, in tokens. It rules where documents are tiny.
TOKENS_PER_PIECE = 32
# Random Bs and special tokens make pairs this much larger than their text, per dupe (in tenths).
_PAIR_GROWTH = 14
# A random B comes from a range of keys with about this many documents, or tokens if they are long.
_POOL_DOCUMENTS, _POOL_TOKENS = 128, 4_000_000


@dataclasses.dataclass(frozen=True)
class ShardPlan:
    split: str
    number: int
    low: int  # its first key
    high: int  # its last key
    tokens: int  # of text, as expected
    pieces: int = 0
    #: For pairs, if the shard has too few documents: the wider range of keys that its random Bs come from.
    pool: tuple[int, int] | None = None
    source: int = 0

    @property
    def weight(self) -> int:
        return self.tokens + TOKENS_PER_PIECE * self.pieces

    def ranges(self) -> list[tuple[int, int]]:
        """The ranges of full keys that it is made from, one after the other."""
        low, high = (self.source * 2**64 + key for key in self.pool or (self.low, self.high))
        return _divide(low, high, 1 if self.pool else max(1, -(-self.weight // RANGE_TOKENS)))


def stored_tokens(text_tokens: int, config: Config, split: str) -> int:
    """About how many tokens the shards will store for so much text."""
    return text_tokens * dupes_of(config, split) * _PAIR_GROWTH // 10 if makes_pairs(config) else text_tokens


def plan_shards(census: Census, config: Config, source: int = 0) -> list[ShardPlan]:
    """The shards in order of key. `DataError` if this corpus can't give what the config asks for."""
    check_census(census, config)
    plans = []
    for split in SPLITS:
        if tokens := census.tokens[split]:
            count = -(-stored_tokens(tokens, config, split) // config.shard_tokens)
            count = config.num_shards if config.num_shards and split == "train" else count
            ranges = _divide(*SPLIT_KEYS[split], count)
            share = (tokens // count, census.pieces[split] // count)
            pools = _pools(census, split, count) if makes_pairs(config) else [None] * count
            plans += [ShardPlan(split, n, *keys, *share, pools[n], source) for n, keys in enumerate(ranges)]
    return plans


def _pools(census: Census, split: str, shards: int) -> Sequence[tuple[int, int] | None]:
    """Neighbouring shards share a pool, and the pools don't overlap, so all text is equally likely as a B."""
    low, high = SPLIT_KEYS[split]
    # Keys are uniform, so the lowest few tell about how many distinct documents there are.
    lowest = column(key_range(decode_block(census.reserve), low, high), "key").tolist()
    is_all = len(lowest) < RESERVE_DOCUMENTS
    documents = len(lowest) if is_all else (high - low) * (len(lowest) - 1) // (lowest[-1] - low + 1)
    count = max(1, documents // _POOL_DOCUMENTS, census.tokens[split] // _POOL_TOKENS)
    if count >= shards:
        return [None] * shards
    ranges = _divide(low, high, shards)
    members = _divide(0, shards - 1, count)
    return [(ranges[first][0], ranges[last][1]) for first, last in members for _ in range(first, last + 1)]


def _divide(low: int, high: int, count: int) -> list[tuple[int, int]]:
    width = high + 1 - low
    return [(low + width * i // count, low + width * (i + 1) // count - 1) for i in range(count)]


def check_census(census: Census, config: Config) -> None:
    if not census.tokens.total():
        dropped = [
            f"{count:,} {name.removeprefix('dropped.').replace('_', ' ')}"
            for name, count in sorted(census.tally.counts.items())
            if name.startswith("dropped.") and count
        ]
        found = f" ({', '.join(dropped)})" if dropped else ""
        raise DataError(
            f"the corpus is empty: it has no text to tokenize{found}; check the input and --text-field"
        )
    if not census.tokens["train"]:
        remedy = (
            "lower --validation-fraction" if config.validation_fraction else "give another --validation-input"
        )
        raise DataError(f"every document fell to validation; {remedy} or add documents")
    if not makes_pairs(config):
        return
    reserve = decode_block(census.reserve)
    for split in SPLITS:
        if census.tokens[split] and len(key_range(reserve, *SPLIT_KEYS[split])) == 1:
            is_drawn = split == "validation" and config.validation_fraction
            remedy = "change --validation-fraction" if is_drawn else "check --documents"
            raise DataError(
                f"--objective {config.objective} draws a random sentence B from another document, but the {split} "
                f"split has only one distinct document; {remedy}, add documents, or use --objective mlm"
            )
