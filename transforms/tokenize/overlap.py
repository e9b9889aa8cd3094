"""Finds documents that share 13 words in a row with some other text, such as a benchmark.

Words are split at whitespace and lowercased, and lose their punctuation. Each run of 13 has a 64-bit hash.
"""

import concurrent.futures
import functools
import threading
import unicodedata
import weakref

import numpy as np

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import Bools, Bytes, Int64s, UInt32s, UInt64s, bounds_of, lengths_of
from maskmill.transforms.numeric.compiled import helper, lean_kernel, signed
from maskmill.transforms.numeric.draws import ONE, draw
from maskmill.transforms.read import FileSlice, read_slice
from maskmill.transforms.tokenize.encoding.joined import character_at

WORDS = 13
#: A worker process holds 10 bytes for each word of the other text, so about 1.3 GB at this limit.
MAX_WORDS = 2**27
_SPACE, _IGNORED = 0, 1
_READERS = 4
_SORTED_AT_ONCE = 2**21
_BASE = np.uint64(0x100000001B3)
_LEAVING = np.uint64(pow(int(_BASE), WORDS, 2**64))


class Overlap:
    def __init__(self, slices: tuple[FileSlice, ...]) -> None:
        self._sorted: list[UInt64s] = []
        with concurrent.futures.ThreadPoolExecutor(_READERS) as pool:
            list(pool.map(self._read, [slices[first::_READERS] for first in range(_READERS)]))
        if not (total := sum(map(len, self._sorted))):
            raise DataError(
                f"--exclude-overlap: no document has {WORDS} words, so none could match; check that input"
            )
        # A Bloom filter rules out 99% of the corpus's hashes with one look at memory each.
        self._filter = np.zeros(total // 4 + 1, np.uint64)
        for hashes in self._sorted:
            _add(self._filter, hashes)

    def matches(self, documents: list[bytes]) -> Bools:
        hashes, bounds = _hashes_of(documents)
        candidates = np.empty(len(hashes), np.int64)
        candidates = candidates[: _find_candidates(self._filter, hashes, candidates)]
        wanted, found = hashes[candidates], np.zeros(len(documents), np.bool_)
        for known in self._sorted:
            is_known = known[np.minimum(known.searchsorted(wanted), len(known) - 1)] == wanted
            found[bounds.searchsorted(candidates[is_known], "right") - 1] = True
        return found

    def _read(self, slices: tuple[FileSlice, ...]) -> None:
        waiting: list[UInt64s] = []
        try:
            for file_slice in slices:
                for texts in read_slice(file_slice, Config(tokenizer="none"), Tally()):
                    waiting.append(_hashes_of(texts.documents)[0])
                    if sum(map(len, waiting)) >= _SORTED_AT_ONCE:
                        self._keep(waiting)
        except DataError as error:
            raise DataError(
                f"--exclude-overlap: {error.message} (reading options apply to the corpus only, so save this "
                "input as plain text, or as JSON Lines with a field named text)"
            ) from None
        self._keep(waiting)

    def _keep(self, waiting: list[UInt64s]) -> None:
        if any(map(len, waiting)):
            self._sorted.append(np.sort(np.concatenate(waiting)))
        waiting.clear()
        if sum(map(len, self._sorted)) > MAX_WORDS:
            raise UsageError(f"--exclude-overlap has more than {MAX_WORDS:,} words; give less text")


_LOCK = threading.Lock()
_LOADED: weakref.WeakValueDictionary[tuple[FileSlice, ...], Overlap] = weakref.WeakValueDictionary()


def overlap_with(slices: tuple[FileSlice, ...]) -> Overlap:
    """The threads of a process share one."""
    with _LOCK:
        overlap = _LOADED[slices] = _LOADED.get(slices) or Overlap(slices)
        return overlap


def _hashes_of(documents: list[bytes]) -> tuple[UInt64s, Int64s]:
    """The hash of each run of words, and where each document's hashes start."""
    text = np.frombuffer(b" ".join([*documents, b""]), np.uint8)
    text_bounds = bounds_of(lengths_of(documents) + 1)
    hashes, bounds = np.empty(len(text) // 2 + 1, np.uint64), np.zeros_like(text_bounds)
    _hash_words(text, text_bounds, _folded_characters(), hashes, bounds)
    run_bounds = np.zeros_like(bounds)
    _hash_runs(hashes, bounds, np.empty(WORDS, np.uint64), run_bounds)
    return hashes[: run_bounds[-1]].copy(), run_bounds


@functools.cache
def _folded_characters() -> UInt32s:
    """By code point: its lowercase, `_SPACE` or `_IGNORED`. Those past the table stay as they are."""

    def fold(character: str) -> int:
        if character.isspace():
            return _SPACE
        return _IGNORED if unicodedata.category(character)[0] in "PSC" else ord(character.casefold()[0])

    return np.array([fold(chr(code)) for code in range(0x20000)], np.uint32)


@lean_kernel
def _hash_words(text: Bytes, text_bounds: Int64s, folded: UInt32s, hashes: UInt64s, bounds: Int64s) -> None:
    """Each document must be valid UTF-8 and end with a space."""
    words, word = 0, np.uint64(0)
    for document in range(len(text_bounds) - 1):
        at, end = text_bounds[document], text_bounds[document + 1]
        while at < end:
            code, size = character_at(text, at)
            at += size
            code = signed(folded[np.uint64(code)]) if code < len(folded) else code
            hashes[np.uint64(words)] = word
            words += (code == _SPACE) & (word != 0)
            longer = (word ^ np.uint64(code)) * _BASE
            word = longer if code > _IGNORED else word * np.uint64(code)  # 0 after a space
        bounds[document + 1] = words


@lean_kernel
def _hash_runs(hashes: UInt64s, bounds: Int64s, window: UInt64s, run_bounds: Int64s) -> None:
    """Overwrites the words' hashes with a rolling hash of each run of them."""
    runs = 0
    for document in range(len(bounds) - 1):
        rolling, slot = np.uint64(0), 0
        for count in range(bounds[document + 1] - bounds[document]):
            leaving = window[slot] if count >= WORDS else np.uint64(0)
            window[slot] = draw(hashes[bounds[document] + count], 0)
            rolling = rolling * _BASE + window[slot] - leaving * _LEAVING
            slot = slot + 1 if slot + 1 < WORDS else 0
            hashes[runs] = rolling
            runs += count >= WORDS - 1
        run_bounds[document + 1] = runs


@helper
def _place(bloom: UInt64s, hashed: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Which word of the filter a hash belongs to, and its three bits there."""
    low_bits, six = np.uint64(63), np.uint64(6)
    bits = (
        ONE << (hashed & low_bits)
        | ONE << (hashed >> six & low_bits)
        | ONE << (hashed >> six >> six & low_bits)
    )
    return (hashed >> np.uint64(32)) * np.uint64(len(bloom)) >> np.uint64(32), bits


@lean_kernel
def _add(bloom: UInt64s, hashes: UInt64s) -> None:
    for hashed in hashes:
        word, bits = _place(bloom, hashed)
        bloom[word] |= bits


@lean_kernel
def _find_candidates(bloom: UInt64s, hashes: UInt64s, places: Int64s) -> int:
    """Lists the places of the hashes that the filter may hold, and returns their count."""
    count = 0
    for i in range(len(hashes)):
        word, bits = _place(bloom, hashes[i])
        if bloom[word] & bits == bits:
            places[count] = i
            count += 1
    return count
