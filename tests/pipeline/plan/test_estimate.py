import gzip
import json
import shutil
from types import SimpleNamespace

import pyarrow as pa
import pytest
from pyarrow import parquet

from maskmill.pipeline.plan import corpus_sample
from maskmill.transforms.read.streams import limits
from support import SHARED, needs_shared
from support.toy import added, toy_definition, toy_documents, write_jsonl, write_tokenizer


@pytest.fixture
def tokenizer(tmp_path):
    return ["--tokenizer", write_tokenizer(tmp_path / "tokenizer")]


@pytest.fixture
def small_corpus(tmp_path):
    documents = toy_documents(200)
    return write_jsonl(tmp_path / "small.jsonl", [*documents, *documents[:20], ""])


@pytest.fixture
def small_budgets(monkeypatch):
    """Scales the sample and the readers' batches down, so that a few MB count as a large corpus."""
    monkeypatch.setattr(corpus_sample, "READ_BYTES", 600_000)
    monkeypatch.setattr(corpus_sample, "SAMPLE_BYTES", 200_000)
    monkeypatch.setattr(corpus_sample, "MOST_SLICES", 200)
    monkeypatch.setattr(limits, "BATCH_BYTES", 2**15)
    monkeypatch.setattr(limits, "CHUNK_BYTES", 2**12)


@pytest.fixture(scope="module")
def documents():
    return toy_documents(7000)


def planned_and_built(run, tmp_path, *arguments):
    plan = run("plan", *arguments, "--json", "--output", tmp_path / "out", "--workers", 1)
    assert plan.status == 0, plan.err
    assert not (tmp_path / "out").exists()
    return plan.json, run("build", *arguments, "--json", "--output", tmp_path / "out", "--workers", 1).json


def assert_close(plan, built, tolerance):
    counts = built["counts"]
    rows = counts["train"]["rows"] + counts["validation"].get("rows", 0)
    assert (plan["tokens"], plan["rows"], plan["bytes"]) == pytest.approx(
        (counts["in"]["tokens"], rows, built["bytes"]), rel=tolerance
    )


@pytest.mark.parametrize(
    "options",
    [
        ["--dedup", "--validation-fraction", 0.2, "--shard-tokens", 8000],
        ["--preset", "bert", "--dupe-factor", 2, "--validation-fraction", 0.2],
        [
            "--masking",
            "span",
            "--packing",
            "none",
            "--max-predictions-per-seq=5",
            "--allow=mask-rate",
            "--num-shards=3",
        ],
        ["--dupe-factor", 0, "--validation-fraction", 0.2],
    ],
    ids=["dedup", "pairs", "capped", "no masks"],
)
def test_a_small_corpus_is_planned_exactly(run, tmp_path, small_corpus, tokenizer, options):
    plan, built = planned_and_built(run, tmp_path, small_corpus, *tokenizer, *options)
    assert_close(plan, built, 0)
    assert (plan["shards"], plan["documents"]) == (built["shards"], built["counts"]["in"]["documents"])
    assert (plan["dropped"], plan["warnings"]) == (built["counts"]["dropped"], built["warnings"])
    assert (plan["share_read"], plan["share_tokenized"]) == (1, 1)
    assert not any("a sample can't" in note for note in plan["notes"])


