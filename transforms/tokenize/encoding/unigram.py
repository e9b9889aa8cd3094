"""Unigram as a kernel, on the terms of models.py: it first lists the tokens that occur, then picks the best."""

from typing import Any, NamedTuple

import numpy as np

from maskmill.transforms.numeric.arrays import Bytes, Floats, Int32s, Int64s, UInt32s
from maskmill.transforms.numeric.compiled import helper, lean_kernel, prefetch, signed
from maskmill.transforms.tokenize.encoding.edges import NONE, edges_of, first_slot, follow
from maskmill.transforms.tokenize.encoding.models import LONGEST_PART, START, ModelKernel, spell

# The library's scores can differ from ours in the last digit, which would decide a tie such as "0 00" and "00 0".
_CLOSEST_SCORES = 1e-4


class _Matches(NamedTuple):
    """The tokens that start at each byte of some neighbouring parts, shortest first."""

    tokens: Int32s  # [match, byte]
    counts: Int64s  # [byte]


class _Searches(NamedTuple):
    """Walks down the trie that are still going on."""

    starts: Int64s
    stops: Int64s  # of its part
    nodes: Int64s


class _Lattice(NamedTuple):
    """By a count of bytes: the two highest sums of scores that cover so many, and the last token of the highest."""

    best: Floats
    runner_up: Floats
    last_tokens: Int64s


def unigram(model: dict[str, Any]) -> ModelKernel | None:
    vocab = model["vocab"]
    labels, bounds = spell([token for token, _ in vocab])
    trie = edges_of(np.full(len(vocab), START, np.int64), labels, bounds)
    scores = np.array([score for _, score in vocab], np.float64)
    return trie and ModelKernel(_unigram, (*trie, scores, np.diff(bounds).astype(np.int32)), _scratch)


def _scratch() -> tuple[_Matches, _Searches, _Lattice]:
    size = LONGEST_PART + 1
    return (
        _Matches(np.empty((size, size), np.int32), np.empty(size, np.int64)),
        _Searches(*np.empty((3, size), np.int64)),
        _Lattice(np.empty(size), np.empty(size), np.empty(size, np.int64)),
    )


@lean_kernel
def _unigram(
    utf8: Bytes,
    starts: Int64s,
    stops: Int64s,
    keys: Int64s,
    tokens: Int32s,
    scores: Floats,
    token_sizes: Int32s,
    matches: _Matches,
    searches: _Searches,
    lattice: _Lattice,
    ids: UInt32s,
    bounds: UInt32s,
) -> None:
    """Finds the tokens with the highest sum of scores (Viterbi), and gives up if others come close."""
    # The matches are those of the parts before `matched`, by their bytes from `origin` on.
    origin = matched = 0
    for part in range(len(starts)):
        if part >= matched:
            origin, matched = starts[part], part
            while matched < len(starts) and stops[matched] - origin <= LONGEST_PART:
                matched += 1
            _find_matches(utf8, starts[part:matched], stops[part:matched], keys, tokens, matches, searches)
        text, count = utf8[starts[part] : stops[part]], 0
        is_sure = part < matched and _fill_lattice(
            text, starts[part] - origin, matches, scores, token_sizes, lattice
        )
        at = len(text) * is_sure
        while at > 0:
            is_sure &= lattice.best[at] - lattice.runner_up[at] > _CLOSEST_SCORES
            at, count = at - token_sizes[lattice.last_tokens[at]], count + 1
        count *= is_sure
        at = len(text)
        for i in range(count):
            ids[bounds[part] + count - 1 - i] = token = lattice.last_tokens[at]
            at -= token_sizes[token]
        bounds[part + 1] = bounds[part] + count


@helper
def _find_matches(
    utf8: Bytes,
    starts: Int64s,
    stops: Int64s,
    keys: Int64s,
    tokens: Int32s,
    matches: _Matches,
    searches: _Searches,
) -> None:
    """Starts a search at each character. All take each step together, so they wait for memory together."""
    going = depth = 0
    for part in range(len(starts)):
        for at in range(starts[part], stops[part]):
            matches.counts[at - starts[0]] = 0
            searches.starts[going], searches.stops[going], searches.nodes[going] = at, stops[part], START
            going += utf8[at] & 0xC0 != 0x80
    while going:
        for i in range(going):
            slot = first_slot(keys, searches.nodes[i], signed(utf8[np.uint64(searches.starts[i] + depth)]))
            prefetch(keys, slot)
            prefetch(tokens, slot)
        kept = np.uint64(0)
        for i in range(going):
            start, stop = searches.starts[i], searches.stops[i]
            node = follow(keys, searches.nodes[i], signed(utf8[np.uint64(start + depth)]))
            token, place = tokens[np.uint64(node)], np.uint64(start - starts[0])
            matches.tokens[np.uint64(matches.counts[place]), place] = token
            matches.counts[place] += token != NONE
            searches.starts[kept], searches.stops[kept], searches.nodes[kept] = start, stop, node
            kept += np.uint64((keys[np.uint64(node)] != 0) & (start + depth + 1 < stop))
        going, depth = signed(kept), depth + 1


@helper
def _fill_lattice(
    text: Bytes, offset: int, matches: _Matches, scores: Floats, token_sizes: Int32s, lattice: _Lattice
) -> bool:
    """False if a character is not a token by itself. The library would then weigh an unknown token too."""
    best, runner_up, last_tokens = lattice
    best[0] = 0
    for at in range(1, len(text) + 1):
        best[at] = runner_up[at] = -np.inf
    at = 0
    while at < len(text):
        place, character_end = np.uint64(offset + at), at + 1
        while character_end < len(text) and text[character_end] & 0xC0 == 0x80:
            character_end += 1
        if not matches.counts[place] or at + token_sizes[matches.tokens[0, place]] != character_end:
            return False
        for match in range(matches.counts[place]):
            token = np.uint64(matches.tokens[match, place])
            end, total = np.uint64(at + token_sizes[token]), best[np.uint64(at)] + scores[token]
            highest, second, last = best[end], runner_up[end], last_tokens[end]
            beaten = highest if total > highest else total
            runner_up[end] = beaten if beaten > second else second
            last_tokens[end] = signed(token) if total > highest else last
            best[end] = total if total > highest else highest
        at = character_end
    return True
