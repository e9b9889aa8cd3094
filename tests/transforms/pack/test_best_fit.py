import random

import numpy as np
import pytest

from maskmill.transforms.numeric.draws import draw
from maskmill.transforms.pack.best_fit import arrange_rows, best_fit


@pytest.mark.parametrize("seed", range(20))
def test_best_fit_takes_the_fullest_row_with_room(seed):
    rng = random.Random(seed)
    row_length = rng.choice([8, 63, 64, 65, 512])
    lengths = [rng.randint(1, row_length) for _ in range(200)]
    rooms = []
    for length, row in zip(lengths, best_fit(np.array(lengths), row_length).tolist(), strict=True):
        fitting = [room for room in rooms if room >= length]
        if not fitting:
            assert row == len(rooms)
            rooms.append(row_length)
        assert rooms[row] == min(fitting, default=row_length)
        rooms[row] -= length


def test_rows_hold_each_sequence_once_in_no_order_of_length():
    lengths = np.random.default_rng(0).integers(3, 65, 5000)
    order, counts = arrange_rows(lengths, draw(np.uint64(1), np.arange(5000)), 64, pack=True)
    assert sorted(order) == list(range(5000))
    rows = np.split(lengths[order], np.cumsum(counts)[:-1])
    assert max(map(sum, rows)) <= 64
    assert abs(np.corrcoef(np.arange(len(rows)), [row.max() for row in rows])[0, 1]) < 0.08
    assert 0.45 < np.mean([row[0] > row[1] for row in rows if len(row) == 2 and row[0] != row[1]]) < 0.55


def test_sequences_with_equal_keys_keep_their_order():
    keys = np.random.default_rng(0).integers(9, size=500, dtype=np.uint64)
    order, _ = arrange_rows(np.full(500, 5), keys, 64, pack=False)
    assert order.tolist() == sorted(range(500), key=keys.__getitem__)
