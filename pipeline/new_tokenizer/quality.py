"""How well a tokenizer suits a text."""

import dataclasses
import json
import unicodedata
from collections import Counter

import numpy as np

from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import bounds_of, lengths_of, sum_within
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.encoding.library import normal_forms
from maskmill.transforms.tokenize.tokenizer.definition import has_bert_normalizer
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer
from maskmill.transforms.tokenize.unknown_text import UnknownText

# A script counts from this share of the letters. English, with a café here and there, stays under the second.
_SCRIPT_SHARE, _LOST_SHARE = 0.001, 0.005


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit:
    vocab_size: int
    tokens_per_word: float  # a word is what stands between whitespace
    unknown_share: float  # of the text, not of the tokens


def measure_fit(tokenizer: Tokenizer, texts: list[bytes]) -> Fit:
    tokens, lengths = Encoder(tokenizer).encode(texts, Tally())
    unknown = 0
    if (unknown_id := tokenizer.vocabulary.special_ids.unk) is not None:
        counts = sum_within(tokens == unknown_id, lengths)
        unknown = UnknownText(tokenizer).sizes(texts, tokens, bounds_of(lengths), counts).sum()
    return Fit(
        vocab_size=tokenizer.vocabulary.size,
        tokens_per_word=len(tokens) / max(1, sum(len(text.split()) for text in texts)),
        unknown_share=float(unknown / lengths_of(texts).sum()),
    )


def mark_warnings(tokenizer: Tokenizer, texts: list[bytes]) -> list[str]:
    """Names the scripts whose accents, vowel signs or voicing marks the normalizer removes."""
    definition = json.loads(tokenizer.definition)
    if not definition.get("normalizer"):
        return []
    counts = np.zeros(0x110000, np.int64)
    for start in range(0, len(texts), 256):
        text = unicodedata.normalize("NFC", b"".join(texts[start : start + 256]).decode())
        found = np.bincount(np.frombuffer(text.encode("utf-32-le"), np.uint32))
        counts[: len(found)] += found
    letters = [c for c in map(chr, np.flatnonzero(counts).tolist()) if unicodedata.category(c)[0] in "LM"]
    seen, lost = Counter[str](), Counter[str]()
    for letter, normal in zip(letters, normal_forms(definition["normalizer"], letters), strict=True):
        script = unicodedata.name(letter, "other").split()[0].title()
        seen[script] += int(counts[ord(letter)])
        lost[script] += int(counts[ord(letter)]) * (_marks(normal) < _marks(letter))
    harmed = [
        f"{script} ({count / seen[script]:.0%})"
        for script, count in lost.most_common()
        if seen[script] >= _SCRIPT_SHARE * seen.total() and count >= _LOST_SHARE * seen[script]
    ]
    if not harmed:
        return []
    remedy = "add --strip-accents false" if has_bert_normalizer(definition) else "give another --like"
    return [
        f"the normalizer drops accents, vowel signs or other marks from the letters of {', '.join(harmed)}, "
        f"so different words become one; to keep them, {remedy}"
    ]


def _marks(text: str) -> int:
    return sum(unicodedata.category(c)[0] == "M" for c in unicodedata.normalize("NFD", text))
