import dataclasses
import itertools
import json
import random
import re

import numpy as np
import pyarrow as pa
import pytest
import xxhash

from maskmill.pipeline import build, build_sources
from maskmill.pipeline.plan import corpus_sample
from maskmill.schemas import Config, DataError, UsageError, read_manifest
from maskmill.transforms.read.streams import limits
from support.corpora import as_arrow, as_parquet, refusal
from support.decoded import documents_of, library_ids
from support.mds import write_mds
from support.toy import toy_definition, toy_documents, write_tokenizer

PAD, UNK, CLS, SEP, MASK = range(5)
TEXTS = toy_documents(120)
IDS = [list(ids) for ids in library_ids(toy_definition("wordpiece"), TEXTS)]
FRAMED = [[CLS, *ids, SEP] for ids in IDS]
SHAPES = {
    "bare": IDS,
    "framed": FRAMED,
    "padded": [[PAD] * (n % 3) + row + [PAD] * (400 - len(row)) for n, row in enumerate(FRAMED)],
    "joined": [list(itertools.chain(*FRAMED[at : at + 7])) for at in range(0, 120, 7)],
    "separated": [[token for ids in IDS for token in (*ids, SEP)]],
}


def records(rows):
    return [{"id": f"doc-{n}", "input_ids": row, "n": n} for n, row in enumerate(rows)]


def table(rows, kind):
    return pa.Table.from_pylist(
        records(rows), pa.schema({"id": pa.string(), "input_ids": kind, "n": pa.int64()})
    )


def saved(path, content):
    path.write_bytes(content)
    return path


def in_mds(encoding):
    return lambda folder, rows: write_mds(
        folder / "mds", {"id": "str", "input_ids": encoding, "n": "int"}, records(rows)
    )


FORMS = {
    "jsonl": lambda folder, rows: saved(
        folder / "a.jsonl", "\n".join(map(json.dumps, records(rows))).encode()
    ),
    "json": lambda folder, rows: saved(folder / "a.json", json.dumps(records(rows), indent=1).encode()),
    "parquet": lambda folder, rows: saved(
        folder / "a.parquet", as_parquet(table(rows, pa.list_(pa.int32())))
    ),
    "arrow": lambda folder, rows: saved(folder / "a.arrow", as_arrow(table(rows, pa.large_list(pa.int64())))),
    "mds": in_mds("ndarray"),
    "mds-json": in_mds("json"),
    "dicts": lambda folder, rows: iter(records(rows)),
}
MORE_FORMS = {
    "mds-uint16": in_mds("ndarray:uint16"),
    "mds-fixed": in_mds(f"ndarray:int32:{len(SHAPES['padded'][0])}"),
    "table": lambda folder, rows: table(rows, pa.list_(pa.uint64(), 400)),
    "array": lambda folder, rows: np.array(rows, np.uint32),
    "lists": lambda folder, rows: rows,
    "batches": lambda folder, rows: iter([{"input_ids": rows[:60]}, {"input_ids": rows[60:]}]),
}


@pytest.fixture
def config(tmp_path):
    return Config(
        tokenizer=write_tokenizer(tmp_path), ids_field="input_ids", max_seq_length=64, dupe_factor=1
    )


def assert_holds(folder, documents):
    expected = {xxhash.xxh3_128_intdigest(np.array(ids, "<i4").tobytes()) >> 65: ids for ids in documents}
    assert {key: list(ids) for key, ids in documents_of(folder).items()} == expected


@pytest.mark.parametrize(
    ("form", "shape"), [*itertools.product(FORMS, ["bare", "padded"]), *(("parquet", s) for s in SHAPES)]
)
def test_every_form_gives_the_ids_as_they_are(config, tmp_path, form, shape):
    build(FORMS[form](tmp_path, SHAPES[shape]), tmp_path / "out", config, workers=1)
    assert_holds(tmp_path / "out", IDS)


