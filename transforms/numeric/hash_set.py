"""A set of 64-bit hashes for looking up a great many others, of which few are in it."""

from typing import Any, NamedTuple

import numpy as np

from maskmill.transforms.numeric.arrays import Int64s, UInt64s
from maskmill.transforms.numeric.compiled import helper, lean_kernel
from maskmill.transforms.numeric.draws import HALF, ONE

#: Of the polynomial that hashes a run of items.
BASE = np.uint64(0x9E3779B97F4A7C15)


class HashSet(NamedTuple):
    """It takes 10 bytes a hash. Its Bloom filter rules out 99% of other hashes with one look at memory each."""

    hashes: UInt64s  # ascending, each once
    bloom: UInt64s

    @classmethod
    def of(cls, hashes: UInt64s) -> "HashSet":
        """`hashes` must be ascending."""
        distinct = hashes[np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)]]
        _add(bloom := np.zeros(len(distinct) // 4 + 1, np.uint64), distinct)
        return cls(distinct, bloom)

    def find(self, wanted: UInt64s) -> tuple[Int64s, Int64s]:
        """The places in `wanted` of those that are in the set, in any order, and their places in the set."""
        places = np.empty(len(wanted), np.int64)
        places = places[: _find_candidates(self.bloom, wanted, places)]
        places = places[wanted[places].argsort()]  # the search then stays in the cache
        numbers = self.hashes.searchsorted(wanted[places]).clip(max=len(self.hashes) - 1)
        is_known = self.hashes[numbers] == wanted[places]
        return places[is_known], numbers[is_known]


@helper
def mixed(polynomial: Any) -> Any:
    """A polynomial's low bits depend only on the low bits of its items."""
    product = polynomial * BASE
    return product ^ (product >> HALF)


@helper
def may_hold(bloom: UInt64s, hashed: np.uint64) -> bool:
    word, bits = _place(bloom, hashed)
    return bool(bloom[word] & bits == bits)


@helper
def _place(bloom: UInt64s, hashed: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Which word of the filter a hash belongs to, and its three bits there."""
    low_bits, six = np.uint64(63), np.uint64(6)
    bits = (
        ONE << (hashed & low_bits)
        | ONE << (hashed >> six & low_bits)
        | ONE << (hashed >> six >> six & low_bits)
    )
    return (hashed >> HALF) * np.uint64(len(bloom)) >> HALF, bits


@lean_kernel
def _add(bloom: UInt64s, hashes: UInt64s) -> None:
    for hashed in hashes:
        word, bits = _place(bloom, hashed)
        bloom[word] |= bits


@lean_kernel
def _find_candidates(bloom: UInt64s, hashes: UInt64s, places: Int64s) -> int:
    count = 0
    for i in range(len(hashes)):
        places[count] = i
        count += may_hold(bloom, hashes[i])
    return count
