import itertools
import random

import numpy as np
import pytest

from support.joined import apart, id_lists


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_lists_are_replaced_and_joined(dtype):
    rng = random.Random(0)
    old, new = ([rng.choices(range(60_000), k=rng.randint(0, 9)) for _ in range(n)] for n in (200, 10))
    numbers = {place: rng.randrange(10) for place in sorted({0, 199, *rng.sample(range(200), 60)})}
    firsts = sorted([0, 200, *rng.choices(range(200), k=50)])
    result = id_lists(old, dtype).replaced(
        np.array(list(numbers)),
        id_lists(new, dtype),
        np.array(list(numbers.values())),
        np.array(firsts, np.uint32),
    )
    lists = [new[numbers[place]] if place in numbers else ids for place, ids in enumerate(old)]
    assert apart(*result) == [
        [*itertools.chain(*lists[first:end])] for first, end in itertools.pairwise(firsts)
    ]
