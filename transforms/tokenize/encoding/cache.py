"""Tokenizes each distinct word once, for all threads of a process. A word lies between two cuts (cuts.py)."""

import threading
from collections.abc import Callable

import numpy as np

from maskmill.transforms.tokenize.encoding.cuts import cut_into_words
from maskmill.transforms.tokenize.encoding.joined import IdLists, JoinedTexts, gather
from maskmill.transforms.tokenize.encoding.word_table import WordTable

#: When the cache is full it starts afresh; common words are back within a few MB of text. It takes up to 130 MB.
MAX_WORDS = 2**21
_MAX_SPELLING_BYTES = 2**25
_MAX_IDS = 2**23
# Longer ones are mostly whole sentences in a script without spaces, which seldom come again.
_LONGEST_KEPT_WORD = 96


class WordCache:
    """Threads look words up and tokenize new ones side by side. Only storing the results takes a lock."""

    def __init__(self, encode_words: Callable[[JoinedTexts], IdLists], cut_characters: bytes) -> None:
        self._encode_words, self._cut_characters = encode_words, cut_characters
        self._known = _KnownWords()
        self._storing = threading.Lock()

    def encode(self, texts: JoinedTexts) -> IdLists:
        words, first_words = cut_into_words(texts, self._cut_characters)
        known = self._known
        known_ids = known.ids
        known_count = len(known_ids.bounds) - 2
        numbers = known.table.find(words, known_count)

        missing = np.flatnonzero(numbers == 0)
        distinct = WordTable(len(missing), words.size)
        numbers[missing] = known_count + distinct.add(words, missing)
        new_ids = self._encode_words(distinct.words)
        with self._storing:
            if not self._known.store(distinct.words, new_ids):
                self._known = _KnownWords()

        ids, bounds = gather(numbers, known_ids, new_ids)
        return IdLists(ids, bounds[first_words])


class _KnownWords:
    def __init__(self) -> None:
        self.table = WordTable(MAX_WORDS, _MAX_SPELLING_BYTES)
        self._bounds = np.zeros(MAX_WORDS + 2, np.uint32)
        #: By a word's number, so list 0 is empty. Replacing this is what shows new words to other threads.
        self.ids = IdLists(np.empty(_MAX_IDS, np.uint32), self._bounds[:2])

    def store(self, words: JoinedTexts, word_ids: IdLists) -> bool:
        """Adds the words that no other thread has added meanwhile. False if the table can't take them."""
        count, used = self.table.count, int(self.ids.bounds[-1])
        if (
            count + len(words.bounds) > MAX_WORDS
            or self.table.words.size + words.size > _MAX_SPELLING_BYTES
            or used + len(word_ids.ids) > _MAX_IDS
            or count != len(self.ids.bounds) - 2  # an earlier call was interrupted before it stored the ids
        ):
            return False
        kept = np.flatnonzero(np.diff(words.bounds) <= _LONGEST_KEPT_WORD)
        added = gather(kept[self.table.add(words, kept) > count].astype(np.uint32), word_ids)
        self.ids.ids[used : used + len(added.ids)] = added.ids
        self._bounds[count + 1 : self.table.count + 2] = used + added.bounds
        self.ids = IdLists(self.ids.ids, self._bounds[: self.table.count + 2])
        return True
