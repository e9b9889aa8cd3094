"""Tokenizes each distinct word once. A word is what lies between two cuts (cuts.py)."""

import itertools
from typing import Any

import numpy as np

from maskmill.transforms.arrays import Bools, Bytes, Int64s, UInt32s, UInt64s, bounds_of
from maskmill.transforms.compiled import kernel
from maskmill.transforms.tokenizer.cuts import IS_PLAIN, follows_plain
from maskmill.transforms.tokenizer.engine import Engine

#: The most text that one call takes.
MAX_BYTES = 2**21
# When either is reached the cache starts afresh; common words are back within a few MB of text.
_MAX_WORDS = 2**20
_MAX_SPELLING_BYTES = 2**24
_SLOTS = 2**22  # one call adds at most MAX_BYTES words, so the table never fills

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class WordCache:
    """A hash table of words, with their spellings and their ids end to end in flat arrays (about 80 MB)."""

    def __init__(self, engine: Engine, cut_characters: bytes) -> None:
        self._engine = engine
        self._is_cut = np.isin(np.arange(256), list(cut_characters))
        self._slots = np.zeros(_SLOTS, np.uint32)  # a word's number plus 1, or 0
        # [word, 2]: where its spelling and its ids start. The next word's row says where they end.
        self._starts = np.zeros((_MAX_WORDS + MAX_BYTES + 1, 2), np.uint32)
        self._spellings = np.empty(_MAX_SPELLING_BYTES + MAX_BYTES, np.uint8)
        self._ids = np.empty(2**22, np.uint32)
        self._words = 0

    def encode(self, texts: list[bytes]) -> tuple[UInt32s, Int64s]:
        """The ids of all texts end to end, and how many each has."""
        text_bounds = bounds_of(np.fromiter(map(len, texts), np.int64, len(texts)))
        if text_bounds[-1] > MAX_BYTES:
            raise ValueError(f"{text_bounds[-1]} bytes in one call")  # the kernels check no bounds
        if self._words > _MAX_WORDS or self._starts[self._words, 0] > _MAX_SPELLING_BYTES:
            self._clear()
        text = np.frombuffer(bytearray().join(texts), np.uint8)
        words = np.empty(len(text), np.uint32)
        word_bounds = np.zeros(len(texts) + 1, np.int64)
        try:
            hashes, ends = _split_words(text, text_bounds, self._is_cut, IS_PLAIN, word_bounds)
            known = _number_words(
                text, hashes, ends, self._slots, self._starts, self._spellings, self._words, words
            )
            self._learn(known)
        except BaseException:
            self._clear()  # the table may name words that have no ids yet
            raise
        return _look_up(words, word_bounds, self._starts, self._ids)

    def _learn(self, known: int) -> None:
        bounds = self._starts[self._words : known + 1, 0]
        spellings = self._spellings[bounds[0] : bounds[-1]].tobytes()
        ids, lengths = self._engine.encode_words(
            [spellings[start:stop] for start, stop in itertools.pairwise((bounds - bounds[0]).tolist())]
        )
        used = int(self._starts[self._words, 1])
        if used + len(ids) > len(self._ids):
            self._ids = np.concatenate([self._ids[:used], np.empty(used // 2 + len(ids), np.uint32)])
        self._ids[used : used + len(ids)] = ids
        self._starts[self._words : known + 1, 1] = used + bounds_of(lengths)
        self._words = known

    def _clear(self) -> None:
        self._slots[:] = 0
        self._words = 0


@kernel
def _split_words(
    text: Bytes, text_bounds: Int64s, is_cut: Bools, is_plain: Bools, word_bounds: Int64s
) -> tuple[UInt64s, UInt32s]:
    """Each word's hash and end. Fills `word_bounds` with the number of each text's first word."""
    hashes = np.empty(len(text) + 1, np.uint64)
    ends = np.empty(len(text) + 1, np.uint32)
    count = np.uint64(0)
    for number in range(len(text_bounds) - 1):
        start, stop = text_bounds[number], text_bounds[number + 1]
        if start < stop:
            state = np.uint64(text[start]) * _MULTIPLIER
            for position in range(start + 1, stop):
                byte = text[np.uint64(position)]
                before = text[np.uint64(position - 1)]
                cuts = is_cut[byte] & is_plain[before]
                if before >= 0x80:
                    cuts = is_cut[byte] and follows_plain(text, position, is_plain)
                # Written at every byte and kept only at a cut: a branch here would mostly be mispredicted.
                hashes[count], ends[count] = state, position
                count += np.uint64(cuts)
                state = ((state & (np.uint64(cuts) - np.uint64(1))) + np.uint64(byte)) * _MULTIPLIER
            hashes[count], ends[count] = state, stop
            count += np.uint64(1)
        word_bounds[number + 1] = count
    return hashes[:count], ends[:count]


@kernel
def _number_words(
    text: Bytes,
    hashes: UInt64s,
    ends: UInt32s,
    slots: UInt32s,
    starts: UInt32s,
    spellings: Bytes,
    known: int,
    words: UInt32s,
) -> int:
    """Fills `words` with each word's number, entering new ones. Returns how many the table now holds."""
    start = 0
    for i in range(len(ends)):
        length: Any = np.int64(ends[i]) - start
        slot = np.int64(((hashes[i] ^ (hashes[i] >> np.uint64(29))) * _MULTIPLIER) >> np.uint64(32))
        while True:
            slot &= _SLOTS - 1
            word: Any = np.int64(slots[slot]) - 1
            if word < 0:
                word, known = known, known + 1
                spelled = np.int64(starts[word, 0])
                for j in range(length):
                    spellings[spelled + j] = text[start + j]
                starts[known, 0] = spelled + length
                slots[slot] = known
                break
            spelled = np.int64(starts[word, 0])
            if starts[word + 1, 0] - spelled == length:
                difference = 0
                for j in range(length):
                    difference |= spellings[np.uint64(spelled + j)] ^ text[np.uint64(start + j)]
                if difference == 0:
                    break
            slot += 1
        words[i] = word
        start += length
    return known


@kernel
def _look_up(words: UInt32s, word_bounds: Int64s, starts: UInt32s, ids: UInt32s) -> tuple[UInt32s, Int64s]:
    lengths = np.zeros(len(word_bounds) - 1, np.int64)
    total = 0
    for number in range(len(lengths)):
        for i in range(word_bounds[number], word_bounds[number + 1]):
            lengths[number] += starts[words[i] + 1, 1] - starts[words[i], 1]
        total += lengths[number]
    found = np.empty(total, np.uint32)
    filled = 0
    for i in range(word_bounds[-1]):
        for j in range(starts[words[i], 1], starts[words[i] + 1, 1]):
            found[np.uint64(filled)] = ids[j]
            filled += 1
    return found, lengths
