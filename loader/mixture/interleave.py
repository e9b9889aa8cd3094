"""Interleaves sources by weight, so that any stretch of examples is within 4 of each source's share.

The sources are the leaves of a Huffman tree. A node whose left side has the share p of its weight sends
floor(n * p + r) of its first n examples left, for a seeded offset r. So an example finds its source, and its
number within that source, in a few steps and with no table. Each node on the way is off by less than one
example, and the weights grow upward at least like Fibonacci's numbers, whose reciprocals add up to 3.36.

Any change to what this file computes needs a new `ORDER_VERSION`.
"""

import heapq
from collections.abc import Sequence

import numpy as np

from maskmill.loader.order.shuffling import draws
from maskmill.loader.reading.row_views import Integers

#: p and r are fixed-point numbers of 48 bits, multiplied in two halves to stay within int64.
_HALF = 24
_ONE = 2 ** (2 * _HALF)
MOST_EXAMPLES = 2**36


class Interleaving:
    def __init__(self, weights: Sequence[float], key: np.uint64) -> None:
        self._leaves = leaves = len(weights)
        # A leaf is its own left child and sends everything left, so examples that arrive early just stay.
        children, shares = [(leaf, leaf) for leaf in range(leaves)], [_ONE] * leaves
        heap = sorted((weight, leaf) for leaf, weight in enumerate(weights))
        while len(heap) > 1:
            (light, left), (heavy, right) = heapq.heappop(heap), heapq.heappop(heap)
            heapq.heappush(heap, (light + heavy, len(children)))
            children.append((left, right))
            shares.append(round(light / (light + heavy) * _ONE))
        self._children, self._shares = np.array(children), np.array(shares)
        # r keeps clear of 0 and 1, so that where n * p is a whole number, rounding p doesn't change it.
        margin = _ONE // 64
        self._offsets = (draws(key, np.arange(len(shares))) % (_ONE - 2 * margin)).astype(np.int64) + margin

    def find(self, examples: Integers) -> tuple[Integers, Integers]:
        """Each example's source, and how many earlier examples came from that source."""
        nodes, numbers = np.full_like(examples, len(self._shares) - 1), examples
        while nodes.max() >= self._leaves:
            shares = self._shares.take(nodes)
            low = numbers * (shares & 2**_HALF - 1) + self._offsets.take(nodes)
            high = numbers * (shares >> _HALF) + (low >> _HALF)
            sent_left, fraction = high >> _HALF, (high & 2**_HALF - 1) << _HALF | low & 2**_HALF - 1
            goes_right = fraction + shares < _ONE
            numbers = np.where(goes_right, numbers - sent_left, sent_left)
            nodes = self._children.take(2 * nodes + goes_right)
        return nodes, numbers

    def counts(self, examples: int) -> list[int]:
        """How many of the first `examples` come from each source."""
        counts = [0] * (len(self._shares) - 1) + [examples]
        for node in reversed(range(self._leaves, len(counts))):
            left, right = self._children[node]
            counts[left] = (counts[node] * int(self._shares[node]) + int(self._offsets[node])) // _ONE
            counts[right] = counts[node] - counts[left]
        return counts[: self._leaves]
