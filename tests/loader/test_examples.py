import random
import re

import pytest

from maskmill.loader import ShardDataset
from support.ranks import run_example as run
from support.synthetic import write_dataset
from support.tiny_models import tiny_model, transformers


@pytest.fixture(scope="module", autouse=True)
def imported_before_the_forks():
    assert all((transformers.Trainer, transformers.BertModel, transformers.ModernBertModel))


def losses_in(output):
    return [float(loss) for loss in re.findall(r"loss (\d+\.\d+)", output)]


@pytest.mark.parametrize(
    ("objective", "model_type"), [("mlm", "bert"), ("nsp", "bert"), ("mlm", "modernbert")]
)
def test_the_tiny_models_loss_falls(objective, model_type, tmp_path):
    write_dataset(tmp_path, [200], objective=objective)
    first, early, late = losses_in(run("train_mlm.py", tmp_path, "--steps", 40, "--model-type", model_type))
    assert first > early > late
    assert late < first - 1


def test_the_trainer_example_logs_the_same_on_two_processes_with_accumulation(mlm, tmp_path):
    pytest.importorskip("accelerate")

    def logged(ranks, batch_size, accumulate):
        sizes = ["--steps", 5, "--batch-size", batch_size, "--accumulate", accumulate]
        printed = run("train_trainer.py", mlm.path, "--output", tmp_path, *sizes, ranks=ranks)
        return [float(re.search(rf"'{name}': '?([\d.]+)", printed)[1]) for name in ("loss", "grad_norm")]

    whole = logged(1, 8, 1)
    assert logged(2, 2, 2) == pytest.approx(whole, rel=1e-3)
    assert 5 < whole[0] < 6.5  # ln 500 is 6.2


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


@pytest.mark.parametrize(("family", "options"), [("distilbert", []), ("deberta-v2", ["--packing", "none"])])
def test_adapting_to_a_table_lowers_perplexity_and_saves_model_and_tokenizer(family, options, tmp_path):
    pytest.importorskip("accelerate")
    titles, bodies = [f"title{n}" for n in range(20)], [f"body{n}" for n in range(20)]
    vocabulary = {
        token: n for n, token in enumerate(["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]", *titles, *bodies])
    }
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(tmp_path / "pretrained")
    tiny_model(family, "eager", max_position_embeddings=256).save_pretrained(tmp_path / "pretrained")
    words = random.Random(0)
    records = (f"{n},{words.choice(titles)},{' '.join(words.choices(bodies, k=20))}\n" for n in range(200))
    (tmp_path / "table.csv").write_text("id,subject,message\n" + "".join(records))

    output = tmp_path / "adapted"
    places = ["--model", tmp_path / "pretrained", "--output", output]
    printed = run(
        "adapt.py", tmp_path / "table.csv", "--columns", "subject", "message", "--steps", 6, *places, *options
    )
    before, after = map(float, re.findall(r"perplexity \w+: ([\d.]+)", printed))
    assert after < before

    tokens = {token for row in ShardDataset(output / "shards", passes=1) for token in row.input_ids.tolist()}
    assert tokens == {vocabulary[token] for token in ["[CLS]", "[SEP]", *titles, *bodies]}
    assert transformers.AutoTokenizer.from_pretrained(output).get_vocab() == vocabulary
    saved, original = (
        transformers.AutoModelForMaskedLM.from_pretrained(folder).get_input_embeddings().weight
        for folder in (output, tmp_path / "pretrained")
    )
    assert 0 < (saved - original).abs().max() < 0.01
