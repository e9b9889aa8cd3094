import json
import shutil

import pytest

from maskmill.loader.step_rows import step_rows
from maskmill.schemas import DataError, Mixture, Phase
from support.notes import noted
from support.ranks import on_ranks
from support.synthetic import write_dataset
from support.tiny_models import tiny_model
from support.training import Recording, arguments, rows_in_all

SAVING = {"save_strategy": "steps", "save_steps": 1}


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_run_with_dropout_resumes_to_the_same_weights_within_a_pass_and_at_its_end(ranks, tmp_path):
    path = write_dataset(tmp_path / "shards", [26]).path

    def weights(step=None):
        args = arguments(
            tmp_path / ("resumed" if step else "run"), 4 // ranks, 2, **SAVING, num_train_epochs=2
        )
        trainer = Recording(path, args, tiny_model("bert"), masked_lm_prob=0.3)
        result = trainer.run(step and tmp_path / f"run/checkpoint-{step}")
        return result.weights, result.tokens

    for unbroken, *resumed in on_ranks(ranks, lambda: [weights(step) for step in (None, 2, 3, 6)]):
        assert resumed == [unbroken] * 3


@pytest.mark.parametrize("mixed", [False, True])
def test_another_division_goes_on_at_the_exact_row_and_learning_rate(mixed, tmp_path):
    data = write_dataset(tmp_path / "shards", [128]).path
    data = Mixture(sources={"only": data}) if mixed else data

    def run(folder, rows, accumulation, stop_at=None, resume=None):
        args = arguments(
            tmp_path / folder, rows, accumulation, **SAVING, num_train_epochs=1, learning_rate=0.008
        )
        return Recording(data, args, stop_at=stop_at).run(resume)

    (unbroken,) = on_ranks(1, run, "unbroken", 16, 1)
    first = on_ranks(1, run, "run", 16, 1, 2)
    second = on_ranks(2, run, "run", 2, 2, 6, True)  # four updates of 8 rows
    third = on_ranks(1, run, "run", 8, 4, None, True)  # two of 32
    seen = [row for part in (first, second, third) for update in rows_in_all(part) for row in update]
    expected = [row for update in unbroken.rows for row in update]
    assert [sorted(seen[at : at + 32]) for at in range(0, 160, 32)] == [
        sorted(expected[at : at + 32]) for at in range(0, 160, 32)
    ]
    assert third[0].learning_rate == pytest.approx([n / 1000 for n in (8, 7, 6, 5.5, 5, 4.5, 4, 2)])
    assert third[0].tokens[-1] == unbroken.tokens[-1]
    state = json.loads((tmp_path / "run/checkpoint-6/loader-state.json").read_text())
    traced = step_rows(data, batch_size=32, state=state)
    assert [len(row.columns["input_ids"]) for row in traced] == [
        24 - row.count(1) for row in third[0].rows[0]
    ]


def test_a_finished_run_goes_on_with_the_schedule_of_a_longer_one(mlm, tmp_path):
    Recording(mlm.path, arguments(tmp_path, max_steps=2, learning_rate=5, **SAVING)).train()
    longer = Recording(mlm.path, arguments(tmp_path, max_steps=5, learning_rate=5, **SAVING))
    assert longer.run(True).learning_rate[2:] == pytest.approx([3, 2, 1])


def test_other_data_is_refused_before_a_weight_changes(mlm, tmp_path):
    other = write_dataset(tmp_path / "other", [50], seed=1).path

    def mixture(exponent):
        return Mixture(sources={"a": mlm.path, "b": other}, phases=[Phase(size_exponent=exponent)])

    for name, data, changes in [
        (
            "dataset",
            mlm.path,
            [(mlm.path, 1, "give seed=42"), (other, 42, "another dataset"), (mixture(1), 42, "single")],
        ),
        (
            "mixture",
            mixture(1),
            [(mixture(1), 1, "give seed=42"), (mixture(0.5), 42, "weights of phase 0 differ")],
        ),
    ]:
        args = arguments(tmp_path / name, max_steps=2, **SAVING)
        Recording(data, args, stop_at=1).train()
        for changed, seed, fault in changes:
            trainer = Recording(changed, args, seed=seed)
            before = trainer.model.cls.predictions.bias.tolist()
            with pytest.raises(DataError, match=f"can't go on from .*checkpoint-1: .*{fault}"):
                trainer.train(True)
            assert trainer.model.cls.predictions.bias.tolist() == before


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_half_written_last_checkpoint_falls_back_to_the_one_before(ranks, mlm, tmp_path):
    def run(folder, resume=None):
        return Recording(mlm.path, arguments(folder, max_steps=3, **SAVING)).run(resume)

    unbroken = on_ranks(ranks, run, tmp_path / "run")
    names = ["trainer_state.json", "loader-state.json", "model.safetensors", "optimizer.pt"]
    folders = []
    for name, cut in [(name, cut) for name in names for cut in (False, True)][:: 1 if ranks == 1 else 7]:
        folders.append(shutil.copytree(tmp_path / "run", tmp_path / f"{name}-{cut}"))
        file = folders[-1] / "checkpoint-3" / name
        file.write_bytes(file.read_bytes()[:-30]) if cut else file.unlink()

    def resume_each():
        with noted("goes on from checkpoint-2"):
            return [
                run(folder, folder / "checkpoint-3" if at % 2 else True) for at, folder in enumerate(folders)
            ]

    for expected, results in zip(unbroken, on_ranks(ranks, resume_each), strict=True):
        assert [(r.rows, r.weights) for r in results] == [(expected.rows[2:], expected.weights)] * len(
            folders
        )


def test_without_a_whole_checkpoint_a_run_starts_anew_only_if_nothing_is_lost(mlm, tmp_path):
    args = arguments(tmp_path, max_steps=1, save_only_model=True, **SAVING)
    with pytest.raises(DataError, match="has no checkpoint"):
        Recording(mlm.path, args).train(True)
    unbroken = Recording(mlm.path, args).run()
    with pytest.raises(DataError, match=r"has no optimizer.*from_pretrained"):
        Recording(mlm.path, args).train(True)
    (tmp_path / "checkpoint-1/trainer_state.json").unlink()
    with noted("starts anew"):
        assert Recording(mlm.path, args).run(True).weights == unbroken.weights


def test_lora_resumes(mlm, tmp_path):
    peft = pytest.importorskip("peft")

    def weights(resume=None):
        model = peft.get_peft_model(tiny_model("bert"), peft.LoraConfig(target_modules=["query"]))
        return Recording(mlm.path, arguments(tmp_path, max_steps=3, **SAVING), model).run(resume).weights

    assert weights() == weights(tmp_path / "checkpoint-1")
