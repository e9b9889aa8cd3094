import dataclasses
import functools
import os
import re
import types

import pytest
import torch

from maskmill.loader import Collator, Loader, ShardDataset, trainer_inputs
from maskmill.schemas import Mixture, Phase, UsageError
from support import ROOT
from support.ranks import on_ranks
from support.synthetic import bag, rows_of, write_dataset
from support.tiny_models import tiny_model, transformers, use_stand_in_flash

pytest.importorskip("accelerate")
pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument")
Trainer = transformers.Trainer
QUIET = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no"}


def new_model(family="bert", **options):
    without_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    return tiny_model(family, **without_dropout | options)


def arguments(folder, **settings):
    return transformers.TrainingArguments(str(folder), **QUIET | settings)


def new_trainer(path, args, model=None, **options):
    model = model or new_model()
    return Trainer(model=model, args=args, **trainer_inputs(model, path, args, **options))


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


class Gradients(transformers.TrainerCallback):
    def __init__(self):
        self.seen = []

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        self.seen.append(flat(weight.grad for weight in model.parameters()))


def mean_loss(model, rows, path):
    """By the model's own code, on all the rows at once."""
    return model(**Collator(path, model_config=model.config, masked_lm_prob=0.15)(list(rows))).loss


def readme_run(family, folder, rows, steps):
    """Runs the README's lines from `args =` on, with an evaluation before the training."""
    snippet = re.search(r"^args = .*?(?=```)", (ROOT / "README.md").read_text(), re.S | re.M)[0]
    os.chdir(folder)
    sizes = {"per_device_train_batch_size": rows, "per_device_eval_batch_size": rows}
    settings = QUIET | sizes | {"gradient_accumulation_steps": steps, "max_grad_norm": 0, "logging_steps": 1}
    gradients, before = Gradients(), {}

    def evaluated(*given, **keywords):
        trainer = Trainer(*given, callbacks=[gradients], **keywords)
        before.update(trainer.evaluate())
        return trainer

    names = {"model": new_model(family), "Trainer": evaluated, "trainer_inputs": trainer_inputs}
    names["TrainingArguments"] = functools.partial(transformers.TrainingArguments, **settings)
    names["tokenizer"] = None
    exec(snippet, names)
    trainer = names["trainer"]
    return types.SimpleNamespace(
        gradients=torch.stack(gradients.seen).numpy(),
        losses=[log["loss"] for log in trainer.state.log_history if "loss" in log],
        validation=[before["eval_loss"], trainer.evaluate()["eval_loss"]],
        first_rows=[trainer.train_dataset[index] for index in range(8)],
    )


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_the_readmes_gradients_and_losses_do_not_depend_on_how_rows_are_divided(family, tmp_path):
    path = write_dataset(tmp_path / "shards", [11], [13], dupe_factor=0).path  # no batch size divides these
    model = new_model(family)
    expected = mean_loss(model, ShardDataset(path, split="validation"), path).item()
    (whole,) = on_ranks(1, readme_run, family, tmp_path, 8, 1)
    assert len(whole.gradients) == 3 * 11 // 8
    for divided in on_ranks(2, readme_run, family, tmp_path, 2, 2):
        assert divided.gradients == pytest.approx(whole.gradients, abs=1e-5)
        assert divided.losses == pytest.approx(whole.losses, rel=1e-5)
        assert divided.validation == pytest.approx(whole.validation, rel=1e-6)

    mean_loss(model, whole.first_rows, path).backward()
    assert whole.gradients[0] == pytest.approx(flat(w.grad for w in model.parameters()).numpy(), abs=1e-5)
    assert whole.validation[0] == pytest.approx(expected, rel=1e-6)


