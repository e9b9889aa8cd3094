import bz2
import csv
import functools
import gzip
import itertools
import json
import re
import shlex
import shutil
import zipfile

import pyarrow as pa
import pytest
import xxhash
from pyarrow import parquet

import maskmill.loader
from maskmill.loader import Loader
from support import ROOT
from support.decoded import rows_of
from support.toy import toy_documents, write_jsonl, write_tokenizer

DOCUMENTS = toy_documents(12, sentences=(2, 2), words=(3, 5))


def id_of(text):
    return xxhash.xxh3_128_intdigest(text.encode()) >> 65


def traced(run, *arguments):
    result = run("trace", *arguments, "--json")
    assert result.status == 0, result.err
    return result.json["sequences"]


def ids_by_row(sequences):
    return [[s["document_id"] for s in own] for _, own in itertools.groupby(sequences, lambda s: s["row"])]


def ids_of_batch(batch):
    return [[i for i in row if i >= 0] for row in batch["document_ids"].tolist()]


def test_the_manual_leads_from_a_step_to_a_resumed_run_without_the_document(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(maskmill.loader, "Loader", functools.partial(Loader, framework="numpy", ids=True))
    (tmp_path / "corpus").mkdir()
    documents, tokenizer = toy_documents(2400), write_tokenizer(tmp_path)
    write_jsonl(tmp_path / "corpus/a.jsonl", documents)
    batches, outputs = [], []
    program = {"train_step": batches.append}
    page = (ROOT / "docs/trace.md").read_text(encoding="utf-8")
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, program)
        else:
            result = run(*shlex.split(code.replace("bert-base-uncased", tokenizer))[1:])
            assert result.status == 0, result.err
            outputs.append(result.out)
    _, step, place, _, _, from_state = outputs
    assert step == from_state

    steps = (len(batches) + 200) // 2
    first_run, resumed = batches[200:steps], batches[steps:]
    excluded = [int(line) for line in (tmp_path / "excluded.txt").read_text().split()]
    assert excluded == sorted(set(ids_of_batch(first_run[50])[5]))
    lines = [int(line) for line in re.findall(r"corpus/a\.jsonl, line (\d+)", place)]
    assert sorted({id_of(documents[line - 1]) for line in lines}) == excluded
    assert (resumed[50]["sequence_ids"][5] == 0).all()
    for before, after in zip(first_run, resumed, strict=True):
        untouched = [not set(row) & set(excluded) for row in ids_of_batch(before)]
        assert (before["input_ids"][untouched] == after["input_ids"][untouched]).all()
    kept = {i for row in rows_of(tmp_path / "clean") for i in row["document_ids"]}
    assert kept == set(map(id_of, documents)) - set(excluded)


@pytest.mark.parametrize("kind", ["mlm", "nsp"])
def test_steps_count_through_the_epochs_as_the_loader_takes_them(run, built, kind):
    loader = Loader(built(kind), batch_size=50, seed=3, framework="numpy", ids=True)
    batches = [ids_of_batch(batch) for _ in range(3) for batch in loader]
    for step in (0, len(loader) - 1, len(loader), len(batches) - 1):
        sequences = traced(run, built(kind), "--step", step, "--batch-size", 50, "--seed", 3)
        assert ids_by_row(sequences) == batches[step]
        assert {(s["source"], s["file"], s["line"]) for s in sequences} == {(None, None, None)}


def plain(path):
    path.write_text("\n\n".join(DOCUMENTS))
    return [1 + 3 * n for n in range(12)]


def json_lines(path):
    lines = "".join(json.dumps({"text": text}) + "\n\n" for text in DOCUMENTS).encode()
    path.write_bytes({".gz": gzip.compress, ".bz2": bz2.compress}.get(path.suffix, bytes)(lines))
    return [1 + 2 * n for n in range(12)]


def json_array(path):
    path.write_text(json.dumps([{"text": text} for text in DOCUMENTS], indent=1))
    return [2 + 3 * n for n in range(12)]


def table(path):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["id", "text"], *enumerate(DOCUMENTS)])
    return [2 + 2 * n for n in range(12)]


