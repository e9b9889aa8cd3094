"""Examples to padded arrays, with no loop over tokens."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import DTypeLike, NDArray

from maskmill.loader.attention import NO_LABEL
from maskmill.loader.masking import draw_mask
from maskmill.loader.order import Integers
from maskmill.loader.rows import Array
from maskmill.schemas.config import makes_pairs, packs_rows
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.shards import token_dtype


def collate(
    fields: list[Array], manifest: Manifest, *, mask_keys: NDArray[np.uint64] | None = None
) -> dict[str, Array]:
    """A batch's arrays in narrow types, from its examples' `Rows.fields` end to end.

    With `mask_keys`, one an example, fresh masks replace the stored ones.
    """
    count = 6 if makes_pairs(manifest.config) else 4
    tokens, lengths, positions, replacements, *of_pairs = (fields[field::count] for field in range(count))
    shape = rows, width = len(tokens), manifest.config.max_seq_length
    token = token_dtype(manifest.vocab_size)

    # The flat batch is a series of runs: each row's sequences, then its padding, which may be empty.
    #   width 8, rows of lengths [3, 4] and [8]  ->  run_lengths 3 4 1 8 0, run_ids 1 2 0 1 0
    row_runs = _sizes(lengths) + 1
    padding_runs = row_runs.cumsum() - 1
    run_ids = np.arange(padding_runs[-1] + 1) - (padding_runs - row_runs).repeat(row_runs)
    run_ids[padding_runs] = 0
    is_sequence = run_ids > 0
    run_lengths = np.empty_like(run_ids)
    run_lengths[is_sequence] = _joined(lengths, np.uint16)
    run_lengths[padding_runs] = padding_lengths = width - _sizes(tokens)
    run_starts = run_lengths.cumsum() - run_lengths

    padding = np.full(width, manifest.special_ids.pad, token).tobytes()
    parts: list[Array | bytes] = [b""] * (2 * rows)
    parts[::2], parts[1::2] = tokens, [padding[:size] for size in (padding_lengths * token.itemsize).tolist()]
    input_ids = _joined(parts, token)
    sequence_ids = run_ids.astype(np.uint16).repeat(run_lengths)
    # Positions are below 2**16, so this difference is right even where its terms have wrapped around.
    position_ids = run_starts.astype(np.uint16).repeat(run_lengths)
    np.subtract(_counting(rows * width), position_ids, out=position_ids)
    position_ids *= is_sequence.astype(np.uint16).repeat(run_lengths)

    if mask_keys is None:
        chosen = np.arange(0, rows * width, width).repeat(_sizes(positions))
        chosen += _joined(positions, np.uint16)
        seen = _joined(replacements, token)
    else:
        runs = run_starts[is_sequence], run_lengths[is_sequence]
        chosen, seen = draw_mask(
            input_ids.reshape(shape), position_ids.reshape(shape), *runs, mask_keys, manifest
        )
    labels = np.full(rows * width, NO_LABEL, np.int32)
    labels[chosen] = input_ids.take(chosen).astype(np.int32)
    input_ids[chosen] = seen
    flat = {
        "input_ids": input_ids,
        "labels": labels,
        "position_ids": position_ids,
        "sequence_ids": sequence_ids,
    }

    of_rows = {}
    if of_pairs:
        type_0_lengths = run_lengths.copy()
        type_0_lengths[is_sequence] = _joined(of_pairs[0], np.uint16)
        typed_lengths = np.stack([type_0_lengths, run_lengths - type_0_lengths], axis=1).ravel()
        flat["token_type_ids"] = np.tile(np.arange(2, dtype=np.uint8), len(run_ids)).repeat(typed_lengths)
        if packs_rows(manifest.config):
            flat["pair_labels"] = np.full(rows * width, NO_LABEL, np.int8)
            flat["pair_labels"][run_starts[is_sequence]] = _joined(of_pairs[1], np.uint8)
        else:
            of_rows["next_sentence_label"] = _joined(of_pairs[1], np.uint8)
    return {name: array.reshape(shape) for name, array in flat.items()} | of_rows


def _joined(buffers: Iterable[Array | bytes], dtype: DTypeLike) -> Array:
    """Several times faster than `np.concatenate` for many short arrays."""
    return np.frombuffer(bytearray().join(buffers), dtype)  # type: ignore[arg-type]


def _sizes(arrays: Sequence[Array]) -> Integers:
    return np.fromiter(map(len, arrays), np.int64, len(arrays))


@functools.lru_cache(maxsize=2)
def _counting(size: int) -> NDArray[np.uint16]:
    return np.arange(size).astype(np.uint16)