def test_evaluating_first_is_refused_where_the_gradients_would_stay_apart(mlm, tmp_path):
    def run():
        trainer = new_trainer(mlm.path, arguments(tmp_path, torch_compile_backend="eager", max_steps=1))
        with torch.compiler.set_stance("force_eager"):
            trainer.evaluate()
            with pytest.raises(UsageError, match=r"after evaluate\(\).*eval_on_start"):
                trainer.train()
            args = arguments(tmp_path, torch_compile_backend="eager", max_steps=1, eval_on_start=True)
            trainer = new_trainer(mlm.path, args, trainer.model)
            trainer.train()
        return flat(trainer.model.parameters()).tolist()

    first, second = on_ranks(2, run)
    assert first == second


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_run_resumes_within_a_pass_and_at_its_end(ranks, tmp_path):
    path = write_dataset(tmp_path / "shards", [24]).path

    def weights(checkpoint=None):
        sizes = {"per_device_train_batch_size": 4 // ranks, "gradient_accumulation_steps": 2}
        folder = tmp_path / ("resumed" if checkpoint else "unbroken")
        args = arguments(folder, **sizes, save_strategy="steps", save_steps=1, num_train_epochs=2)
        trainer = new_trainer(path, args, masked_lm_prob=0.3)
        trainer.train(checkpoint and str(tmp_path / "unbroken" / f"checkpoint-{checkpoint}"))
        trainer.accelerator.wait_for_everyone()
        return flat(trainer.model.parameters()).tolist()

    for unbroken, within, at_end in on_ranks(ranks, lambda: [weights(), weights(2), weights(3)]):
        assert within == at_end == unbroken


def test_each_pass_has_every_row_with_its_next_mask_and_counts_as_an_epoch(tmp_path):
    data = write_dataset(tmp_path / "shards", [24], [4])
    args = arguments(tmp_path, num_train_epochs=3, eval_strategy="epoch")
    for _ in range(2):  # as when a notebook's cell is run again
        trainer = new_trainer(data.path, args)
        rows = rows_of(Collator(data.path)(list(trainer.train_dataset)))
        assert [bag(rows[at : at + 24]) for at in (0, 24, 48)] == [bag(data.epoch(n)) for n in range(3)]
    trainer.train()
    assert [log["step"] for log in trainer.state.log_history if "eval_loss" in log] == [3, 6, 9]

    args.num_train_epochs = 1
    assert len(new_trainer(data.path, args).train_dataset) == 24
    assert len(new_trainer(data.path, args, passes=1.5).train_dataset) == 32
    assert new_trainer(data.path, args, seed=1).train_dataset[0].input_ids.tolist() != (
        trainer.train_dataset[0].input_ids.tolist()
    )
    with pytest.warns(UserWarning, match="repeats masks"):
        assert len(new_trainer(data.path, arguments(tmp_path, max_steps=20)).train_dataset) == 160


def test_a_mixture_keeps_its_phases_and_is_validated_by_source(mlm, tmp_path):
    long = write_dataset(tmp_path / "long", [20], [7], max_seq_length=40, seed=1).path
    sources = {"short": mlm.path, "long": long, "bare": write_dataset(tmp_path / "bare", [9], seed=2).path}
    mixture = Mixture(sources=sources, phases=[Phase(tokens=150, sources=[name]) for name in sources])
    trainer = new_trainer(mixture, arguments(tmp_path, per_device_train_batch_size=2))
    losses = {name: loss for name, loss in trainer.evaluate().items() if name.endswith("loss")}
    model, widths = trainer.model, []
    assert losses == {
        f"eval_{name}_loss": pytest.approx(
            mean_loss(model, ShardDataset(path, split="validation"), path).item()
        )
        for name, path in list(sources.items())[:2]
    }
    model.bert.embeddings.word_embeddings.register_forward_hook(
        lambda _, ids, __: widths.append(ids[0].shape[1])
    )
    trainer.train()
    assert widths == [24] * 3 + [40] * 2 + [24] * 3
    with pytest.raises(UsageError, match="leave out passes"):
        new_trainer(mixture, arguments(tmp_path), passes=2)


def test_label_smoothing_is_kept_and_a_batch_without_labels_adds_nothing(mlm, tmp_path):
    model = new_model()
    batch = next(iter(Loader(mlm.path, model_config=model.config)))
    labels, outputs = batch["labels"], model(**batch)
    loss_of = trainer_inputs(model, mlm.path, arguments(tmp_path, label_smoothing_factor=0.2))[
        "compute_loss_func"
    ]
    expected = transformers.trainer_pt_utils.LabelSmoother(epsilon=0.2)(outputs, labels)
    assert loss_of(outputs, labels, (labels != -100).sum()).item() == pytest.approx(expected.item())
    assert loss_of(outputs, torch.full_like(labels, -100), torch.tensor(0)) == 0


def test_flash_attention_is_checked_on_the_device_and_under_the_autocast_of_the_run(
    mlm, tmp_path, monkeypatch
):
    model = new_model("modernbert")
    use_stand_in_flash(model, monkeypatch)
    with pytest.raises(UsageError, match="bf16=True"):
        trainer_inputs(model, mlm.path, arguments(tmp_path))

    def run():
        return new_trainer(mlm.path, arguments(tmp_path, bf16=True, max_steps=1), model).train().training_loss

    assert 5 < on_ranks(1, run)[0] < 8


def test_several_gpus_in_one_process_are_refused(mlm, tmp_path, monkeypatch):
    args = arguments(tmp_path)
    monkeypatch.setattr(transformers.TrainingArguments, "n_gpu", 2)
    with pytest.raises(UsageError, match=r"DataParallel.*torchrun --nproc-per-node 2"):
        trainer_inputs(new_model(), mlm.path, args)


def test_processes_that_would_each_train_alone_are_refused(mlm, tmp_path):
    def run():
        with pytest.raises(UsageError, match="use_cpu=True"):
            trainer_inputs(new_model(), mlm.path, arguments(tmp_path, use_cpu=False))

    on_ranks(2, run)


@pytest.mark.parametrize(
    "settings",
    [
        {"train_sampling_strategy": "group_by_length"},
        {"auto_find_batch_size": True},
        {"ignore_data_skip": True},
        {"include_num_input_tokens_seen": "non_padding"},
        {"max_steps": 26},
        {"accelerator_config": {"split_batches": True}},
        {"accelerator_config": {"dispatch_batches": True}},
        {"accelerator_config": {"even_batches": False}},
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_made_right_is_refused_by_name_and_nothing_changes(mlm, tmp_path, settings):
    args = arguments(tmp_path, **settings)
    before = dataclasses.asdict(args)
    with pytest.raises(UsageError, match=next(iter(settings.get("accelerator_config", settings)))):
        trainer_inputs(new_model(), mlm.path, args, passes=1)
    assert dataclasses.asdict(args) == before


def test_a_model_that_would_be_trained_wrongly_is_refused(mlm, nsp, tmp_path):
    leaking = new_model()
    leaking.register_forward_pre_hook(
        lambda _, given, named: (given, named | {"attention_mask": torch.ones_like(named["input_ids"])}),
        with_kwargs=True,
    )
    for model, data, fault in [
        (leaking, mlm, "sees the other sequences"),
        (transformers.BertForPreTraining(new_model().config), nsp, "loop over Loader"),
        (new_model().to("meta"), mlm, "ZeRO-3"),
        (tiny_model("modernbert", "flex_attention"), mlm, "flex attention"),
    ]:
        with pytest.raises(UsageError, match=fault):
            trainer_inputs(model, data.path, arguments(tmp_path))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_group_is_validated_by_member_and_cannot_change_under_checkpoints(tmp_path, ranks):
    for seed, name in enumerate(["de", "en", "tiny"]):
        write_dataset(tmp_path / "web" / name, [20], [3] * (name != "tiny"), seed=seed)
    mixture = Mixture(sources={"web": tmp_path / "web/*"})

    def run():
        args = arguments(tmp_path / "run", max_steps=2, save_strategy="steps", save_steps=1)
        with pytest.warns(UserWarning, match="left out of validation: web/tiny"):
            trainer = new_trainer(mixture, args)
        trainer.train()
        return [name for name in trainer.evaluate() if name.endswith("loss")]

    assert on_ranks(ranks, run) == [["eval_web/de_loss", "eval_web/en_loss"]] * ranks
    write_dataset(tmp_path / "web/it", [20])
    with pytest.raises(UsageError, match=r"'web' matched other folders.*would resume with other rows"):
        trainer_inputs(new_model(), mixture, arguments(tmp_path / "run"))
