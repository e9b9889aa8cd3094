"""The kernel that masks tokens, against a slow, obvious version."""

import numpy as np
import pytest

from maskmill.schemas import Config
from maskmill.schemas.masking import MaskRule
from maskmill.transforms.mask.masker import Masker
from maskmill.transforms.mask.text import RowTokens
from maskmill.transforms.numeric.draws import HALF, below, draw, fraction
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer
from support.toy import write_tokenizer


def slow_mask(ids, key, rate, ordinary, mask_id):
    places = [place for place, token in enumerate(ids) if token in ordinary]
    budget, chosen = min(max(1, round(len(ids) * rate)), len(places)), set()
    for last in range(len(places) - budget, len(places)):
        token = below(draw(draw(key, 2), last), last + 1)
        chosen.add(last if token in chosen else token)
    for token in sorted(chosen):
        fate = draw(draw(key, 3), token)
        changed = mask_id if fraction(fate) < 0.8 else ordinary[below(fate << HALF, len(ordinary))]
        yield places[token], changed if fraction(fate) < 0.9 else ids[places[token]]


@pytest.mark.parametrize("rate", [0.15, 0.9])
def test_tokens_are_chosen_and_changed_as_the_slow_version_does(tmp_path, rate):
    config = Config(tokenizer=write_tokenizer(tmp_path), dupe_factor=2, masked_lm_prob=rate)
    vocabulary, rng = load_tokenizer(config).vocabulary, np.random.default_rng(0)
    special = vocabulary.special_ids
    ordinary = [token for token in range(vocabulary.size) if token not in special.all]
    texts = [[special.cls, *rng.choice(ordinary, n), special.sep] for n in (1, 7, 63, 64, 65, 128, 510)]
    lengths, keys = np.array(list(map(len, texts))), rng.integers(2**64, size=len(texts), dtype=np.uint64)
    rows = RowTokens(
        np.concatenate(texts).astype(np.uint16), lengths.cumsum() - lengths, np.ones_like(lengths), lengths
    )

    masks = Masker(MaskRule.of(config), special, (), vocabulary.word_flags, {}).mask(rows, keys, 2)

    with np.errstate(over="ignore"):
        expected = [
            prediction
            for ids, key in zip(texts, keys, strict=True)
            for number in range(2)
            for prediction in slow_mask(ids, draw(key, number), rate, ordinary, special.mask)
        ]
    assert list(zip(masks.positions, masks.replacements, strict=True)) == expected
