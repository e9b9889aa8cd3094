"""The textbook masking function, for any tensor."""

from collections.abc import Iterable
from typing import Any

import torch

from maskmill.loader.reading.row_views import NO_LABEL
from maskmill.schemas.arguments import whole_number
from maskmill.schemas.errors import UsageError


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
    rng: dict[str, Any] = {"generator": generator, "device": drawn_on}
    choice, fate = torch.rand((2, *tokens.shape), dtype=torch.float32, **rng).to(device)
    nth = torch.randint(vocab_size - len(skipped), tokens.shape, **rng).to(device)

    def on_device(values: list[int]) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.int64).to(device, non_blocking=True)

    # The nth ordinary token is n plus the skipped ids below it: skipping 0 and 2, n = 0 1 2 gives 1 3 4.
    ordinary_below = on_device([token - count for count, token in enumerate(skipped)])
    random_tokens = nth + torch.bucketize(nth, ordinary_below, right=True)
    chosen = (choice < mask_prob) & ~torch.isin(tokens, on_device(special))
    seen = torch.where(fate < 0.8, mask_token_id, torch.where(fate < 0.9, random_tokens, tokens))
    return torch.where(chosen, seen, tokens), torch.where(chosen, tokens, NO_LABEL)
