import copy
import dataclasses

import numpy as np
import pytest
import torch

from maskmill.loader.step_rows import step_rows
from maskmill.schemas import Mixture, Phase, UsageError
from maskmill.training import MaskedLMTrainer
from support.notes import noted
from support.plain import Loader, MixtureLoader
from support.ranks import on_ranks
from support.synthetic import write_dataset
from support.tiny_models import FAMILIES, tiny_model, transformers, use_stand_in_flash, use_uncompiled_flex
from support.training import Recording, arguments, flat, new_model, rows_in_all


def whole_batch(model, path, **options):
    return next(iter(Loader(path, model_config=model.config, **options)))


@torch.no_grad()
def validated(model, path):
    """The loss, the accuracy and the predictions, by the model's own code on all the rows at once."""
    batch = whole_batch(model.eval(), path, split="validation", batch_size=999, world_size=1)
    outputs, asked = model(**batch), batch["labels"] != -100
    hits = (outputs.logits.argmax(-1) == batch["labels"])[asked]
    return outputs.loss.item(), hits.float().mean().item(), len(hits)


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_gradients_and_losses_do_not_depend_on_how_rows_are_divided(family, tmp_path):
    path = write_dataset(tmp_path / "shards", [27], [13], dupe_factor=0).path  # no batch size divides these

    def run(rows, accumulation):
        args = arguments(
            tmp_path, rows, accumulation, max_grad_norm=0, num_train_epochs=2, eval_strategy="epoch"
        )
        trainer = Recording(path, args, new_model(family))
        trainer.evaluate()  # with a plain Trainer, the gradients would not be averaged after this
        before = trainer.logged("eval_loss")
        result = trainer.run()
        result.eval_loss = before + result.eval_loss
        return result

    (whole,), divided = on_ranks(1, run, 8, 1), on_ranks(2, run, 2, 2)
    assert (len(whole.gradients), len(whole.eval_loss)) == (6, 3)
    assert rows_in_all(divided) == rows_in_all([whole])
    for rank in divided:
        assert np.array(rank.gradients) == pytest.approx(np.array(whole.gradients), abs=1e-5)
        assert rank.loss == pytest.approx(whole.loss, rel=1e-5)
        assert rank.eval_loss == pytest.approx(whole.eval_loss, rel=1e-6)
        assert rank.tokens == whole.tokens
    assert whole.eval_loss[0] == pytest.approx(validated(new_model(family), path)[0], rel=1e-6)


@pytest.mark.parametrize("family", [*FAMILIES, "deberta-v2", "mobilebert"])
def test_logits_at_predictions_alone_give_the_models_own_loss_and_gradients(family, tmp_path):
    path = write_dataset(tmp_path / "shards", [8], packing="best-fit" if family in FAMILIES else "none").path
    particular = {"mobilebert": {"embedding_size": 16}}.get(family, {})
    model = new_model(family, attention="eager", dropout=0.0, attention_dropout=0.0, **particular)
    reference, sizes = copy.deepcopy(model), []
    batch = whole_batch(reference, path, batch_size=8, seed=42)
    (loss := reference(**batch).loss).backward()
    trainer = Recording(path, arguments(tmp_path, max_steps=1, max_grad_norm=0), model)
    model.get_output_embeddings().register_forward_hook(
        lambda _, __, logits: sizes.append(logits.shape[:-1].numel())
    )
    result = trainer.run()
    assert result.loss == pytest.approx([loss.item()], rel=1e-5)
    expected = flat(weight.grad for weight in reference.parameters() if weight.grad is not None).numpy()
    assert result.gradients[0] == pytest.approx(expected, abs=1e-5 * max(1, abs(expected).max()))
    # MobileBERT's head takes the weights of its last layer, and never calls it.
    assert sizes == [int((batch["labels"] != -100).sum())] * (family != "mobilebert")
    assert model(**batch).logits.shape == (8, 24, 500)
    assert not model.get_output_embeddings()._forward_pre_hooks


