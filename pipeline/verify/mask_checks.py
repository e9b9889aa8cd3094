"""Checks a batch's masks. It restates the masking rules on purpose, as a check on the code that applies them."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from maskmill.pipeline.verify.probability import bernoulli_moments, log_choices
from maskmill.pipeline.verify.row_checks import TokenKinds
from maskmill.pipeline.verify.stored_batch import StoredBatch, sum_between
from maskmill.schemas.config import rate_of
from maskmill.schemas.manifest import RECIPE_VERSION, Manifest
from maskmill.transforms.numeric.arrays import Bools, Floats, Int64s, bounds_of, count_within
from maskmill.transforms.tokenize.tokenizer.words import BARE, ENDS, LONE_E0, LONE_E1, STARTS, UNSPACED

_ROW_STRIDE = 2**16  # above any position
_SHORT_WORD = 3  # in tokens
WEIGHT_GROUPS: dict[str, Callable[[Floats], Bools]] = {
    "over 1": lambda weights: weights > 1,
    "under 1": lambda weights: (weights > 0) & (weights < 1),
}


class SchemeChecks(NamedTuple):
    whole_words: bool = False
    spans: bool = False
    budget: bool = True


#: Not derived from the build's `SCHEMES`, or a wrong entry there would pass.
SCHEME_CHECKS = {
    "token": SchemeChecks(),
    "word": SchemeChecks(whole_words=True),
    "span": SchemeChecks(whole_words=True, spans=True),
    "bernoulli": SchemeChecks(budget=False),
}


@dataclasses.dataclass
class Sums:
    """Totals over rows: exact counts, and what the statistical tests expect of some of them."""

    counts: Counter[str] = dataclasses.field(default_factory=Counter)
    #: "predictions" and their "variance"; "early" ones (in the first half of a sequence); at most so many "repeats";
    #: predictions of tokens that weigh "over 1" or "under 1", and "over 1 variance" and so on.
    expected: defaultdict[str, float] = dataclasses.field(default_factory=lambda: defaultdict(float))
    longest_run: int = 1  # of adjacent predictions, which may share one 80/10/10 choice
    most_weighted: int = 1  # predictions of one turn that may fall to one of the WEIGHT_GROUPS

    def add(self, other: "Sums") -> None:
        self.counts.update(other.counts)
        self.expected.update({name: self.expected[name] + value for name, value in other.expected.items()})
        self.longest_run = max(self.longest_run, other.longest_run)
        self.most_weighted = max(self.most_weighted, other.most_weighted)


class MaskChecks:
    """A *turn* is one mask's predictions within one sequence. Turns are ordered by row, mask and sequence."""

    def __init__(
        self, batch: StoredBatch, is_text: Bools, split: str, manifest: Manifest, kinds: TokenKinds
    ) -> None:
        self._batch, self._is_text, self._manifest, self._kinds = batch, is_text, manifest, kinds
        self._rate = rate_of(manifest.config, split)
        self._cap = manifest.config.max_predictions_per_seq or manifest.config.max_seq_length

        per_mask = np.repeat(batch.sequence_counts, batch.masks_per_row)
        self._first_turns = bounds_of(per_mask)[:-1]  # [mask]
        self._masks = np.repeat(np.arange(len(per_mask)), per_mask)  # [turn]
        rows = self._masks // batch.masks_per_row
        self._sequences = batch.first_sequences[rows] + count_within(per_mask)  # [turn]
        self._lengths = batch.sequence_lengths[self._sequences]  # [turn]
        self._texts = self._lengths - manifest.frame.size  # [turn]

        # Numbered as mask * stride + position, the predictions are sorted, so a binary search finds each turn's.
        self._places = np.repeat(np.arange(len(per_mask)) * _ROW_STRIDE, batch.mask_sizes)  # [prediction]
        self._places += batch.positions
        starts = batch.sequence_bounds[self._sequences] - batch.row_bounds[rows]
        self._starts = self._masks * _ROW_STRIDE + starts  # [turn]
        self._bounds = np.append(self._places.searchsorted(self._starts), len(self._places))  # [turn + 1]
        self._sizes = np.diff(self._bounds)  # [turn]

        self._scheme = SCHEME_CHECKS[manifest.config.masking]
        self._word_lengths = self._find_words() if self._scheme.whole_words else None
        self._weights = None if kinds.weights is None else self._weigh(kinds.weights)  # [token]
        # Tokens of weight 1 are as likely as each other, whatever else the sequence holds.
        self._is_plain = is_text if self._weights is None else self._weights == 1  # [token]
        # [turn]: how many tokens may be chosen.
        self._allowed = self._texts if self._weights is None else self._count_tokens(self._weights > 0)

    def run(self, sums: Sums) -> Floats:
        """Returns a lower bound on each mask's surprisal: minus the log of the probability of drawing it."""
        batch, scheme = self._batch, self._scheme
        batch.refuse(~self._is_text.take(batch.targets), batch.at_prediction, "predicts a special token")
        if self._weights is not None:
            problem = f"predicts a {'word' if scheme.whole_words else 'token'} whose mask weight is 0"
            batch.refuse(self._weights.take(batch.targets) == 0, batch.at_prediction, problem)
        batch.refuse((self._sizes == 0) & (self._allowed > 0), self._at_turn, "has nothing to predict")
        problem = "has {} predictions, over the cap of {}"
        batch.refuse(self._sizes > self._cap, self._at_turn, problem, self._sizes, self._cap)
        self._count_replacements(sums)
        runs = self._count_runs(sums) if scheme.spans else None
        if self._manifest.recipe_version > RECIPE_VERSION:
            return np.zeros(len(self._first_turns))

        if self._word_lengths is not None:
            surprisals = self._check_words(self._word_lengths, self._budgets(sums), runs)
        else:
            if scheme.budget:
                self._refuse_sizes(self._sizes != (budgets := self._budgets(sums)), budgets)
            else:
                self._expect_bernoulli(sums)
            if self._weights is not None:
                self._count_weighted(self._weights, sums)
            surprisals = self._count_early(sums)
        return np.add.reduceat(surprisals, self._first_turns)

    def _at_turn(self, turn: int) -> str:
        mask = int(self._masks[turn])
        return f"{self._batch.at_mask(mask)}, sequence {turn - self._first_turns[mask]}"

    def _count_within_turns(self, flags: Bools) -> Int64s:
        return sum_between(flags, self._bounds)

    def _count_tokens(self, flags: Bools) -> Int64s:
        """[turn]: how many tokens of its sequence are flagged."""
        return sum_between(flags, self._batch.sequence_bounds).take(self._sequences)

    def _weigh(self, weights_by_id: Floats) -> Floats:
        """A word has the highest weight of its tokens, or 0 if one has 0."""
        weights = weights_by_id.take(self._batch.ids)
        if self._word_lengths is None:
            return weights
        starts = np.flatnonzero((self._word_lengths > 0) | ~self._is_text)
        of_words = np.maximum.reduceat(weights, starts) * (np.minimum.reduceat(weights, starts) > 0)
        return np.repeat(of_words, np.diff(starts, append=len(weights)))

    def _budgets(self, sums: Sums) -> Int64s:
        wanted = np.clip(np.rint(self._lengths * self._rate).astype(np.int64), 1, self._texts)
        budgets: Int64s = np.minimum(wanted, self._cap)
        sums.counts["predictions_over_cap"] += int((wanted - budgets).sum())
        budgets = np.minimum(budgets, self._allowed)
        sums.expected["predictions"] += int(budgets.sum())
        return budgets

    def _refuse_sizes(self, is_wrong: Bools, budgets: Int64s, reason: str = "") -> None:
        problem = "has {} predictions, but the budget for {} tokens at the rate {} is {}" + reason
        self._batch.refuse(is_wrong, self._at_turn, problem, self._sizes, self._lengths, self._rate, budgets)

    def _expect_bernoulli(self, sums: Sums) -> None:
        caps = np.minimum(self._allowed, self._cap)
        for (texts, cap), turns in Counter(zip(self._texts.tolist(), caps.tolist(), strict=True)).items():
            mean, variance = bernoulli_moments(texts, self._rate, cap)
            sums.expected["predictions"] += turns * mean
            sums.expected["variance"] += turns * variance

    def _count_early(self, sums: Sums) -> Floats:
        """Looks at tokens of weight 1 alone. Returns the surprisal of each turn's choice among them."""
        places, firsts, sizes, texts = self._places, self._bounds[:-1], self._sizes, self._texts
        if self._weights is not None:
            is_plain = self._is_plain.take(self._batch.targets)
            sizes, texts = self._count_within_turns(is_plain), self._count_tokens(self._is_plain)
            places, firsts = places[is_plain], bounds_of(sizes)[:-1]
        halves, others = self._lengths // 2, np.flatnonzero(~self._is_plain)
        starts = self._batch.sequence_bounds[self._sequences]
        early_texts = halves - (others.searchsorted(starts + halves) - others.searchsorted(starts))
        sums.counts["plain_predictions"] += len(places)
        sums.counts["early"] += int((places.searchsorted(self._starts + halves) - firsts).sum())
        sums.expected["early"] += float((sizes * early_texts / np.maximum(texts, 1)).sum())
        return log_choices(texts, sizes)

    def _count_weighted(self, weights: Floats, sums: Sums) -> None:
        """In each row's first mask. A token's chance is proportional to its weight, up to certainty."""
        batch, is_first = self._batch, self._masks % self._batch.masks_per_row == 0
        chosen = weights.take(batch.targets[np.repeat(is_first, self._sizes)])
        bounds, is_certain = batch.sequence_bounds, np.zeros(len(weights), np.bool_)
        while True:
            left, rest = self._sizes[is_first] - sum_between(is_certain, bounds), weights * ~is_certain
            totals = np.repeat(sum_between(rest, bounds, np.float64), batch.sequence_lengths)
            chances = rest / np.where(totals, totals, 1) * np.repeat(left, batch.sequence_lengths)
            if chances.max() < 1:
                break
            is_certain |= chances >= 1
        for name, is_counted in WEIGHT_GROUPS.items():
            is_own = is_counted(weights)
            means = sum_between(chances * is_own, bounds, np.float64)
            most = np.minimum(left, sum_between(is_own & ~is_certain, bounds))
            sums.counts[name] += int(is_counted(chosen).sum())
            sums.counts[f"{name} tokens"] += int(is_own.sum())
            sums.expected[name] += float(means.sum() + (is_own & is_certain).sum())
            # The largest that a count from 0 to `most` can have.
            sums.expected[f"{name} variance"] += float((means * (most - means)).sum())
            sums.most_weighted = max(sums.most_weighted, int(most.max()))

    def _count_replacements(self, sums: Sums) -> None:
        batch, seen = self._batch, self._batch.replacements
        is_masked = seen == self._manifest.special_ids.mask
        changed = np.flatnonzero(~is_masked & (seen != batch.ids.take(batch.targets)))
        new, problem = seen[changed], "the replacement {} is a special or unused id"
        batch.refuse(~self._kinds.is_ordinary[new], lambda i: batch.at_prediction(changed[i]), problem, new)
        sums.counts["predictions"] += len(seen)
        sums.counts["masked"] += int(np.count_nonzero(is_masked))
        sums.counts["changed"] += len(changed)
        sums.counts["changed_to_high_id"] += int(np.count_nonzero(new >= self._manifest.vocab_size // 2))

    def _count_runs(self, sums: Sums) -> Int64s:
        """Counts the runs of adjacent predictions in each turn. Every span lies within one run."""
        opens = np.diff(self._places, prepend=-2, append=-2) != 1
        opens[self._bounds] = True
        lengths = np.diff(np.flatnonzero(opens))
        sums.counts["squared_runs"] += int((lengths**2).sum())
        sums.longest_run = max(sums.longest_run, int(lengths.max(initial=0)))
        return self._count_within_turns(opens[:-1])

    def _find_words(self) -> Int64s:
        """[token]: the length of the word that starts there, or 0."""
        flags, is_text = self._kinds.word_flags.take(self._batch.ids), self._is_text
        before, own, after = flags[:-1], flags[1:], np.append(flags[2:], np.uint8(0))
        is_unspaced = (own & UNSPACED | own & (LONE_E0 | LONE_E1) & after >> 1) != 0
        is_edge = np.ones(len(flags) + 1, np.bool_)
        is_edge[1:-1] = (own & STARTS != 0) | (before & ENDS != 0) | is_unspaced & (before & BARE == 0)
        is_edge[1:-1] |= ~(is_text[1:] & is_text[:-1])
        edges, lengths = np.flatnonzero(is_edge), np.zeros(len(flags), np.int64)
        lengths[edges[:-1]] = np.diff(edges)
        return lengths * is_text

    def _check_words(self, word_lengths: Int64s, budgets: Int64s, runs: Int64s | None) -> Floats:
        """Whole words must fill the budget until no other fits. If none fits: the shortest, or single tokens."""
        batch, is_start, bases = self._batch, word_lengths > 0, self._sequences * _ROW_STRIDE
        keys = np.repeat(np.arange(len(batch.sequence_lengths)) * _ROW_STRIDE, batch.sequence_lengths)
        keys += word_lengths
        # The words that may be chosen, sorted by sequence, then by length, and one beyond all sequences.
        words = keys[is_start if self._weights is None else is_start & (self._weights > 0)]
        words = np.append(np.sort(words), keys[-1] + 2 * _ROW_STRIDE)
        first_words = words.searchsorted(bases)
        shortest = words[first_words] - bases
        is_by_tokens = shortest > self._cap

        # If a token is predicted, so must be its neighbours within the same word.
        is_inside = np.append(self._is_text & (word_lengths == 0), False)
        is_apart = np.diff(self._places, prepend=-2, append=-2) != 1
        is_cut = is_inside.take(batch.targets) & is_apart[:-1]
        is_cut |= is_inside[1:].take(batch.targets) & is_apart[1:]
        is_cut &= ~np.repeat(is_by_tokens, self._sizes)
        batch.refuse(is_cut, batch.at_prediction, "only a part of the word is predicted")
        most = np.where(is_by_tokens, budgets, np.maximum(budgets, shortest))
        self._refuse_sizes((self._sizes > most) | is_by_tokens & (self._sizes < most), budgets)

        taken, left = word_lengths.take(batch.targets), np.maximum(budgets - self._sizes, 0)
        fitting = words.searchsorted(bases + left, "right") - first_words
        fitting_taken = self._count_within_turns((taken > 0) & (taken <= np.repeat(left, self._sizes)))
        self._refuse_sizes(fitting > fitting_taken, budgets, ", and another word fits")

        if self._weights is not None:
            words = np.sort(keys[is_start & self._is_plain])
            taken = taken * self._is_plain.take(batch.targets)
            first_words = words.searchsorted(bases)
        # [length, turn]: how many words of weight 1 have up to 0, 1, 2 ... tokens.
        up_to = words.searchsorted(bases + np.arange(_SHORT_WORD + 1)[:, None], "right") - first_words
        if runs is None:  # words of the same length are equally likely
            chosen = np.array([self._count_within_turns(taken == n + 1) for n in range(_SHORT_WORD)])
            return np.asarray(log_choices(np.diff(up_to, axis=0), chosen).sum(axis=0))
        # A deliberate underestimate: it lets spans start at only half of the unmasked short words,
        # and ignores the last few spans, which the remaining budget may leave no choice about.
        surprisals = np.maximum(
            log_choices((up_to[1] - self._sizes) // 2, runs),
            log_choices((up_to[-1] - self._sizes) // 2, runs - (_SHORT_WORD - 1)),
        )
        # Weights may leave spans no choice either.
        return np.where(self._count_tokens(self._is_plain) == self._texts, surprisals, 0)
