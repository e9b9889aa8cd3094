"""Chooses the stretches of a passage that `evaluate` masks, and finds each model's tokens for them.

The choice follows from the text and the seed. A stretch then grows until no model has a token across its ends.
"""

import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

MASKED_SHARE = 0.15
_HAN_AND_KANA = "\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_THAI_LIKE = "\u0e00-\u109f\u1780-\u17ff"  # with Lao, Tibetan, Burmese and Khmer
# A word, or about as much of a script without spaces.
_WORD = re.compile(
    f"[{_HAN_AND_KANA}]{{1,2}}|[{_THAI_LIKE}]{{1,4}}|[^\\s{_HAN_AND_KANA}{_THAI_LIKE}]{{1,24}}"
)


class Reader(NamedTuple):
    """What a model makes of a text."""

    tokenizer: Any
    most_tokens: int


class Row(NamedTuple):
    """One model's tokens for a passage, with its special ones."""

    ids: NDArray[np.int64]
    #: A token's place among the pieces of its stretch, from 0. It is -1 for a token that isn't masked.
    ranks: NDArray[np.int64]


class MaskedPassage(NamedTuple):
    text: str
    stretches: list[tuple[int, int]]  # in characters
    left_out: int  # stretches that some model can't spell, and so none has to
    rows: list[Row]  # for each model

    @property
    def masked_bytes(self) -> int:
        """Without whitespace, which some tokenizers drop."""
        return sum(len("".join(self.text[start:stop].split()).encode()) for start, stop in self.stretches)


class _Tokens(NamedTuple):
    ids: NDArray[np.int64]
    #: Characters, without any whitespace at the ends. Equal for a special token, or one of only whitespace.
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    is_unknown: NDArray[np.bool_]


def mask_passage(text: str, readers: Sequence[Reader], seed: int) -> Iterator[MaskedPassage]:
    """One, or several if the text is too long for some model."""
    words = [word.span() for word in _WORD.finditer(text)]
    if not words:
        return
    tokens = [_tokens_of(text, reader.tokenizer) for reader in readers]
    if any(len(own.ids) > reader.most_tokens for own, reader in zip(tokens, readers, strict=True)):
        middle = words[len(words) // 2][0] if len(words) > 1 else len(text) // 2
        for half in (text[:middle], text[middle:]) if middle else ():
            yield from mask_passage(half.strip(), readers, seed)
        return

    inside_a_token = np.zeros(len(text) + 1, np.bool_)
    is_lost = np.zeros(len(text), np.bool_)
    is_letter = np.array(list(map(str.isalnum, text)))
    for own in tokens:
        inside_a_token |= _covered(own.starts + 1, own.stops, len(text) + 1)
        is_lost |= _covered(own.starts[own.is_unknown], own.stops[own.is_unknown], len(text))
        is_lost |= is_letter & ~_covered(own.starts, own.stops, len(text))
    cuts = np.flatnonzero(~inside_a_token)

    order = np.random.default_rng([seed, zlib.crc32(text.encode())]).permutation(len(words))
    stretches: list[tuple[int, int]] = []
    for start, stop in sorted(words[i] for i in order[: max(1, round(MASKED_SHARE * len(words)))]):
        start, stop = int(cuts[cuts.searchsorted(start, "right") - 1]), int(cuts[cuts.searchsorted(stop)])
        if stretches and start < stretches[-1][1]:
            start = stretches.pop()[0]
        stretches.append((start, stop))

    rows, kept = [Row(own.ids, np.full_like(own.ids, -1)) for own in tokens], []
    for start, stop in stretches:
        places = [
            np.flatnonzero((start <= t.starts) & (t.starts < t.stops) & (t.stops <= stop)) for t in tokens
        ]
        if all(map(len, places)) and not is_lost[start:stop].any():
            kept.append((start, stop))
            for row, own_places in zip(rows, places, strict=True):
                row.ranks[own_places] = np.arange(len(own_places))
    yield MaskedPassage(text, kept, len(stretches) - len(kept), rows)


def _tokens_of(text: str, tokenizer: Any) -> _Tokens:
    encoded = tokenizer(text, return_offsets_mapping=True, split_special_tokens=True, verbose=False)
    ids = np.array(encoded["input_ids"], np.int64)
    starts, stops = np.array(encoded["offset_mapping"], np.int64).reshape(-1, 2).T
    visible = np.array([*(word.start() for word in re.finditer(r"\S", text)), len(text)])
    firsts, ends = visible.searchsorted(starts), visible.searchsorted(stops)
    starts = visible[firsts]
    stops = np.where(ends > firsts, visible[ends - 1] + 1, starts)
    # Unigram can give a special token for its spelling in the text, as it gives the unknown one.
    return _Tokens(ids, starts, stops, np.isin(ids, tokenizer.all_special_ids))


def _covered(starts: NDArray[np.int64], stops: NDArray[np.int64], size: int) -> NDArray[np.bool_]:
    """Which positions lie in any of the ranges: starts [1, 4] and stops [3, 5] cover 1, 2 and 4."""
    real = starts < stops
    steps = np.bincount(starts[real], minlength=size + 1) - np.bincount(stops[real], minlength=size + 1)
    return steps.cumsum()[:size] > 0