def test_passes_are_the_loaders_epochs_and_trace_finds_their_steps(mlm, tmp_path):
    ends = []

    class Callback(transformers.TrainerCallback):
        def on_epoch_end(self, args, state, control, **_):
            ends.append((state.global_step, round(state.epoch, 1)))

    args = arguments(tmp_path, 25, 2, num_train_epochs=2.5, eval_strategy="epoch", data_seed=3)
    before = dataclasses.asdict(args)
    trainer = Recording(mlm.path, args, callbacks=[Callback()])
    rows, loader = trainer.run().rows, Loader(mlm.path, batch_size=50, seed=3)
    batches = [batch for _ in range(3) for batch in loader][:10]
    assert rows == [list(map(tuple, batch["input_ids"].tolist())) for batch in batches]
    assert ends == [(4, 1), (8, 2), (10, 2.5)]
    assert [log["step"] for log in trainer.state.log_history if "eval_loss" in log] == [4, 8, 10]
    assert trainer.logged("tokens") == np.cumsum([(b["sequence_ids"] > 0).sum() for b in batches]).tolist()
    assert [len(row.columns["input_ids"]) for row in step_rows(mlm.path, batch_size=50, step=5, seed=3)] == [
        24 - row.count(1) for row in rows[5]
    ]
    assert dataclasses.asdict(args) == before
    assert trainer.run().rows == rows  # a second call starts anew
    with noted("masks repeat after 3 passes"):
        assert len(Recording(mlm.path, arguments(tmp_path, 200, max_steps=4)).run().rows) == 4


def test_a_mixture_keeps_its_phases_and_is_validated_in_all_and_by_source(mlm, tmp_path):
    long = write_dataset(tmp_path / "long", [20], [7], max_seq_length=40, seed=1).path
    sources = {"short": mlm.path, "long": long, "bare": write_dataset(tmp_path / "bare", [9], seed=2).path}
    rates = {"short": 0.3, "long": None, "bare": 0.1}
    phases = [Phase(tokens=200, sources=[name], masked_lm_prob=rate) for name, rate in rates.items()]
    mixture = Mixture(sources=sources, phases=phases)
    best = {"eval_strategy": "steps", "save_strategy": "steps", "eval_steps": 2, "save_steps": 2}
    with noted("left out of validation: bare"):
        trainer = Recording(
            mixture, arguments(tmp_path, 1, 2, load_best_model_at_end=True, **best), batch_tokens=48
        )
    rows, loader = trainer.run().rows, MixtureLoader(mixture, batch_tokens=96, seed=42)
    steps = [(list(map(tuple, batch["input_ids"].tolist())), loader.phase) for batch in loader]
    assert list(zip(rows, trainer.logged("phase"), strict=True)) == steps
    assert trainer.logged("mask_rate") == [(0.3, 0.15, 0.1)[phase] for _, phase in steps]

    metrics, expected = (
        trainer.evaluate(),
        np.array([validated(trainer.model, path) for path in (mlm.path, long)]),
    )
    found = [
        [metrics[f"eval_{name}{key}"] for key in ("loss", "accuracy")] for name in ("short_", "long_", "")
    ]
    overall = np.average(expected[:, :2], 0, expected[:, 2])
    assert np.array(found) == pytest.approx(np.array([*expected[:, :2], overall]))
    assert metrics["eval_loss"] == pytest.approx(trainer.state.best_metric)
    for settings, options in [({"num_train_epochs": 2}, {}), ({}, {"passes": 2})]:
        with pytest.raises(UsageError, match="leave out passes"):
            Recording(mixture, arguments(tmp_path, **settings), **options)


@pytest.mark.parametrize("mixed", [False, True])
def test_a_batch_ramp(mlm, tmp_path, mixed):
    data = Mixture(sources={"only": mlm.path}) if mixed else mlm.path
    args = arguments(tmp_path, accumulation=2, num_train_epochs=1)
    rows = Recording(data, args, batch_size=lambda tokens: 10 if tokens < 600 else 40).run().rows
    assert list(map(len, rows)) == [20, 20, 80, 80]


