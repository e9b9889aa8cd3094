import json
import math
import random
import re
import shutil

import pytest

from maskmill.loader import ShardDataset
from support.building import build_toy
from support.ranks import run_example as run
from support.tiny_models import tiny_model, transformers
from support.toy import toy_documents


@pytest.fixture(scope="module", autouse=True)
def imported_before_the_forks():
    assert all((transformers.Trainer, transformers.BertModel, transformers.ModernBertModel))


def losses_in(output):
    return [float(loss) for loss in re.findall(r"loss (\d+\.\d+)", output)]


def pretrain(data, output, *options, ranks=1):
    """What each logged step shows, by step."""
    pytest.importorskip("accelerate")
    printed = run("pretrain.py", data, "--output", output, "--size=tiny", *options, ranks=ranks)
    history = json.loads((output / "trainer_state.json").read_text())["log_history"]
    wanted = ("loss", "grad_norm", "eval_loss", "eval_web/a_loss", "eval_books_loss")
    return printed, {(e["step"], name): e[name] for e in history for name in wanted if name in e}


@pytest.fixture(scope="module")
def toy_shards(tmp_path_factory):
    return build_toy(tmp_path_factory.mktemp("toy"), toy_documents(150), "bpe", validation_fraction=0.1)


@pytest.mark.parametrize(("objective", "model_type"), [("mlm", "modernbert"), ("nsp", "bert")])
def test_pretraining_saves_a_model_with_the_datasets_ids_that_fills_masks(objective, model_type, tmp_path):
    draw = random.Random(0)
    lines = [" ".join(draw.choices(["ba", "de", "ki", "lo"], k=15)) for _ in range(900)]
    documents = ["\n".join(lines[start::300]) for start in range(300)]
    pairs = {"sentences": "lines"} if objective == "nsp" else {}
    data = build_toy(tmp_path, documents, objective=objective, validation_fraction=0.1, **pairs)
    options = ["--model-type", model_type, "--steps=30", "--batch-size=8", "--every=15"]
    _, logged = pretrain(data, tmp_path / "encoder", *options)
    assert logged[30, "eval_loss"] < min(logged[3, "loss"] - 0.5, math.log(4) + 0.5)

    fill = transformers.pipeline("fill-mask", str(tmp_path / "encoder"))
    config, tokenizer = fill.model.config, fill.tokenizer
    assert (config.model_type, config.vocab_size, tokenizer.model_max_length) == (
        model_type,
        len(tokenizer),
        64,
    )
    assert (config.pad_token_id, config.cls_token_id, config.sep_token_id) == (0, 2, 3)
    assert len(fill("ba ba [MASK] ba")) == 5


def test_pretraining_resumed_on_two_processes_logs_the_same_as_unbroken_on_one(toy_shards, tmp_path):
    options = ["--steps=6", "--every=3"]
    _, unbroken = pretrain(toy_shards, tmp_path / "one", *options, "--batch-size=8")
    halves = [*options, "--batch-size=2", "--accumulate=2"]
    _, on_two = pretrain(toy_shards, tmp_path / "two", *halves, ranks=2)
    shutil.rmtree(tmp_path / "two/checkpoint-6")
    printed, resumed = pretrain(toy_shards, tmp_path / "two", *halves, ranks=2)
    assert printed.count("'grad_norm'") == 3
    assert len(unbroken) == 14
    assert on_two == pytest.approx(unbroken, rel=1e-3)
    assert resumed == pytest.approx(unbroken, rel=1e-3)


def test_pretraining_on_a_mixture_validates_each_source_and_fits_the_longest_rows(toy_shards, tmp_path):
    shutil.copytree(toy_shards, tmp_path / "web/a")
    books = build_toy(tmp_path, toy_documents(40, seed=1), "bpe", validation_fraction=0.2, max_seq_length=96)
    phases = "".join(f'[[phases]]\nsources = ["{name}"]\ntokens = 1000\n' for name in ("web", "books"))
    (tmp_path / "mix.toml").write_text(f'[sources]\nweb = "web/*"\nbooks = "{books.name}"\n{phases}')
    _, logged = pretrain(tmp_path / "mix.toml", tmp_path / "encoder", "--model-type=bert", "--batch-size=4")
    assert {"eval_web/a_loss", "eval_books_loss"} <= {name for _, name in logged}
    assert transformers.AutoConfig.from_pretrained(tmp_path / "encoder").max_position_embeddings == 96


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
