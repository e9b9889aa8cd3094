"""Masks drawn at training time."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from maskmill.loader.arguments import whole_number
from maskmill.loader.attention import NO_LABEL
from maskmill.loader.order import Integers, draws
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest


def mask_tokens(
    input_ids: torch.Tensor,
    mask_token_id: int,
    vocab_size: int,
    mask_prob: float = 0.15,
    *,
    special_ids: Iterable[int] = (),
    generator: torch.Generator | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns `(input_ids, labels)` as new int64 tensors of the same shape and device.

    Each token is chosen independently with probability `mask_prob`. A chosen one becomes the mask token
    (80%), a random token (10%) or stays (10%). `labels` holds the chosen tokens, and -100 elsewhere.
    `special_ids` are never chosen; neither they nor the mask token are drawn as a random token.
    """
    if not torch.is_tensor(input_ids) or input_ids.is_floating_point() or input_ids.dtype == torch.bool:
        raise UsageError("input_ids is not a tensor of integers; give token ids, as from torch.tensor(ids)")
    if not 0 <= mask_prob <= 1:
        raise UsageError(f"mask_prob can't be {mask_prob!r}; give a number from 0 to 1")
    vocab_size = whole_number("vocab_size", vocab_size, low=1)
    mask_token_id = whole_number("mask_token_id", mask_token_id, low=0)
    special = sorted({int(token) for token in special_ids})
    skipped = sorted(token for token in {*special, mask_token_id} if 0 <= token < vocab_size)
    if len(skipped) == vocab_size:
        raise UsageError(f"all {vocab_size} tokens are special; give the whole vocabulary's size")

    tokens, device = input_ids.long(), input_ids.device
    drawn_on = device if generator is None else generator.device
    choice, fate = torch.rand(
        (2, *tokens.shape), generator=generator, device=drawn_on, dtype=torch.float32
    ).to(device)
    nth = torch.randint(vocab_size - len(skipped), tokens.shape, generator=generator, device=drawn_on).to(
        device
    )

    def on_device(values: list[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int64).to(device, non_blocking=True)

    # The nth ordinary token is n plus the skipped ids below it: skipping 0 and 2, n = 0 1 2 gives 1 3 4.
    ordinary_below = on_device([token - count for count, token in enumerate(skipped)])
    random_tokens = nth + torch.bucketize(nth, ordinary_below, right=True)
    chosen = (choice < mask_prob) & ~torch.isin(tokens, on_device(special))
    seen = torch.where(fate < 0.8, mask_token_id, torch.where(fate < 0.9, random_tokens, tokens))
    return torch.where(chosen, seen, tokens), torch.where(chosen, tokens, NO_LABEL)


def draw_mask(
    tokens: NDArray[Any],
    positions: NDArray[np.uint16],
    starts: Integers,
    lengths: Integers,
    keys: NDArray[np.uint64],
    manifest: Manifest,
) -> tuple[Integers, Integers]:
    """Token masks by the build's own budget and rates: where in the flat batch, and what is seen there.

    `tokens` and `positions` are [rows, width]; `starts` and `lengths` place the sequences in the flat batch.
    A row's mask depends on its key alone.
    """
    config, special, frame = manifest.config, manifest.special_ids, manifest.frame
    width = tokens.shape[1]
    columns = np.arange(width, dtype=np.uint64)
    framing = {special.mask, *frame.before, *frame.between, *frame.after} - {special.unk}
    barred = np.isin(tokens, list(framing), kind="sort")

    # Sorting shuffles each sequence within its own columns, with the barred tokens last.
    # From the top, the bits are: the sequence's start (16), barred (1), random (31), the column (16).
    ranked = draws(keys[:, None], np.arange(width))
    ranked &= np.uint64(2**47 - 2**16)
    ranked |= columns
    ranked |= ((columns.astype(np.uint16) - positions) << 1 | barred).astype(np.uint64) << np.uint64(47)
    ranked.sort()
    budgets = np.clip(np.rint(lengths * config.masked_lm_prob), 1, config.max_predictions_per_seq).astype(int)
    ranks = np.arange(budgets.sum()) + (starts - (budgets.cumsum() - budgets)).repeat(budgets)
    picked = ranked.ravel()[ranks].view(np.int64)
    allowed = picked >> 47 & 1 == 0
    row, column = ranks[allowed] // width, picked[allowed] & 0xFFFF

    fate = draws(keys[row], column + width) / 2.0**64
    ordinary = _ordinary_tokens(manifest.vocab_size, special.all)
    random_tokens = ordinary[draws(keys[row], column + 2 * width) % np.uint64(len(ordinary))]
    seen = np.select(
        [fate < config.mask_token_prob, fate < config.mask_token_prob + config.random_token_prob],
        [special.mask, random_tokens],
        tokens[row, column].astype(np.int64),
    )
    return row * width + column, seen


@functools.lru_cache(maxsize=4)
def _ordinary_tokens(vocab_size: int, special_ids: tuple[int, ...]) -> Integers:
    return np.setdiff1d(np.arange(vocab_size), special_ids, assume_unique=True)