@pytest.mark.parametrize("ranks", [1, 2])
def test_own_metrics_get_logits_and_labels_as_from_trainer(ranks, mlm, tmp_path):
    long = write_dataset(tmp_path / "long", [20], [1], max_seq_length=40, seed=1).path

    def own(found):
        asked = found.label_ids != -100
        assert found.predictions.shape == found.label_ids.shape == found.inputs.shape
        return {"own": (found.predictions == found.label_ids)[asked].mean(), "rows": len(asked)}

    def run():
        args = arguments(tmp_path, 4, max_steps=12, learning_rate=0.02, include_for_metrics=["inputs"])
        hooks = {"compute_metrics": own, "preprocess_logits_for_metrics": lambda logits, _: logits.argmax(-1)}
        trainer = Recording(Mixture(sources={"a": mlm.path, "b": long}), args, **hooks)
        trainer.train()
        metrics = trainer.evaluate()
        trainer.compute_metrics = trainer.preprocess_logits_for_metrics = None
        return metrics, trainer.predict(mlm.path).predictions.shape

    for metrics, shape in on_ranks(ranks, run):
        assert metrics["eval_own"] == metrics["eval_accuracy"] > 0
        assert metrics["eval_a_own"] == metrics["eval_a_accuracy"]
        assert (metrics["eval_rows"], metrics["eval_b_rows"], shape) == (46, 1, (45, 24, 500))


def test_metrics_by_batch_and_other_validation_data(mlm, tmp_path):
    def own(found, compute_result):
        return {"labels": found.label_ids.ne(-100).sum(), "last": compute_result}

    other = write_dataset(tmp_path / "other", [1], [5], seed=1).path
    trainer = Recording(
        mlm.path, arguments(tmp_path, batch_eval_metrics=True), compute_metrics=own, eval_dataset=other
    )
    assert trainer.evaluate()["eval_labels"] == validated(trainer.model, other)[2]
    assert trainer.evaluate({"own": mlm.path})["eval_own_loss"] == pytest.approx(
        validated(trainer.model, mlm.path)[0]
    )


@pytest.mark.parametrize("ranks", [1, 2])
def test_lora_checkpointing_compiling_and_an_own_loss_give_the_same_updates(ranks, mlm, tmp_path):
    peft = pytest.importorskip("peft")

    def own_loss(outputs, labels, num_items_in_batch):
        losses = torch.nn.functional.cross_entropy(outputs.logits.transpose(1, 2), labels, reduction="sum")
        return losses / num_items_in_batch

    def run(options=None, **settings):
        model = peft.get_peft_model(new_model(), peft.LoraConfig(target_modules=["query", "value"]))
        args = arguments(tmp_path, 2, 2, max_steps=3, learning_rate=0.01, **settings)
        trainer = Recording(mlm.path, args, model, **options or {})
        trainer.evaluate()
        return trainer.run()

    def runs():
        checkpointing = {"activation_checkpointing": True, "ddp_find_unused_parameters": False}
        compiled = run(torch_compile_backend="eager")
        return run(), run(**checkpointing), run({"compute_loss_func": own_loss}), compiled

    results = on_ranks(ranks, runs)
    for result in (result for of_rank in results for result in of_rank):
        assert np.array(result.gradients) == pytest.approx(np.array(results[0][0].gradients), abs=1e-5)
        assert abs(result.gradients[-1]).max() > 1e-3


@pytest.mark.parametrize("ranks", [1, 2])
def test_early_stopping_ends_the_run(ranks, mlm, tmp_path):
    def run():
        every = {"eval_strategy": "steps", "eval_steps": 1, "metric_for_best_model": "loss"}
        args = arguments(tmp_path, learning_rate=0, **every)
        return len(Recording(mlm.path, args, callbacks=[transformers.EarlyStoppingCallback(2)]).run().rows)

    assert on_ranks(ranks, run) == [3] * ranks


def test_model_init_makes_the_model(mlm, tmp_path):
    args = arguments(tmp_path, max_steps=2)
    made = MaskedLMTrainer(args=args, model_init=lambda: new_model(), data=mlm.path, ids=True)
    made.train()
    assert flat(made.model.parameters()).tolist() == Recording(mlm.path, args).run().weights


def test_label_smoothing_is_kept_and_a_batch_without_labels_adds_nothing(mlm, tmp_path):
    model = new_model()
    batch = whole_batch(model, mlm.path, batch_size=2, seed=42, ids=True)
    excluded = batch.pop("document_ids")[0]
    batch["labels"][0] = -100
    expected = transformers.trainer_pt_utils.LabelSmoother(epsilon=0.2)(model(**batch), batch["labels"])
    args = arguments(tmp_path, 1, 2, label_smoothing_factor=0.2, max_steps=1)
    assert Recording(mlm.path, args, model, exclude=excluded).run().loss == pytest.approx([expected.item()])


