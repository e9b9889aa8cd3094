"""`maskmill train`."""

import contextlib
import io
import json
import math
import os
import random
import shlex
import shutil
import signal
import subprocess
import types
import xml.etree.ElementTree
from pathlib import Path

import pytest
import torch

from maskmill.loader.mixture.sources import open_mixture
from maskmill.pipeline.cli import main
from maskmill.schemas import Mixture, Phase, read_manifest
from maskmill.training.defaults import settings_for
from maskmill.training.recipe import Recipe
from support.building import build_toy
from support.manual import commands_with
from support.ranks import on_ranks
from support.tiny_models import tiny_model, transformers
from support.toy import toy_definition, toy_documents, write_jsonl, write_tokenizer
from support.training import MaskedLMTrainer
from support.wheel import install_wheel

VOCABULARY = toy_definition("wordpiece")["model"]["vocab"]
TINY = ("--new", "modernbert", "--size", "tiny")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return build_toy(tmp_path_factory.mktemp("toy"), toy_documents(150), "bpe", validation_fraction=0.1)


def pretrained(folder, family="distilbert", **options):
    ids = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}
    tiny_model(family, "eager", **{"max_position_embeddings": 64} | ids | options).save_pretrained(folder)
    transformers.BertTokenizer(vocab=VOCABULARY).save_pretrained(folder)
    return folder


def run(*arguments):
    """In this process."""
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(io.StringIO()) as err:
        status = main(["train", *map(str, arguments)])
    return types.SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def train(*arguments, ranks=1):
    first, *others = on_ranks(ranks, run, *arguments, "--json")
    assert first.status == 0, first.err
    assert [(other.status, other.out, "Built" in other.err) for other in others] == [(0, "", False)] * (
        ranks - 1
    )
    return json.loads(first.out) | {"said": first.err}


def refusal(*arguments):
    (result,) = on_ranks(1, run, *arguments)
    assert result.status in (1, 2)
    return result.err.splitlines()[-1]


def test_the_readmes_jobs_run_from_the_wheel(tmp_path):
    site = install_wheel(tmp_path)
    model = pretrained(Path("distilbert/distilbert-base-uncased"))  # a folder wins over the hub's model
    rows = (f"{text[:8].strip()},{' '.join(text.split())}\n" for text in toy_documents(60, sentences=(1, 2)))
    Path("tickets.csv").write_text("title,body\n" + "".join(rows))
    like = Path("answerdotai/ModernBERT-base")
    Path(write_tokenizer(like, "bpe")).rename(like / "tokenizer.json")
    Path("corpus").mkdir()
    Path("corpus/text.txt").write_text("\n\n".join(toy_documents(450)))
    environment = os.environ | {"PYTHONPATH": str(site), "OMP_NUM_THREADS": "1"}
    for line in [*commands_with("README.md", "tickets.csv"), *commands_with("README.md", "--new")]:
        program, *arguments = shlex.split(line, comments=True)
        subprocess.run([site / "bin" / program, *arguments], env=environment, check=True)
    before, after = (
        transformers.pipeline("fill-mask", str(path))("ba [MASK]") for path in (model, "adapted")
    )
    assert before[0]["score"] != after[0]["score"]
    assert len(transformers.pipeline("fill-mask", "encoder")("Ba <mask> ko.")) == 5


