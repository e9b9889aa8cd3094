"""Texts of any size to token ids, in bounded memory and by the fastest way that is exact."""

import json
import string
import threading
import weakref
from collections.abc import Iterator

import numpy as np
import xxhash

from maskmill.schemas.shards import token_dtype
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import (
    Int64s,
    Tokens,
    UInt64s,
    bounds_of,
    count_within,
    lengths_of,
    sum_within,
)
from maskmill.transforms.tokenize.encoding.cache import WordCache
from maskmill.transforms.tokenize.encoding.comparison import Comparison
from maskmill.transforms.tokenize.encoding.cuts import cut_characters, cut_into_words, find_cuts
from maskmill.transforms.tokenize.encoding.joined import IdLists, JoinedTexts
from maskmill.transforms.tokenize.encoding.library import Library, hide_special_tokens
from maskmill.transforms.tokenize.encoding.native import native_encoder
from maskmill.transforms.tokenize.tokenizer.definition import Definition, is_byte_level, model_kind
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

_BYTES_AT_ONCE = 2**22
#: A longer text is tokenized in stretches of at most this many bytes.
STRETCH_BYTES = 2**20
#: The library tokenizes this much sooner than our kernels are compiled, so a tiny corpus goes without them.
SMALL_CORPUS_BYTES = 5 * 2**18
# A second guard behind the reasoning in cuts.py, for what a definition doesn't show (a Precompiled map).
_PROBE = "It's a\ntest:  of\n\n words, \u0301Éé ΟΔΟΣ да 中 文。\nก 한 1 2\t3 a-b, 4.5) “x” -\n- …".encode()


class _Shared:
    """The library's tokenizer, our tables and the word cache: all that the Encoders of one tokenizer share."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        definition, vocabulary = json.loads(tokenizer.definition), tokenizer.vocabulary
        hidden, separator = hide_special_tokens(definition, vocabulary)
        self.library = Library(hidden, separator, vocabulary.special_ids.mask, token_dtype(vocabulary.size))
        self.is_byte_level = is_byte_level(definition)
        self.cuts = cut_characters(definition, vocabulary.special_ids.all)
        if not _cuts_pass_probe(self.library, self.cuts):
            self.cuts = b""
        self.comparison = Comparison(self.library, model_kind(definition), self.cuts)
        self._cache: WordCache | None = None
        self._definition: Definition | None = hidden if self.cuts else None  # until the cache is started
        self._starting, self._bytes_seen = threading.Lock(), 0

    def encode(self, texts: JoinedTexts) -> IdLists:
        self._bytes_seen += texts.size
        if self._bytes_seen > SMALL_CORPUS_BYTES:
            self.start_cache()
        if self._cache is None:
            return self.library.encode(texts)
        return self._cache.encode(*cut_into_words(texts, self.cuts))

    def start_cache(self) -> None:
        with self._starting:
            if self._definition is not None:
                encode_words = native_encoder(self._definition, self.library) or self.library.encode_words
                self._cache, self._definition = WordCache(encode_words, self.library.dtype), None


_loaded: "weakref.WeakValueDictionary[object, _Shared]" = weakref.WeakValueDictionary()
_loading = threading.Lock()


class Encoder:
    """All Encoders of one tokenizer in a process share their tables and word cache, which go with the last."""

    def __init__(self, tokenizer: Tokenizer, *, fast_path: bool = True) -> None:
        key = tokenizer.definition, tokenizer.vocabulary.special_ids
        with _loading:
            self._shared = _loaded[key] = _loaded.get(key) or _Shared(tokenizer)
        self.is_byte_level = self._shared.is_byte_level
        self.caches_words = fast_path and bool(self._shared.cuts)

    def warm_up(self) -> None:
        """Builds the tables and loads the kernels now, and not once the corpus has proved large."""
        if self.caches_words:
            self._shared.start_cache()
        self.encode([_PROBE], Tally())

    def encode(self, texts: list[bytes], tally: Tally) -> tuple[Tokens, Int64s]:
        """The ids of all texts end to end, and how many each has."""
        return self._encode(texts, _hashes(texts), tally)

    def encode_lines(self, texts: list[bytes], tally: Tally) -> tuple[Tokens, Int64s, Int64s]:
        """As `encode`, for each stripped line that isn't blank. Also gives each text's count of such lines.

        Lines are sentences that will be joined, so each gets the space that byte-level BPE keeps in a token.
        """
        lines = [[s for line in text.split(b"\n") if (s := line.strip())] for text in texts]
        spaced, counts = (
            [b" " * self.is_byte_level + line for own in lines for line in own],
            lengths_of(lines),
        )
        return *self._encode(spaced, _for_parts(_hashes(texts), counts), tally), counts

    def _encode(self, texts: list[bytes], hashes: UInt64s, tally: Tally) -> tuple[Tokens, Int64s]:
        sizes, shared = lengths_of(texts), self._shared
        if sizes.max(initial=0) > STRETCH_BYTES:
            by_text = [list(self._stretches(text, tally)) for text in texts]
            stretches, counts = [stretch for own in by_text for stretch in own], lengths_of(by_text)
            ids, lengths = self._encode(stretches, _for_parts(hashes, counts), tally)
            return ids, sum_within(lengths, counts)
        results = [
            shared.comparison.encode(shared.encode, group, own_hashes, tally)
            if self.caches_words
            else shared.library.encode(group)
            for group, own_hashes in _groups(texts, sizes, hashes)
        ] or [IdLists(np.empty(0, shared.library.dtype), np.zeros(1, np.uint32))]
        ids = results[0].ids if len(results) == 1 else np.concatenate([ids for ids, _ in results])
        return ids, np.concatenate([np.diff(bounds) for _, bounds in results], dtype=np.int64)

    def _stretches(self, text: bytes, tally: Tally) -> Iterator[bytes]:
        start = 0
        while len(text) - start > STRETCH_BYTES:
            stop = _last_cut(text, start, self._shared.cuts.translate(None, string.punctuation.encode()))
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


def _hashes(texts: list[bytes]) -> UInt64s:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, texts), np.uint64, len(texts))


def _for_parts(hashes: UInt64s, counts: Int64s) -> UInt64s:
    """A hash for each part of each text. A text that stays whole keeps its own."""
    return np.repeat(hashes, counts) + count_within(counts).astype(np.uint64)


def _groups(texts: list[bytes], sizes: Int64s, hashes: UInt64s) -> Iterator[tuple[JoinedTexts, UInt64s]]:
    bounds, start = bounds_of(sizes), 0
    while start < len(texts):
        stop = int(np.searchsorted(bounds, bounds[start] + _BYTES_AT_ONCE, "right")) - 1
        yield JoinedTexts.join(texts[start:stop], sizes[start:stop]), hashes[start:stop]
        start = stop


def _cuts_pass_probe(library: Library, characters: bytes) -> bool:
    probe = JoinedTexts.join([_PROBE])
    cuts = list(find_cuts(probe.utf8, 1, probe.size, characters))
    words = JoinedTexts(probe.utf8, np.array([0, *cuts, probe.size], np.uint32))
    return not cuts or np.array_equal(library.encode_words(words).ids, library.encode(probe).ids)


def _last_cut(text: bytes, start: int, characters: bytes) -> int | None:
    cuts = find_cuts(np.frombuffer(text, np.uint8), start + 1, start + STRETCH_BYTES + 1, characters, step=-1)
    return next(cuts, None)