@pytest.mark.parametrize("form", MORE_FORMS)
def test_rows_of_one_length(config, tmp_path, form):
    rows = [row + [PAD] * (400 - len(row)) for row in FRAMED]
    manifest = build(MORE_FORMS[form](tmp_path, rows), tmp_path / "out", config, workers=1)
    assert_holds(tmp_path / "out", IDS)
    assert manifest.counts["dropped"] == {
        "padding_tokens": 400 * 120 - sum(map(len, FRAMED)),
        "special_tokens": 240,
    }


@pytest.mark.parametrize("form", ["jsonl", "parquet", "dicts"])
@pytest.mark.parametrize("kind", [int, bool])
def test_the_attention_mask_says_what_is_padding(config, tmp_path, form, kind):
    rows = [
        {"input_ids": [*row, 50, 50], "attention_mask": list(map(kind, [1] * len(row) + [0, 0]))}
        for row in FRAMED
    ]
    inputs = {
        "jsonl": saved(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)).encode()),
        "parquet": saved(tmp_path / "a.parquet", as_parquet(pa.Table.from_pylist(rows))),
        "dicts": iter(rows),
    }
    manifest = build(inputs[form], tmp_path / "out", config, workers=1)
    assert_holds(tmp_path / "out", IDS)
    assert manifest.counts["dropped"]["padding_tokens"] == 2 * len(IDS)


@pytest.mark.parametrize("form", [in_mds("bytes"), lambda folder, rows: table(rows, pa.binary())])
def test_raw_bytes_need_their_type(config, tmp_path, form):
    inputs = form(tmp_path, [np.array(row, "<i4").tobytes() for row in FRAMED])
    for dtype, complaint in ((None, "holds raw bytes; give the type"), ("uint16", "wider than uint16")):
        with pytest.raises(DataError, match=complaint):
            build(inputs, tmp_path / "out", dataclasses.replace(config, ids_dtype=dtype), workers=1)
    build(inputs, tmp_path / "out", dataclasses.replace(config, ids_dtype="int32"), workers=1)
    assert_holds(tmp_path / "out", IDS)


