"""Runs the snippets of the README and of docs/elsewhere.md as they stand."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest

from maskmill.loader import Loader
from maskmill.pipeline.cli.commands import main
from maskmill.schemas import read_manifest
from support.building import build_toy
from support.decoded import rows_of
from support.manual import block_with, commands_with
from support.ranks import on_ranks, run_example
from support.tiny_models import tiny_model, transformers
from support.toy import toy_definition, toy_documents, write_jsonl, write_tokenizer

pytest.importorskip("accelerate")
PAGE = "docs/elsewhere.md"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pytest.importorskip("datasets").config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    Path("corpus").mkdir()


def run_commands(page, text):
    printed = ""
    for program, *arguments in (shlex.split(line, comments=True) for line in commands_with(page, text)):
        if program == "maskmill":
            assert main(arguments) == 0
        else:
            printed += run_example(arguments[0].removeprefix("examples/"), *arguments[1:])
    return printed


def run_snippet(page, text):
    exec(block_with(page, text), names := {})
    return names


def test_the_readme_adapts_an_encoder_in_python():
    model = Path("distilbert/distilbert-base-uncased")  # a folder wins over the hub's model of that name
    tiny_model(
        "distilbert", max_position_embeddings=512, pad_token_id=0, bos_token_id=2, eos_token_id=3
    ).save_pretrained(model)
    transformers.BertTokenizer(vocab=toy_definition("wordpiece")["model"]["vocab"]).save_pretrained(model)
    write_jsonl(Path("texts.jsonl"), toy_documents(100))
    on_ranks(1, lambda: bool(run_snippet("README.md", "texts.jsonl")))
    before, after = (
        transformers.pipeline("fill-mask", str(folder))("ba [MASK]") for folder in (model, "adapted")
    )
    assert before[0]["score"] != after[0]["score"]


@pytest.fixture
def shards(tmp_path):
    """With a secret in every place that the page names."""
    secret = tmp_path / "secret"
    write_tokenizer(secret)
    records = [json.dumps({"text": f"secret{'☃' * 40} {text}", "n": "secret"}) for text in toy_documents(60)]
    (secret / "text.jsonl").write_text("\n".join([*records, "{secret"]))
    (secret / "ids.txt").write_text("1\n")
    overlap = write_jsonl(secret / "test.jsonl", ["word " * 20])
    filters = {"where": "n == 'secret'", "exclude": secret / "ids.txt", "exclude_overlap": overlap}
    options = {"validation_fraction": 0.2, "num_shards": 3, "on_bad_record": "skip", **filters}
    options["allow"] = ["unknown-tokens", "unused-options"]
    return shutil.move(build_toy(secret, secret / "text.jsonl", **options), "shards")


def loaded_rows(folder, split="train"):
    batches = Loader(folder, split=split, batch_size=1, framework="numpy", rank=0, world_size=1)
    return sorted(
        [batch[name][batch["sequence_ids"] > 0].tolist() for name in ("input_ids", "labels")]
        for batch in batches
    )


def test_datasets_and_pyarrow_read_the_loaders_rows(shards):
    dataset, examples = run_snippet(PAGE, "load_dataset")["dataset"], run_snippet(PAGE, "pyarrow")["examples"]
    for split in ("train", "validation"):
        found = list(examples(shards, split))
        assert sorted([ids.tolist(), labels.tolist()] for ids, labels, _ in found) == loaded_rows(
            shards, split
        )
        unmasked = [[i if label < 0 else label for i, label in zip(*row[:2], strict=True)] for row in found]
        assert list(dataset[split]["input_ids"]) == unmasked


def test_a_published_copy_has_a_card_and_the_same_rows_but_no_path_or_sample(shards):
    private = read_manifest(shards)
    assert "secret" in str(private.config)
    assert private.bad_records
    run_commands(PAGE, "publish.py")
    for path in (path for path in Path("public").rglob("*") if path.is_file()):
        assert not re.search(rb"secret|\\u2603", path.read_bytes())
    assert loaded_rows("public") == loaded_rows(shards)
    card = pytest.importorskip("huggingface_hub").DatasetCard.load("public/README.md")
    assert (card.data.license, private.fingerprint in card.text) == ("cc-by-4.0", True)
    rows = pytest.importorskip("datasets").load_dataset("public").num_rows
    assert rows == {split: private.counts[split]["rows"] for split in ("train", "validation")}


def test_the_tfrecords_hold_every_pair_in_berts_features():
    reader = pytest.importorskip("tfrecord.reader")
    Path("vocab.txt").write_text("\n".join(toy_definition("wordpiece")["model"]["vocab"]))
    Path("corpus/text.txt").write_text("\n\n".join(toy_documents(20)))
    run_commands(PAGE, "write_tfrecords.py")
    found = []
    for record in reader.tfrecord_loader("pairs.tfrecord", None):
        sizes = {name: len(values) for name, values in record.items()}
        assert sorted(sizes.values()) == [1, 20, 20, 20, 128, 128, 128]
        count, length = int(record["masked_lm_weights"].sum()), record["input_mask"].sum()
        ids, positions = record["input_ids"].copy(), record["masked_lm_positions"][:count]
        ids[positions] = record["masked_lm_ids"][:count]
        first = length - record["segment_ids"].sum()
        found.append(
            (ids[:length].tolist(), [positions.tolist()], [first], record["next_sentence_labels"].tolist())
        )
    columns = ("input_ids", "masked_lm_positions", "first_lengths", "next_sentence_labels")
    assert sorted(found) == sorted(tuple(row[name] for name in columns) for row in rows_of("pairs"))