def columns(path):
    stored = pa.table({"text": [None, *DOCUMENTS]})
    if path.suffix == ".parquet":
        parquet.write_table(stored, path, row_group_size=5)
    else:
        with pa.ipc.new_stream(path, stored.schema) as writer:
            writer.write_table(stored, max_chunksize=5)
    return [2 + n for n in range(12)]


def wikiextractor(path):
    path.write_text("".join(f'<doc id="1" url="u" title="t">\n{text}\n</doc>\n' for text in DOCUMENTS))
    return [1 + 4 * n for n in range(12)]


def archive(path):
    lines = json_lines(path.with_name("inner.jsonl"))
    with zipfile.ZipFile(path, "w") as file:
        file.write(path.with_name("inner.jsonl"), "inner.jsonl")
    return lines


@pytest.fixture(scope="module")
def small(make):
    """Each document is one row."""
    return make(DOCUMENTS, packing="none")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.txt", plain),
        ("a.jsonl", json_lines),
        ("a.jsonl.gz", json_lines),
        ("a.jsonl.bz2", json_lines),
        ("a.json", json_array),
        ("a.csv", table),
        ("a.parquet", columns),
        ("a.arrow", columns),
        ("wiki_00", wikiextractor),
        ("a.zip", archive),
    ],
)
def test_each_document_is_found_at_its_line(run, small, tmp_path, name, write):
    lines = write(tmp_path / name)
    sequences = traced(run, small, "--step", 0, "--batch-size", 12, "--corpus", tmp_path / name)
    assert {s["document_id"]: s["line"] for s in sequences} == dict(
        zip(map(id_of, DOCUMENTS), lines, strict=True)
    )
    member = "inner.jsonl" if write is archive else None
    assert {(s["file"], s["member"], s["copies"]) for s in sequences} == {(str(tmp_path / name), member, 1)}
    texts = {id_of(text): text.lower().replace(".", " .").split() for text in DOCUMENTS}
    assert {s["document_id"]: s["text"].split() for s in sequences} == texts


def test_several_processes_count_lines_from_the_start_of_the_file(run, small, tmp_path):
    filler = [f"{number} {'x' * 1000}" for number in range(3000)]
    corpus = write_jsonl(tmp_path / "large.jsonl", [*filler, *DOCUMENTS, *filler, DOCUMENTS[0]])
    sequences = traced(run, small, "--step", 0, "--batch-size", 12, "--corpus", corpus, "--workers", 2)
    expected = {id_of(text): (3001 + n, 1 if n else 2) for n, text in enumerate(DOCUMENTS)}
    assert {s["document_id"]: (s["line"], s["copies"]) for s in sequences} == expected


