"""The kernels that `SCHEMES` names: which of a sequence's text tokens to predict (docs/masking.md).

A *turn* is one mask of one sequence. Tokens are numbered among the sequence's text, without its special tokens,
and a scheme sets their bits in `chosen`. `word_bounds` has each word's first token and then the token count.
`weights` has one for each token, or is empty if all are 1.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskmill.transforms.mask.text import TextTokens
from maskmill.transforms.numeric.arrays import Bytes, Floats, Int64s, UInt64s
from maskmill.transforms.numeric.compiled import bytes_between, helper, lean_kernel
from maskmill.transforms.numeric.draws import ONE, below, draw, fraction

LONGEST_SPAN = 10
#: The chance that a span has at most 1, 2, ... words: geometric with p = 0.2, cut off and renormalised.
_SPAN_ODDS = (1 - 0.8 ** np.arange(1, LONGEST_SPAN + 1)) / (1 - 0.8**LONGEST_SPAN)
_PLACES_TRIED = 32


class Turns(NamedTuple):
    """In the order of the output: by row, then mask, then sequence."""

    sequences: Int64s  # [turn]
    keys: UInt64s  # [turn]
    budgets: Int64s  # [turn]: how many tokens to predict
    cap: int
    starts: Int64s  # [turn]: where its bits start in `chosen`
    chosen: UInt64s  # one bit for each text token of each turn
    span_starts: NDArray[np.uint16]  # [bit]: the first token of its span. Empty unless the scheme has spans.
    # Scratch space for the longest sequence:
    order: Int64s
    flags: Bytes  # one for each token, and 64 more: all 0 between turns
    counting: Int64s  # 0, 1, 2 ...: the bounds of words of one token each
    places: Floats  # [words in a span - 1, first word]: the running total of the spans' weights


@lean_kernel
def choose_tokens(text: TextTokens, turns: Turns) -> None:
    for turn in range(len(turns.keys)):
        _take_tokens(text, turns, turn)


@lean_kernel
def choose_words(text: TextTokens, turns: Turns) -> None:
    for turn in range(len(turns.keys)):
        _fill_with_words(text, turns, turn, turns.budgets[turn])


@lean_kernel
def choose_spans(text: TextTokens, turns: Turns) -> None:
    for turn in range(len(turns.keys)):
        _fill_with_words(text, turns, turn, _take_spans(text, turns, turn))


@helper
def _words_of(text: TextTokens, sequence: int) -> slice:
    return slice(text.first_words[sequence], text.first_words[sequence + 1])


@helper
def _weights_of(text: TextTokens, sequence: int) -> slice:
    is_weighted = len(text.is_weighted) > 0 and text.is_weighted[sequence]
    return slice(text.bounds[sequence], text.bounds[sequence + is_weighted])


@helper
def _choose(chosen: UInt64s, token: int) -> None:
    chosen[np.uint64(token >> 6)] |= ONE << np.uint64(token & 63)


@helper
def _is_chosen(chosen: UInt64s, token: int) -> bool:
    return bool(chosen[np.uint64(token >> 6)] >> np.uint64(token & 63) & ONE)


@helper
def _take_tokens(text: TextTokens, turns: Turns, turn: int) -> None:
    """Floyd's sampling: each set of tokens that fills the budget is as likely as any other, for one draw a token."""
    sequence, key, budget = turns.sequences[turn], draw(turns.keys[turn], 2), turns.budgets[turn]
    chosen, weights = turns.chosen[turns.starts[turn] :], text.weights[_weights_of(text, sequence)]
    if len(weights):
        _take_by_weight(chosen, key, turns.counting[: len(weights) + 1], weights, budget, turns.order)
        return
    tokens, flags, drawn = text.bounds[sequence + 1] - text.bounds[sequence], turns.flags, turns.order
    first = tokens - budget
    for i in range(budget):  # arithmetic alone, so that the processor makes several draws at once
        drawn[i] = below(draw(key, first + i), first + i + 1 & 0xFFFFFFFF)
    # Draw i is among the tokens up to `lasts[i]`, which is taken if the drawn one already is.
    lasts = flags[first:]
    for i in range(budget):
        token = np.uint64(drawn[i])
        lasts[i] = flags[token]
        flags[token] = 1
    for group in range((tokens + 63) >> 6):
        chosen[group] = bytes_between(flags, group * 64, np.uint8(1), np.uint8(1))
    for i in range(tokens):
        flags[i] = 0


@helper
def _fill_with_words(text: TextTokens, turns: Turns, turn: int, left: int) -> None:
    """Spends what is left of the budget. If no word fits all of it: the shortest or, over the cap, single tokens."""
    sequence, key, order = turns.sequences[turn], draw(turns.keys[turn], 1), turns.order
    chosen, word_bounds = turns.chosen[turns.starts[turn] :], text.word_bounds[_words_of(text, sequence)]
    weights, shortest = text.weights[_weights_of(text, sequence)], turns.cap + 1
    if not left or _take_words(chosen, key, word_bounds, weights, left, order) < turns.budgets[turn]:
        return
    for word in range(len(word_bounds) - 1):
        if not len(weights) or weights[word_bounds[word]]:
            shortest = min(shortest, word_bounds[word + 1] - word_bounds[word])
    if shortest <= turns.cap:
        _take_words(chosen, key, word_bounds, weights, shortest, order)
    else:
        _take_tokens(text, turns, turn)


