import gzip
import json
import re
import shutil

import pytest

from maskmill.pipeline import build_sources
from maskmill.schemas import Config
from support import ROOT, SHARED, needs_shared
from support.ranks import run_example
from support.synthetic import write_dataset
from support.toy import write_tokenizer

pytest.importorskip("transformers")


@needs_shared
def test_two_builds_of_one_table_give_a_validation_loss_for_each_of_17_languages(tmp_path):
    recipe, files = (
        shutil.copy(ROOT / "examples/mmbert_recipe.toml", tmp_path),
        (SHARED / "corpus/multilingual").iterdir(),
    )
    table = [
        {"text": paragraph, "source": file.name.partition(".")[0]}
        for file in files
        for line in gzip.decompress(file.read_bytes()).splitlines()
        for paragraph in json.loads(line)["text"].split("\n")[:20]
    ]
    for name, length in (("short", 64), ("long", 128)):
        options = {"max_seq_length": length, "dupe_factor": 0, "validation_fraction": 0.1}
        config = Config(tokenizer=write_tokenizer(tmp_path, "bpe"), **options)
        values = build_sources(iter(table), tmp_path / "shards" / name, config, by="source", workers=1)
    printed = run_example(
        "train_mixture.py", recipe, "--checkpoint", tmp_path / "a.pt", "--batch-tokens", 4096
    )
    assert re.findall(r"validation  long/(\S+) +loss \d", printed) == sorted(values)
    assert len(values) == 17


def test_the_recipe_stopped_on_two_processes_resumes_on_one_with_the_same_batches(tmp_path):
    recipe = shutil.copy(ROOT / "examples/mmbert_recipe.toml", tmp_path)
    sources = [
        "short/de-books",
        *(f"long/{name}" for name in ("de-books", "fr-books", "ru-books", "zh-wiki")),
    ]
    for seed, name in enumerate([*sources, "long/tiny"]):
        options = {"seed": seed, "dupe_factor": 0, "max_seq_length": 64 if "long" in name else 32}
        write_dataset(tmp_path / "shards" / name, [30 + 5 * seed], [4] * (name in sources), **options)

    def train(ranks, checkpoint, *rest):
        options = ["--checkpoint", tmp_path / checkpoint, "--batch-tokens", 4096, *rest]
        return run_example("train_mixture.py", recipe, *options, ranks=ranks)

    unbroken, first, second = train(1, "a.pt"), train(2, "b.pt", "--stop-after", 14), train(1, "b.pt")

    expected, found = (re.findall(r"(step.*)  loss (.*)", output) for output in (unbroken, first + second))
    assert [step for step, _ in found] == [step for step, _ in expected]
    assert [float(loss) for _, loss in found] == pytest.approx(
        [float(loss) for _, loss in expected], abs=0.005
    )
    assert {"phase 0", "phase 1"} == set(re.findall(r"phase \d", first))
    assert {"phase 1", "phase 2"} == set(re.findall(r"phase \d", second))
    assert re.findall(r"validation  (\S+)", second) == sources
