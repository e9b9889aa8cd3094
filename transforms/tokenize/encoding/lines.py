"""Splits texts into their lines without a Python object for each."""

import numpy as np

from maskmill.transforms.numeric.arrays import Bools, Bytes, Int64s, UInt32s
from maskmill.transforms.numeric.compiled import lean_kernel, signed
from maskmill.transforms.tokenize.encoding.joined import PADDING, JoinedTexts

_IS_SPACE = np.array([bytes([byte]).isspace() for byte in range(256)])


def stripped_lines(texts: JoinedTexts, *, adds_space: bool) -> tuple[JoinedTexts, Int64s]:
    """The lines that aren't blank, stripped and then with one space in front if asked, and each text's count."""
    most = texts.size + len(texts.bounds)  # an added space takes the place of a line end, or of a text's end
    utf8, bounds = np.empty(most + PADDING, np.uint8), np.empty(most, np.uint32)
    counts = np.zeros(len(texts.bounds) - 1, np.int64)
    _copy_lines(texts.utf8, texts.bounds, _IS_SPACE, adds_space, utf8, bounds, counts)
    utf8.flags.writeable = False
    return JoinedTexts(utf8, bounds[: counts.sum() + 1]), counts


@lean_kernel
def _copy_lines(
    utf8: Bytes,
    bounds: UInt32s,
    is_space: Bools,
    adds_space: bool,
    lines: Bytes,
    line_bounds: UInt32s,
    counts: Int64s,
) -> None:
    line_bounds[0] = filled = count = 0
    for text in range(len(counts)):
        at, end = signed(bounds[text]), signed(bounds[text + 1])
        while at < end:
            if is_space[utf8[at]]:
                at += 1
                continue
            lines[filled] = 0x20
            filled += adds_space
            while at < end and utf8[np.uint64(at)] != 0x0A:
                lines[np.uint64(filled)] = utf8[np.uint64(at)]
                at, filled = at + 1, filled + 1
            while is_space[lines[filled - 1]]:
                filled -= 1
            count += 1
            line_bounds[count] = filled
            counts[text] += 1