@pytest.mark.parametrize(("family", "packing"), [("roberta", "best-fit"), ("deberta-v2", "none")])
def test_text_is_built_for_the_model_and_the_card_tells_of_the_run(family, packing, tmp_path):
    corpus = write_jsonl(tmp_path / "secret.jsonl", toy_documents(100))
    model = pretrained(tmp_path / "model", family)
    result = train(corpus, "--from", model, "--output=out", "--steps=4", "--learning-rate=0.01")
    manifest = read_manifest("out/shards")
    assert (manifest.config.packing, manifest.config.max_seq_length) == (packing, 64 - (family == "roberta"))
    assert result["after"]["loss"] < result["before"]["loss"]
    assert all(text in result["said"] for text in ("float32", "0.01", "update 4 of 4: validation loss"))
    fill = transformers.pipeline("fill-mask", "out")
    assert (fill.tokenizer.get_vocab(), fill.tokenizer.model_max_length) == (
        VOCABULARY,
        manifest.config.max_seq_length,
    )
    assert len(fill("ba [MASK]")) == 5
    card = Path("out/README.md").read_text()
    assert all(
        text in card
        for text in (manifest.fingerprint, f"{result['after']['loss']:.3f}", "(loss.svg)", "4 updates")
    )
    assert str(tmp_path) not in card + Path("out/maskmill-run.json").read_text()
    lines = xml.etree.ElementTree.parse("out/loss.svg").findall(".//{*}path[@class='line reactive nofill']")
    assert [len(line.get("d").split()) // 2 for line in lines] == [4, 5]
    assert "<script" not in Path("out/loss.svg").read_text()


def test_a_new_bert_learns_the_frequencies_of_text_without_grammar(tmp_path):
    draw = random.Random(0)
    texts = [" ".join(draw.choices(["ba", "de", "ki", "lo"], k=45)) for _ in range(300)]
    text = [
        write_jsonl(tmp_path / "a.jsonl", texts),
        "--tokenizer",
        write_tokenizer(tmp_path),
        "--max-seq-length=64",
    ]
    result = train(*text, "--new=bert", "--size=tiny", "--output=out", "--steps=30")
    assert result["frequency_loss"] == pytest.approx(math.log(4), abs=0.1)
    assert result["after"]["loss"] < math.log(4) + 0.5
    config = transformers.AutoConfig.from_pretrained("out")
    assert (config.model_type, config.vocab_size, config.pad_token_id) == ("bert", len(VOCABULARY), 0)


def test_the_same_command_resumes_after_a_kill_on_another_number_of_processes(tmp_path, monkeypatch):
    text = [write_jsonl(tmp_path / "a.jsonl", toy_documents(150)), "--tokenizer", write_tokenizer(tmp_path)]
    command = [*text, "--max-seq-length=64", *TINY, "--steps=6", "--batch-tokens=512", "--output"]
    unbroken = train(*command, "two", ranks=2)

    def save_and_die(self, folder, _internal_call, save=MaskedLMTrainer.save_model):
        save(self, folder, _internal_call)
        if self.state.global_step == 4:
            os.kill(os.getpid(), signal.SIGKILL)

    with monkeypatch.context() as patch:
        patch.setattr(MaskedLMTrainer, "save_model", save_and_die)
        with pytest.raises(AssertionError, match="a rank failed"):
            train(*command, "killed")
    resumed = train(*command, "killed", ranks=2)
    assert "Built" not in resumed["said"]
    assert "3 updates to go" in resumed["said"]
    again = train(*command, "killed")
    assert "0 updates to go" in again["said"]
    for key in ("before", "after", "tokens", "steps"):
        assert again[key] == resumed[key] == pytest.approx(unbroken[key], rel=1e-4)

    assert "another --learning-rate" in refusal(*command, "killed", "--learning-rate=1")
    assert "another --masking" in refusal(*command, "killed", "--masking=word")
    write_jsonl(tmp_path / "a.jsonl", toy_documents(151))
    assert "another input" in refusal(*command, "killed")
    assert train(*command, "killed", "--overwrite", "--steps=1")["steps"] == 1


def test_a_mixture_has_the_same_tokens_an_update_in_all_phases_and_takes_a_config_file(shards, tmp_path):
    shutil.copytree(shards, "web/<a>")
    books = build_toy(tmp_path, toy_documents(60, seed=1), "bpe", validation_fraction=0.2, max_seq_length=128)
    phases = "".join(f'[[phases]]\nsources = ["{name}"]\ntokens = 1100\n' for name in ("web", "books"))
    Path("mix.toml").write_text(f'[sources]\nweb = "web/*"\nbooks = "{books.name}"\n{phases}')
    Path("run.toml").write_text(
        'new = "bert"\nsize = "tiny"\nbatch-tokens = 512\nmasked_lm_prob = 0.3\nweight_decay = 0.25\n'
    )
    result = train("mix.toml", "--config=run.toml", "--output=out")
    assert {"web/<a>_loss", "books_loss", "loss"} <= result["before"].keys() == result["after"].keys()
    logs = [
        log for log in json.loads(Path("out/trainer_state.json").read_text())["log_history"] if "loss" in log
    ]
    assert [(log["phase"], log["mask_rate"]) for log in logs] == [(0, 0.3)] * 2 + [(1, 0.3)] * 2
    assert [log["tokens"] for log in logs] == pytest.approx([512, 1024, 1536, 2048], rel=0.1)
    assert torch.load("out/training_args.bin", weights_only=False).weight_decay == 0.25
    assert transformers.AutoConfig.from_pretrained("out").max_position_embeddings == 128
    assert "web/&lt;a&gt;" in Path("out/README.md").read_text()
    assert "leave out --passes" in refusal("mix.toml", *TINY, "--passes=2", "--output=other")


def test_sources_by_validates_each_source(tmp_path):
    records = (json.dumps({"text": text, "kind": "ab"[n % 2]}) for n, text in enumerate(toy_documents(100)))
    Path("a.jsonl").write_text("\n".join(records))
    options = ["--sources-by=kind", "--validation-fraction=0.5", "--passes=2", "--batch-tokens=1024"]
    result = train("a.jsonl", "--from", pretrained("model"), *options, "--output=out")
    assert {"kind/a_loss", "kind/b_loss"} <= result["after"].keys()
    tokens = sum(read_manifest(f"out/shards/{kind}").counts["train"]["tokens"] for kind in "ab")
    assert 2 * tokens - 1100 < result["tokens"] < 2 * tokens + 100


def test_another_vocabulary_needs_the_choice_of_a_transfer(shards):
    command = [shards, "--from", pretrained("model"), "--steps=1", "--learning-rate=1e-9", "--output"]
    assert "add --transfer-vocabulary" in refusal(*command, "moved")
    train(*command, "moved", "--transfer-vocabulary")
    train(*command, "kept", "--transfer-vocabulary=false")
    old, moved, kept = (transformers.pipeline("fill-mask", folder) for folder in ("model", "moved", "kept"))
    rows = [fill.model.get_input_embeddings().weight.detach() for fill in (old, moved, kept)]
    new_id = moved.tokenizer.get_vocab()["Ġba"]
    assert torch.allclose(rows[1][new_id], rows[0][VOCABULARY["ba"]], atol=1e-6)
    assert torch.allclose(rows[2][new_id], rows[0][new_id], atol=1e-6)


def test_few_documents_get_a_larger_share_or_a_choice(tmp_path):
    command = ["--from", pretrained("model"), "--steps=1", "--output=out"]
    one = write_jsonl(tmp_path / "one.jsonl", toy_documents(1, sentences=(30, 30)))
    assert "--validation-fraction 0" in refusal(one, *command)
    assert train(one, *command, "--validation-fraction=0")["after"] == {}
    result = train(write_jsonl(tmp_path / "few.jsonl", toy_documents(8, seed=1)), *command, "--overwrite")
    assert "20% of them are held out" in result["said"]
    assert result["after"]


def test_a_wrong_call_is_refused_in_one_line(shards, monkeypatch):
    pretrained("model")
    Path("mine").mkdir()
    Path("mine/README.md").write_text("my notes")
    for name, text in {"typo": "weight_decy = 1", "ours": "max_steps = 1", "bad": 'optim = "none"'}.items():
        Path(f"{name}.toml").write_text(text)
    out = "--output=out"
    for arguments, complaint in [
        ([shards, out], "either --from"),
        ([shards, *TINY], "--output is missing"),
        (["mine", *TINY, out], "--tokenizer is missing"),
        ([shards, "mine", *TINY, out], "give it alone"),
        ([shards, *TINY, out, "--dedup"], "--dedup is for text"),
        ([shards, *TINY, out, "--steps=1", "--passes=1"], "give one"),
        ([shards, *TINY, out, "--steps=0"], "--steps can't be 0"),
        ([shards, *TINY, out, "--batch-tokens=10"], "give 64 or more"),
        ([shards, *TINY, out, "--batch-tokens=1e9"], "lower --batch-tokens"),
        ([shards, *TINY, out, "--config=typo.toml"], "did you mean 'weight_decay'"),
        ([shards, *TINY, out, "--config=ours.toml"], "use --steps"),
        ([shards, *TINY, out, "--config=bad.toml"], "TrainingArguments refuses"),
        ([shards, *TINY, "--output=mine"], "files that this run would replace"),
        ([shards, "--from=mine", out], "--from mine can't be loaded"),
        ([shards, "--from=model", "--output=model", "--overwrite"], "would be lost"),
    ]:
        assert complaint in refusal(*arguments)
    assert Path("mine/README.md").read_text() == "my notes"


@pytest.mark.parametrize("processes", [1, 2, 8])
def test_a_large_update_is_accumulated_to_the_same_rows_on_any_processes(shards, processes, monkeypatch):
    phases = open_mixture(Mixture(sources={"a": shards}, phases=[Phase(tokens=10**9)]))[1]
    monkeypatch.setenv("WORLD_SIZE", str(processes))
    monkeypatch.setattr("maskmill.training.defaults.TrainingArguments", lambda _, **settings: settings)
    settings, tokens = settings_for(
        Recipe(new="bert", batch_tokens=64 * 1000), "out", phases, passes=1, validates=True
    )
    assert tokens <= 2**13
    assert tokens * settings["gradient_accumulation_steps"] // 64 * processes == 1000


def test_a_decoder_without_a_mask_token_or_a_template_is_trained_by_diffusion(tmp_path):
    tokenizers = pytest.importorskip("tokenizers")
    definition = json.dumps(toy_definition("bpe") | {"post_processor": None})
    for special in ("<pad>", "<mask>", "<s>"):
        definition = definition.replace(special, special.replace("<", "<no "))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer.from_str(definition), eos_token="</s>"
    )
    tokenizer.save_pretrained("model")
    tiny_model(
        "gpt_neox", is_causal=True, vocab_size=len(tokenizer), max_position_embeddings=64
    ).save_pretrained("model")
    command = [
        write_jsonl(tmp_path / "a.jsonl", toy_documents(100)),
        "--from=model",
        "--diffusion",
        "--output=out",
    ]
    result = train(*command, "--steps=4", "--learning-rate=0.01")
    assert result["after"]["loss"] < result["before"]["loss"]
    config, saved = (
        transformers.AutoConfig.from_pretrained("out"),
        transformers.AutoTokenizer.from_pretrained("out"),
    )
    assert (config.is_causal, config.vocab_size, saved.mask_token_id) == (False, len(saved), len(tokenizer))
    assert "would have no effect" in refusal(*command, "--masking=span")
