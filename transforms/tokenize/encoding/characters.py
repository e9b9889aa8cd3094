"""Normalises words from a table, for the characters whose normal form doesn't depend on their neighbours.

Those *simple* characters are whitespace, letters and punctuation that start a grapheme and combine with nothing
before them. Combining marks are not among them. The table holds what `tokenizers` itself makes of each one.
"""

import string
import unicodedata
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from maskmill.transforms.numeric.arrays import Bools, Bytes, Int64s, UInt32s, bounds_of
from maskmill.transforms.numeric.compiled import helper, lean_kernel, signed
from maskmill.transforms.tokenize.encoding.cuts import PLAIN_RANGES
from maskmill.transforms.tokenize.encoding.joined import JoinedTexts, character_at

_MORE_RANGES = (
    (0x00A1, 0x00A7),  # Latin-1 signs
    (0x00A9, 0x00AC),
    (0x00B0, 0x00B3),
    (0x00B5, 0x00B7),
    (0x00B9, 0x00BF),
    (0x0250, 0x02AF),  # phonetic letters
    (0x0388, 0x038A),  # Greek capitals with accents
    (0x060C, 0x060C),  # Arabic comma
    (0x2020, 0x2026),  # daggers, bullets, ellipsis
    (0x2030, 0x2033),
    (0x20AC, 0x20AC),  # euro
    (0x2212, 0x2212),  # minus
    (0x3005, 0x3005),  # CJK repetition mark and brackets
    (0x3008, 0x3011),
    (0x30FB, 0x30FC),
    (0xFF01, 0xFF5E),  # full-width ASCII
)
WHITESPACE = " \t\n\r"
SIMPLE_CHARACTERS = "".join(
    sorted([*WHITESPACE, *(chr(c) for a, b in (*PLAIN_RANGES, *_MORE_RANGES) for c in range(a, b + 1))])
)

#: The classes of characters that pre-tokenizers tell apart.
SPACE, LETTER, NUMBER, OTHER = range(4)


def bert_class(character: str) -> int:
    if character in WHITESPACE:
        return SPACE
    return OTHER if character in string.punctuation or unicodedata.category(character)[0] == "P" else LETTER


def byte_level_class(character: str) -> int:
    if character in WHITESPACE:
        return SPACE
    return {"L": LETTER, "N": NUMBER}.get(unicodedata.category(character)[0], OTHER)


def metaspace_class(character: str) -> int:
    return SPACE if character == "▁" else LETTER


class Normalised(NamedTuple):
    utf8: Bytes
    classes: Bytes  # [byte]: the class of the character that it is part of
    bounds: UInt32s  # [word + 1]; a word that is not simple is empty here


class CharacterTable:
    def __init__(
        self, forms: list[str], class_of: Callable[[str], int], avoided: list[str], *, adds_space: bool
    ) -> None:
        """`forms` has the normal form of each of SIMPLE_CHARACTERS. With `adds_space`, every word starts with one.

        A word is not simple if it has the first two bytes of an `avoided` string, before or after normalising.
        """
        sizes = np.zeros(2**16, np.int64)
        sizes[_code_points(SIMPLE_CHARACTERS)] = [len(form.encode()) for form in forms]
        joined = "".join(forms)
        self._forms = np.frombuffer(bytearray(joined.encode()), np.uint8)
        self._form_bounds = bounds_of(sizes)
        classes = np.fromiter(map(class_of, joined), np.uint8, len(joined))
        self._form_classes: Bytes = classes[np.cumsum(self._forms & 0xC0 != 0x80) - 1]
        self._longest_form, self._adds_space = int(sizes.max()), adds_space
        self._is_avoided = np.zeros((256, 257), np.bool_)  # [byte, next byte or 256 at the end]
        for text in filter(None, avoided):
            self._is_avoided[tuple(text.encode()[:2])] = True

    def normalise(self, words: JoinedTexts) -> Normalised:
        room = (words.size + len(words.bounds)) * self._longest_form
        result = Normalised(np.empty(room, np.uint8), np.empty(room, np.uint8), np.empty_like(words.bounds))
        table = self._forms, self._form_classes, self._form_bounds
        _normalise(words.utf8, words.bounds, *table, self._is_avoided, self._adds_space, *result)
        return result


def _code_points(text: str) -> UInt32s:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


@lean_kernel
def _normalise(
    utf8: Bytes,
    bounds: UInt32s,
    forms: Bytes,
    form_classes: Bytes,
    form_bounds: Int64s,
    is_avoided: Bools,
    adds_space: bool,
    normal: Bytes,
    classes: Bytes,
    normal_bounds: UInt32s,
) -> None:
    normal_bounds[0] = filled = 0
    for word in range(len(bounds) - 1):
        at, end, first = signed(bounds[word]), signed(bounds[word + 1]), filled
        is_simple = not _has_avoided(utf8, at, end, is_avoided)
        needs_space = adds_space and utf8[at] != 0x20
        while at < end and is_simple:
            code, size = (0x20, 0) if needs_space else character_at(utf8, at)
            at, needs_space = at + size, False
            code *= size < 4  # the table ends at 2**16, and 0 isn't simple
            is_simple = form_bounds[code] < form_bounds[code + 1]
            for source in range(form_bounds[code], form_bounds[code + 1]):
                normal[np.uint64(filled)] = forms[np.uint64(source)]
                classes[np.uint64(filled)] = form_classes[np.uint64(source)]
                filled += 1
        if not is_simple or _has_avoided(normal, first, filled, is_avoided):
            filled = first
        normal_bounds[word + 1] = filled


@helper
def _has_avoided(utf8: Bytes, start: int, end: int, is_avoided: Bools) -> bool:
    found = False
    for at in range(start, end):
        found |= is_avoided[utf8[np.uint64(at)], utf8[np.uint64(at + 1)] if at + 1 < end else 256]
    return found
