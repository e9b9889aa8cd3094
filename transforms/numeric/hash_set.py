"""A set of 64-bit hashes for looking up a great many others, of which few are in it."""

from typing import Any, NamedTuple

import numpy as np

from maskmill.transforms.numeric.arrays import Int64s, UInt32s, UInt64s
from maskmill.transforms.numeric.compiled import helper, lean_kernel, signed
from maskmill.transforms.numeric.draws import HALF, ONE, below

#: Of the polynomial that hashes a run of items.
BASE = np.uint64(0x9E3779B97F4A7C15)


class HashSet(NamedTuple):
    """It takes 16 bytes a hash. Its Bloom filter rules out 99% of other hashes with one look at memory each."""

    hashes: UInt64s  # each once, in the order in which they first came
    slots: UInt32s  # a hash table of their places, plus 1
    bloom: UInt64s

    @classmethod
    def of(cls, hashes: UInt64s) -> "HashSet":
        slots, bloom = (
            np.zeros(len(hashes) * 3 // 2 + 1, np.uint32),
            np.zeros(len(hashes) // 4 + 1, np.uint64),
        )
        known = cls(np.empty_like(hashes), slots, bloom)
        return known._replace(hashes=known.hashes[: _add(known, hashes)])

    def find(self, wanted: UInt64s) -> tuple[Int64s, UInt32s]:
        """The places in `wanted` of those that are in the set, and their places in the set."""
        places, numbers = np.empty(len(wanted), np.int64), np.empty(len(wanted), np.uint32)
        count = _find(self, wanted, places, numbers)
        return places[:count], numbers[:count]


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


@helper
def _slot_of(known: HashSet, hashed: np.uint64) -> int:
    """Where the hash is, or else the free slot for it."""
    slot = below(hashed, len(known.slots))
    while known.slots[slot] and known.hashes[signed(known.slots[slot]) - 1] != hashed:
        slot = slot + 1 if slot + 1 < len(known.slots) else 0
    return signed(slot)


@lean_kernel
def _add(known: HashSet, hashes: UInt64s) -> int:
    count = 0
    for hashed in hashes:
        slot = _slot_of(known, hashed)
        if not known.slots[slot]:
            word, bits = _place(known.bloom, hashed)
            known.bloom[word] |= bits
            known.hashes[count], known.slots[slot] = hashed, count + 1
            count += 1
    return count


@lean_kernel
def _find(known: HashSet, wanted: UInt64s, places: Int64s, numbers: UInt32s) -> int:
    """In a copied text, each hash follows the last one in the set too, so that place is tried first."""
    count = following = 0
    for place in range(len(wanted)):
        number = following
        if number == len(known.hashes) or known.hashes[number] != wanted[place]:
            if not may_hold(known.bloom, wanted[place]):
                continue
            number = signed(known.slots[_slot_of(known, wanted[place])]) - 1
        if number >= 0:
            places[count], numbers[count] = place, number
            count, following = count + 1, number + 1
    return count
