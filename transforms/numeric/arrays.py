"""Names for the arrays that the steps pass to each other, and the arithmetic of ragged ones."""

from collections.abc import Sequence, Sized
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bools: TypeAlias = NDArray[np.bool_]
Bytes: TypeAlias = NDArray[np.uint8]
Floats: TypeAlias = NDArray[np.float64]
Int32s: TypeAlias = NDArray[np.int32]
Int64s: TypeAlias = NDArray[np.int64]
UInt32s: TypeAlias = NDArray[np.uint32]
UInt64s: TypeAlias = NDArray[np.uint64]
#: Token ids as they are stored: uint16 or uint32.
Tokens: TypeAlias = NDArray[Any]


def lengths_of(items: Sequence[Sized]) -> Int64s:
    return np.fromiter(map(len, items), np.int64, len(items))


def bounds_of(lengths: NDArray[Any]) -> Int64s:
    """Where each item starts, and where the last ends: [2, 3, 1] -> [0, 2, 5, 6]."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=bounds[1:])
    return bounds


def count_within(lengths: Int64s) -> Int64s:
    """Numbers the elements of each item from 0: [2, 3, 1] -> [0, 1, 0, 1, 2, 0]."""
    bounds = bounds_of(lengths)
    return np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths)


def sum_within(values: NDArray[Any], lengths: NDArray[Any]) -> Int64s:
    """Sums each item's elements: values [1, 2, 3, 4] with lengths [3, 0, 1] -> [6, 0, 4]."""
    return np.diff(bounds_of(values)[bounds_of(lengths)])
