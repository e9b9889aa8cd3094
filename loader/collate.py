"""Examples to padded arrays, with no loop over tokens."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from maskmill.loader.attention import NO_LABEL
from maskmill.loader.masking import draw_mask
from maskmill.loader.order import Integers
from maskmill.loader.rows import Example
from maskmill.schemas.config import makes_pairs, packs_rows
from maskmill.schemas.manifest import Manifest


def collate(
    examples: Sequence[Example], manifest: Manifest, *, mask_keys: NDArray[np.uint64] | None = None
) -> dict[str, Integers]:
    """A batch in new arrays. With `mask_keys`, one an example, fresh masks replace the stored ones."""
    tokens, lengths, positions, replacements, first_lengths, pair_labels = zip(*examples, strict=True)
    rows, width = len(examples), manifest.config.max_seq_length
    row_starts = np.arange(0, rows * width, width)

    # The flat batch is a series of runs: each row's sequences, then its padding, which may be empty.
    #   width 8, rows of lengths [3, 4] and [8]  ->  run_lengths 3 4 1 8 0, run_ids 1 2 0 1 0
    row_runs = np.fromiter(map(len, lengths), np.int64, rows) + 1
    padding_runs = np.cumsum(row_runs) - 1
    run_ids = np.arange(padding_runs[-1] + 1) - np.repeat(padding_runs - row_runs, row_runs)
    run_ids[padding_runs] = 0
    is_sequence = run_ids > 0
    run_lengths = np.empty_like(run_ids)
    run_lengths[is_sequence] = np.concatenate(lengths)
    run_lengths[padding_runs] = width - np.fromiter(map(len, tokens), np.int64, rows)

    padding, counting, zeros = (
        np.full(width, manifest.special_ids.pad),
        np.arange(width),
        np.zeros(width, int),
    )
    runs = zip(run_lengths.tolist(), run_ids.tolist(), strict=True)
    flat = {
        "input_ids": np.concatenate([part for row in tokens for part in (row, padding[len(row) :])]),
        "labels": np.full(rows * width, NO_LABEL),
        "position_ids": np.concatenate([(counting if run_id else zeros)[:size] for size, run_id in runs]),
        "sequence_ids": np.repeat(run_ids, run_lengths),
    }
    batch = {name: array.reshape(rows, width) for name, array in flat.items()}

    if mask_keys is None:
        chosen = np.concatenate(positions) + np.repeat(
            row_starts, np.fromiter(map(len, positions), int, rows)
        )
        seen = np.concatenate(replacements)
    else:
        sequence_lengths = np.repeat(run_lengths * is_sequence, run_lengths).reshape(rows, width)
        chosen, seen = draw_mask(
            batch["input_ids"], batch["position_ids"], sequence_lengths, mask_keys, manifest
        )
    flat["labels"][chosen] = flat["input_ids"][chosen]
    flat["input_ids"][chosen] = seen

    if makes_pairs(manifest.config):
        type_0_lengths = run_lengths.copy()
        type_0_lengths[is_sequence] = np.concatenate(first_lengths)
        typed_lengths = np.stack([type_0_lengths, run_lengths - type_0_lengths], axis=1).ravel()
        batch["token_type_ids"] = np.repeat(np.arange(len(typed_lengths)) % 2, typed_lengths).reshape(
            rows, width
        )
        labels = np.concatenate(pair_labels, dtype=np.int64)
        if packs_rows(manifest.config):
            batch["pair_labels"] = np.full((rows, width), NO_LABEL)
            batch["pair_labels"].put((np.cumsum(run_lengths) - run_lengths)[is_sequence], labels)
        else:
            batch["next_sentence_label"] = labels
    return batch
