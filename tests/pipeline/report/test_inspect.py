import io
import re
import sys

import pytest

from maskmill.pipeline.cli import main
from maskmill.transforms.tokenize.tokenizer.decoder import TokenDecoder
from support.decoded import manifest_of, rows_of
from support.tampering import flip_bit
from support.toy import FAMILIES, toy_definition

COLOUR = re.compile("\x1b\\[[0-9;]+m")
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e]")


class Terminal(io.StringIO):
    def isatty(self):
        return True


def on_terminal(monkeypatch, *arguments, **environment):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", Terminal())
        for name, value in ({"TERM": "xterm", "NO_COLOR": ""} | environment).items():
            patch.setenv(name, value)
        assert main(["inspect", *map(str, arguments)]) == 0
        return sys.stdout.getvalue()


def test_examples_are_the_stored_rows_with_the_mask_asked_for(run, any_dataset):
    manifest = manifest_of(any_dataset)
    result = run("inspect", any_dataset, "--json", "--dupe", 1, "--examples", 5).json
    assert (result["fingerprint"], result["counts"]) == (manifest["fingerprint"], manifest["counts"])
    rows = [row for row in rows_of(any_dataset) if row.get("dupe", 1) == 1]
    assert len({example["row"] for example in result["examples"]}) == 5
    for example in result["examples"]:
        row, sequences = rows[example["row"]], example["sequences"]
        mask = 0 if "dupe" in row else 1
        assert [token for sequence in sequences for token in sequence["input_ids"]] == row["input_ids"]
        assert [sequence["document_id"] for sequence in sequences] == row["document_ids"]
        predictions = [prediction for sequence in sequences for prediction in sequence["predictions"]]
        assert [p["position"] for p in predictions] == row["masked_lm_positions"][mask]
        assert [p["replacement"] for p in predictions] == row["masked_lm_replacements"][mask]
        for p in predictions:
            fates = {row["input_ids"][p["position"]]: "kept", manifest["special_ids"]["mask"]: "masked"}
            assert p["fate"] == fates.get(p["replacement"], "replaced")


def test_without_colour_a_row_shows_its_edges_and_every_fate(run, built):
    folder = built("mlm")
    example = run("inspect", folder, "--json").json["examples"][0]
    fates = [p["fate"] for sequence in example["sequences"] for p in sequence["predictions"]]
    out = run("inspect", folder, "--row", example["row"]).out
    row = out[out.index("train row") :]
    assert "fingerprint" in out
    assert row.count("[CLS]") == row.count("[SEP]") == len(example["sequences"]) > 1
    assert (row.count("⟦"), row.count("→"), row.count("⟦=")) == (
        len(fates),
        fates.count("replaced"),
        fates.count("kept"),
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_the_marked_text_reads_as_the_document(run, make, family):
    document = "bada kelimo nu " * 30 + "sa"
    out = run("inspect", make([document], family=family), "--row", 0).out
    text = re.sub("⟦=?|(→[^⟧]*)?⟧", "", out.split("from token 0")[1])
    assert text.split()[1:-1] == document.split()
    assert max(map(len, out.split("from token 0")[1].splitlines())) <= 120


def test_long_sequences_are_shortened_unless_a_row_is_asked_for(run, make):
    folder = make(["ba " * 400, "中" * 400], dupe_factor=1)
    assert run("inspect", folder).out.count("… 304 tokens …") == 2
    assert "…" not in run("inspect", folder, "--row", 1).out.partition("fingerprint")[2]


def test_colour_is_for_terminals_that_want_it(run, built, monkeypatch):
    plain = run("inspect", built("nsp")).out
    coloured = on_terminal(monkeypatch, built("nsp"))
    assert "\x1b" not in plain
    assert "label" in plain
    assert coloured != plain == COLOUR.sub("", coloured)
    assert on_terminal(monkeypatch, built("nsp"), NO_COLOR="1") == plain
    assert on_terminal(monkeypatch, built("nsp"), TERM="dumb") == plain


def test_no_control_code_of_the_corpus_reaches_the_terminal(run, hostile, monkeypatch):
    for dupe in range(10):
        plain = run("inspect", hostile, "--dupe", dupe).out
        assert "\\x1b" in plain
        assert not CONTROL.search(plain)
        assert COLOUR.sub("", on_terminal(monkeypatch, hostile, "--dupe", dupe)) == plain
    for call in (["inspect", "--json"], ["verify"], ["verify", "--json"]):
        assert not CONTROL.search(run(*call, hostile).out)


def test_an_ascii_output_gets_escapes(hostile, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["inspect", str(hostile)]) == 0
    assert b"\\u27e6masked" in sys.stdout.buffer.getvalue()


@pytest.mark.parametrize(
    ("kind", "arguments", "expected"),
    [
        ("words", ["--split", "validation"], "has no validation split"),
        ("mlm", ["--split", "validation", "--dupe", 1], "give 0 to 0"),
        ("nsp", ["--dupe", 3], "give 0 to 2"),
        ("mlm", ["--row", 10**6], "past the end"),
        ("mlm", ["--examples", -1], "a whole number from 0"),
        ("mlm", ["--exampels", 1], "did you mean --examples?"),
    ],
)
def test_a_wrong_call_names_the_remedy(run, built, kind, arguments, expected):
    result = run("inspect", built(kind), *arguments)
    assert (result.status, result.out) == (2, "")
    assert expected in result.err


def test_validation_can_be_shown_whole(run, built):
    examples = run("inspect", built("mlm"), "--split", "validation", "--examples", 9999, "--json").json[
        "examples"
    ]
    assert [example["row"] for example in examples] == list(
        range(len(list(rows_of(built("mlm"), "validation"))))
    )


def test_a_damaged_record_batch_is_not_shown(run, copy_of):
    folder = copy_of("mlm")
    name = manifest_of(folder)["shards"][0]["path"]
    flip_bit(folder / name, 5000)
    result = run("inspect", folder)
    assert (result.status, result.out) == (1, "")
    assert name in result.err


def test_bytes_and_word_endings_are_spelled_as_text():
    fallback = toy_definition("unigram")
    fallback["model"]["vocab"][5:8] = [["<0xC3>", 0], ["<0xA9>", 0], ["▁caf", 0]]
    assert TokenDecoder(fallback).text([7, 5, 6]) == " café"
    assert TokenDecoder(fallback).text([7, 5]) == " caf\\xc3"
    suffixed = {"model": {"type": "BPE", "end_of_word_suffix": "</w>", "vocab": {"a": 0, "b</w>": 1}}}
    assert TokenDecoder(suffixed).text([0, 1, 1]) == "ab b "
