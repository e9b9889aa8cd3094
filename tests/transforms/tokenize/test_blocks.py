import random
from collections import Counter

import pytest

from maskmill.transforms.tokenize.blocks import SCHEMA, make_block, merge_blocks


@pytest.mark.parametrize("identities_per_key", [1, 3])
def test_merging_sums_equal_pieces_and_keeps_apart_those_that_only_share_a_key(identities_per_key):
    rng = random.Random(0)
    pieces = [(rng.randrange(20), rng.randrange(identities_per_key)) for _ in range(200)]
    blocks = []
    for key, identity in pieces:
        own = {
            "key": key,
            "identity_low": identity,
            "copies": 1,
            "sentence_lengths": b"",
            "tokens": bytes([key, identity]),
        }
        blocks.append(make_block({name: [own.get(name, 0)] for name in SCHEMA.names}))
    merged = merge_blocks([merge_blocks(blocks[:70]), *blocks[70:]]).to_pylist()
    assert [(tuple(piece["tokens"]), piece["copies"]) for piece in merged] == sorted(Counter(pieces).items())
