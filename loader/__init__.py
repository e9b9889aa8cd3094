"""Batches for PyTorch from maskmill's shards (docs/loader.md). Needs torch, NumPy and PyArrow alone."""

from maskmill.loader.attention import attention_mask, block_mask, cu_seq_lens, predicted_positions
from maskmill.loader.dataset import Collator, ShardDataset
from maskmill.loader.loader import Loader
from maskmill.loader.masking import mask_tokens

__all__ = [
    "Collator",
    "Loader",
    "ShardDataset",
    "attention_mask",
    "block_mask",
    "cu_seq_lens",
    "mask_tokens",
    "predicted_positions",
]
