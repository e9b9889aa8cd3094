"""Keeps words whole in scripts such as Devanagari, Tamil and Thai, whose vowel signs Unicode calls marks.

GPT-2's word pattern cuts at every mark, and an uncased BERT strips most of them. A tokenizer's steps change only
where the sample shows the need.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from maskmill.transforms.tokenize.encoding.library import normal_forms
from maskmill.transforms.tokenize.tokenizer.definition import Definition, sequence_of, steps
from maskmill.transforms.tokenize.tokenizer.words import is_unspaced

# A script counts from this share of the letters. English, with a café here and there, stays under the second.
_SCRIPT_SHARE, _HARMED_SHARE = 0.001, 0.005
# Persian and Sinhala also have the zero-width non-joiner and joiner inside words.
_LETTERS = r"[\p{L}\p{M}\x{200C}\x{200D}]+"
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_LONGEST_UNSPACED_WORD = 1000


class Letters:
    """How often a sample has each letter and mark. Its methods give, by script, a share of that script's letters."""

    def __init__(self, groups: Iterable[tuple[list[bytes], float]]) -> None:
        counts = np.zeros(0x110000)
        for texts, weight in groups:
            for start in range(0, len(texts), 64):
                text = b"".join(texts[start : start + 64]).decode()
                found = np.bincount(np.frombuffer(text.encode("utf-32-le"), np.uint32))
                counts[: len(found)] += found * weight
        self._counts = {
            c: float(counts[ord(c)])
            for c in map(chr, np.flatnonzero(counts).tolist())
            if unicodedata.category(c)[0] in "LM"
        }

    def marks(self) -> dict[str, float]:
        return self._shares(lambda letter: unicodedata.category(letter)[0] == "M")

    def stripped(self, definition: Definition) -> dict[str, float]:
        normal = dict(
            zip(self._counts, normal_forms(definition.get("normalizer"), [*self._counts]), strict=True)
        )
        return self._shares(lambda letter: _marks(normal[letter]) < _marks(letter))

    def unspaced(self) -> dict[str, float]:
        # BERT makes each Chinese character a word, and kana don't run on for long without one.
        return self._shares(lambda letter: is_unspaced(letter) and letter < "\u3000")

    def share(self, script: str) -> float:
        """Of all letters."""
        return self._by_script(bool)[script] / sum(self._counts.values())

    def _shares(self, is_counted: Callable[[str], bool]) -> dict[str, float]:
        seen, least = self._by_script(bool), _SCRIPT_SHARE * sum(self._counts.values())
        return {
            script: count / seen[script]
            for script, count in sorted(self._by_script(is_counted).items())
            if seen[script] >= least and count >= _HARMED_SHARE * seen[script]
        }

    def _by_script(self, is_counted: Callable[[str], bool]) -> dict[str, float]:
        sums = defaultdict[str, float](float)
        for letter in filter(is_counted, self._counts):
            sums[unicodedata.name(letter, "other").split()[0].title()] += self._counts[letter]
        return sums


def without_stripping(definition: Definition) -> Definition:
    normalizers = [
        step | {"strip_accents": False}
        if step["type"] == "BertNormalizer"
        else step | {"type": {"NFD": "NFC", "NFKD": "NFKC"}.get(step["type"], step["type"])}
        for step in steps(definition.get("normalizer"))
        if step["type"] != "StripAccents"
    ]
    return definition | {"normalizer": sequence_of(normalizers, "normalizers")}


def with_marks_in_words(definition: Definition) -> Definition:
    """The same definition if its pattern doesn't cut at marks."""
    old = steps(definition.get("pre_tokenizer"))
    new = [part for step in old for part in _keeping_marks(step)]
    return definition if new == old else definition | {"pre_tokenizer": sequence_of(new, "pretokenizers")}


def with_long_words(definition: Definition) -> Definition:
    """WordPiece gives up on a word of over 100 characters, and a Thai clause is often longer."""
    model = definition["model"]
    if model.get("max_input_chars_per_word", _LONGEST_UNSPACED_WORD) >= _LONGEST_UNSPACED_WORD:
        return definition
    return definition | {"model": model | {"max_input_chars_per_word": _LONGEST_UNSPACED_WORD}}


def _keeping_marks(step: dict[str, Any]) -> list[dict[str, Any]]:
    if step["type"] == "ByteLevel" and step.get("use_regex", True):
        split = {"type": "Split", "pattern": {"Regex": _GPT2_WORDS}, "behavior": "Isolated", "invert": False}
        # After a Split, ByteLevel would put a space before every word.
        space = {"type": "Metaspace", "replacement": " ", "prepend_scheme": "always", "split": False}
        return [
            *[space] * step.get("add_prefix_space", True),
            *_keeping_marks(split),
            step | {"use_regex": False, "add_prefix_space": False},
        ]
    if step["type"] == "Split" and (pattern := step["pattern"].get("Regex")):
        return [step | {"pattern": {"Regex": pattern.replace(r"\p{L}+", _LETTERS)}}]
    return [step]


def _marks(text: str) -> int:
    return sum(unicodedata.category(c)[0] == "M" for c in unicodedata.normalize("NFD", text))
