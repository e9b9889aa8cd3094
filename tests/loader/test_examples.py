import re

import pytest

from support.ranks import run_example as run
from support.tiny_models import tiny_model, transformers


@pytest.fixture(scope="module", autouse=True)
def imported_before_the_forks():
    assert all((transformers.Trainer, transformers.BertModel, transformers.ModernBertModel))


def losses_in(output):
    return [float(loss) for loss in re.findall(r"loss (\d+\.\d+)", output)]


def test_the_torchrun_example_makes_the_same_updates_when_resumed_on_fewer_ranks(mlm, tmp_path):
    def train(ranks, checkpoint, steps, batch_size, accumulate):
        sizes = ["--steps", steps, "--batch-size", batch_size, "--accumulate", accumulate]
        options = ["--checkpoint", tmp_path / checkpoint, "--model-type", "modernbert", *sizes]
        return run("train_torchrun.py", mlm.path, *options, ranks=ranks)

    unbroken = train(1, "a.pt", 8, 40, 1)  # an epoch has five updates
    start, rest = train(2, "b.pt", 3, 10, 2), train(1, "b.pt", 8, 10, 4)
    assert losses_in(start)[:-1] + losses_in(rest) == pytest.approx(losses_in(unbroken), abs=2e-3)
    labelled = sum(label != -100 for row in mlm.epoch(0, "validation") for label in row["labels"])
    assert start.endswith(f"over {labelled} predictions\n")


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("framework", ["accelerate", "lightning"])
def test_a_recipe_resumes_within_an_epoch_and_at_its_end(mlm, framework, ranks, tmp_path, monkeypatch):
    pytest.importorskip(framework)
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")  # as `accelerate launch --cpu` does
    tiny_model("modernbert").save_pretrained(tmp_path / "model")
    options = ["--model", tmp_path / "model", "--batch-size", 50 // ranks]
    options += ["--devices", ranks] * (framework == "lightning")

    def train(checkpoint, *length):
        places = [mlm.path, "--checkpoint", tmp_path / checkpoint]
        return losses_in(run(f"train_{framework}.py", *places, *options, *length, ranks=ranks))

    unbroken = train("unbroken", "--steps", 12)  # an epoch has four steps
    assert len(set(unbroken)) == 12
    resumed = [loss for steps in (3, 8, 12) for loss in train("resumed", "--steps", steps)]
    assert resumed == pytest.approx(unbroken, abs=2e-4)
    if framework == "lightning":
        assert train("epochs", "--epochs", 1) + train("epochs", "--epochs", 3) == pytest.approx(
            unbroken, abs=2e-4
        )