def one_gzip(folder, documents):
    lines = "".join(json.dumps({"text": text, "other": "x" * 100}) + "\n" for text in documents)
    (folder / "a.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 1))


def sorted_parquet(folder, documents):
    parquet.write_table(
        pa.table({"id": range(len(documents)), "body": sorted(documents, key=len)}), folder / "a.parquet"
    )


def sorted_arrow(folder, documents):
    table = pa.table({"text": sorted(documents, key=len)})
    with pa.ipc.new_stream(folder / "a.arrow", table.schema) as writer:
        writer.write_table(table)


def repetitive_parquet(folder, documents):
    parquet.write_table(pa.table({"text": documents[:70] * 100}), folder / "a.parquet")


def many_files(folder, documents):
    for number in range(1000):
        (folder / f"{number}.txt").write_text("\n\n".join(documents[number * 7 :][: 1 + number % 7]))


def unlike_files(folder, documents):
    one_gzip(folder, documents[:4000])
    write_jsonl(folder / "b.jsonl", [f"{'中文字。' * 60}{number}" for number in range(1500)])


def one_line(folder, documents):
    (folder / "text8").write_text(" ".join(documents).replace("\n", " "))


@pytest.mark.usefixtures("small_budgets")
@pytest.mark.parametrize(
    ("write", "options"),
    [
        (one_gzip, ["--validation-fraction", 0.2, "--shard-tokens", 300_000]),
        (
            one_gzip,
            ["--objective", "nsp", "--max-seq-length", 64, "--dupe-factor", 3, "--sentences", "lines"],
        ),
        (sorted_parquet, []),
        (sorted_arrow, []),
        (repetitive_parquet, []),
        (many_files, ["--packing", "none", "--documents", "blank-line"]),
        (unlike_files, []),
        (one_line, []),
    ],
)
def test_a_sample_comes_within_ten_percent(run, tmp_path, tokenizer, documents, write, options):
    (tmp_path / "corpus").mkdir()
    write(tmp_path / "corpus", documents)
    plan, built = planned_and_built(run, tmp_path, tmp_path / "corpus", *tokenizer, *options)
    assert plan["share_tokenized"] < 0.2
    assert_close(plan, built, 0.1)
    assert plan["shards"] == built["shards"]
    assert 2 * plan["tokens"] < plan["temporary_bytes"] or write is repetitive_parquet


@pytest.mark.usefixtures("small_budgets")
def test_a_document_longer_than_a_slice_is_not_missed(run, tmp_path, tokenizer, documents, monkeypatch):
    monkeypatch.setattr(corpus_sample, "FEWEST_SLICES", 1)
    (tmp_path / "text8").write_text(" ".join(documents).replace("\n", " ") * 8)
    plan = run("plan", tmp_path / "text8", *tokenizer, "--json").json
    assert (plan["documents"], plan["text_bytes"]) == (1, (tmp_path / "text8").stat().st_size)


@needs_shared
def test_the_english_corpus_comes_within_ten_percent(run, tmp_path):
    plan, built = planned_and_built(
        run, tmp_path, SHARED / "corpus/english", "--tokenizer", "bert-base-uncased"
    )
    assert plan["share_tokenized"] < 0.2
    assert_close(plan, built, 0.1)


@pytest.mark.usefixtures("small_budgets")
def test_it_says_what_it_cant_know(run, tmp_path, tokenizer, documents):
    one_gzip(tmp_path, documents)
    result = run("plan", tmp_path / "a.jsonl.gz", *tokenizer, "--dedup", "--workers", 4096)
    for said in ("how much --dedup will drop", "part that was not read", "its end is assumed", "4096 cores"):
        assert said in result.out
    for label in ("input", "text", "train", "disk", "time"):
        assert f"\n  {label} " in result.out


def test_it_plans_for_the_workers_that_the_build_would_get(run, small_corpus, tokenizer, monkeypatch):
    call = ["plan", small_corpus, *tokenizer, "--workers", 128]
    result = run(*call)
    assert "with 128 workers" in result.out
    assert "with 1 shard, most workers are idle" in result.out
    assert run(*call, "--json").json["seconds"] > 128 * 0.01  # they are started one by one


def test_it_looks_for_room_in_the_temp_dir(run, tmp_path, small_corpus, tokenizer, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    free = {str(scratch): 10, str(tmp_path): 10**12}
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=free[folder]))
    call = ["plan", small_corpus, *tokenizer, "--dedup", "--json", "--output", tmp_path / "out"]
    assert run(*call).json["warnings"] == []
    (warning,) = run(*call, "--temp-dir", scratch).json["warnings"]
    assert f"in {scratch}, which has 10 B free" in warning


def test_it_shows_how_two_documents_begin(run, tmp_path, tokenizer):
    write_jsonl(tmp_path / "a.jsonl", ["ba\r\nda \x1b[2J", "ke"])
    write_jsonl(tmp_path / "b.jsonl", ["中" * 500])
    call = ["plan", tmp_path / "*.jsonl", *tokenizer]
    assert run(*call, "--json").json["samples"] == ["ba\nda \x1b[2J", "中" * 100 + "…"]
    assert '  sample       "ba\\nda \\x1b[2J"\n' in run(*call).out


