import collections

import pytest
import torch

from maskmill.loader import mask_tokens
from maskmill.schemas import UsageError


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def test_mask_tokens_chooses_15_percent_and_treats_them_80_10_10():
    tokens = torch.randint(5, 30_000, (400, 500), generator=seeded(1))
    before = tokens.clone()
    seen, labels = mask_tokens(tokens, 4, 30_000, generator=seeded())
    chosen = labels != -100
    assert torch.equal(tokens, before)
    assert torch.equal(torch.where(chosen, labels, seen), tokens)
    assert chosen.float().mean() == pytest.approx(0.15, abs=0.003)
    assert (seen[chosen] == 4).float().mean() == pytest.approx(0.8, abs=0.01)
    assert (seen == tokens)[chosen].float().mean() == pytest.approx(0.1, abs=0.01)


def test_mask_tokens_neither_chooses_nor_draws_special_ids():
    tokens = torch.tensor([0, 3, 4, 9, 6]).repeat(20_000)
    seen, labels = mask_tokens(
        tokens, 7, 10, 1.0, special_ids=torch.tensor([9, 0, 3, 4, 3]), generator=seeded()
    )
    assert torch.equal(labels != -100, tokens == 6)
    drawn = collections.Counter(seen[tokens == 6].tolist())
    assert set(drawn) == {1, 2, 5, 6, 7, 8}
    assert all(drawn[token] == pytest.approx(400, abs=80) for token in (1, 2, 5, 8))


def test_mask_tokens_follows_its_generator_or_the_global_one():
    tokens = torch.arange(500)
    first, again, other = (mask_tokens(tokens, 4, 500, generator=seeded(seed))[0] for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    torch.manual_seed(1)
    assert torch.equal(mask_tokens(tokens, 4, 500)[0], first)


@pytest.mark.parametrize("device", ["cpu", "meta"])  # a meta tensor has no values to wait for
@pytest.mark.parametrize("shape", [(), (0, 3), (7,), (2, 3, 4)])
@pytest.mark.parametrize("dtype", [torch.uint16, torch.int32])
def test_mask_tokens_takes_any_shape_integer_type_and_device(device, shape, dtype):
    for result in mask_tokens(torch.ones(shape, dtype=dtype, device=device), 4, 70_000, special_ids=[0]):
        assert (result.shape, result.dtype, result.device.type) == (shape, torch.int64, device)


@pytest.mark.parametrize(
    "arguments",
    [
        ([1], 4, 9),
        (torch.ones(3), 4, 9),
        *((torch.arange(3), *rest) for rest in [(4, 9, 15), (None, 9), (0, 1)]),
    ],
)
def test_mask_tokens_refuses_a_wrong_call(arguments):
    with pytest.raises(UsageError):
        mask_tokens(*arguments)
