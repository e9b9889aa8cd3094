"""Examples to padded arrays, with no loop over tokens."""

import functools
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from maskmill.loader.reading.row_views import (
    NO_LABEL,
    SPAN_OF_COLUMN,
    Array,
    Columns,
    Example,
    Integers,
    is_among,
)
from maskmill.schemas.config import makes_pairs, packs_rows
from maskmill.schemas.errors import DataError
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.shards import token_dtype


def padded_arrays(
    columns: Sequence[Columns],
    bounds: NDArray[np.int32],
    manifest: Manifest,
    *,
    width: int,
    draw_masks: Callable[[Array, Array, Array], tuple[Integers, Array, Array | None]] | None = None,
    spares_starts: bool = False,
    exclude: Sequence[Integers] = (),
    ids: bool = False,
) -> dict[str, Array]:
    """A batch's arrays in narrow types, from each row's columns and its bounds in them.

    `draw_masks` is `MaskDrawer.draw` with these rows' keys and rules. `exclude` holds lists of ascending document ids.
    With `spares_starts`, a sequence's first token is never masked.
    """
    starts, ends = bounds[:, ::2].T.tolist(), bounds[:, 1::2].T.tolist()
    token_counts, sequence_counts, prediction_counts = (bounds[:, 1::2] - bounds[:, ::2]).T.astype(np.int64)

    def pieces(field: str, only: list[bool] | None = None) -> list[Any]:
        """Made for one field at a time: a thousand live views would set off the garbage collector."""
        column = Example._fields.index(field)
        spans = zip(columns, starts[SPAN_OF_COLUMN[column]], ends[SPAN_OF_COLUMN[column]], strict=True)
        return [row[column][start:end] for row, start, end in (compress(spans, only) if only else spans)]

    rows = len(columns)
    token = token_dtype(manifest.vocab_size)

    # The flat batch is a series of runs: each row's sequences, then its padding, which may be empty.
    #   width 8, rows of lengths [3, 4] and [8]  ->  run_lengths 3 4 1 8 0, run_ids 1 2 0 1 0
    row_runs = sequence_counts + 1
    padding_runs = row_runs.cumsum() - 1
    run_ids = np.arange(padding_runs[-1] + 1) - (padding_runs - row_runs).repeat(row_runs)
    run_ids[padding_runs] = 0
    is_sequence = run_ids > 0
    run_lengths = token_counts.repeat(row_runs)  # right for a sequence that is alone in its row
    is_shared = sequence_counts > 1
    run_lengths[is_sequence & is_shared.repeat(row_runs)] = _joined(
        pieces("sequence_lengths", is_shared.tolist()), np.uint16
    )
    run_lengths[padding_runs] = padding_lengths = width - token_counts
    run_starts = run_lengths.cumsum() - run_lengths

    parts: list[Any] = [b""] * (2 * rows)
    parts[::2] = pieces("input_ids")
    parts[1::2] = map(_paddings(width, manifest.special_ids.pad, token).__getitem__, padding_lengths.tolist())
    input_ids = _joined(parts, token)
    del parts
    sequence_ids = run_ids.astype(np.uint16).repeat(run_lengths)
    # Positions are below 2**16, so this difference is right even where its terms have wrapped around.
    position_ids = run_starts.astype(np.uint16).repeat(run_lengths)
    np.subtract(_counting(rows * width), position_ids, out=position_ids)
    np.copyto(position_ids, 0, where=sequence_ids == 0)

    labels = np.full(rows * width, NO_LABEL, np.int32)

    flat = {
        "input_ids": input_ids,
        "labels": labels,
        "position_ids": position_ids,
        "sequence_ids": sequence_ids,
    }

    def apply(chosen: Integers, seen: Array, rates: Array | None = None) -> None:
        if spares_starts:
            kept = position_ids.take(chosen) > 0
            chosen, seen, rates = chosen[kept], seen[kept], None if rates is None else rates[kept]
        labels[chosen] = input_ids.take(chosen).astype(np.int32)
        input_ids[chosen] = seen.astype(token, copy=False)  # a cast within the assignment is slower
        if rates is not None:
            flat["loss_weights"] = np.zeros(rows * width, np.float32)
            flat["loss_weights"][chosen] = 1 / rates

    if prediction_counts.any():
        chosen = np.arange(0, rows * width, width).repeat(prediction_counts)
        chosen += _joined(pieces("masked_lm_positions"), np.uint16)
        apply(chosen, _joined(pieces("masked_lm_replacements"), token))
    if draw_masks is not None:
        if input_ids.max() >= manifest.vocab_size:  # the kernels would read outside their tables
            raise DataError(
                "a row has a token id outside the vocabulary; check the dataset with `maskmill verify`"
            )
        apply(*draw_masks(input_ids.reshape(rows, width), run_lengths[is_sequence], sequence_counts))

    of_rows: dict[str, Array] = {}
    if makes_pairs(manifest.config):
        type_0_lengths = run_lengths.copy()
        type_0_lengths[is_sequence] = _joined(pieces("first_lengths"), np.uint16)
        typed_lengths = np.stack([type_0_lengths, run_lengths - type_0_lengths], axis=1).ravel()
        flat["token_type_ids"] = np.tile(np.arange(2, dtype=np.uint8), len(run_ids)).repeat(typed_lengths)
        if packs_rows(manifest.config):
            flat["pair_labels"] = np.full(rows * width, NO_LABEL, np.int8)
            flat["pair_labels"][run_starts[is_sequence]] = _joined(pieces("next_sentence_labels"), np.uint8)
        else:
            of_rows["next_sentence_label"] = _joined(pieces("next_sentence_labels"), np.int8)

    if ids or exclude:
        document_ids = np.full(len(run_ids), -1)
        document_ids[is_sequence] = _joined(pieces("document_ids"), np.int64)
        for listed in exclude:
            is_excluded = is_among(document_ids, listed)
            if is_excluded.any():
                document_ids[is_excluded] = -1
                _blank(flat, is_excluded.repeat(run_lengths), manifest.special_ids.pad)
        if ids:
            by_row = of_rows["document_ids"] = np.full((rows, sequence_counts.max()), -1)
            by_row[np.arange(by_row.shape[1]) < sequence_counts[:, None]] = document_ids[is_sequence]
    return {name: array.reshape(rows, width) for name, array in flat.items()} | of_rows


def _blank(flat: dict[str, Array], where: Array, pad: int) -> None:
    """Turns tokens into padding."""
    for name, array in flat.items():
        array[where] = {"input_ids": pad, "labels": NO_LABEL}.get(name, 0)


def _joined(buffers: list[Any], dtype: DTypeLike) -> Array:
    """Several times faster than `np.concatenate` for many short arrays."""
    return np.frombuffer(bytearray().join(buffers), dtype)


@functools.lru_cache(maxsize=2)
def _paddings(width: int, pad: int, token: DTypeLike) -> list[memoryview]:
    """One of each length."""
    longest = np.full(width, pad, token).data
    return [longest[:length] for length in range(width + 1)]


@functools.lru_cache(maxsize=2)
def _counting(size: int) -> NDArray[np.uint16]:
    return np.arange(size).astype(np.uint16)
