import numpy as np
import pytest

from maskmill.pipeline.new_tokenizer.words import thinned


def test_thinning_fits_the_room_and_keeps_frequent_counts_and_the_sum_of_rare_ones():
    counts, sizes = np.repeat([1000.0, 2, 1], [10, 20_000, 80_000]), np.full(100_010, 10)
    kept = thinned(sizes, counts, 200_000, seed=0)
    assert 150_000 < sizes @ (kept > 0) < 205_000
    assert kept[:10].tolist() == [1000] * 10
    assert [kept[10:20_010].sum(), kept[20_010:].sum()] == pytest.approx([40_000, 80_000], rel=0.03)
    assert thinned(sizes, counts, 10**7, seed=0).tolist() == counts.tolist()
