"""Masks that the loader draws at training time, with the build's kernels. It needs neither Beam nor tokenizers."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskmill.schemas.manifest import Manifest
from maskmill.schemas.masking import SCHEMES, MaskRule
from maskmill.transforms.mask.masker import Masker
from maskmill.transforms.mask.text import RowTokens
from maskmill.transforms.mask.weights import weights_by_id
from maskmill.transforms.numeric.arrays import Bools, Floats, Int64s, Tokens, UInt64s
from maskmill.transforms.numeric.compiled import lean_kernel
from maskmill.transforms.numeric.draws import draw, fraction
from maskmill.transforms.tokenize.tokenizer.definition import Definition
from maskmill.transforms.tokenize.tokenizer.words import STARTS, tokens_by_id, word_flags

#: Each token becomes the mask token with a chance that its sequence draws. No config has a rate of 0.
DIFFUSION = MaskRule("bernoulli", 0, None, mask_token_prob=1, random_token_prob=0, mask_weights=None)
LOWEST_DIFFUSION_RATE = 0.001  # as in MDLM and LLaDA: it bounds a prediction's weight


class MaskDrawer:
    """For datasets of one vocabulary, whose parsed tokenizer.json is `definition`. Threads may share it.

    A dataset that another tool wrote may have none: it then has no gaps in its ids, no words and no weights.
    """

    def __init__(self, manifests: Sequence[Manifest], definition: Definition | None) -> None:
        first, special = manifests[0].special_ids, [set(manifest.special_ids.all) for manifest in manifests]
        self._special_in_any = dataclasses.replace(first, all=tuple(set.union(*special)))
        self._special_in_all = dataclasses.replace(first, all=tuple(set.intersection(*special)))
        self._size, self._definition = manifests[0].vocab_size, definition or {"model": {"vocab": {}}}
        self._tokens = tokens_by_id(definition) if definition else []
        self._maskers: dict[MaskRule, Masker] = {}

    def prepare(self, rule: MaskRule) -> Masker:
        """Raises `UsageError` for a word of the weights that isn't one token. Call it to fail before a batch."""
        if rule not in self._maskers:
            needs_words = SCHEMES[rule.masking].needs_words and self._tokens
            flags = word_flags(self._definition, self._tokens) if needs_words else None
            self._maskers[rule] = Masker(
                rule,
                self._special_in_any,
                [token_id for token_id, token in enumerate(self._tokens) if not token],
                (flags or b"").ljust(self._size, bytes([STARTS])),
                weights_by_id(rule.mask_weights, self._definition, self._special_in_all),
            )
        return self._maskers[rule]

    def draw(
        self,
        input_ids: NDArray[Any],
        sequence_lengths: NDArray[Any],
        sequence_counts: NDArray[Any],
        keys: UInt64s,
        rules: Sequence[MaskRule | None],
        rates: Floats | None = None,
    ) -> tuple[Int64s, Tokens, Floats | None]:
        """Where in the flat batch to predict, what the model sees there and, for `DIFFUSION`, each one's rate.

        `input_ids` is [row, width], with each row's sequences at its start. `sequence_lengths` is the stored column
        of all rows, joined. The others have one entry for each row, and a row whose rule is None is left alone.
        A row's mask depends on its tokens, key and rule alone. The kernels trust the ids to be in the vocabulary.
        `rates` replace the rules' own. `DIFFUSION` is the rule of all rows or of none. No argument is changed.
        """
        tokens, row_starts = input_ids.ravel(), np.arange(len(keys)) * input_ids.shape[1]
        counts, lengths = sequence_counts.astype(np.int64), sequence_lengths.astype(np.int64)
        sequence_keys, luck = np.empty(len(lengths), np.uint64), np.empty(len(lengths))
        _key_sequences(keys.astype(np.uint64), counts, sequence_keys, luck)
        places, seen = [np.empty(0, np.int64)], [tokens[:0]]
        distinct = dict.fromkeys(rules)
        is_diffusion = DIFFUSION in distinct
        if is_diffusion:
            rates = LOWEST_DIFFUSION_RATE + (1 - LOWEST_DIFFUSION_RATE) * luck
        elif rates is not None:
            rates = rates.repeat(counts)
        for rule in filter(None, distinct):
            rows, sequences = RowTokens(tokens, row_starts, counts, lengths), np.ones(len(lengths), np.bool_)
            if len(distinct) > 1:
                is_own = np.array([other == rule for other in rules])
                sequences = is_own.repeat(counts)
                rows = RowTokens(tokens, row_starts[is_own], counts[is_own], lengths[sequences])
            own_rates = None if rates is None else rates[sequences]
            # Forcing a prediction on each sequence would bias the diffusion loss.
            masks = self.prepare(rule).mask(
                rows, sequence_keys[sequences], 1, own_rates, fewest=int(not is_diffusion)
            )
            places.append(rows.row_starts.repeat(masks.sizes) + masks.positions)
            seen.append(masks.replacements)
        chosen = np.concatenate(places)
        if not is_diffusion or rates is None:
            return chosen, np.concatenate(seen), None
        # The chosen places ascend, so each sequence's follow each other.
        joined_starts = lengths.cumsum() - lengths
        starts = joined_starts + (row_starts - joined_starts[counts.cumsum() - counts]).repeat(counts)
        return (
            chosen,
            np.concatenate(seen),
            rates.repeat(np.diff(chosen.searchsorted(starts), append=len(chosen))),
        )

    @property
    def is_text(self) -> Bools:
        """By id, whether a token can be chosen."""
        return self.prepare(DIFFUSION).is_text


@lean_kernel
def _key_sequences(row_keys: UInt64s, sequence_counts: Int64s, keys: UInt64s, luck: Floats) -> None:
    sequence = 0
    for row in range(len(row_keys)):
        for number in range(sequence_counts[row]):
            keys[sequence] = draw(row_keys[row], number)
            luck[sequence] = fraction(draw(keys[sequence], 1))  # its one mask is number 0
            sequence += 1
