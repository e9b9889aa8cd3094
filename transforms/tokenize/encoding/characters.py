"""Normalises words from a table, for the characters whose normal form doesn't depend on their neighbours.

Those *simple* characters are whitespace, letters, digits and signs that start a grapheme and combine with nothing
before them. The vowel signs and tone marks of Thai and Indic scripts are simple too, where they follow a character of
their script in canonical order. The table holds what `tokenizers` itself makes of each one.
"""

import functools
import string
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from maskmill.transforms.numeric.arrays import Bools, Bytes, UInt32s, bounds_of, lengths_of
from maskmill.transforms.numeric.compiled import copy_bytes, helper, lean_kernel, signed
from maskmill.transforms.tokenize.encoding.joined import JoinedTexts, character_at

WHITESPACE = " \t\n\r\xa0\u3000"
METASPACE_MARK = 0x2581  # ▁
_HAN_AND_HANGUL = (*range(0x3400, 0x4DB6), *range(0x4E00, 0x9FA6), *range(0xAC00, 0xD7A4))
_OTHER_SCRIPTS = (*range(0x21, 0x3400), *range(0xA000, 0xA4C7), *range(0xF900, 0x10000))
_INDIC_TO_LAO = range(0x900, 0xF00)  # each script has 128 code points
_LONGEST_FORM = 4  # characters

#: The classes of characters that pre-tokenizers tell apart.
SPACE, LETTER, NUMBER, OTHER = range(4)


@functools.cache
def simple_characters() -> str:
    """In order. All are in Unicode 3.2 and have kept their kind since, so every version of the library knows them."""
    marks = _marks()
    others = (c for c in map(chr, _OTHER_SCRIPTS) if c in marks or _stands_alone(c))
    return "".join(sorted([*WHITESPACE, *others, *map(chr, _HAN_AND_HANGUL)]))


def _kind(character: str) -> str:
    kind = unicodedata.category(character)[0]
    return kind if kind == unicodedata.ucd_3_2_0.category(character)[0] else "changed"


def _stands_alone(character: str) -> bool:
    plain = unicodedata.normalize("NFKD", character)
    is_jamo = "\u1100" <= plain[0] <= "\u11ff"  # which join into syllables
    return (
        {_kind(character), _kind(plain[0])} <= {*"LNPS"} and not is_jamo and ord(character) != METASPACE_MARK
    )


def _marks() -> set[str]:
    """Those that neither come apart nor join another character. The two vowels "am" count as letters, but attach."""
    decomposed = {c: unicodedata.normalize("NFD", c) for c in map(chr, _INDIC_TO_LAO)}
    joining = {part for parts in decomposed.values() for part in parts[1:]}
    return {c for c, parts in decomposed.items() if _kind(c) == "M" and parts == c} - joining | {
        *"\u0e33\u0eb3"
    }


def bert_class(character: str) -> int:
    if character in WHITESPACE:
        return SPACE
    return OTHER if character in string.punctuation or unicodedata.category(character)[0] == "P" else LETTER


def byte_level_class(character: str) -> int:
    if character in WHITESPACE:
        return SPACE
    return {"L": LETTER, "N": NUMBER}.get(unicodedata.category(character)[0], OTHER)


def metaspace_class(character: str) -> int:
    return SPACE if ord(character) == METASPACE_MARK else LETTER


class Normalised(NamedTuple):
    codes: UInt32s  # [character]: its code point
    classes: Bytes  # [character]
    bounds: UInt32s  # [word + 1]; a word that is not simple is empty here


class _Forms(NamedTuple):
    codes: UInt32s  # of all forms, end to end
    classes: Bytes
    places: UInt32s  # [code point]: where its form starts, times 8, plus its length, which is 0 unless it is simple
    mark_orders: Bytes  # [code point]: for a mark, 1 plus its combining class