def test_it_says_what_would_stop_the_build(run, tmp_path):
    (tmp_path / "corpus").mkdir()
    write_jsonl(tmp_path / "corpus/a.jsonl", [*toy_documents(20), *["ba [URL] da"] * 5])
    (tmp_path / "corpus/a.txt").write_text("\n\n".join(toy_documents(20)))
    specials = toy_definition("wordpiece")["added_tokens"]
    size = len(toy_definition("wordpiece")["model"]["vocab"])
    tokenizer = write_tokenizer(tmp_path, added_tokens=[*specials, added("[URL]", size)])
    call = [tmp_path / "corpus", "--tokenizer", tokenizer, "--json"]
    plan, refusal = run("plan", *call).json, run("build", *call, "--output", tmp_path / "out").err
    assert all(warning.removeprefix("the build will stop: ") in refusal for warning in plan["warnings"])
    assert any("a.txt" in warning for warning in plan["warnings"])
    assert any("[URL]" in warning for warning in plan["warnings"])


@pytest.mark.parametrize("is_sampled", [False, True])
def test_it_knows_the_filters(run, tmp_path, tokenizer, documents, request, is_sampled):
    if is_sampled:
        request.getfixturevalue("small_budgets")
    texts = documents if is_sampled else documents[:300]
    parquet.write_table(
        pa.table({"text": texts, "score": [n % 3 for n in range(len(texts))]}), tmp_path / "a.parquet"
    )
    filters = ["--where", "score > 0", "--min-tokens", 50, "--max-tokens", 150]
    plan, built = planned_and_built(run, tmp_path, tmp_path / "a.parquet", *tokenizer, *filters)
    tolerance = 0.15 if is_sampled else 0
    assert_close(plan, built, tolerance)
    assert plan["dropped"].keys() == {"filtered", "too_short", "too_long"}
    assert plan["dropped"] == pytest.approx(built["counts"]["dropped"], rel=tolerance)
    assert plan["documents"] == pytest.approx(built["counts"]["in"]["documents"], rel=tolerance)
    assert run("verify", tmp_path / "out").status == 0


@pytest.mark.usefixtures("small_budgets")
def test_a_long_document_is_filtered_by_its_whole_length(run, tmp_path, tokenizer, documents):
    books = ["\n".join(documents[start : start + 1000]) for start in range(0, 6000, 1000)]
    corpus = write_jsonl(tmp_path / "books.jsonl", books)
    plan, built = planned_and_built(run, tmp_path, corpus, *tokenizer, "--min-tokens", 80_000)
    assert plan["dropped"] == built["counts"]["dropped"] == {}
    assert_close(plan, built, 0.1)
    assert any("pass the filters" in note for note in plan["notes"])


def test_a_read_only_output_is_refused(run, small_corpus, tokenizer):
    result = run("plan", small_corpus, *tokenizer, "--output", "hf://datasets/owner/name")
    assert (result.status, "read-only" in result.err) == (2, True)


def test_it_warns_of_an_output_that_the_build_cant_use(run, small_corpus, tokenizer, built, monkeypatch):
    call = ["plan", small_corpus, *tokenizer, "--dedup", "--json", "--output", built("mlm")]
    assert run(*call, "--overwrite").json["warnings"] == []
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    taken, full = run(*call).json["warnings"]
    assert "needs --overwrite" in taken
    assert "has 1 kB free" in full


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('{"text": ""}\n', []),
        ('{"text": "ba"}\n{"text": \n', []),
        ('{"text": "ba. da."}\n', ["--objective", "nsp"]),
        ('{"text": "ba"}\n', ["--workers", 0]),
        ('{"text": "ba"}\n', ["--dupe-facter", 2]),
    ],
    ids=["empty", "broken", "one document", "no workers", "mistyped"],
)
def test_it_fails_as_the_build_would(run, tmp_path, tokenizer, content, options):
    (tmp_path / "a.jsonl").write_text(content)
    call = [tmp_path / "a.jsonl", *tokenizer, "--workers", 1, *options]
    plan, built = run("plan", *call), run("build", *call, "--output", tmp_path / "out")
    assert plan.status == built.status != 0
    assert plan.err.splitlines() == built.err.splitlines()[-1:]
