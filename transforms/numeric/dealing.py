"""Shares out work of unequal sizes evenly."""

import heapq
from collections.abc import Sequence


def deal(costs: Sequence[int], count: int) -> list[list[int]]:
    """The places in `costs` that each of `count` takers gets. The largest go first, each to the one with the least.

    deal([3, 5, 4], 2) == [[1], [2, 0]]
    """
    hands: list[list[int]] = [[] for _ in range(count)]
    loads = [(0, taker) for taker in range(count)]
    for place in sorted(range(len(costs)), key=lambda place: -costs[place]):
        load, taker = loads[0]
        hands[taker].append(place)
        heapq.heapreplace(loads, (load + costs[place], taker))
    return hands
