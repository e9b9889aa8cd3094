"""JSON strings to UTF-8. msgspec can only give a `str`, and going there and back takes longer than all of reading."""

import itertools

import numpy as np
from msgspec import Raw

from maskmill.transforms.numeric.arrays import Bytes, Int64s
from maskmill.transforms.numeric.compiled import (
    bytes_between,
    copy_bytes,
    helper,
    lean_kernel,
    lowest_bit,
    signed,
)

_STEP = 64  # the bytes that the kernel looks at and copies at once, also past a string's end
_QUOTE, _BACKSLASH, _U = np.frombuffer(b'"\\u', np.uint8)
_ESCAPED = np.frombuffer(bytes.maketrans(b"bfnrt", b"\b\f\n\r\t"), np.uint8)


def unescaped(values: list[Raw]) -> list[bytes] | None:
    """The texts of some values that the parser has accepted, or None unless all are strings of whole characters."""
    data = np.frombuffer(b"".join([*values, bytes(_STEP)]), np.uint8)
    out, bounds = np.empty(len(data), np.uint8), np.zeros(len(values) + 1, np.int64)
    if not _unescape(data, out, bounds):
        return None
    texts = out.tobytes()
    return [texts[start:end] for start, end in itertools.pairwise(bounds.tolist())]


@lean_kernel
def _unescape(data: Bytes, out: Bytes, bounds: Int64s) -> bool:
    at = size = 0
    for index in range(1, len(bounds)):
        if data[at] != _QUOTE:
            return False
        at += 1
        while data[at] != _QUOTE:
            if data[at] != _BACKSLASH:
                marks = bytes_between(data, at, _QUOTE, _QUOTE) | bytes_between(
                    data, at, _BACKSLASH, _BACKSLASH
                )
                copy_bytes(out, size, data, at, _STEP)
                plain = lowest_bit(marks) if marks else _STEP
                at, size = at + plain, size + plain
            elif data[at + 1] != _U:
                out[size] = _ESCAPED[data[at + 1]]
                at, size = at + 2, size + 1
            else:
                code, at = _code_unit(data, at), at + 6
                if 0xD800 <= code < 0xE000:
                    low, is_escape = _code_unit(data, at), data[at] == _BACKSLASH and data[at + 1] == _U
                    if not (is_escape and code < 0xDC00 <= low < 0xE000):
                        return False
                    code, at = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF), at + 6
                size = _put_utf8(code, out, size)
        at, bounds[index] = at + 1, size
    return True


@helper
def _code_unit(data: Bytes, at: int) -> int:
    """Of the escape \\uXXXX at `at`."""
    code = 0
    for place in range(at + 2, at + 6):
        digit = signed(data[place])
        code = 16 * code + (digit & 15) + 9 * (digit >> 6)  # only letters have bit 6
    return code


@helper
def _put_utf8(code: int, out: Bytes, at: int) -> int:
    more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
    out[at] = (0xFF80 >> more) & 0xFF | code >> 6 * more if more else code
    for place in range(1, more + 1):
        out[at + place] = 0x80 | (code >> 6 * (more - place)) & 0x3F
    return at + more + 1
