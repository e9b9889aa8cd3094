"""Unigram as a kernel, on the terms of models.py: it first lists the tokens that occur, then picks the best."""

import functools
from typing import Any, NamedTuple

import numpy as np

from maskmill.transforms.numeric.arrays import Floats, Int32s, Int64s, UInt32s
from maskmill.transforms.numeric.compiled import helper, lean_kernel, prefetch, signed
from maskmill.transforms.tokenize.encoding.edges import NONE, edges_of, first_slot, follow
from maskmill.transforms.tokenize.encoding.models import START, ModelKernel, spell
from maskmill.transforms.tokenize.encoding.splitting import Parts

# The library's scores can differ from ours in the last digit, which would decide a tie such as "0 00" and "00 0".
_CLOSEST_SCORES = 1e-4
_UNKNOWN_PENALTY = 10  # the library's: an unknown character scores so much under the worst token
_WINDOW = 256  # characters whose tokens are looked up together


class _Vocabulary(NamedTuple):
    keys: Int64s  # the trie, as `Edges`
    tokens: Int32s
    scores: Floats  # [id + 1], after one of minus infinity for NONE
    unknown_id: int  # NONE if the library does something else with an unknown character
    unknown_score: float


class _Matches(NamedTuple):
    """The tokens that start at each character of a window."""

    tokens: Int32s  # [length - 1, character]: an id or NONE
    lengths: Int64s  # [character]: how many of those were looked up


class _Searches(NamedTuple):
    """Walks down the trie that are still going on."""

    starts: Int64s
    stops: Int64s  # of its part
    nodes: Int64s


class _Lattice(NamedTuple):
    """By a count of characters: the two highest sums of scores that cover so many, and how the highest ends."""

    best: Floats
    runner_up: Floats
    last_tokens: Int64s  # the id, times 2**32, plus the token's length


def unigram(model: dict[str, Any]) -> ModelKernel | None:
    vocab, unknown_id = model["vocab"], None if model.get("byte_fallback") else model.get("unk_id")
    labels, bounds = spell([token for token, _ in vocab])
    if (trie := edges_of(np.full(len(vocab), START, np.int64), labels, bounds)) is None:
        return None
    scores = np.array([-np.inf, *(score for _, score in vocab)])
    unknown = NONE if unknown_id is None else unknown_id, float(scores[1:].min()) - _UNKNOWN_PENALTY
    scratch = functools.partial(_scratch, int(np.diff(bounds).max()))
    return ModelKernel(_unigram, (_Vocabulary(*trie, scores, *unknown),), scratch)


def _scratch(longest_token: int, parts: Parts) -> tuple[_Matches, _Searches, _Lattice]:
    size = int((parts.stops - parts.starts).max(initial=0)) + 1
    return (
        _Matches(np.empty((longest_token + 1, _WINDOW), np.int32), np.empty(_WINDOW, np.int64)),
        _Searches(*np.empty((3, _WINDOW), np.int64)),
        _Lattice(np.empty(size), np.empty(size), np.empty(size, np.int64)),
    )


@lean_kernel
def _unigram(
    codes: UInt32s,
    starts: Int64s,
    stops: Int64s,
    vocabulary: _Vocabulary,
    matches: _Matches,
    searches: _Searches,
    lattice: _Lattice,
    ids: UInt32s,
    bounds: UInt32s,
) -> None:
    """Finds the tokens with the highest sum of scores (Viterbi), and gives up if others come close."""
    window = -_WINDOW  # where it starts
    for part in range(len(starts)):
        start, length, is_sure = starts[part], stops[part] - starts[part], True
        lattice.best[0] = 0
        for at in range(1, length + 1):
            lattice.best[at] = lattice.runner_up[at] = -np.inf
        for at in range(length):
            if start + at >= window + _WINDOW:
                window = start + at
                _find_matches(codes, window, starts[part:], stops[part:], vocabulary, matches, searches)
            place = np.uint64(start + at - window)
            if matches.tokens[0, place] == NONE:
                is_sure &= vocabulary.unknown_id != NONE
                _offer(lattice, at, 1, vocabulary.unknown_id, vocabulary.unknown_score)
            for more in range(matches.lengths[place]):
                token = signed(matches.tokens[more, place])
                _offer(lattice, at, more + 1, token, vocabulary.scores[np.uint64(token + 1)])
        count = _trace_back(lattice, length, vocabulary.unknown_id, ids[bounds[part] :]) if is_sure else 0
        bounds[part + 1] = bounds[part] + count


@helper
def _find_matches(
    codes: UInt32s,
    window: int,
    starts: Int64s,
    stops: Int64s,
    vocabulary: _Vocabulary,
    matches: _Matches,
    searches: _Searches,
) -> None:
    """Starts a search at each character. All take each step together, so they wait for memory together."""
    keys, going, depth = vocabulary.keys, 0, 0
    for part in range(len(starts)):
        if starts[part] >= window + _WINDOW:
            break
        for at in range(max(window, starts[part]), min(stops[part], window + _WINDOW)):
            searches.starts[going], searches.stops[going], searches.nodes[going] = at, stops[part], START
            going += 1
    while going:
        for i in range(going):
            slot = first_slot(keys, searches.nodes[i], signed(codes[np.uint64(searches.starts[i] + depth)]))
            prefetch(keys, slot)
            prefetch(vocabulary.tokens, slot)
        kept = np.uint64(0)
        for i in range(going):
            start, stop = searches.starts[i], searches.stops[i]
            node = follow(keys, searches.nodes[i], signed(codes[np.uint64(start + depth)]))
            is_found, place = keys[np.uint64(node)] != 0, np.uint64(start - window)
            matches.tokens[depth, place] = token = vocabulary.tokens[np.uint64(node)]
            matches.lengths[place] = depth + is_found
            prefetch(vocabulary.scores, token + 1)
            searches.starts[kept], searches.stops[kept], searches.nodes[kept] = start, stop, node
            kept += np.uint64(is_found & (start + depth + 1 < stop))
        going, depth = signed(kept), depth + 1


@helper
def _offer(lattice: _Lattice, at: int, length: int, token: int, score: float) -> None:
    """Puts a token after the best way to `at`. It has no branch, as none could be foreseen."""
    end, total = np.uint64(at + length), lattice.best[np.uint64(at)] + score
    highest, second, last = lattice.best[end], lattice.runner_up[end], lattice.last_tokens[end]
    beaten = highest if total > highest else total
    lattice.runner_up[end] = beaten if beaten > second else second
    lattice.last_tokens[end] = token << 32 | length if total > highest else last
    lattice.best[end] = total if total > highest else highest


@helper
def _trace_back(lattice: _Lattice, at: int, unknown_id: int, ids: UInt32s) -> int:
    """Writes the best way's ids, with one for a run of unknown characters. Returns their count, or 0 if in doubt."""
    count, following = 0, NONE
    while at > 0:
        if lattice.best[at] - lattice.runner_up[at] <= _CLOSEST_SCORES:
            return 0
        ids[count] = token = lattice.last_tokens[at] >> 32
        count += token != unknown_id or following != unknown_id
        at, following = at - (lattice.last_tokens[at] & 0xFFFFFFFF), token
    for i in range(count // 2):
        ids[i], ids[count - 1 - i] = ids[count - 1 - i], ids[i]
    return count
