import itertools
from collections import Counter

import numpy as np
import pytest

from maskmill.pipeline import train_tokenizer
from maskmill.pipeline.new_tokenizer.merges import learn_merges
from maskmill.schemas import MaskmillError
from maskmill.transforms.numeric.arrays import bounds_of, lengths_of
from maskmill.transforms.tokenize.encoding.joined import IdLists
from maskmill.transforms.tokenize.encoding.library import is_version_0


@pytest.mark.skipif(not is_version_0(), reason="tokenizers 1.x has no trainers")
def test_each_merge_joins_a_most_frequent_pair_of_tokens_that_may_merge():
    draw = np.random.default_rng(0)
    words = [draw.permutation(8)[: draw.integers(1, 7)].tolist() for _ in range(200)]
    counts = draw.integers(1, 3000, len(words))
    joined = IdLists(np.concatenate(words), bounds_of(lengths_of(words)))
    merges = learn_merges(joined, counts, np.arange(10) != 3, 30)
    assert {new for _, _, new in merges} == set(range(10, 40))
    for left, right, new in merges:
        pairs = Counter()
        for word, count in zip(words, counts.tolist(), strict=True):
            pairs.update({pair: count for pair in itertools.pairwise(word) if 3 not in pair})
        assert pairs[left, right] == max(pairs.values())
        for word in (word for word in words if (left, right) in itertools.pairwise(word)):
            word[word.index(left) : word.index(left) + 2] = [new]


@pytest.mark.skipif(is_version_0(), reason="0.x has trainers")
def test_without_trainers_the_install_command_is_named_before_any_reading(tmp_path):
    with pytest.raises(MaskmillError, match="run pip install 'tokenizers<1'"):
        train_tokenizer("no-such-input", tmp_path / "new", like="unused")
