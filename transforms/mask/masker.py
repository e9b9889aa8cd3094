"""Draws the masks of rows, for a build and for the loader: the positions to predict, and what the model sees there."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskmill.schemas.manifest import SpecialIds
from maskmill.schemas.masking import SCHEMES, MaskRule
from maskmill.schemas.shards import token_dtype
from maskmill.transforms.mask import schemes
from maskmill.transforms.mask.schemes import LONGEST_SPAN, Turns
from maskmill.transforms.mask.text import RowTokens, TextTokens, find_text
from maskmill.transforms.numeric.arrays import Floats, Int64s, Tokens, UInt64s
from maskmill.transforms.numeric.compiled import bytes_between, helper, lean_kernel, lowest_bit, signed
from maskmill.transforms.numeric.draws import HALF, ONE, below, count_ones, draw, fraction

_NO_CAP = 2**16
_LISTED_AT_ONCE = 14  # at the usual rate, few groups of 64 tokens have more chosen


class Masks(NamedTuple):
    positions: NDArray[np.uint16]  # [prediction], by row, then mask, then position
    replacements: Tokens  # [prediction]
    sizes: Int64s  # [row * mask]
    counts: Int64s  # of predictions that are masked, that are masked or replaced, and that the cap took away


class _Fates(NamedTuple):
    """A chosen token becomes the mask token or a random one if the upper half of its draw is below these."""

    masked_below: int
    replaced_below: int
    mask_id: int
    ordinary_ids: Tokens


class Masker:
    """`word_flags` has one byte for each id (tokenizer/words.py), and `weights` comes from `weights_by_id`."""

    def __init__(
        self,
        rule: MaskRule,
        special_ids: SpecialIds,
        unused_ids: Iterable[int],
        word_flags: bytes,
        weights: Mapping[int, float],
    ) -> None:
        self._rule, self._scheme = rule, SCHEMES[rule.masking]
        self._choose = getattr(schemes, self._scheme.kernel)
        self._word_flags = (
            np.frombuffer(bytearray(word_flags), np.uint8) if self._scheme.needs_words else None
        )
        self.is_text = np.ones(len(word_flags), np.bool_)
        self.is_text[[*special_ids.all, *unused_ids]] = False
        ordinary_ids = np.flatnonzero(self.is_text).astype(token_dtype(len(word_flags)))
        shares = rule.mask_token_prob, rule.mask_token_prob + rule.random_token_prob
        masked, replaced = (math.ceil(share * 2**32) for share in shares)
        self._fates = _Fates(masked, replaced, special_ids.mask, ordinary_ids)
        if special_ids.unk is not None:
            self.is_text[special_ids.unk] = True
        self._weights = np.ones(len(word_flags)) if weights else None
        if self._weights is not None:
            self._weights[list(weights)] = list(weights.values())

    def mask(
        self, rows: RowTokens, keys: UInt64s, masks: int, rates: Floats | None = None, *, fewest: int = 1
    ) -> Masks:
        """`keys` has one random key for each sequence. A sequence's mask number m depends on it and m alone.

        `rates` has one for each sequence too, in place of the rule's. `fewest` is a sequence's fewest predictions.
        """
        rule, scheme, longest = self._rule, self._scheme, int(rows.sequence_lengths.max()) + 1
        text, count = find_text(rows, self.is_text, self._word_flags, self._weights), len(keys) * masks
        groups = int(text.bounds[-1]) // 64 * masks + count + masks
        turns = Turns(
            sequences=np.empty(count, np.int64),
            keys=np.empty(count, np.uint64),
            budgets=np.empty(count, np.int64),
            cap=rule.max_predictions_per_seq or _NO_CAP,
            starts=np.empty(count, np.int64),
            chosen=np.zeros(groups, np.uint64),
            span_starts=np.empty(groups * 64 * scheme.has_spans, np.uint16),
            order=np.empty(longest + _LISTED_AT_ONCE, np.int64),
            flags=np.zeros(longest + 64, np.uint8),
            counting=np.arange(longest),
            places=np.empty((LONGEST_SPAN * scheme.has_spans, longest)),
        )
        rates = np.full(len(keys), float(rule.masked_lm_prob)) if rates is None else rates
        over_cap = _plan_turns(rows, text, keys, masks, rates, fewest, scheme.has_budget, turns)
        self._choose(text, turns)
        made = int(np.bitwise_count(turns.chosen).sum())
        sizes = np.zeros(len(rows.row_starts) * masks, np.int64)
        replacements = np.empty(made, self._fates.ordinary_ids.dtype)
        output = Masks(np.empty(made, np.uint16), replacements, sizes, np.array([0, 0, over_cap]))
        _write_predictions(rows, masks, text, turns, self._fates, output, np.empty((2, longest), np.int64))
        return output


@lean_kernel
def _plan_turns(
    rows: RowTokens,
    text: TextTokens,
    keys: UInt64s,
    masks: int,
    rates: Floats,
    fewest: int,
    has_budget: bool,
    turns: Turns,
) -> int:
    """Gives each turn its key and its budget: `fewest` at least, if it has text. Returns what the cap takes away."""
    turn = first = group = over_cap = 0
    for count in rows.sequence_counts:
        for mask in range(masks):
            for sequence in range(first, first + count):
                key, tokens = draw(keys[sequence], mask), text.bounds[sequence + 1] - text.bounds[sequence]
                rate = rates[sequence]
                if has_budget:
                    wanted = int(np.rint(rows.sequence_lengths[sequence] * rate))
                else:  # given how many tokens independent draws choose, which ones is uniform
                    wanted, count_key = 0, draw(key, 0)
                    for token in range(tokens):
                        wanted += fraction(draw(count_key, token)) < rate
                wanted = min(max(fewest, wanted), tokens)
                turns.sequences[turn], turns.keys[turn], turns.starts[turn] = sequence, key, group
                turns.budgets[turn] = min(wanted, turns.cap)
                over_cap += wanted - turns.budgets[turn]
                turn, group = turn + 1, group + ((tokens + 63) >> 6)
        first += count
    return over_cap


@lean_kernel
def _write_predictions(
    rows: RowTokens, masks: int, text: TextTokens, turns: Turns, fates: _Fates, output: Masks, scratch: Int64s
) -> None:
    """The replacements start as the mask token, so only the other fates need a second look."""
    turn = made = unmasked = kept = 0
    listed, is_unmasked, ordinary_ids = turns.order, turns.flags, fates.ordinary_ids
    drawn, listed_or_span = scratch[0].view(np.uint64), scratch[1] if len(turns.span_starts) else listed
    for mask in range(len(output.sizes)):
        for _ in range(rows.sequence_counts[mask // masks]):
            sequence, start, key = turns.sequences[turn], turns.starts[turn], turns.keys[turn]
            text_positions = text.positions[text.bounds[sequence] : text.bounds[sequence + 1]]
            count = _list_chosen(turns.chosen[start:], len(text_positions), listed)
            positions, replacements = output.positions[made:], output.replacements[made:]
            fate_key, span_starts = draw(key, 3), turns.span_starts[start * 64 :]
            # Loops of arithmetic alone let the processor work on several predictions at once.
            if count and text_positions[-1] - text_positions[0] < len(
                text_positions
            ):  # no special token inside
                start = signed(text_positions[0])
                for i in range(count):
                    positions[i] = start + listed[i]
            else:
                for i in range(count):
                    positions[i] = text_positions[np.uint64(listed[i])]
            for i in range(count if len(span_starts) else 0):
                listed_or_span[i] = span_starts[listed[i]]
            for i in range(count):
                drawn[i] = fate = draw(fate_key, listed_or_span[i])
                replacements[i], is_unmasked[i] = fates.mask_id, signed(fate >> HALF) >= fates.masked_below
            row = rows.tokens[text.row_bounds[sequence, 0] :]
            for first in range(0, count, 64):
                bits = bytes_between(is_unmasked, first, np.uint8(1), np.uint8(1))
                while bits:
                    at, bits = np.uint64(first + lowest_bit(bits)), bits & (bits - ONE)
                    pick = draw(draw(key, 4), listed[at]) if len(span_starts) else drawn[at]
                    seen = signed(ordinary_ids[np.uint64(below(pick << HALF, len(ordinary_ids)))])
                    is_kept = signed(drawn[at] >> HALF) >= fates.replaced_below
                    replacements[at] = seen + is_kept * (signed(row[positions[at]]) - seen)  # no branch
                    is_unmasked[at], unmasked, kept = 0, unmasked + 1, kept + is_kept
            output.sizes[mask] += count
            turn, made = turn + 1, made + count
    output.counts[0], output.counts[1] = made - unmasked, made - kept


@helper
def _list_chosen(chosen: UInt64s, tokens: int, listed: Int64s) -> int:
    """It lists a few too many and then overwrites them, as a loop of foreseeable length is faster."""
    count = 0
    for group in range((tokens + 63) >> 6):
        bits = chosen[group]
        end = count + count_ones(bits)
        while count < end:
            for i in range(_LISTED_AT_ONCE):
                listed[np.uint64(count + i)] = group * 64 + lowest_bit(bits)
                bits &= bits - ONE
            count += _LISTED_AT_ONCE
        count = end
    return count
