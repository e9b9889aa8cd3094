"""Puts sequences into rows, and the rows in random order."""

import numpy as np

from maskmill.transforms.numeric.arrays import Int64s, UInt64s
from maskmill.transforms.numeric.compiled import lean_kernel
from maskmill.transforms.numeric.draws import draw


def arrange_rows(lengths: Int64s, keys: UInt64s, row_length: int, *, pack: bool) -> tuple[Int64s, Int64s]:
    """The sequences in their final order, and how many of them each row takes. `keys` are their random draws."""
    shuffled = _order(keys)
    if not pack:
        return shuffled, np.ones(len(lengths), np.int64)
    longest_first = np.argsort((row_length - lengths[shuffled]).astype(np.uint16), kind="stable")
    row_of = np.empty(len(lengths), np.int64)  # in shuffled order
    row_of[longest_first] = best_fit(lengths[shuffled][longest_first], row_length)
    counts = np.bincount(row_of)
    row_order = _order(draw(keys[shuffled[:1]], np.arange(len(counts))))
    places = np.argsort(row_order)[row_of]
    return shuffled[np.argsort(places * len(places) + np.arange(len(places)))], counts[row_order]


def _order(keys: UInt64s) -> Int64s:
    """A stable sort. The other kind is several times faster, and the same unless keys are equal."""
    ascending = keys[order := np.argsort(keys)]
    return np.argsort(keys, kind="stable") if (ascending[1:] == ascending[:-1]).any() else order


def best_fit(lengths: Int64s, row_length: int) -> Int64s:
    """The row of each sequence: the fullest one that has room for it, or a new one."""
    # The rows with the same room left form a stack. `in_group` lets the search skip 64 empty stacks at once.
    top = np.full(row_length + 1, -1, np.int64)
    in_group = np.zeros(row_length // 64 + 1, np.int64)
    beneath, row_of = np.empty((2, len(lengths)), np.int64)
    _best_fit(lengths, row_length, top, in_group, beneath, row_of)
    return np.asarray(row_of)


@lean_kernel
def _best_fit(
    lengths: Int64s, row_length: int, top: Int64s, in_group: Int64s, beneath: Int64s, row_of: Int64s
) -> None:
    rows = 0
    for sequence in range(len(lengths)):
        room = lengths[sequence]
        while room < row_length and top[room] < 0:
            room = room + 1 if in_group[room >> 6] else (room | 63) + 1
        if room < row_length:
            row = top[room]
            top[room] = beneath[row]
            in_group[room >> 6] -= 1
        else:
            row, room = rows, row_length
            rows += 1
        row_of[sequence] = row
        room -= lengths[sequence]
        beneath[row], top[room] = top[room], row
        in_group[room >> 6] += 1
