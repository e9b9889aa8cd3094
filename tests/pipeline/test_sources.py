import dataclasses
import json
import os
import random
import shutil
import signal
import subprocess
import sys

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from maskmill.loader import MixtureLoader
from maskmill.pipeline import build, build_sources
from maskmill.pipeline.plan import corpus_sample
from maskmill.schemas import (
    Config,
    DataError,
    MaskmillError,
    Mixture,
    UsageError,
    read_manifest,
    storage,
)
from maskmill.schemas.tally import Tally
from maskmill.transforms import ReadDocuments, Tokenize, WriteShards
from maskmill.transforms.read import read_slice
from maskmill.transforms.read.files import workload
from maskmill.transforms.runtime.destination import Destination
from maskmill.transforms.shuffle.sources import folder_names
from maskmill.transforms.tokenize import source_counts
from maskmill.transforms.write import commit
from support import ROOT
from support.building import files_in
from support.corpora import read, refusal
from support.records import FLAT, NESTED
from support.toy import toy_documents, write_tokenizer

TEXTS = toy_documents(500)
# One text is in two sources, and twice in one.
RECORDS = [
    *({"text": text, "lang": random.Random(text).choice(["en"] * 6 + ["de", "de", "fr"])} for text in TEXTS),
    *({"text": TEXTS[0], "lang": lang} for lang in ("en", "de", "de")),
]
ODD_VALUES = [
    "../up",
    "/",
    ".",
    "..",
    "pt/BR",
    "pt_BR",
    "en",
    "EN",
    "En",
    "",
    " ",
    "x" * 5000,
    "x" * 5001,
    "a\0b\x1b",
]
ODD_VALUES += ["manifest.json", ".maskmill-work", "é", "e\u0301", "हिन्दी", "eng_Latn", "-rf", "%2F", "*"]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(workload, "_SMALLEST", 20_000)
    return write_records(tmp_path / "all.jsonl", RECORDS)


@pytest.fixture
def config(tmp_path):
    return Config(tokenizer=write_tokenizer(tmp_path), max_seq_length=64, shard_tokens=9000, dupe_factor=2)


@pytest.mark.parametrize(
    "options",
    [
        {"validation_fraction": 0.2, "min_tokens": 30},
        {"dedup": True, "num_shards": 3, "dupe_factor": 0},
        {"objective": "nsp", "validation_fraction": 0.2, "shard_tokens": 3000},
    ],
    ids=str,
)
def test_each_source_is_a_build_of_its_documents_alone(corpus, config, tmp_path, run, options):
    config = dataclasses.replace(config, **options)
    manifests = build_sources(corpus, tmp_path / "out", config, by="lang", workers=3)
    assert sorted(manifests) == sorted(os.listdir(tmp_path / "out")) == ["de", "en", "fr"]
    for value, manifest in manifests.items():
        texts = [record["text"] for record in RECORDS if record["lang"] == value]
        alone = build(iter(texts), tmp_path / value, config, workers=1)
        assert manifest == read_manifest(tmp_path / "out" / value)
        assert manifest.fingerprint == alone.fingerprint
        assert manifest.counts["in"] | {"files": 1} == alone.counts["in"]
        for group in ("dropped", "train", "validation", "documents_by_tokens"):
            assert manifest.counts[group] == alone.counts[group]
        assert run("verify", tmp_path / "out" / value, "--workers=1").status == 0
    assert (tmp_path / "out/en" / manifest.tokenizer / "tokenizer.json").stat().st_nlink == 3


@pytest.mark.parametrize("objective", ["mlm", "nsp"])
def test_a_shuffle_in_a_bucket_gives_the_same_sources(corpus, config, tmp_path, objective, s3_bucket):
    config = dataclasses.replace(config, objective=objective, sources_by="lang", validation_fraction=0.1)
    with beam.Pipeline(FnApiRunner(), argv=[f"--temp_location={s3_bucket}"]) as pipeline:
        blocks = pipeline | ReadDocuments(corpus, config) | Tokenize(config)
        _ = blocks | WriteShards(tmp_path / "cluster", config)
    for value, manifest in build_sources(corpus, tmp_path / "local", config, workers=1).items():
        assert read_manifest(tmp_path / "cluster" / value) == manifest


