import datetime
import decimal

import pyarrow as pa
import pytest

from maskmill.schemas.config import Config
from maskmill.schemas.errors import UsageError
from maskmill.transforms.read.records.where import parse_where
from support.corpora import read, refusal
from support.records import FLAT, NESTED

RECORDS = [
    {"text": "a", "score": 2.5, "lang": "en", "ok": True, "day": "2019-12-31", "long id": 2**60},
    {"text": "b", "score": 3.0, "lang": "no", "ok": False, "day": "2020-01-01", "long id": 2**60 + 1},
    {"text": "c", "score": 10.0, "lang": "é, x", "ok": True, "day": "2021-06-01", "long id": -1},
]
KEPT = {
    "score >= 3": "bc",
    "score>3": "c",
    "score < 3e0": "a",
    "SCORE <= 3": "ab",
    "score != 3": "ac",
    "lang == no": "b",
    "lang != 'en'": "bc",
    'lang == "é, x"': "c",
    "ok == true": "ac",
    "ok != True": "b",
    "day >= 2020-01-01": "bc",
    f"long id == {2**60 + 1}": "b",
    "'long id' < -0.5": "c",
    "text == b": "b",
    "lang in (en, no)": "ab",
    "lang in en,de": "a",
    """lang in ["é, x", 'no',]""": "bc",
    "lang not in (en)": "bc",
    "score in (3, 10)": "bc",
    "long id in (-1)": "c",
    ("score >= 3", "ok == true"): "c",
}


@pytest.mark.parametrize("suffix", FLAT)
def test_every_format_keeps_the_same_records_and_counts_the_others(save, suffix):
    path = save(f"a.{suffix}", FLAT[suffix](RECORDS))
    for where, kept in KEPT.items():
        result = read(path, where=where, slice_bytes=150)
        assert (result.documents, result.tally.counts["dropped.filtered"]) == ([*kept], 3 - len(kept)), where


@pytest.mark.parametrize("suffix", FLAT)
def test_a_missing_field_or_a_wrong_type_is_an_error(save, suffix):
    path = save(f"a.{suffix}", FLAT[suffix](RECORDS))
    assert "'scor' for --where (it has 'text', 'score'" in refusal(
        path, where="scor > 1", on_bad_record="skip"
    )
    assert "needs a number, but the field is a string ('en')" in refusal(
        path, where=["ok == false", "lang > 1"]
    )
    assert "needs a number, but the field is true or false" in refusal(path, where="ok == 1")


@pytest.mark.parametrize("suffix", FLAT)
@pytest.mark.parametrize("missing", [None, float("nan")])
def test_a_null_is_an_error_unless_a_condition_asks_about_it(save, suffix, missing):
    scores = {
        "a": 5.0,
        "b": missing,
        "c": float("inf") if suffix != "csv" else 9,
    }
    path = save(f"a.{suffix}", FLAT[suffix]([{"text": text, "score": s} for text, s in scores.items()]))
    assert "the field is null; add --where 'score != null'" in refusal(path, where="score > 1")
    assert read(path, where=["score > 1", "score != null"]).documents == ["a", "c"]
    assert len(read(path, where="score > 1", on_bad_record="skip").tally.bad_records) == 1


def test_a_later_record_without_the_field_is_named(save):
    path = save("a.jsonl", '{"text": "a", "score": 1}\n{"text": "b"}\n')
    assert "line 2: the record has no field 'score'" in refusal(path, where="score > 1")


@pytest.mark.parametrize("suffix", NESTED)
def test_a_condition_can_be_on_a_nested_field_or_on_the_records_of_a_list(save, suffix):
    data = [{"text": "a", "n": 1}, {"text": "b", "n": 2}]
    path = save(f"a.{suffix}", NESTED[suffix]([{"meta": {"n": n}, "data": data} for n in (1, 2)]))
    result = read(path, text_field="data.text", where=["meta.n == 2", "data.n == 1"])
    assert (result.documents, result.tally.counts["dropped.filtered"]) == (["a"], 3)


@pytest.mark.parametrize(
    ("values", "where"),
    [
        (pa.array([0.6, 0.7], pa.float32()), "x >= 0.7"),
        (pa.array([decimal.Decimal("0.6"), decimal.Decimal("0.7")]), "x == 0.7"),
        (pa.array([datetime.date(2019, 1, 1), datetime.date(2020, 1, 1)]), "x == 2020-01-01"),
        (pa.array([datetime.datetime(2020, 1, 1, hour) for hour in (9, 11)]), "x > 2020-01-01T10:00"),
        (pa.array(["de", "en"]).dictionary_encode(), "x == en"),
        (pa.array([1, 2]).dictionary_encode(), "x == 2"),
    ],
)
def test_arrow_types_compare_as_their_written_values(save, values, where):
    path = save("a.arrow", NESTED["arrow"](pa.table({"text": ["a", "b"], "x": values})))
    assert read(path, where=where).documents == ["b"]


def test_an_array_of_strings_has_no_fields(save):
    assert "for --where (it has none)" in refusal(save("a.json", '["a", "b"]'), where="score > 1")


@pytest.mark.parametrize(
    "where",
    [
        "score",
        "score = 3",
        "score >=",
        ">= 3",
        "a > 1 and b < 2",
        "1 < a < 2",
        "a > 3,5",
        "a > b",
        "a == f('x')",
    ],
)
def test_anything_but_a_comparison_is_refused(where):
    with pytest.raises(UsageError, match="--where"):
        parse_where(Config(tokenizer="unused", where=where))


@pytest.mark.parametrize(
    "where", ["lang in ()", "lang in (en", "lang in en de", "lang in (en, 3)", "lang inen"]
)
def test_a_list_must_be_closed_and_of_one_type(where):
    with pytest.raises(UsageError, match=r"lang in \(en, de\)|of one type"):
        parse_where(Config(tokenizer="any", where=where))
