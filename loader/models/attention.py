"""Attention masks that keep packed sequences apart, in each form that kernels take (docs/attention.md).

Each function takes a batch's `sequence_ids`, [rows, width], and answers on the same device. Padding attends
to padding, as a query with no key gives NaN. `window` is the furthest distance that a token may see.
"""

import functools
from typing import TYPE_CHECKING

import torch

from maskmill.loader.reading.row_views import NO_LABEL

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

_FLEX_BLOCK = 128


def attention_mask(
    sequence_ids: torch.Tensor, *, dtype: torch.dtype = torch.bool, window: int | None = None
) -> torch.Tensor:
    """[rows, 1, width, width]: True where a token may attend or, in a floating dtype, a term to add."""
    allowed = sequence_ids[:, None, :, None] == sequence_ids[:, None, None, :]
    if window is not None:
        allowed &= torch.ones_like(allowed[0, 0]).triu_(-window).tril_(window)
    if dtype == torch.bool:
        return allowed
    return torch.full_like(allowed, torch.finfo(dtype).min, dtype=dtype).masked_fill_(allowed, 0)


def block_mask(sequence_ids: torch.Tensor, *, window: int | None = None) -> "BlockMask":
    """The mask for `flex_attention`, found from the blocks' edges: no [width, width] tensor, no compiling."""
    from torch.nn.attention.flex_attention import BlockMask  # late: it takes a second to import

    width = sequence_ids.shape[1]
    whole_blocks = torch.nn.functional.pad(sequence_ids, (0, -width % _FLEX_BLOCK), value=-1)
    runs = _run_starts(whole_blocks).cumsum(1)  # unlike the ids, these ascend into the padding
    first, last = runs[:, None, ::_FLEX_BLOCK], runs[:, None, _FLEX_BLOCK - 1 :: _FLEX_BLOCK]
    # [rows, 1, query blocks, key blocks]: whether some pair of tokens may attend, and whether every pair may.
    some = (first[..., None] <= last[..., None, :]) & (last[..., None] >= first[..., None, :])
    every = (first[..., None] == last[..., None, :]) & (last[..., None] == first[..., None, :])
    if window is not None:
        starts = torch.arange(0, runs.shape[1], _FLEX_BLOCK, device=runs.device)
        distance = (starts[:, None] - starts).abs()
        some &= distance - (_FLEX_BLOCK - 1) <= window
        every &= distance + (_FLEX_BLOCK - 1) <= window
    return BlockMask.from_kv_blocks(
        *_listed(some & ~every),
        *_listed(every),
        BLOCK_SIZE=_FLEX_BLOCK,
        mask_mod=functools.partial(_may_attend, runs, window),  # unlike a closure, it can be pickled
        seq_lengths=(width, width),
    )


def cu_seq_lens(sequence_ids: torch.Tensor) -> tuple[torch.Tensor, int]:
    """For flash attention: the int32 edges of the sequences in the flat batch, and the longest's length.

    A row's padding counts as a sequence. On a GPU this waits for the device; `attention="flash"` doesn't.
    """
    starts = _run_starts(sequence_ids).flatten().nonzero()[:, 0]
    edges = torch.nn.functional.pad(starts, (0, 1), value=sequence_ids.numel()).int()
    return edges, int(edges.diff().max())


def predicted_positions(labels: torch.Tensor) -> torch.Tensor:
    """The indexes into the flat batch that have a label, for a head that projects only those.

    On a GPU this waits for the device; the loader's `predicted_positions=True` doesn't.
    """
    return (labels.flatten() != NO_LABEL).nonzero()[:, 0]


def _run_starts(sequence_ids: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(sequence_ids[:, 1:] != sequence_ids[:, :-1], (1, 0), value=True)


def _listed(blocks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """For each query block, how many key blocks are set, and all key blocks with those first."""
    return blocks.sum(-1, dtype=torch.int32), blocks.int().argsort(dim=-1, descending=True, stable=True).int()


def _may_attend(
    runs: torch.Tensor,
    window: int | None,
    row: torch.Tensor,
    _head: torch.Tensor,
    query: torch.Tensor,
    key: torch.Tensor,
) -> torch.Tensor:
    same = runs[row, query] == runs[row, key]
    return same if window is None else same & ((query - key).abs() <= window)
