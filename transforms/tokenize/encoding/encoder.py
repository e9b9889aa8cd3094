"""Texts of any size to token ids, in bounded memory and by the fastest way that is exact."""

import json
import string
import threading
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from maskmill.schemas.shards import token_dtype
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import Int64s, Tokens, bounds_of, sum_within
from maskmill.transforms.tokenize.encoding.cache import WordCache
from maskmill.transforms.tokenize.encoding.cuts import cut_characters, cut_into_words, find_cuts
from maskmill.transforms.tokenize.encoding.joined import IdLists, JoinedTexts
from maskmill.transforms.tokenize.encoding.library import Library, hide_special_tokens
from maskmill.transforms.tokenize.encoding.lines import stripped_lines
from maskmill.transforms.tokenize.encoding.native import native_encoder
from maskmill.transforms.tokenize.tokenizer.definition import Definition, is_byte_level
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

_BYTES_AT_ONCE = 2**22
#: A longer text is tokenized in stretches of at most this many bytes.
STRETCH_BYTES = 2**20
#: The library tokenizes this much sooner than our kernels are compiled, so a tiny corpus goes without them.
SMALL_CORPUS_BYTES = 5 * 2**18
# A second guard behind the reasoning in cuts.py, for what a definition doesn't show (a Precompiled map).
_PROBE = "It's a\ntest:  of\n\n words, \u0301Éé ΟΔΟΣ да 中 文。\nก 한 1 2\t3 a-b, 4.5) “x” -\n- …".encode()


class _Backend:
    """The library's tokenizer, our tables and the word cache: all that the Encoders of one tokenizer share."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        definition, vocabulary = json.loads(tokenizer.definition), tokenizer.vocabulary
        hidden, separator = hide_special_tokens(definition, vocabulary)
        self._library = Library(hidden, separator, vocabulary.special_ids.mask, token_dtype(vocabulary.size))
        self.is_byte_level = is_byte_level(definition)
        self.cuts = cut_characters(definition, vocabulary.special_ids.all)
        if not _cuts_pass_probe(self._library, self.cuts):
            self.cuts = b""
        self._cache: WordCache | None = None
        self._definition: Definition | None = hidden if self.cuts else None  # until the cache is started
        self._starting, self._bytes_seen = threading.Lock(), 0

    def encode(self, texts: JoinedTexts) -> IdLists:
        self._bytes_seen += texts.size
        if self._bytes_seen > SMALL_CORPUS_BYTES:
            self.start_cache()
        if self._cache is None:
            return self._library.encode(texts)
        return self._cache.encode(*cut_into_words(texts, self.cuts))

    def start_cache(self) -> None:
        with self._starting:
            if self._definition is not None:
                encode_words = native_encoder(self._definition, self._library) or self._library.encode_words
                self._cache, self._definition = WordCache(encode_words, self._library.dtype), None


_backends: "weakref.WeakValueDictionary[object, _Backend]" = weakref.WeakValueDictionary()
_finding_backend = threading.Lock()


class Encoder:
    """All Encoders of one tokenizer in a process share their tables and word cache, which go with the last."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        key = (
            tokenizer.definition,
            tokenizer.vocabulary.special_ids.all,
            tokenizer.vocabulary.special_ids.mask,
        )
        with _finding_backend:
            self._backend = _backends[key] = _backends.get(key) or _Backend(tokenizer)
        self._dtype = token_dtype(tokenizer.vocabulary.size)
        self._cuts, self.is_byte_level = self._backend.cuts, self._backend.is_byte_level

    @property
    def caches_words(self) -> bool:
        return bool(self._cuts)

    def warm_up(self) -> None:
        """Builds the tables and loads the kernels now, and not once the corpus has proved large."""
        self._backend.start_cache()
        self.encode([_PROBE], Tally())

    def encode(self, texts: list[bytes], tally: Tally) -> tuple[Tokens, Int64s]:
        """The ids of all texts end to end, and how many each has."""
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        if sizes.max(initial=0) > STRETCH_BYTES:
            stretches = [list(self._stretches(text, tally)) for text in texts]
            ids, lengths = self.encode([stretch for parts in stretches for stretch in parts], tally)
            return ids, sum_within(lengths, np.array([len(parts) for parts in stretches]))
        return self._concatenated(self._backend.encode(group) for group in _groups(texts, sizes))

    def encode_lines(self, texts: list[bytes], tally: Tally) -> tuple[Tokens, Int64s, Int64s]:
        """As `encode`, for each stripped line that isn't blank. Also gives each text's count of such lines.

        Lines are sentences that will be joined, so each gets the space that byte-level BPE keeps in a token.
        """
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        if sizes.max(initial=0) >= STRETCH_BYTES:
            lines = [[s for line in text.split(b"\n") if (s := line.strip())] for text in texts]
            spaced = [b" " * self.is_byte_level + line for own in lines for line in own]
            return *self.encode(spaced, tally), np.fromiter(map(len, lines), np.int64, len(lines))
        groups = [stripped_lines(group, adds_space=self.is_byte_level) for group in _groups(texts, sizes)]
        ids, lengths = self._concatenated(self._backend.encode(group) for group, _ in groups)
        return ids, lengths, np.concatenate([np.empty(0, np.int64), *(counts for _, counts in groups)])

    def _concatenated(self, groups: Iterable[IdLists]) -> tuple[Tokens, Int64s]:
        all_ids, all_lengths = [np.empty(0, self._dtype)], [np.empty(0, np.int64)]
        for ids, bounds in groups:
            all_ids.append(ids)
            all_lengths.append(np.diff(bounds))
        return np.concatenate(all_ids), np.concatenate(all_lengths)

    def _stretches(self, text: bytes, tally: Tally) -> Iterator[bytes]:
        start = 0
        while len(text) - start > STRETCH_BYTES:
            stop = _last_cut(text, start, self._cuts.translate(None, string.punctuation.encode()))
            if stop is None:
                tally.counts["in.forced_cuts"] += 1
                stop = _last_cut(text, start, b" ") or character_start(text, start + STRETCH_BYTES)
            yield text[start:stop]
            start = stop
        yield text[start:]


def character_start(text: bytes, position: int) -> int:
    while text[position] & 0xC0 == 0x80:
        position -= 1
    return position


def _groups(texts: list[bytes], sizes: Int64s) -> Iterator[JoinedTexts]:
    bounds, start = bounds_of(sizes), 0
    while start < len(texts):
        stop = int(np.searchsorted(bounds, bounds[start] + _BYTES_AT_ONCE, "right")) - 1
        yield JoinedTexts.join(texts[start:stop], sizes[start:stop])
        start = stop


def _cuts_pass_probe(library: Library, characters: bytes) -> bool:
    probe = JoinedTexts.join([_PROBE])
    cuts = list(find_cuts(probe.utf8, 1, probe.size, characters))
    words = JoinedTexts(probe.utf8, np.array([0, *cuts, probe.size], np.uint32))
    return not cuts or np.array_equal(library.encode_words(words).ids, library.encode(probe).ids)


def _last_cut(text: bytes, start: int, characters: bytes) -> int | None:
    cuts = find_cuts(np.frombuffer(text, np.uint8), start + 1, start + STRETCH_BYTES + 1, characters, step=-1)
    return next(cuts, None)
