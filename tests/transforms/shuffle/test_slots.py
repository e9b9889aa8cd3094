import heapq
import random

import pytest

from maskmill.transforms.shuffle.slots import Slots, flink_hash
from maskmill.transforms.shuffle.transform import group_shards


def busiest(sizes, slots, *, turns=1, chooses_keys=True):
    """Simulates Flink: keys hash to tasks, and each task in its order gets the first slot that is free."""
    spans, keys = group_shards(sizes, 0, Slots(slots, slots * turns) if chooses_keys else None)
    assert len(set(keys)) == len(spans)
    assert sorted(number for span in spans for number in range(*span)) == list(range(len(sizes)))
    tasks, loads = [0] * slots * turns, [0] * slots
    for (start, stop), key in zip(spans, keys, strict=True):
        tasks[flink_hash(key) % len(tasks)] += sum(sizes[start:stop])
    for task in tasks:
        heapq.heapreplace(loads, loads[0] + task)
    return max(loads) * slots / sum(sizes)


def test_the_hash_is_flinks():
    """From MathUtils.murmurHash(Arrays.hashCode(bytes)) in Flink 1.20.3, with Beam's VarLongCoder."""
    known = {
        0: 1168509563,
        1: 606617892,
        127: 1836791409,
        128: 1983473690,
        300: 1214017269,
        16384: 1746871223,
        1000000: 776016029,
    }
    assert {key: flink_hash(key) for key in known} == known


@pytest.mark.parametrize("slots", [64, 512])
@pytest.mark.parametrize("shards_a_slot", [1, 2, 3.4, 4.01, 5.5, 8.01, 26.4, 33])
def test_the_busiest_slot_has_under_1_3_times_the_mean(slots, shards_a_slot):
    assert busiest([16_000_000] * round(slots * shards_a_slot) + [800_000], slots) < 1.3


@pytest.mark.parametrize(("slots", "turns"), [(64, 59), (512, 8)])
def test_a_terabyte_whose_tasks_take_turns_is_even(slots, turns):
    assert busiest([16_000_000] * 13_500, slots, turns=turns) < 1.1


def test_keys_in_order_would_give_the_busiest_slot_several_times_the_mean():
    assert busiest([16_000_000] * 64, 64, chooses_keys=False) >= 3


def test_the_unequal_shards_of_many_sources_are_even_too():
    draw = random.Random(0)
    assert busiest([min(16_000_000, int(draw.paretovariate(0.5) * 10**5)) for _ in range(2000)], 64) < 1.3


def test_too_few_shards_show_in_the_ratio():
    assert (Slots(64, 64).busiest([5] * 16), Slots(64, 128).busiest([5] * 128)) == (4, 1)
