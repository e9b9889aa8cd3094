import json
import random

import pytest

from maskmill.schemas.tally import BadRecord
from maskmill.transforms.read.streams import limits
from support.corpora import DOCUMENTS, as_json, as_jsonl, read, refusal


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def test_other_fields_cannot_break_a_record(save):
    others = ["NaN", "-Infinity", "9" * 5000, "1e999", '"\\ud800"', '{"text": 1}', "[" * 500 + "]" * 500]
    text = "".join(f'{{"meta": {other}, "text": "NaN {n}"}}\n' for n, other in enumerate(others))
    result = read(save("a.jsonl", text))
    assert result.documents == [f"NaN {n}" for n in range(len(others))]
    assert result.tally.counts == {"in.files": 1}


def test_null_and_empty_texts_are_counted(save):
    result = read(save("a.jsonl", as_jsonl([None, "", "a", float("nan"), " \n"]) + b"\n  \n"))
    assert result.documents == ["a"]
    assert (result.tally.counts["dropped.null_texts"], result.tally.counts["dropped.empty_texts"]) == (2, 2)


def test_a_lone_surrogate_costs_no_document(save):
    result = read(save("a.jsonl", as_jsonl(["a\ud83d", "\ude00\\ud800 😀 \ufffd"], ensure_ascii=True)))
    assert result.documents == ["a\ufffd", "\ufffd\\ud800 😀 \ufffd"]
    assert result.tally.counts["in.lone_surrogates_replaced"] == 2


@pytest.mark.parametrize(
    ("record", "field", "note"),
    [
        ({"Text": "words", "title": "t"}, None, "the field 'Text'"),
        ({"Text": "other", "text": "words"}, None, ""),
        (
            {"id": "12", "day": "2024-01-02T10:00:00Z", "body": "words", "scores": [0.5]},
            None,
            "'body', the only text",
        ),
        ({"a": {"b": "words"}, "text": "other"}, "a.b", ""),
        ({"A": {"B": "words"}}, "a.b", "the field 'A.B'"),
        ({"a.b": "words"}, "a.b", ""),
        ({'say "so"': "words"}, None, "the only text"),
        ("words", None, ""),
    ],
)
def test_the_text_field_is_found(save, record, field, note):
    for path in (save("a.jsonl", lines(record, record)), save("a.json", json.dumps([record, record]))):
        result = read(path, text_field=field)
        assert result.documents == ["words", "words"]
        assert note in result.notes
        assert bool(note) == bool(result.notes)


def test_candidates_are_listed_where_the_text_field_is_in_doubt(save):
    path = save("a.jsonl", lines({"title": "a", "n": 1, "page": {"body": "b"}}))
    assert "no field 'text'; choose one of 'title', 'page.body' with --text-field" in refusal(path)
    assert "no field 'nope'" in refusal(save("b.jsonl", lines({"text": "a"})), text_field="nope")


def test_a_wrapper_around_the_records_is_not_read_as_one_document(save):
    wrapper = {"version": "v2.0", "data": [{"text": text} for text in DOCUMENTS * 9]}
    assert "'version', 'data.text'" in refusal(save("a.json", json.dumps(wrapper)))


BROKEN = {
    '{"text": "cut': "not valid JSON",
    '{"text": "a"} {"text": "b"}': "not valid JSON: trailing characters",
    '{"id": 1}': "the record has no field 'text' (it has 'id')",
    '{"text": 5}': "the field 'text' is a number, not a string",
    '{"text": ["a", 1]}': "the field 'text' holds a number, not a string",
    "[1]": "expected an object with the field 'text', but found a list",
    '{"\\u001b[0m": 1}': "\\x1b[0m",
    '{"a": ' + "[" * 100_000: "nested deeper than the limit",
}


@pytest.mark.parametrize("record", BROKEN, ids=range(len(BROKEN)))
@pytest.mark.parametrize("line", [1, 3])
def test_a_broken_record_is_named_or_skipped_and_listed(save, record, line):
    good = ['{"text": "a"}', "", '{"text": "b"}']
    path = save("a.jsonl", "\r\n".join([*good[: line - 1], record, *good[line - 1 :]]))
    message = refusal(path, slice_bytes=len(record))
    assert message.startswith(f"{path}, line {line}: ")
    assert BROKEN[record] in message
    result = read(path, on_bad_record="skip", slice_bytes=len(record))
    assert result.documents == ["a", "b"]
    assert result.tally.bad_records == [
        BadRecord(str(path), f"line {line}", result.tally.bad_records[0].cause)
    ]
    assert result.tally.counts["dropped.bad_records"] == 1


def test_a_broken_item_of_an_array_is_named_or_skipped(save):
    path = save("a.json", '[\n{"text": "a"},\n\n {"text": oops},\n{"text": "b"}\n]')
    assert "line 4, record 2: not valid JSON" in refusal(path)
    assert read(path, on_bad_record="skip").documents == ["a", "b"]


def test_a_truncated_array_is_always_an_error(save):
    data = as_json(DOCUMENTS)
    for length in range(1, len(data), 3):
        assert "truncated" in refusal(save("a.json", data[:length]), on_bad_record="skip")


def test_joined_files_are_read(save):
    assert read(save("a.jsonl", (b"\xef\xbb\xbf" + as_jsonl(DOCUMENTS)) * 2)).documents == DOCUMENTS * 2
    assert read(save("a.json", as_json(DOCUMENTS) * 2)).documents == DOCUMENTS * 2


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_a_large_string_is_decoded_as_a_small_one_is(save, ensure_ascii):
    draw = random.Random(2)
    unit = "".join(draw.choices(["😀", "é", "\\", '"', "\n", "u", "word"], k=1001))
    documents = ["a", *(f"{'x' * shift}{unit * 2200}x" for shift in (1, 4, 8)), "b"]
    assert read(save("a.jsonl", as_jsonl(documents, ensure_ascii=ensure_ascii))).documents == documents


def test_a_lone_surrogate_in_a_list_is_replaced_too(save):
    result = read(save("a.jsonl", lines(*[{"text": ["a\ud800", "b"], "tags": ["\udc00"]}] * 2)))
    assert result.documents == ["a\ufffd\n\nb"] * 2
    assert result.tally.counts["in.lone_surrogates_replaced"] == 2


def test_a_record_of_too_many_values_is_refused_before_it_is_parsed(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_JSON_VALUES", 100)
    path = save("a.jsonl", lines({"text": ["a b"] * 90, "unread": [1] * 200}, {"text": ["a b"] * 101}))
    assert "line 2: the record is over the limit of 100 values" in refusal(path)