def test_flash_attention_is_checked_on_the_device_and_under_the_autocast_of_the_run(
    mlm, tmp_path, monkeypatch
):
    model = new_model("modernbert")
    use_stand_in_flash(model, monkeypatch)
    with pytest.raises(UsageError, match="bf16=True"):
        Recording(mlm.path, arguments(tmp_path), model)

    def run():
        return Recording(mlm.path, arguments(tmp_path, 4, 2, bf16=True, max_steps=1), model).run().loss

    assert 5 < on_ranks(1, run)[0][0] < 8


@pytest.mark.filterwarnings("ignore")
def test_flex_attention_gives_the_loss_of_sdpa(mlm, tmp_path, monkeypatch):
    """On a CPU it has no backward pass, so only the head trains."""
    use_uncompiled_flex(monkeypatch)

    def losses(attention):
        model = tiny_model("modernbert", attention, tie_word_embeddings=False)
        model.model.requires_grad_(False)
        return Recording(mlm.path, arguments(tmp_path, 4, 2, max_steps=2), model).run().loss

    assert losses("flex_attention") == pytest.approx(losses("sdpa"), rel=1e-5)


def test_several_gpus_in_one_process_are_refused(mlm, tmp_path, monkeypatch):
    args = arguments(tmp_path)
    monkeypatch.setattr(transformers.TrainingArguments, "n_gpu", 2)
    with pytest.raises(UsageError, match=r"DataParallel.*torchrun --nproc-per-node 2"):
        Recording(mlm.path, args)


def test_processes_that_would_each_train_alone_are_refused(mlm, tmp_path):
    def unaware():
        with pytest.raises(UsageError, match="use_cpu=True"):
            Recording(mlm.path, arguments(tmp_path, use_cpu=False))

    def evaluated_elsewhere():
        model, args = new_model(), arguments(tmp_path)
        transformers.Trainer(model, args).evaluate([{"input_ids": [5, 6], "labels": [5, 6]}])
        with pytest.raises(UsageError, match="load the model again"):
            Recording(mlm.path, args, model).train()

    on_ranks(2, unaware)
    on_ranks(2, evaluated_elsewhere)


@pytest.mark.parametrize(
    "settings",
    [
        {"train_sampling_strategy": "group_by_length"},
        {"auto_find_batch_size": True},
        {"ignore_data_skip": True},
        {"include_num_input_tokens_seen": "non_padding"},
        {"max_steps": 26},
        {"accelerator_config": {"split_batches": True}},
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_made_right_is_refused_by_name(mlm, tmp_path, settings):
    with pytest.raises(UsageError, match=next(iter(settings.get("accelerator_config", settings)))):
        Recording(mlm.path, arguments(tmp_path, **settings), passes=1)


def test_a_model_or_data_that_would_be_trained_wrongly_is_refused(mlm, nsp, tmp_path):
    leaking = new_model()
    leaking.register_forward_pre_hook(
        lambda _, given, named: (given, named | {"attention_mask": torch.ones_like(named["input_ids"])}),
        with_kwargs=True,
    )
    for model, data, options, fault in [
        (leaking, mlm, {}, "sees the other sequences"),
        (transformers.BertForPreTraining(new_model().config), nsp, {}, "loop over Loader"),
        (new_model().to("meta"), mlm, {}, "ZeRO-3"),
        (new_model(), mlm, {"train_dataset": [1]}, "leave out train_dataset"),
        (new_model(), mlm, {"eval_dataset": [1]}, "a list can't be validated"),
        (new_model(), mlm, {"passes": 0.01}, "fewer rows than one update"),
    ]:
        with pytest.raises(UsageError, match=fault):
            Recording(data.path, arguments(tmp_path), model, **options)
    bare = write_dataset(tmp_path / "bare", [9]).path
    with pytest.raises(UsageError, match="--validation-fraction"):
        Recording(bare, arguments(tmp_path, eval_strategy="epoch"))