@pytest.mark.parametrize("form", ["jsonl", "table", "mds"])
def test_a_record_of_very_many_lists_is_refused(config, tmp_path, form, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS_OF_IDS", 100)
    rows = [[[50]] * 101]
    inputs = table(rows, pa.list_(pa.list_(pa.int32()))) if form == "table" else FORMS[form](tmp_path, rows)
    with pytest.raises(DataError, match="lists within it"):
        build(inputs, tmp_path / "out", config, workers=1)


@pytest.mark.parametrize("seed", range(4))
def test_any_mix_of_special_tokens_is_cut_as_by_a_loop(config, tmp_path, seed):
    draw = random.Random(seed)
    rows = [draw.choices([PAD, UNK, CLS, SEP, *range(50, 56)], k=draw.randrange(9)) for _ in range(300)]
    stripped = ([token for token in row if token != PAD] for row in rows)
    groups = (itertools.groupby(row, lambda token: token in (CLS, SEP)) for row in stripped)
    expected = [list(run) for own in groups for is_frame, run in own if not is_frame]
    manifest = build(
        rows[::-1],
        tmp_path / "out",
        dataclasses.replace(config, dedup=True, allow="unknown-tokens"),
        workers=1,
    )
    assert_holds(tmp_path / "out", expected)
    assert manifest.counts["in"]["documents"] == len(expected)


@pytest.mark.parametrize("form", list(FORMS)[:-1])
def test_without_the_flag_no_other_field_becomes_the_corpus(tmp_path, form):
    path = FORMS[form](tmp_path, IDS)
    for options in ({}, {"text_field": "input_ids"}):
        assert "pass --ids-field input_ids" in refusal(path, on_bad_record="skip", **options)


@pytest.mark.parametrize(
    ("form", "place"), [("jsonl", "line 3"), ("parquet", "row 3"), ("arrow", "row 3"), ("mds", "sample 3")]
)
@pytest.mark.parametrize(
    ("token", "complaint"),
    [
        (9999, "the id 9999 is not among the .* of --tokenizer"),
        (-100, "not the labels"),
        (MASK, "masked already"),
    ],
)
def test_a_wrong_id_is_refused_with_its_record(config, tmp_path, run, form, place, token, complaint):
    path = FORMS[form](tmp_path, [*IDS[:2], [CLS, 50, SEP, token, token], IDS[2]])
    with pytest.raises(DataError) as refused:
        build(path, tmp_path / "out", config, workers=1)
    assert refused.match(place)
    assert re.search(complaint, refused.value.message)
    manifest = build(path, tmp_path / "out", dataclasses.replace(config, on_bad_record="skip"), workers=1)
    assert manifest.counts["dropped"]["bad_records"] == 1
    assert_holds(tmp_path / "out", IDS[:3])


@pytest.mark.parametrize("row", [[50, 2**32 + 50], [50, None], [50, 0.5], "50 51", [50, 2**70]], ids=str)
@pytest.mark.parametrize("form", ["jsonl", "dicts"])
def test_what_is_no_id_is_never_taken_for_one(config, tmp_path, form, row):
    with pytest.raises(DataError):
        build(FORMS[form](tmp_path, [IDS[0], row]), tmp_path / "out", config, workers=1)


@pytest.mark.parametrize("form", ["jsonl", "parquet", "mds"])
def test_masks_filters_plan_and_trace_work(config, tmp_path, run, monkeypatch, form):
    path = FORMS[form](tmp_path, [*SHAPES["joined"], IDS[0], IDS[1]])
    options = [
        path,
        "--ids-field=input_ids",
        "--tokenizer",
        config.tokenizer,
        "--max-seq-length=64",
        "--masking=span",
    ]
    options += ["--dedup", "--min-tokens=30", "--where=n != 1"]
    printed = run("build", *options, "--output", tmp_path / "out").out
    assert_holds(tmp_path / "out", [ids for ids in IDS[:7] + IDS[14:] if len(ids) >= 30])
    assert run("verify", tmp_path / "out", "--workers=1").status == 0
    manifest, plan = read_manifest(tmp_path / "out"), run("plan", *options, "--json").json
    decoded = [text.lower().replace(".", " .").replace("\n", " ") for text in TEXTS]
    assert all(
        sample in printed and any(t.startswith(sample[:-1]) for t in decoded) for sample in plan["samples"]
    )
    assert (plan["rows"], len(plan["samples"])) == (manifest.counts["train"]["rows"], 2)
    monkeypatch.setattr(corpus_sample, "SAMPLE_BYTES", 20_000)
    assert run("plan", *options[:5], "--json").json["tokens"] == pytest.approx(
        sum(map(len, IDS + IDS[:2])), rel=0.01
    )

    traced = run("trace", tmp_path / "out", "--step=0", "--batch-size=4", "--corpus", path, "--json").json
    for sequence in traced["sequences"]:
        first = 7 * (sequence["line"] - 1)
        assert any(sequence["text"] in text for text in decoded[first : first + 7])


def test_sources_and_validation_input_take_ids(config, tmp_path):
    rows = pa.Table.from_pylist([{"input_ids": row, "lang": "ab"[n % 2]} for n, row in enumerate(FRAMED)])
    manifests = build_sources(rows, tmp_path / "out", config, by="lang", validation=rows[:10], workers=1)
    assert [manifests[value].counts["dropped"]["in_validation"] for value in "ab"] == [5, 5]
    assert_holds(tmp_path / "out/b", IDS[11::2])


@pytest.mark.parametrize("option", [{"objective": "nsp"}, {"exclude_overlap": "a"}, {"text_field": "a"}])
def test_what_needs_the_text_is_refused_by_name(config, option):
    with pytest.raises(UsageError, match=f"{next(iter(option))}=.* needs the text"):
        dataclasses.replace(config, **option)


def test_a_format_without_lists_is_refused(config, tmp_path):
    with pytest.raises(DataError, match="needs JSON, Parquet, Arrow or MDS"):
        build(saved(tmp_path / "a.csv", b"input_ids\n50 51\n"), tmp_path / "out", config, workers=1)
