import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from maskmill.loader.mixture.interleave import MOST_EXAMPLES, Interleaving


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    weights=st.lists(st.floats(1e-6, 1) | st.sampled_from([1, 2, 3, 5, 8, 13]), min_size=1, max_size=14),
    start=st.sampled_from([0, 12345, MOST_EXAMPLES - 3000]),
)
def test_any_stretch_is_within_4_rows_of_each_share(weights, start):
    interleaving = Interleaving(weights, np.uint64(start))
    sources, numbers = interleaving.find(np.arange(start, start + 3000))
    before, after = interleaving.counts(start), interleaving.counts(start + 3000)
    for source, share in enumerate(np.array(weights) / sum(weights)):
        assert numbers[sources == source].tolist() == list(range(before[source], after[source]))
        excess = before[source] + np.cumsum(sources == source) - share * np.arange(start + 1, start + 3001)
        assert np.ptp([0, *excess]) < 4


def test_a_weight_of_one_in_a_million_is_neither_lost_nor_rounded():
    counts = Interleaving([1, 499_999, 500_000], np.uint64(0)).counts(10**10)
    assert counts == [10_000, 4_999_990_000, 5_000_000_000]
