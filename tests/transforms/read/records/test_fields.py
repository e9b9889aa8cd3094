"""Which field holds the text, and joining several, in every format that has fields."""

import json

import pyarrow as pa
import pytest

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.schemas.tally import sum_tallies
from maskmill.transforms.read.records.fields import check_fields
from maskmill.transforms.read.streams import limits
from support.corpora import read, refusal
from support.records import FLAT, NESTED


@pytest.mark.parametrize("suffix", FLAT)
@pytest.mark.parametrize("option", ["title,body", ["title", "body"], "Title, BODY"])
def test_fields_that_are_not_empty_are_joined(save, suffix, option):
    rows = [("Mill", "It turns."), (None, "No title."), ("No body", " "), (None, None)]
    path = save(f"a.{suffix}", FLAT[suffix]([{"body": body, "n": 1, "title": title} for title, body in rows]))
    result = read(path, text_field=option)
    assert result.documents == ["Mill\n\nIt turns.", "No title.", "No body"]
    assert result.tally.counts["dropped.null_texts"] + result.tally.counts["dropped.empty_texts"] == 1
    assert "'bdy'; choose one of 'body', 'title'" in refusal(path, text_field="title,bdy")


@pytest.mark.parametrize("suffix", FLAT)
def test_a_name_with_a_comma_or_a_dot_wins(save, suffix):
    path = save(f"a.{suffix}", FLAT[suffix]([{"a": "A", "b": "B", "a,b": "comma", "a.b": "dot"}]))
    assert read(path, text_field="a,b").documents == ["comma"]
    assert read(path, text_field=["a.b", "a,b", "a"]).documents == ["dot\n\ncomma\n\nA"]


@pytest.mark.parametrize("suffix", NESTED)
def test_a_name_with_a_dot_wins_over_a_nested_field(save, suffix):
    path = save(f"a.{suffix}", NESTED[suffix]([{"a": {"b": "nested"}, "a.b": "dot"}]))
    assert read(path, text_field="a.b").documents == ["dot"]


@pytest.mark.parametrize("suffix", FLAT)
def test_a_field_that_is_empty_at_first_stops_the_fallback(save, suffix):
    records = [{"title": f"Mill {n}", "abstract": None if n < 250 else "It turns."} for n in range(251)]
    path = save(f"a.{suffix}", FLAT[suffix](records))
    assert "'title', 'abstract' with --text-field (title: 'Mill 0'; abstract: empty so far)" in refusal(path)
    assert read(path, text_field="abstract").documents == ["It turns."]


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_a_text_field_that_first_appears_late_stops_the_fallback(save, suffix):
    records = [{"title": "Mill"}] * 150 + [{"title": "Mill", "year": 1900}]
    assert len(read(save(f"a.{suffix}", FLAT[suffix](records))).documents) == 151
    path = save(f"a.{suffix}", FLAT[suffix]([*records, {"title": "Pond", "body": "It froze."}]))
    assert "(title: 'Mill'; body: 'It froze.')" in refusal(path, on_bad_record="skip", slice_bytes=500)


@pytest.mark.parametrize("suffix", ["parquet", "arrow"])
def test_a_binary_column_stops_the_fallback(save, suffix):
    path = save(f"a.{suffix}", NESTED[suffix]([{"url": "a.org", "content": b"It turns."}]))
    assert "(url: 'a.org'; content: 'It turns.')" in refusal(path)


@pytest.mark.parametrize("suffix", NESTED)
def test_a_list_of_paragraphs_stops_the_fallback_and_is_joined(save, suffix):
    lists = [["One.", "", None, "Two."], [], None, ["Three."]]
    path = save(f"a.{suffix}", NESTED[suffix]([{"title": "T", "parts": parts} for parts in lists]))
    assert "(title: 'T'; parts: 'One.')" in refusal(path)
    result = read(path, text_field="parts", slice_bytes=100)
    assert (result.documents, result.tally.counts["dropped.null_texts"]) == (["One.\n\nTwo.", "Three."], 2)
    assert read(path, text_field="title,parts").documents == ["T\n\nOne.\n\nTwo.", "T", "T", "T\n\nThree."]


@pytest.mark.parametrize("suffix", NESTED)
def test_each_record_in_a_list_is_a_document_unless_an_outer_field_joins_them(save, suffix):
    data = [{"head": "H", "text": "One."}, {"head": None, "text": "Two."}]
    path = save(f"a.{suffix}", NESTED[suffix]([{"name": "N", "data": data}, {"name": "M", "data": []}]))
    assert "'name', 'data.head', 'data.text'" in refusal(path)
    assert read(path, text_field="data.text").documents == ["One.", "Two."]
    assert read(path, text_field="data.head,data.text").documents == ["H\n\nOne.", "Two."]
    assert read(path, text_field="name,data.text").documents == ["N\n\nOne.\n\nTwo.", "M"]


