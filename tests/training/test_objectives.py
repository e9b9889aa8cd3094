"""Masked diffusion, and decoders as masked language models."""

import copy
import itertools
import math

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from maskmill.loader import ShardDataset, check_model
from maskmill.schemas import Mixture, Phase, UsageError
from support.building import build_toy
from support.plain import Collator, Loader, MixtureLoader
from support.ranks import on_ranks
from support.synthetic import FIRST_TEXT, MASK, rows_of, write_dataset
from support.tiny_models import DECODERS, tiny_config, tiny_model
from support.training import Recording, arguments, flat, new_model


def unmasked(batch):
    return batch["labels"].where(batch["labels"] >= 0, batch["input_ids"])


def test_each_sequence_draws_a_uniform_rate_and_its_predictions_weigh_one_over_it(tmp_path):
    path = write_dataset(tmp_path, [300], [9], max_seq_length=200).path
    loader = Loader(path, batch_size=300, diffusion=True)
    (batch,), (later,) = loader, loader
    chosen, weights = batch["labels"] != -100, batch["loss_weights"]
    assert torch.equal(chosen, batch["input_ids"] == MASK)
    assert torch.equal(chosen, weights > 0)
    assert batch["labels"][chosen].min() >= FIRST_TEXT
    rates, errors, without = [], [], 0
    for row, ids in enumerate(batch["sequence_ids"]):
        for own in (ids == number for number in range(1, ids.max() + 1)):
            without += not chosen[row, own].any()
            for weight in weights[row, own & chosen[row]].unique().tolist() if own.sum() > 50 else ():
                rates.append(rate := 1 / weight)
                tokens = int(own.sum()) - 2
                errors.append(
                    (int(chosen[row, own].sum()) - rate * tokens) ** 2 / (tokens * rate * (1 - rate))
                )
    assert np.quantile(rates, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.07)
    assert len(set(rates)) == len(rates)
    assert np.mean(errors) == pytest.approx(1, abs=0.3)  # the variance of independent draws
    assert without > 0
    assert set(later["loss_weights"].unique().tolist()) & set(weights.unique().tolist()) == {0}

    validation = Loader(path, split="validation", batch_size=4, diffusion=True)
    assert (
        rows_of(*validation)
        == rows_of(*validation)
        == rows_of(*Loader(path, split="validation", diffusion=True))
    )
    assert (
        Collator(path, diffusion=True)([ShardDataset(path, passes=1)[0]])["loss_weights"].dtype
        == torch.float32
    )


@torch.no_grad()
def test_the_loss_is_an_unbiased_estimate_of_the_bound(tmp_path):
    path = build_toy(tmp_path, ["ba de ki"], max_seq_length=16, dupe_factor=0)
    model, tokens = (
        new_model(pad_token_id=0, bos_token_id=2, eos_token_id=3),
        unmasked(next(iter(Loader(path, batch_size=1))))[:, :5],
    )
    # A set of k of the 3 tokens is masked with the chance t^k (1-t)^(3-k), and weighs 1/t.
    rates, exact = np.linspace(0.001, 1, 100_001), 0
    for chosen in (list(c) for k in (1, 2, 3) for c in itertools.combinations((1, 2, 3), k)):
        logits = model(tokens.index_fill(1, torch.tensor(chosen), MASK)).logits[0, chosen]
        weight = np.mean(rates ** (len(chosen) - 1) * (1 - rates) ** (3 - len(chosen)))
        exact += weight * cross_entropy(logits, tokens[0, chosen], reduction="sum").item() / 3

    many = build_toy(tmp_path, ["ba de ki"] * 30_000, max_seq_length=16, dupe_factor=0)  # three in a row
    trainer = Recording(many, arguments(tmp_path), model.eval(), diffusion=True)
    updates = Loader(
        many, batch_size=500, diffusion=True, model_config=model.config, predicted_positions=True
    ).updates(1)
    losses = [
        trainer.compute_loss(model, *update, num_items_in_batch=update.targets).item() for update in updates
    ]
    error = np.std(losses) / math.sqrt(len(losses))
    assert abs(np.mean(losses) - exact) < 3 * error < 0.06 * exact


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_the_diffusion_loss_does_not_depend_on_how_an_update_is_divided(family, tmp_path):
    path = write_dataset(tmp_path / "shards", [16], [7], framed=family == "bert").path

    def run(rows, accumulation):
        args = arguments(tmp_path, rows, accumulation, max_steps=2, max_grad_norm=0, eval_on_start=True)
        return Recording(path, args, new_model(family), diffusion=True).run()

    (whole,) = on_ranks(1, run, 8, 1)
    for rank in on_ranks(2, run, 1, 4):
        assert np.array(rank.gradients) == pytest.approx(np.array(whole.gradients), abs=1e-4)
        assert rank.loss + rank.eval_loss == pytest.approx(whole.loss + whole.eval_loss, rel=1e-5)

    model, shift = new_model(family), int(family == "llama")
    for split, found in (("train", whole.loss[0]), ("validation", whole.eval_loss[0])):
        batch = next(
            iter(Loader(path, split=split, batch_size=8, seed=42, diffusion=True, model_config=model.config))
        )
        weights, maskable = (
            batch.pop("loss_weights"),
            (unmasked(batch) >= FIRST_TEXT) & (batch["position_ids"] > 0),
        )
        losses = cross_entropy(
            model(**batch).logits.roll(shift, 1).transpose(1, 2), batch["labels"], reduction="none"
        )
        assert found == pytest.approx(((losses * weights).sum() / maskable.sum()).item(), rel=1e-5)


