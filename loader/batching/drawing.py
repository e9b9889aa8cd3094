"""Token masks drawn at training time, with BERT's budget for each sequence. A row's depends on its key alone."""

import functools
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from maskmill.loader.order.shuffling import draws, key_of, permutation
from maskmill.loader.reading.row_views import Array, Integers
from maskmill.loader.reading.vocabulary import unused_ids
from maskmill.schemas.config import Config
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.shards import token_dtype

#: `Drawer.draw` with the keys and rules of a batch's rows.
DrawMasks = Callable[[Array, Integers, Array, Integers], tuple[Integers, Array]]
_NO_CAP = 2**16
_BARRED = 2**16
_GOLDEN = 40503  # 2**16 over the golden ratio


class MaskRule(NamedTuple):
    rate: float  # 0 keeps the stored mask
    cap: int
    masked: float  # the share of the chosen tokens that become the mask token
    replaced: float  # and the share that become a random token

    def at_rate(self, rate: float | None) -> "MaskRule":
        """The dataset's cap was set for its own rate, and would silently lower another."""
        return self if rate is None else self._replace(rate=rate, cap=_NO_CAP)


def rule_of(config: Config, split: str, *, dynamic: bool = False, rate: float | None = None) -> MaskRule:
    """Validation always keeps its stored masks. Training rows that have none always get drawn ones."""
    cap = config.max_predictions_per_seq or _NO_CAP
    stored = MaskRule(0, cap, config.mask_token_prob, config.random_token_prob)
    if split != "train":
        return stored
    if config.dupe_factor == 0 and config.masking in ("word", "span"):
        warnings.warn(
            f"the dataset was built with --masking {config.masking} but stores no training masks, so it gets "
            "token masks; run `maskmill remask --dupe-factor N` to store the others",
            stacklevel=1,
        )
    own_rate = config.masked_lm_prob if dynamic or config.dupe_factor == 0 else 0
    return stored._replace(rate=own_rate).at_rate(rate)


class Drawer:
    """For datasets of one vocabulary. `folder` is the first one's."""

    def __init__(self, folder: str, manifests: Sequence[Manifest]) -> None:
        first = manifests[0]
        self._mask_token = first.special_ids.mask
        special = {token for manifest in manifests for token in manifest.special_ids.all}
        ids = np.arange(first.vocab_size, dtype=token_dtype(first.vocab_size))
        self._ordinary = np.delete(ids, [*special, *unused_ids(folder, first)])
        if not any(manifest.config.keep_tokens for manifest in manifests):  # so most never occur in a row
            frames = {manifest.frame for manifest in manifests}
            special = {self._mask_token, *(t for f in frames for t in (*f.before, *f.between, *f.after))}
        self._barred = sorted(special - {first.special_ids.unk})

    def draw(
        self,
        keys: NDArray[np.uint64],
        rules: NDArray[np.float64],
        tokens: Array,
        run_lengths: Integers,
        is_sequence: Array,
        row_runs: Integers,
    ) -> tuple[Integers, Array]:
        """Where in the flat batch to predict, and what the model sees there.

        `tokens` is [rows, width], with a key and a `MaskRule` for each row. The runs are `collate`'s.
        """
        width = tokens.shape[1]
        rate, cap = rules[:, :2].repeat(row_runs, axis=0).T
        budgets = np.clip(np.rint(run_lengths * rate), 1, cap).astype(np.int64) * (is_sequence & (rate > 0))
        chosen, scores = self._choose(keys, tokens, run_lengths, budgets)

        # The chosen scores are low but still random, and multiplying by the golden ratio spreads them evenly.
        fate = scores.astype(np.uint16) * _GOLDEN
        masked_below, replaced_below = np.rint(rules[:, 2:].cumsum(1) * 2**16).astype(np.uint32).T
        counts = np.diff(chosen.searchsorted(np.arange(0, tokens.size + 1, width)))
        others = np.flatnonzero(fate >= masked_below.repeat(counts))
        at = chosen.take(others)
        row = at // width
        nth = (draws(keys.take(row), at - row * width) >> 32) * len(self._ordinary) >> 32
        is_replaced = fate.take(others) < replaced_below.take(row)
        seen = np.full(len(chosen), self._mask_token, tokens.dtype)
        seen[others] = np.where(is_replaced, self._ordinary.take(nth.view(np.int64)), tokens.take(at))
        return chosen, seen

    def _choose(
        self, keys: NDArray[np.uint64], tokens: Array, lengths: Integers, budgets: Integers
    ) -> tuple[Integers, Array]:
        """Gives each token a distinct random score, and returns the places and scores of each run's lowest.

        From the top, a score's bits are: its run's start in the row (15), barred (1), random (16). So one sort
        of each row sorts every run within its own columns. Scores are 32 bits wide because that sorts fastest.
        """
        width = tokens.shape[1]
        offset, flips, factor = (keys[:, None] >> np.array([0, 16, 32], np.uint64)).astype(np.uint16).T
        random = _random_windows(width)[offset]
        random ^= flips[:, None]
        random *= factor[:, None] | 1  # both steps keep the values distinct
        starts = lengths.cumsum() - lengths
        run_bits = (starts % width << 17).astype(np.uint32)
        scores = run_bits.repeat(lengths)
        scores |= random.ravel()
        scores[np.flatnonzero(np.isin(tokens, np.array(self._barred, tokens.dtype), kind="sort"))] |= _BARRED
        highest = np.sort(scores.reshape(tokens.shape)).take(starts + budgets - 1)
        limits = (np.minimum(highest, run_bits + (_BARRED - 1)) + 1) * (budgets > 0)
        chosen = np.flatnonzero(scores < limits.repeat(lengths))
        return chosen, scores.take(chosen)


@functools.lru_cache(maxsize=4)
def _random_windows(width: int) -> NDArray[np.uint16]:
    """[2**16, width]: every stretch of one fixed permutation of the 16-bit numbers, as views."""
    shuffled = permutation(key_of("scores"), 2**16).astype(np.uint16)
    return np.lib.stride_tricks.sliding_window_view(np.concatenate([shuffled, shuffled[: width - 1]]), width)
