"""Chooses the shuffle's keys so that Flink, which hashes each key to a slot, gives all slots equal work."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Sequence

from maskmill.transforms.numeric.dealing import deal

_INT = 2**32 - 1


@dataclasses.dataclass(frozen=True)
class Slots:
    count: int  # that the job uses
    tasks: int  # of each stage, which is the job's parallelism; they take turns in the slots

    def keys_for(self, costs: Sequence[int]) -> list[int]:
        """Distinct keys that share the costs evenly among the tasks. A runner with another hash goes by chance."""
        unused, candidates, keys = defaultdict[int, list[int]](list), itertools.count(), [0] * len(costs)
        for task, hand in enumerate(deal(costs, self.tasks)):
            for place in hand:
                while not unused[task]:
                    key = next(candidates)
                    unused[flink_hash(key) % self.tasks].append(key)
                keys[place] = unused[task].pop()
        return keys

    def busiest(self, costs: Sequence[int]) -> float:
        """The busiest slot's work, over the mean."""
        return max(_loads(_loads(costs, self.tasks), self.count)) * self.count / sum(costs)


def _loads(costs: Sequence[int], count: int) -> list[int]:
    return [sum(costs[place] for place in hand) for hand in deal(costs, count)]


def flink_hash(key: int) -> int:
    """As Flink 1.x's batch API: MurmurHash3 of Java's hash of the key's bytes, which Beam encodes as a varint."""
    code = 1
    while key >= 128:
        code, key = 31 * code + key % 128 - 128, key // 128  # Java's bytes are signed
    code = _rotated((31 * code + key) * 0xCC9E2D51, 15)
    code = (_rotated(code * 0x1B873593, 13) * 5 + 0xE6546B64) & _INT ^ 4
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        code = (code ^ code >> shift) * factor & _INT
    return min(code, 2**32 - code) % 2**31  # the size of the signed number


def _rotated(code: int, bits: int) -> int:
    return (code << bits) & _INT | (code & _INT) >> (32 - bits)
