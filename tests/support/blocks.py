"""Blocks of made-up pieces, for the shuffle."""

import random

from maskmill.transforms.tokenize.blocks import SCHEMA, make_block, merge_blocks


def block_of(full_keys, draw):
    count = len(full_keys)
    columns = {name: [1] * count for name in SCHEMA.names} | {"sentence_lengths": [b""] * count}
    columns["source"], columns["key"] = zip(*(divmod(key, 2**64) for key in full_keys), strict=True)
    columns["identity_low"] = [draw.getrandbits(64) for _ in full_keys]
    columns["tokens"] = [b"%20d" % identity for identity in columns["identity_low"]]
    return merge_blocks([make_block(columns)])


def random_blocks(count, pieces):
    """All of their pieces are for training."""
    draw = random.Random(0)
    return [block_of([draw.getrandbits(63) for _ in range(pieces)], draw) for _ in range(count)]