def test_validation_input_is_divided_too(corpus, config, tmp_path):
    held_out = [record for record in RECORDS[1:40] if record["lang"] != "fr"] + [{"text": "ba", "lang": "it"}]
    manifests = build_sources(
        corpus, tmp_path / "out", config, by="lang", validation=iter(held_out), workers=1
    )
    for value, manifest in manifests.items():
        count = sum(record["lang"] == value for record in held_out)
        assert manifest.counts["validation"].get("documents", 0) == count
        assert manifest.counts["dropped"].get("in_validation", 0) == count
        assert "some sources have no validation split (1 in all)" in manifest.notes
        assert "no dataset is written for values without a training document (1 in all)" in manifest.notes
        assert manifest.counts["corpus"]["dropped.in_small_sources"] == 1


def test_sources_too_small_for_pairs_are_left_out_and_named(config, tmp_path, run, capsys):
    records = [*RECORDS[:40], {"text": "ba ko. mi lo.", "lang": "it"}]
    held_out = iter([{"text": "ba. ko.", "lang": "en"}])
    config = dataclasses.replace(config, objective="nsp")
    manifests = build_sources(
        iter(records), tmp_path / "out", config, by="lang", validation=held_out, workers=1
    )
    assert "it" not in manifests
    assert manifests["en"].counts["corpus"]["dropped.in_small_sources"] == 2
    assert {"pairs need: 'it'", "need two: en"} <= {
        line[-n:] for line in capsys.readouterr().err.splitlines() for n in (12, 16)
    }
    assert run("verify", tmp_path / "out/en", "--workers=1").status == 0


@pytest.mark.parametrize("suffix", FLAT)
@pytest.mark.parametrize("where", [None, "n >= 0"])
def test_every_format_keeps_each_text_with_its_value(tmp_path, suffix, where):
    texts = [" a\r\n" * 3000, "", "b" * 9000, None, "c" * 9000, "d"]
    records = [
        {"text": t, "lang": lang, "n": 7}
        for t, lang in zip(texts, ["x", "y", "é", "y", "x", None], strict=True)
    ]
    path = tmp_path / f"a.{suffix}"
    for kept, values in ((records, ["x", "é", "x", ""]), (records[:3], ["x", "é"])):
        content = FLAT[suffix](kept)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        documents = [text for batch in batches(path, sources_by="LANG", where=where) for text in batch]
        assert [text.decode() for text in documents] == read(path).documents
        assert [text.value for text in documents] == values
    assert {text.value for batch in batches(path, sources_by="n") for text in batch} == {"7"}
    assert "'lng' for --sources-by (it has 'text', 'lang'" in refusal(path, sources_by="lng")


def batches(path, **options):
    config = Config(tokenizer="unused", **options)
    slices = workload.plan_workload([str(path)], config).slices
    return [batch.documents for part in slices for batch in read_slice(part, config, Tally())]


