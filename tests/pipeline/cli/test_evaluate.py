import json
import re
from pathlib import Path

import pytest

from maskmill.pipeline.cli.commands import main
from support.tiny_models import tiny_model, torch
from support.toy import toy_documents, write_jsonl
from support.toy_tokenizers import toy_tokenizer


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for family in ("wordpiece", "bpe"):
        tiny_model("bert").save_pretrained(family)
        toy_tokenizer(family).save_pretrained(family)
    write_jsonl(Path("test.jsonl"), toy_documents(15))
    texts = toy_documents(30, seed=1, sentences=(1, 1))
    Path("held.csv").write_text(
        "body,title,lang\n" + "".join(f"{t},Ba,{'de' if n % 2 else 'en'}\n" for n, t in enumerate(texts))
    )

    def run(line):
        capsys.readouterr()
        status = main(["evaluate", *line.split()])
        return status, *capsys.readouterr()

    return run


def test_json_and_the_table_give_each_model_on_each_set(run):
    line = "wordpiece bpe --on tickets=held.csv --on test.jsonl --text-field tickets=title,body --header yes"
    results = json.loads(run(f"{line} --json")[1])["results"]
    assert [(own["model"], own["set"]) for own in results] == [
        (model, name) for model in ("wordpiece", "bpe") for name in ("tickets", "test.jsonl")
    ]
    assert all(own["low"] < own["bits_per_byte"] < own["high"] for own in results)
    table = run(line)[1]
    assert re.search(
        rf"\n +bpe +{results[2]['bits_per_byte']:.3f} .* {re.escape(format(results[2]['difference'], '+.3f'))} ",
        table,
    )
    assert "note: the table mixes cased and uncased models" in table


def test_by_makes_a_set_of_each_value_with_a_sample_of_its_own(run):
    sets = json.loads(run("bpe --on held.csv --text-field body --by lang --sample-bytes 300 --json")[1])[
        "sets"
    ]
    assert list(sets) == ["de", "en"]
    assert all(3 < own["documents"] < 15 for own in sets.values())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("headless --on test.jsonl", "headless has no weights for cls.predictions"),
        ("bare --on test.jsonl", "save the model's own tokenizer"),
        ("diverged --on test.jsonl", "diverged predicts nan"),
        ("./none/such/folder --on test.jsonl", "can't be loaded"),
        ("bpe --on test.jsonl --by lang", "no field 'lang' for --by"),
        ("bpe --on test.jsonl --header yes", "--header has no effect"),
        ("bpe --on a=test.jsonl --text-field b=body", "names the set 'b'"),
        ("bpe --on held.csv --text-field body --where lang=='fr'", "has no text"),
    ],
)
def test_what_would_give_a_wrong_figure_is_refused(run, line, message):
    model = tiny_model("bert")
    model.save_pretrained("bare")
    model.bert.save_pretrained("headless")
    model.get_output_embeddings().bias.data[0] = torch.nan
    model.save_pretrained("diverged")
    for folder in ("headless", "diverged"):
        toy_tokenizer("bpe").save_pretrained(folder)
    status, output, errors = run(line)
    assert (status in (1, 2), output) == (True, "")
    assert message in errors
