"""Draws the masks of rows, for a build and for the loader: the positions to predict, and what the model sees there."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskmill.schemas.manifest import SpecialIds
from maskmill.schemas.masking import SCHEMES, MaskRule
from maskmill.transforms.mask import schemes
from maskmill.transforms.mask.schemes import LONGEST_SPAN, Turns
from maskmill.transforms.mask.text import RowTokens, TextTokens, find_text
from maskmill.transforms.numeric.arrays import Int64s, UInt32s, UInt64s
from maskmill.transforms.numeric.compiled import helper, lean_kernel, lowest_bit
from maskmill.transforms.numeric.draws import HALF, ONE, below, count_ones, draw, fraction

_MASKED, _KEPT = -1, -2
_NO_CAP = 2**16


class Masks(NamedTuple):
    positions: NDArray[np.uint16]  # [prediction], by row, then mask, then position
    replacements: UInt32s  # [prediction]
    sizes: Int64s  # [row * mask]
    counts: Int64s  # of predictions that are masked, that are masked or replaced, and that the cap took away


class _Fates(NamedTuple):
    """A chosen token becomes the mask token or a random one if its luck is below these, and else stays."""

    masked_below: float
    replaced_below: float
    mask_id: int
    ordinary_ids: UInt32s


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
        self._is_text = np.ones(len(word_flags), np.bool_)
        self._is_text[[*special_ids.all, *unused_ids]] = False
        masked, replaced = float(rule.mask_token_prob), float(rule.random_token_prob)
        ordinary_ids = np.flatnonzero(self._is_text).astype(np.uint32)
        self._fates = _Fates(masked, masked + replaced, special_ids.mask, ordinary_ids)
        if special_ids.unk is not None:
            self._is_text[special_ids.unk] = True
        self._weights = np.ones(len(word_flags)) if weights else None
        if self._weights is not None:
            self._weights[list(weights)] = list(weights.values())

    def mask(self, rows: RowTokens, keys: UInt64s, masks: int) -> Masks:
        """`keys` has one random key for each sequence. A sequence's mask number m depends on it and m alone."""
        rule, scheme, longest = self._rule, self._scheme, int(rows.sequence_lengths.max()) + 1
        text, count = find_text(rows, self._is_text, self._word_flags, self._weights), len(keys) * masks
        groups = int(text.bounds[-1]) // 64 * masks + count + masks
        turns = Turns(
            sequences=np.empty(count, np.int64),
            keys=np.empty(count, np.uint64),
            budgets=np.empty(count, np.int64),
            cap=rule.max_predictions_per_seq or _NO_CAP,
            starts=np.empty(count, np.int64),
            chosen=np.zeros(groups, np.uint64),
            span_starts=np.empty(groups * 64 * scheme.has_spans, np.uint16),
            order=np.empty(longest, np.int64),
            counting=np.arange(longest),
            places=np.empty((LONGEST_SPAN * scheme.has_spans, longest)),
        )
        over_cap = _plan_turns(
            rows, text.bounds, keys, masks, float(rule.masked_lm_prob), scheme.has_budget, turns
        )
        self._choose(text, turns)
        made = _count_bits(turns.chosen)
        sizes = np.zeros(len(rows.row_starts) * masks, np.int64)
        output = Masks(
            np.empty(made, np.uint16), np.empty(made, np.uint32), sizes, np.array([0, 0, over_cap])
        )
        _write_predictions(rows, masks, text, turns, self._fates, output, np.empty(longest, np.int64))
        return output


@lean_kernel
def _plan_turns(
    rows: RowTokens,
    text_bounds: Int64s,
    keys: UInt64s,
    masks: int,
    rate: float,
    has_budget: bool,
    turns: Turns,
) -> int:
    """Gives each turn its key and its budget: one at least, if there is any text. Returns what the cap takes away."""
    turn = first = group = over_cap = 0
    for count in rows.sequence_counts:
        for mask in range(masks):
            for sequence in range(first, first + count):
                key, tokens = draw(keys[sequence], mask), text_bounds[sequence + 1] - text_bounds[sequence]
                if has_budget:
                    wanted = int(np.rint(rows.sequence_lengths[sequence] * rate))
                else:  # given how many tokens independent draws choose, which ones is uniform
                    wanted, count_key = 0, draw(key, 0)
                    for token in range(tokens):
                        wanted += fraction(draw(count_key, token)) < rate
                wanted = min(max(1, wanted), tokens)
                turns.sequences[turn], turns.keys[turn], turns.starts[turn] = sequence, key, group
                turns.budgets[turn] = min(wanted, turns.cap)
                over_cap += wanted - turns.budgets[turn]
                turn, group = turn + 1, group + ((tokens + 63) >> 6)
        first += count
    return over_cap


@lean_kernel
def _count_bits(groups: UInt64s) -> int:
    count = 0
    for i in range(len(groups)):
        count += count_ones(groups[i])
    return count


@lean_kernel
def _write_predictions(
    rows: RowTokens, masks: int, text: TextTokens, turns: Turns, fates: _Fates, output: Masks, drawn: Int64s
) -> None:
    turn, made, listed = 0, 0, turns.order
    for mask in range(len(output.sizes)):
        for _ in range(rows.sequence_counts[mask // masks]):
            sequence, start = turns.sequences[turn], turns.starts[turn]
            first, row_start = text.bounds[sequence], text.row_bounds[sequence, 0]
            count = _list_chosen(turns.chosen[start:], text.bounds[sequence + 1] - first, listed)
            _draw_fates(
                turns.keys[turn], listed[:count], turns.span_starts[start * 64 :], fates, drawn, output.counts
            )
            for i in range(count):
                position, fate = text.positions[np.uint64(first + listed[i])], drawn[i]
                seen = fates.ordinary_ids[np.uint64(fate * (fate >= 0))]
                original = rows.tokens[np.uint64(row_start + position)]
                seen = original if fate == _KEPT else seen
                output.positions[np.uint64(made + i)] = position
                output.replacements[np.uint64(made + i)] = (
                    np.uint32(fates.mask_id) if fate == _MASKED else seen
                )
            output.sizes[mask] += count
            turn, made = turn + 1, made + count


@helper
def _list_chosen(chosen: UInt64s, tokens: int, listed: Int64s) -> int:
    count = 0
    for group in range((tokens + 63) >> 6):
        bits = chosen[group]
        while bits:
            listed[np.uint64(count)] = group * 64 + lowest_bit(bits)
            bits &= bits - ONE
            count += 1
    return count


@helper
def _draw_fates(
    key: np.uint64,
    listed: Int64s,
    span_starts: NDArray[np.uint16],
    fates: _Fates,
    drawn: Int64s,
    counts: Int64s,
) -> None:
    """Gives each listed token _MASKED, _KEPT, or its replacement's place in `ordinary_ids`. A span shares one fate.

    It is arithmetic alone, so that the processor does it for several tokens at once.
    """
    fate_key, replacement_key, masked, changed = draw(key, 3), draw(key, 4), 0, 0
    for i in range(len(listed)):
        token = listed[i]
        fate = pick = draw(fate_key, token)
        if len(span_starts):
            fate, pick = draw(fate_key, span_starts[token]), draw(replacement_key, token)
        is_masked, is_changed = fraction(fate) < fates.masked_below, fraction(fate) < fates.replaced_below
        replacement = below(pick << HALF, len(fates.ordinary_ids))
        drawn[i] = _MASKED if is_masked else replacement if is_changed else _KEPT
        masked += is_masked
        changed += is_changed
    counts[0] += masked
    counts[1] += changed