def test_a_document_that_the_corpus_lacks_gets_a_warning_with_the_cause(run, small, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", DOCUMENTS[:10])
    (tmp_path / "b.jsonl").write_text(
        "".join(json.dumps({"a": text, "b": text}) + "\n" for text in DOCUMENTS[10:])
    )
    call = ["trace", small, "--step", 0, "--batch-size", 12, "--json", "--corpus"]
    result = run(*call, tmp_path)
    assert sum(s["file"] is None for s in result.json["sequences"]) == 2
    assert "lacks 2 documents" in result.err
    assert "b.jsonl" in result.err
    assert "lacks 10 documents" in run(*call, tmp_path / "b.jsonl", "--text-field", "b").err


def test_a_mixtures_sources_are_each_found_with_their_own_options(run, small, tmp_path):
    shutil.copytree(small, tmp_path / "web")
    books = toy_documents(12, seed=1, sentences=(1, 1))
    (tmp_path / "corpus").mkdir()
    write_jsonl(tmp_path / "corpus/web.jsonl", DOCUMENTS)
    parquet.write_table(pa.table({"title": ["t"] * 12, "body": books}), tmp_path / "corpus/books.parquet")
    options = ["--tokenizer", write_tokenizer(tmp_path), "--text-field", "body", "--packing", "none"]
    assert (
        run("build", tmp_path / "corpus/books.parquet", *options, "--output", tmp_path / "books").status == 0
    )
    (tmp_path / "mix.toml").write_text('[sources]\nweb = "web"\nbooks = "books"\n')

    loader = maskmill.loader.MixtureLoader(
        tmp_path / "mix.toml", batch_size=8, seed=2, framework="numpy", ids=True
    )
    batch = list(loader)[1]
    call = [tmp_path / "mix.toml", "--batch-size", 8, "--seed", 2]
    sequences = traced(run, *call, "--step", 1, "--corpus", tmp_path / "corpus")
    assert ids_by_row(sequences) == ids_of_batch(batch)
    assert [s["source"] for s in sequences] == [("web", "books")[n] for n in batch["source_ids"]]
    assert {s["source"] for s in sequences} == {"web", "books"}
    for s in sequences:
        texts, name = (books, "books.parquet") if s["source"] == "books" else (DOCUMENTS, "web.jsonl")
        assert (id_of(texts[s["line"] - 1]), s["file"]) == (s["document_id"], str(tmp_path / "corpus" / name))
    assert run("trace", *call, "--step", 1000).status == 2


@pytest.mark.parametrize("kind", ["mlm", "nsp"])
def test_a_released_dataset_can_be_traced(run, kind):
    folder = ROOT / "tests/released/format-1" / kind
    batch = next(iter(Loader(folder, batch_size=2, framework="numpy", ids=True)))
    assert ids_by_row(traced(run, folder, "--step", 0, "--batch-size", 2)) == ids_of_batch(batch)


def test_ids_are_added_to_those_that_the_file_lists(run, small, tmp_path):
    path, call = tmp_path / "ids.txt", [small, "--step", 0, "--batch-size", 4, "--row", 1]
    path.write_text("# from the first spike\n17")
    (sequence,) = traced(run, *call, "--write-ids", path)
    traced(run, *call, "--write-ids", path)
    assert path.read_text() == f"# from the first spike\n17\n{sequence['document_id']}\n"
    path.write_text("someone's work")
    assert run("trace", *call, "--write-ids", path).status != 0
    assert path.read_text() == "someone's work"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("text", "expected"), [("", "{}\n"), ("7\n", "7\n{}\n"), ("# é\r\n7", "# é\r\n7\r\n{}\r\n")]
)
def test_ids_are_added_in_the_files_own_encoding(run, hostile, tmp_path, encoding, text, expected):
    (path := tmp_path / "ids.txt").write_bytes(f"\ufeff{text}".encode(encoding))
    (sequence,) = traced(run, hostile, "--step", 0, "--batch-size", 1, "--write-ids", path)
    assert path.read_bytes().decode(encoding) == "\ufeff" + expected.format(sequence["document_id"])


def test_corpus_text_stays_text(run, hostile):
    out = run("trace", hostile, "--step", 0, "--batch-size", 1).out
    assert "\\x1b[2J" in out
    assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        ("--batch-size 4", 2, "--step is missing"),
        ("--step 0", 2, "--batch-size"),
        ("--step -1 --batch-size 4", 2, "a whole number from 0"),
        ("--step 0 --batch-size 13", 2, "fewer than 13 rows"),
        ("--step 0 --batch-size 4 --row 4", 2, "give 0 to 3"),
        ("--step 0 --batch-size 4 --corpus absent", 2, "absent"),
        ("--step 0 --batch-size 4 --write-ids absent/ids.txt", 1, "can't be written"),
        ("--batch-size 4 --state absent.json", 2, "absent.json can't be read"),
        ("--batch-size 4 --state state.pt", 1, "is not a JSON object"),
        ("--batch-size 4 --state other.json", 1, "state"),
        ("--batch-size 4 --state other.json --seed 1", 2, "not allowed with"),
    ],
)
def test_a_wrong_call_gets_one_line(run, small, tmp_path, monkeypatch, arguments, status, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "state.pt").write_bytes(b"PK\x03\x04\xff")
    (tmp_path / "other.json").write_text('{"step": 3}')
    result = run("trace", small, *arguments.split())
    assert (result.status, result.out, result.err.count("\n")) == (status, "", 1)
    assert expected in result.err
