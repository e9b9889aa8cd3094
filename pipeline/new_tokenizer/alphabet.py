"""Which characters get tokens of their own, and how much of the text then stays unknown."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from maskmill.pipeline.new_tokenizer.words import Splitter, Words
from maskmill.transforms.numeric.arrays import lengths_of, sum_within

#: The rarest characters, up to this share of the text, get tokens only if the vocabulary has room to spare.
_RARE_SHARE = 0.0005


class Alphabet(NamedTuple):
    tokens: list[str]  # the most frequent first
    #: Shares of the text that become the unknown token: for characters without a token, and in overlong words.
    unspelled: float
    overlong: float


def choose_alphabet(
    words: Words, splitter: Splitter, model: dict[str, Any], known: Collection[str], *, room: int, spare: int
) -> Alphabet:
    """Up to `room` tokens that are not `known`. Rare characters get some while there are fewer than `spare`."""
    lengths = lengths_of(words.texts)
    points = np.frombuffer("".join(words.texts).encode("utf-32-le"), np.uint32)
    counts = np.bincount(points, np.repeat(words.counts, lengths))
    tokens: dict[str, None] = {}
    is_missing = np.zeros(len(counts), np.bool_)
    left = total = counts.sum()
    for point in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        # BERT makes each punctuation mark and Chinese character a word, so these need no form such as ##a.
        joins = len(splitter.words(chr(point) * 2)) == 1
        new = [form for form in forms_of(chr(point), model, joins=joins) if form not in known]
        if not new or len(tokens) + len(new) <= (room if left > _RARE_SHARE * total else spare):
            tokens |= dict.fromkeys(new)
        else:
            is_missing[point] = True
        left -= counts[point]

    unspelled = sum_within(is_missing[points], lengths) * (not model.get("byte_fallback"))
    overlong = np.zeros_like(lengths)
    if model["type"] == "WordPiece":  # a word is known or unknown as a whole
        overlong = lengths * (lengths > model["max_input_chars_per_word"])
        unspelled = (lengths - overlong) * (unspelled > 0)
    return Alphabet(
        list(tokens), *(float(lost @ words.counts / max(1, total)) for lost in (unspelled, overlong))
    )


def forms_of(character: str, model: dict[str, Any], *, joins: bool = True) -> list[str]:
    """Such as "a" and "##a", or "a" and "a</w>"."""
    prefixes = dict.fromkeys(["", (model.get("continuing_subword_prefix") or "") * joins])
    suffixes = dict.fromkeys(["", model.get("end_of_word_suffix") or ""])
    return [prefix + character + suffix for prefix in prefixes for suffix in suffixes]