@pytest.mark.parametrize("suffix", NESTED)
def test_the_field_may_be_nested_or_missing_but_is_no_list(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    content = NESTED[suffix]([{"text": "a", "meta": {"lang": "x"}, "tags": ["y"]}, {"text": "b"}])
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    assert [text.value for batch in batches(path, sources_by="meta.lang") for text in batch] == ["x", ""]
    assert "need one value, but its field is a list" in refusal(path, sources_by="tags")


def test_no_value_writes_outside_the_output_or_over_another(config, tmp_path, run):
    records = [{"text": text, "lang": value} for text, value in zip(TEXTS, ODD_VALUES, strict=False)]
    corpus = write_records(tmp_path / "odd.jsonl", [*records, {"text": "ba"}, {"text": "ko", "lang": None}])
    (tmp_path / "deep").mkdir()
    options = [
        corpus,
        "--sources-by=lang",
        "--tokenizer",
        config.tokenizer,
        "--output",
        tmp_path / "deep/out",
    ]
    result = run("build", *options)
    assert (result.status, "\x1b" in result.out, "and 13 more:" in result.out) == (0, False, True)
    assert os.listdir(tmp_path / "deep") == ["out"]
    found = {name: read_manifest(tmp_path / "deep/out" / name) for name in os.listdir(tmp_path / "deep/out")}
    assert len({name.casefold() for name in found}) == len(ODD_VALUES)
    documents = {manifest.source["value"]: manifest.counts["in"]["documents"] for manifest in found.values()}
    assert documents == dict.fromkeys(ODD_VALUES, 1) | {"": 3}
    assert {name for name in found if "~" not in name} == {"pt_BR", "en", "é", "हिन्दी", "eng_Latn"}


def test_names_do_not_depend_on_the_order_of_the_values():
    assert folder_names(ODD_VALUES) == folder_names(ODD_VALUES[::-1])
    assert folder_names(["EN", "pt/BR"]) == {"EN": "EN", "pt/BR": folder_names(ODD_VALUES)["pt/BR"]}


def test_a_field_of_ids_is_refused_in_the_first_batch(config, tmp_path, monkeypatch):
    monkeypatch.setattr(source_counts, "MOST_SOURCES", 99)
    with pytest.raises(DataError, match=r"over 99 values.*is it an id"):
        build_sources(iter(RECORDS), tmp_path / "out", config, by="text", workers=1)
    assert not (tmp_path / "out").exists()


def test_inputs_and_calls_without_a_field_are_refused(config, tmp_path):
    (tmp_path / "a.txt").write_text("ba ko")
    with pytest.raises(DataError, match="no fields for sources_by="):
        build_sources(tmp_path / "a.txt", tmp_path / "out", config, by="lang")
    with pytest.raises(UsageError, match="needs records"):
        build_sources(iter(TEXTS), tmp_path / "out", config, by="lang")
    with pytest.raises(UsageError, match="by= is missing"):
        build_sources(tmp_path / "a.txt", tmp_path / "out", config)
    with pytest.raises(UsageError, match="call build_sources"):
        build(tmp_path / "a.txt", tmp_path / "out", dataclasses.replace(config, sources_by="lang"))


@pytest.mark.parametrize(
    ("place", "call", "complete"),
    [
        ("transforms.tokenize.pieces:DocumentTokenizer.tokenize", 4, 0),
        ("transforms.write.writer:write_shard_file", 4, 0),
        ("transforms.write.commit:_make_sure_of_files", 2, 0),
        ("transforms.runtime.destination:Destination.scratch_file", -2, 1),
        ("transforms.write.commit:clean_up", 1, 3),
    ],
)
def test_a_killed_build_resumes_and_no_unfinished_source_opens(
    corpus, config, tmp_path, run, place, call, complete
):
    options = [
        corpus,
        "--sources-by=lang",
        "--tokenizer",
        config.tokenizer,
        "--shard-tokens=9000",
        "--workers=1",
    ]
    clean = run("build", *options, "--output", tmp_path / "clean", "--json").json["sources"]
    # A scratch file is opened for each file of the output, and the manifests come last.
    call += (call < 0) * (1 + sum(path.is_file() for path in (tmp_path / "clean").rglob("*")))
    killing = [sys.executable, "-P", ROOT / "tests/support/killing.py", place, str(call)]
    command = [*killing, "build", *options, "--output", tmp_path / "out"]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"SCRATCH": str(tmp_path)})
    assert done.returncode == -signal.SIGKILL, done.stderr
    opening = [path.parent for path in (tmp_path / "out").glob("*/manifest.json")]
    assert [run("verify", folder, "--workers=1").status for folder in opening] == [0] * complete
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workload, "_SMALLEST", 2000)  # as killing.py has it
        assert run("build", *options, "--output", tmp_path / "out", "--json").json["sources"] == clean
    assert files_in(tmp_path / "out") == files_in(tmp_path / "clean")


def test_overwrite_replaces_all_sources_and_nothing_else(corpus, config, tmp_path, monkeypatch):
    output = tmp_path / "out"
    other = build(iter(TEXTS[:9]), output / "books", config, workers=1)
    build_sources(corpus, output, config, by="lang", workers=1)
    fewer = dataclasses.replace(config, where="lang in (en, de)", seed=1)
    with pytest.raises(UsageError, match="out/de already holds a dataset"):
        build_sources(corpus, output, fewer, by="lang", workers=1)
    build_sources(corpus, output, fewer, by="lang", workers=1, overwrite=True)
    build_sources(corpus, tmp_path / "clean", fewer, by="lang", workers=1)
    assert [name for name in files_in(output) if not name.startswith("books")] == files_in(tmp_path / "clean")
    assert read_manifest(output / "books") == other


