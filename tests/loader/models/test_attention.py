import itertools

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.functional import scaled_dot_product_attention

from maskmill.loader import attention_mask, block_mask, cu_seq_lens
from support.plain import Loader

ROWS = [[300, 90, 7], [400], [128, 256, 1], [5] * 30, [256, 128]]


def sequence_ids(width):
    rows = [[n for n, length in enumerate(row, 1) for _ in range(length)] for row in ROWS]
    return torch.tensor([(row + [0] * width)[:width] for row in rows])


@pytest.mark.parametrize("window", [None, 0, 3])
def test_a_token_sees_its_own_sequence_within_the_window(window):
    ids = [[1, 1, 1, 1, 1, 1, 2, 3, 3, 0, 0], [1] * 11]
    near = 99 if window is None else window
    expected = [
        [[[a == b and abs(i - j) <= near for j, b in enumerate(r)] for i, a in enumerate(r)]] for r in ids
    ]
    assert attention_mask(torch.tensor(ids), window=window).tolist() == expected
    additive = attention_mask(torch.tensor(ids), window=window, dtype=torch.float16)
    assert additive.dtype == torch.float16
    assert torch.equal(additive, torch.where(torch.tensor(expected), 0, -65504).half())


@pytest.mark.parametrize("width", [24, 384, 400])
@pytest.mark.parametrize("window", [None, 0, 1, 64, 128, 129, 254, 255])
def test_the_block_mask_lists_the_blocks_that_torch_finds_token_by_token(width, window):
    ids = sequence_ids(width)
    dense, ours = attention_mask(ids, window=window), block_mask(ids, window=window)
    theirs = create_block_mask(
        lambda b, h, q, k: dense[b, 0, q, k], len(ids), None, width, width, device="cpu"
    )
    assert ours.shape == theirs.shape
    for name in ("kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices", "q_indices"):
        assert torch.equal(getattr(ours, name), getattr(theirs, name)), name


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("window", [None, 64])
def test_flex_attention_agrees_with_sdpa(window):
    ids = sequence_ids(400)
    query, key, value = torch.randn(3, len(ids), 1, 400, 16, generator=torch.Generator().manual_seed(0))
    expected = scaled_dot_product_attention(query, key, value, attention_mask(ids, window=window))
    found = flex_attention(query, key, value, block_mask=block_mask(ids, window=window))
    torch.testing.assert_close(found, expected)


def test_cu_seq_lens_cover_the_flat_batch_and_part_rows_with_equal_ids():
    edges, longest = cu_seq_lens(sequence_ids(400))
    lengths = [length for row in ROWS for length in (*row, 400 - sum(row)) if length]
    assert (edges.tolist(), edges.dtype, longest) == ([0, *itertools.accumulate(lengths)], torch.int32, 400)


def test_attention_without_a_model_adds_to_the_plain_batch(packed_nsp):
    def first(**options):
        return next(iter(Loader(packed_nsp.path, batch_size=4, **options)))

    plain, sdpa, flash = first(), first(attention="sdpa", dtype=torch.bfloat16), first(attention="flash")
    assert set(sdpa) == {*plain, "attention_mask"}
    assert sdpa["attention_mask"].dtype == torch.bfloat16
    assert torch.equal(sdpa["attention_mask"] == 0, attention_mask(plain["sequence_ids"]))
    assert set(flash) == {*plain, "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"}
    assert torch.equal(flash["cu_seq_lens_k"], cu_seq_lens(plain["sequence_ids"])[0])
