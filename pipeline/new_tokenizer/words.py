"""A sample as its distinct words and their counts, which is all that a vocabulary is learnt from."""

import json
import re
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from maskmill.pipeline.console.progress import progress_bar
from maskmill.transforms.numeric.arrays import Floats, Int64s, lengths_of
from maskmill.transforms.tokenize.tokenizer.definition import Definition, model_kind

# Most chunks repeat, so the library's slow steps see a small part of the text. A chunk keeps the spaces before it.
_CHUNK = re.compile(rb"\s*\S+")
# Learning merges takes quadratic time in a word's length.
_PART = re.compile(".{1,200}", re.DOTALL)
_CHUNKS_AT_ONCE = 2**12


class Words(NamedTuple):
    texts: list[str]  # as the tokenizer's model sees them: normalized, and such as "Ġthe" or "▁the"
    counts: Int64s


class Splitter:
    """Does a tokenizer's steps before the model. Leaves out the `whole` tokens, which the model never sees."""

    def __init__(self, definition: Definition, whole: Sequence[str]) -> None:
        import tokenizers

        parts = {part: definition.get(part) for part in ("normalizer", "pre_tokenizer")}
        empty = {"type": "BPE", "vocab": {}, "merges": []}
        steps: Any = tokenizers.Tokenizer.from_str(json.dumps({"version": "1.0", **parts, "model": empty}))
        splitters = [steps.pre_tokenizer] if steps.pre_tokenizer else []
        if definition["model"].get("byte_fallback"):  # these don't cut text into words, but learn from words
            splitters.append(tokenizers.pre_tokenizers.Split("▁", "merged_with_next"))
        self._normalize: Callable[[str], str] = steps.normalizer.normalize_str if steps.normalizer else str
        self._split = tokenizers.pre_tokenizers.Sequence(splitters).pre_tokenize_str
        spellings = {*whole, *(self._normalize(token).strip() for token in whole)} - {""}
        self._whole = re.compile("|".join(map(re.escape, sorted(spellings, key=len, reverse=True))))
        self._cuts_long_words = model_kind(definition) != "WordPiece"  # which has a limit of its own

    def words(self, text: str) -> list[str]:
        words = [
            word for part in self._whole.split(self._normalize(text)) if part for word, _ in self._split(part)
        ]
        if self._cuts_long_words and len(text) > 50:
            return [part for word in words for part in _PART.findall(word)]
        return words


def count_words(
    groups: Sequence[tuple[list[bytes], float]], splitter: Splitter, *, most_bytes: int, seed: int
) -> Words:
    """Each group is some texts and their weight. The distinct words have about `most_bytes` at most."""
    chunks = Counter[bytes]()
    with progress_bar("Counting", sum(len(text) for texts, _ in groups for text in texts), "B") as advance:
        for texts, weight in groups:
            own = Counter[bytes]()
            for text in texts:
                own.update(_CHUNK.findall(text))
                advance(len(text))
            chunks.update(own if weight == 1 else {chunk: n * weight for chunk, n in own.items()})
    counts = thinned(lengths_of(list(chunks)), np.fromiter(chunks.values(), float), most_bytes, seed)
    kept = [(chunk, count) for chunk, count in zip(chunks, counts.tolist(), strict=True) if count]
    words = Counter[str]()
    with progress_bar("Splitting", len(kept), " words") as advance:
        for start in range(0, len(kept), _CHUNKS_AT_ONCE):
            for chunk, count in kept[start : start + _CHUNKS_AT_ONCE]:
                for word in splitter.words(chunk.decode()):
                    words[word] += count
            advance(_CHUNKS_AT_ONCE)
    return Words(list(words), np.fromiter(words.values(), np.int64))


def thinned(sizes: Int64s, counts: Floats, room: int, seed: int) -> Int64s:
    """Zeroes the counts of rare items until the rest fit `room`, and keeps each count's expected value.

    With a threshold of 4, an item seen once stays with probability 1/4, and then counts 4 times.
    """
    threshold = 1
    while sizes @ np.minimum(1, counts / threshold) > room:
        threshold += 1 + threshold // 8
    draws = np.random.default_rng(seed).random(len(counts))
    return np.where(counts < threshold, threshold * (draws * threshold < counts), counts + draws).astype(
        np.int64
    )