def test_overwrite_spares_copies_links_and_other_builds_and_says_what_went(corpus, config, tmp_path, capsys):
    output, fewer = tmp_path / "out", dataclasses.replace(config, where="lang in (en, de)")
    build_sources(corpus, output, config, by="lang", workers=1)
    foreign = [{"text": text, "lang": lang} for text in TEXTS[:5] for lang in ("it", "nl")]
    build_sources(iter(foreign), tmp_path / "other", config, by="lang", workers=1)
    shutil.copytree(output / "en", output / "en-backup")
    shutil.copytree(tmp_path / "other/it", output / "it")
    (output / "nl").symlink_to(tmp_path / "other/nl")
    kept = {name: files_in(output / name) for name in ("en-backup", "it", "nl")}
    assert list(build_sources(corpus, output, fewer, by="lang", workers=1, overwrite=True)) == ["de", "en"]
    assert {name: files_in(output / name) for name in kept} == kept
    assert not (output / "fr").exists()
    assert "deleted the earlier build's sources: fr\n" in capsys.readouterr().err

    with pytest.raises(UsageError, match="out/nl is a link"):
        build_sources(iter(foreign[1::2]), output, config, by="lang", workers=1, overwrite=True)
    assert files_in(output / "nl") == kept["nl"]


def test_a_half_replaced_group_does_not_load(corpus, config, tmp_path, monkeypatch):
    output, other = tmp_path / "out", dataclasses.replace(config, seed=1)
    build_sources(corpus, output, config, by="lang", workers=1)
    publish = Destination.publish

    def fail_at_the_second_manifest(destination, file, name):
        if name == "en/manifest.json":
            raise MaskmillError("stopped")
        publish(destination, file, name)

    def load():
        return MixtureLoader(
            Mixture(sources={"web": f"{output}/*"}),
            batch_size=2,
            framework="numpy",
        )

    with monkeypatch.context() as patch:
        patch.setattr(Destination, "publish", fail_at_the_second_manifest)
        with pytest.raises(MaskmillError, match="stopped"):
            build_sources(corpus, output, other, by="lang", workers=1, overwrite=True)
    assert [read_manifest(path.parent).config.seed for path in output.glob("*/manifest.json")] == [1]
    with pytest.raises(DataError, match="unfinished build"):
        load()
    with pytest.raises(
        DataError, match="fell to validation"
    ):  # another job, which clears what the last one left
        build_sources(
            corpus, output, dataclasses.replace(config, validation_fraction=1e-12), by="lang", overwrite=True
        )
    assert not list(output.glob("*/manifest.json"))
    build_sources(corpus, output, other, by="lang", workers=1, overwrite=True)
    assert next(iter(load()))


def test_another_dataset_of_a_sources_name_survives_unfinished_builds(config, tmp_path, monkeypatch, run):
    output, records = tmp_path / "out", [{"text": text, "lang": "en"} for text in TEXTS[:9]]
    build(iter(records), output / "en", config, workers=1)
    with monkeypatch.context() as patch:
        patch.setattr(commit, "_commit", lambda *_: storage.check_writable("hf://"))
        with pytest.raises(MaskmillError):
            build_sources(iter(records), output, config, by="lang", workers=1)
    with pytest.raises(UsageError, match="out/en already holds a dataset"):
        build_sources(iter(records[1:]), output, config, by="lang", workers=1)
    assert run("verify", output / "en", "--workers=1").status == 0


def test_without_links_and_in_a_bucket_each_source_has_its_own_files(
    corpus, config, tmp_path, bucket, monkeypatch
):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    local = build_sources(corpus, tmp_path / "out", config, by="lang", workers=1)
    assert build_sources(corpus, f"{bucket}/out", config, by="lang", workers=1) == local
    assert len(storage.list_files(f"{bucket}/out")) == len(storage.list_files(str(tmp_path / "out")))


def test_the_summary_and_plan_list_the_sources(corpus, config, tmp_path, run, monkeypatch):
    corpus.write_text(corpus.read_text() + '{"text": null, "lang": "en"}\n')
    options = [corpus, "--sources-by=lang", "--tokenizer", config.tokenizer, "--dedup"]
    printed = run("build", *options, "--output", tmp_path / "out").out
    read = {value: read_manifest(tmp_path / "out" / value).counts["in"] for value in ("en", "de", "fr")}
    assert printed.startswith(f"Built 3 sources in {tmp_path}/out")
    assert f"sources      en: {read['en']['documents']} documents, {read['en']['tokens']:,} tokens" in printed
    assert "null texts: 1; duplicate documents: " in printed
    assert "sources      'en': " in run("plan", *options).out
    for sample_bytes, tolerance in ((10**6, 0), (60_000, 0.05)):
        monkeypatch.setattr(corpus_sample, "SAMPLE_BYTES", sample_bytes)
        plan = run("plan", *options, "--json").json
        assert (plan["shards"], plan["sources"].keys()) == (3, read.keys())
        for value, size in plan["sources"].items():
            assert size == pytest.approx({name: read[value][name] for name in size}, rel=tolerance)