class CharacterTable:
    def __init__(
        self, forms: list[str], class_of: Callable[[str], int], avoided: list[str], *, adds_space: bool
    ) -> None:
        """`forms` has the normal form of each simple character. With `adds_space`, every word starts with one.

        A word is not simple if it has the first two characters of an `avoided` string, before or after normalising.
        """
        joined, sizes = "".join(forms) + " " * _LONGEST_FORM, lengths_of(forms)
        classes = np.fromiter(map(class_of, joined), np.uint8, len(joined))
        self._forms = _Forms(
            code_points(joined), classes, np.zeros(2**16, np.uint32), np.zeros(2**16, np.uint8)
        )
        places = bounds_of(sizes)[:-1] * 8 + sizes * (sizes <= _LONGEST_FORM)
        self._forms.places[code_points(simple_characters())] = places
        for mark in _marks():
            self._forms.mark_orders[ord(mark)] = 1 + unicodedata.combining(mark)
        self._adds_space, self._is_avoided = adds_space, np.zeros((256, 256), np.bool_)
        for text in filter(None, avoided):
            self._is_avoided[tuple(_narrowed(ord(character)) for character in text[:2])] = True

    def normalise(self, words: JoinedTexts) -> Normalised:
        characters = np.count_nonzero(words.utf8[: words.size] & 0xC0 != 0x80) + len(words.bounds)
        room = characters * _LONGEST_FORM
        result = Normalised(np.empty(room, np.uint32), np.empty(room, np.uint8), np.empty_like(words.bounds))
        _normalise(words.utf8, words.bounds, self._forms, self._is_avoided, self._adds_space, *result)
        return result


def code_points(text: str) -> UInt32s:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


@lean_kernel
def _normalise(
    utf8: Bytes,
    bounds: UInt32s,
    forms: _Forms,
    is_avoided: Bools,
    adds_space: bool,
    codes: UInt32s,
    classes: Bytes,
    normal_bounds: UInt32s,
) -> None:
    normal_bounds[0] = filled = 0
    for word in range(len(bounds) - 1):
        at, end, first = signed(bounds[word]), signed(bounds[word + 1]), filled
        needs_space, is_simple, previous = adds_space and utf8[at] != 0x20, True, 0
        if needs_space and utf8[at] >= 0x80:  # a wide space may become the space that the word needs
            place = forms.places[np.uint64(character_at(utf8, at)[0] & 0xFFFF)]
            is_simple = forms.classes[place >> 3] != SPACE
        while at < end and is_simple:
            code, size = (0x20, 0) if needs_space else character_at(utf8, at)
            at, needs_space = at + size, False
            code *= size < 4  # the table ends at 2**16, and 0 isn't simple
            place, order = signed(forms.places[np.uint64(code)]), forms.mark_orders[np.uint64(code)]
            is_in_order = (order == 1) | (order >= forms.mark_orders[np.uint64(previous)])
            is_simple = (place & 7 > 0) & ((order == 0) | (code >> 7 == previous >> 7) & is_in_order)
            is_simple &= not is_avoided[_narrowed(previous), _narrowed(code)]
            copy_bytes(codes, 4 * filled, forms.codes, 4 * (place >> 3), 4 * _LONGEST_FORM)
            copy_bytes(classes, filled, forms.classes, place >> 3, _LONGEST_FORM)
            filled, previous = filled + (place & 7), code
        is_simple &= not is_avoided[_narrowed(previous), 0]
        for at in range(first, filled):
            following = codes[np.uint64(at + 1)] if at + 1 < filled else 0
            is_simple &= not is_avoided[_narrowed(codes[np.uint64(at)]), _narrowed(following)]
        filled = filled if is_simple else first
        normal_bounds[word + 1] = filled


@helper
def _narrowed(code: Any) -> Any:
    """The avoided strings are ASCII, whose spaces may have become ▁."""
    return np.uint8(code if code < 0x80 else 0x80 + (code == METASPACE_MARK))