def test_diffusion_takes_no_other_rate(mlm):
    phased = Mixture(sources={"a": mlm.path}, phases=[Phase(masked_lm_prob=0.3)])
    with pytest.raises(UsageError, match="leave out masked_lm_prob"):
        Loader(mlm.path, diffusion=True, masked_lm_prob=0.3)
    with pytest.raises(UsageError, match="also in phases"):
        MixtureLoader(phased, batch_size=2, diffusion=True)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("family", DECODERS)
def test_a_decoder_predicts_from_the_position_before_as_if_each_sequence_were_alone(
    family, attention, tmp_path
):
    if (family, attention) == ("gemma2", "sdpa"):
        pytest.skip("Gemma 2 has no sdpa")
    path = write_dataset(tmp_path / "shards", [8], max_seq_length=40, framed=False).path  # so starts are text
    model, options = tiny_model(family, attention), {"batch_size": 8, "seed": 42, "masked_lm_prob": 0.5}
    batch, plain = (next(iter(Loader(path, **options, **form))) for form in (check_model(model, path), {}))
    starts = (plain["position_ids"] == 0) & (plain["sequence_ids"] > 0)
    assert (plain["labels"][starts] >= 0).any()
    assert torch.equal(batch["labels"], plain["labels"].masked_fill(starts, -100))
    assert torch.equal(batch["input_ids"], unmasked(plain).where(starts, plain["input_ids"]))

    reference, total = copy.deepcopy(model), 0
    for row, ids in enumerate(plain["sequence_ids"]):
        for own in (ids == number for number in range(1, ids.max() + 1)):
            logits = reference(input_ids=batch["input_ids"][row, own][None]).logits[0]
            total += cross_entropy(logits[:-1], batch["labels"][row, own][1:], reduction="sum")
    (loss := total / (batch["labels"] >= 0).sum()).backward()
    assert model(**batch).loss.item() == pytest.approx(loss.item(), rel=1e-5)
    result = Recording(
        path, arguments(tmp_path, max_steps=1, max_grad_norm=0), model, masked_lm_prob=0.5
    ).run()
    assert result.loss == pytest.approx([loss.item()], rel=1e-5)
    assert result.gradients[0] == pytest.approx(
        flat(w.grad for w in reference.parameters()).numpy(), abs=1e-4
    )


def test_a_causal_decoder_is_refused_with_the_setting_and_a_leaking_one_by_the_check(mlm):
    with pytest.raises(UsageError, match="is_causal=False"):
        Loader(mlm.path, model_config=tiny_config("llama", is_causal=True))
    leaking = tiny_model("qwen3")
    leaking.register_forward_pre_hook(
        lambda _, given, named: (given, named | {"attention_mask": torch.ones_like(named["input_ids"])}),
        with_kwargs=True,
    )
    with pytest.raises(UsageError, match="sees the other sequences"):
        check_model(leaking, mlm.path)