@helper
def _take_words(
    chosen: UInt64s, key: np.uint64, word_bounds: Int64s, weights: Floats, budget: int, order: Int64s
) -> int:
    """Takes free words in random order, skipping any that exceeds the budget. Returns what is left of it."""
    if len(weights):
        return _take_by_weight(chosen, key, word_bounds, weights, budget, order)
    words = len(word_bounds) - 1
    for word in range(words):
        order[word] = word
    for tried in range(words):
        if budget == 0:
            break
        swap = tried + below(draw(key, tried), words - tried)
        word, order[swap] = order[swap], order[tried]
        budget = _take_word(chosen, word_bounds[word], word_bounds[word + 1], budget)
    return budget


@helper
def _take_word(chosen: UInt64s, start: int, stop: int, budget: int) -> int:
    if stop - start > budget or _is_chosen(chosen, start):
        return budget
    for token in range(start, stop):
        _choose(chosen, token)
    return budget - (stop - start)


@helper
def _take_by_weight(
    chosen: UInt64s, key: np.uint64, word_bounds: Int64s, weights: Floats, budget: int, order: Int64s
) -> int:
    """Systematic sampling, which makes each word's chance proportional to its weight, up to certainty.

    The free words that fit lie on a line in random order, each as long as its weight. Points at equal steps, from
    a random start, take the words that they fall on. Words of a step or more are certain, and go first, in rounds
    of their own. Rounds go on until no word fits. Returns what is left of the budget.
    """
    words = counter = len(word_bounds) - 1
    for word in range(words):
        swap = np.uint64(below(draw(key, word), word + 1))
        order[word] = order[swap]
        order[swap] = word
    while budget:
        free, total, heaviest = 0, 0.0, 0.0
        for word in order[:words]:
            start, stop = word_bounds[word], word_bounds[word + 1]
            if weights[start] and stop - start <= budget and not _is_chosen(chosen, start):
                order[free] = word
                free += 1
                total, heaviest = total + weights[start] * (stop - start), max(heaviest, weights[start])
        if not free:
            break
        words, step, counter = free, total / budget, counter + 1
        point = fraction(draw(key, counter)) * step
        for word in order[:words]:
            weight = weights[word_bounds[word]]
            point -= weight
            if weight >= step if heaviest >= step else point < 0:
                point += step
                budget = _take_word(chosen, word_bounds[word], word_bounds[word + 1], budget)
    return budget


@helper
def _take_spans(text: TextTokens, turns: Turns, turn: int) -> int:
    """Places spans that don't touch, while they fit. Returns what is left of the budget."""
    sequence, key, budget = turns.sequences[turn], draw(turns.keys[turn], 0), turns.budgets[turn]
    chosen, span_starts = turns.chosen[turns.starts[turn] :], turns.span_starts[turns.starts[turn] * 64 :]
    word_bounds = text.word_bounds[_words_of(text, sequence)]
    weights, b_word = text.weights[_weights_of(text, sequence)], text.b_words[sequence]
    words, span = len(word_bounds) - 1, 0
    for word in range(words):  # a word that is chosen later is a span of its own
        for token in range(word_bounds[word], word_bounds[word + 1]):
            span_starts[token] = word_bounds[word]
    if len(weights):
        _weigh_places(word_bounds, weights, turns.places)
    while budget > 0:
        span_key = draw(key, span)
        span += 1
        luck, wanted = fraction(draw(span_key, _PLACES_TRIED)), 1
        while wanted < min(words, LONGEST_SPAN) and luck >= _SPAN_ODDS[wanted - 1]:
            wanted += 1
        first = end = 0
        # The length is kept while places are tried, or short spans would be favoured.
        for attempt in range(_PLACES_TRIED):
            is_early = attempt < _PLACES_TRIED // 2
            first = below(draw(span_key, attempt), words - wanted + 1)
            # Later tries ignore the weights, as the heavy places may all be taken.
            if len(weights) and is_early and turns.places[wanted - 1, words - wanted]:
                first = _draw_place(turns.places[wanted - 1, : words - wanted + 1], draw(span_key, attempt))
            end = first + wanted
            if first < b_word < end:
                end = first if is_early else b_word
            for word in range(first, end if len(weights) else first):
                end = end if weights[word_bounds[word]] else min(end, word)
            while end > first and word_bounds[end] - word_bounds[first] > budget:
                end -= 1
            for word in range(max(0, first - 1), min(words, end + 1)):
                if _is_chosen(chosen, word_bounds[word]):
                    end = first
            if end > first:
                break
        if end == first:
            break
        for token in range(word_bounds[first], word_bounds[end]):
            _choose(chosen, token)
            span_starts[token] = word_bounds[first]
        budget -= word_bounds[end] - word_bounds[first]
    return int(budget)


@helper
def _weigh_places(word_bounds: Int64s, weights: Floats, places: Floats) -> None:
    """A span weighs the product of its words' weights, so each word's weight scales its own chance."""
    words = len(word_bounds) - 1
    for first in range(words):
        product = 1.0
        for more in range(min(LONGEST_SPAN, words - first)):
            product *= weights[word_bounds[first + more]]
            places[more, first] = product + (places[more, first - 1] if first else 0)


@helper
def _draw_place(totals: Floats, bits: np.uint64) -> int:
    """A binary search for the first running total above a random point."""
    point, low, high = fraction(bits) * totals[-1], 0, len(totals) - 1
    while low < high:
        middle = (low + high) >> 1
        low, high = (low, middle) if totals[middle] > point else (middle + 1, high)
    return low