@pytest.mark.parametrize("indent", [None, 1])
def test_records_under_a_key_may_together_pass_the_limit_of_one(save, monkeypatch, indent):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 1 << 20)
    texts = [f"{n} ]}} {'word' * 500}" for n in range(900)]
    wrapper = {"v": 1, "about": {"data": [0]}, "data": [*({"text": t} for t in texts), {}], "end": [{}]}
    path = save("a.json", json.dumps(wrapper, indent=indent))
    assert "record 901: the record has no field 'text'" in refusal(path, text_field="data.text")
    assert read(path, text_field="data.text", on_bad_record="skip").documents == texts
    assert "--text-field data.text" in refusal(path) or indent is None
    assert "truncated" in refusal(
        save("a.json", path.read_bytes()[:-2]), text_field="data.text", on_bad_record="skip"
    )


@pytest.mark.parametrize(
    "written",
    [
        {"text": {"0": "One.", "1": "Two."}},
        {"text": {"0": "One."}},
        {"text": {"first": "One.", "second": "Two."}},
        {"text": {str(n): "word " * 300 for n in range(1000)}},
        {"0": {"text": "One."}, "1": {"text": "Two."}},
        {"columns": ["text"], "index": [0, 1], "data": [["One."], ["Two."]]},
    ],
    ids=range(6),
)
def test_other_layouts_of_pandas_are_refused_with_the_right_one(save, written):
    assert 'orient="records"' in refusal(save("a.json", json.dumps(written)))


@pytest.mark.parametrize("suffix", FLAT)
def test_all_files_must_agree_on_the_field(save, suffix):
    texts = save("documents.jsonl", FLAT["jsonl"]([{"id": "d0", "Text": "It turns."}]))
    side = save(f"side.{suffix}", FLAT[suffix]([{"id": "doc-0", "score": 0.5}]))
    assert f"disagree on the text field ('id' in {side}, 'text' in {texts})" in refusal(texts, side)
    assert read(texts, side, text_field="id").documents == ["d0", "doc-0"]
    with pytest.raises(DataError, match="disagree"):  # as when two workers read them
        check_fields(sum_tallies([read(texts).tally, read(side).tally]), Config(tokenizer="unused"))
    assert len(read(texts, save(f"b.{suffix}", FLAT[suffix]([{"text": "More."}]))).documents) == 2


def test_a_list_of_strings_that_are_not_utf8_names_its_row(save):
    parts = pa.array([[b"a"], [b"b", b"caf\xe9"]]).view(pa.list_(pa.string()))
    path = save("a.arrow", NESTED["arrow"](pa.table({"text": parts})))
    assert "row 2: the text is not UTF-8" in refusal(path)
    assert read(path, encoding="cp1252").documents == ["a", "b\n\ncafé"]


@pytest.mark.parametrize("suffix", ["jsonl", "json"])
def test_a_field_that_the_first_records_lack_can_be_named(save, suffix):
    records = [{"title": "Mill"}] * 150 + [{"title": "Pond", "body": "It froze."}, {"year": 1900}]
    path = save(f"a.{suffix}", FLAT[suffix](records))
    assert "the record has no field 'body'" in refusal(path, text_field="body")
    assert read(path, text_field="body", on_bad_record="skip", slice_bytes=500).documents == ["It froze."]
    joined = read(path, text_field="title,body", on_bad_record="skip")
    assert (joined.documents, len(joined.tally.bad_records)) == (["Mill"] * 150 + ["Pond\n\nIt froze."], 1)
    assert "has no field 'bdy'; choose" in refusal(path, text_field="bdy", on_bad_record="skip")


def test_a_field_inside_one_that_is_null_at_first_can_be_named(save):
    path = save("a.jsonl", FLAT["jsonl"]([{"page": None}] * 150 + [{"page": {"body": "It froze."}}]))
    assert read(path, text_field="page.body").documents == ["It froze."]


def test_a_file_that_is_one_list_of_texts_is_reported(save):
    columns = {"text": ["One.", "Two."], "label": [0, 1]}
    assert "joined into one document" in read(save("a.json", json.dumps(columns))).doubts
    assert read(save("a.jsonl", FLAT["jsonl"]([columns] * 2))).doubts == ""
    result = read(save("a.json", json.dumps(columns["text"])))
    assert (result.documents, result.doubts) == (["One.", "Two."], "")
