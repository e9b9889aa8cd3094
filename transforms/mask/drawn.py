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
from maskmill.transforms.numeric.arrays import Int64s, Tokens, UInt64s
from maskmill.transforms.numeric.compiled import lean_kernel
from maskmill.transforms.numeric.draws import draw
from maskmill.transforms.tokenize.tokenizer.definition import Definition
from maskmill.transforms.tokenize.tokenizer.words import STARTS, tokens_by_id, word_flags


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
    ) -> tuple[Int64s, Tokens]:
        """Where in the flat batch to predict, and what the model sees there. It changes no argument.

        `input_ids` is [row, width], with each row's sequences at its start. `sequence_lengths` is the stored column
        of all rows, joined. The others have one entry for each row, and a row whose rule is None is left alone.
        A row's mask depends on its tokens, key and rule alone. The kernels trust the ids to be in the vocabulary.
        """
        tokens, row_starts = input_ids.ravel(), np.arange(len(keys)) * input_ids.shape[1]
        counts, lengths = sequence_counts.astype(np.int64), sequence_lengths.astype(np.int64)
        sequence_keys = np.empty(len(lengths), np.uint64)
        _key_sequences(keys.astype(np.uint64), counts, sequence_keys)
        places, seen = [np.empty(0, np.int64)], [tokens[:0]]
        distinct = dict.fromkeys(rules)
        for rule in filter(None, distinct):
            rows, own_keys = RowTokens(tokens, row_starts, counts, lengths), sequence_keys
            if len(distinct) > 1:
                is_own = np.array([other == rule for other in rules])
                sequences = is_own.repeat(counts)
                rows = RowTokens(tokens, row_starts[is_own], counts[is_own], lengths[sequences])
                own_keys = sequence_keys[sequences]
            masks = self.prepare(rule).mask(rows, own_keys, 1)
            places.append(rows.row_starts.repeat(masks.sizes) + masks.positions)
            seen.append(masks.replacements)
        return np.concatenate(places), np.concatenate(seen)


@lean_kernel
def _key_sequences(row_keys: UInt64s, sequence_counts: Int64s, keys: UInt64s) -> None:
    sequence = 0
    for row in range(len(row_keys)):
        for number in range(sequence_counts[row]):
            keys[sequence] = draw(row_keys[row], number)
            sequence += 1
