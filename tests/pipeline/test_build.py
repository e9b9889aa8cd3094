"""What a finished build holds, read back without maskmill's code."""

import gzip
import hashlib
import json
import shutil
import zlib
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions

from maskmill.pipeline import build
from maskmill.pipeline.cli import main
from maskmill.schemas import Config, DataError, MaskmillError, UsageError, read_manifest
from maskmill.transforms.pack import assemble
from maskmill.transforms.read.files import workload
from maskmill.transforms.shuffle import groups, layout, run_file, runs
from support.building import build_toy
from support.decoded import (
    document_id,
    documents_of,
    library_ids,
    manifest_of,
    rows_of,
    sequences_of,
    shard_bytes,
)
from support.toy import FAMILIES, toy_definition, toy_documents, write_jsonl, write_tokenizer

DOCUMENTS = toy_documents(300)


def expected_ids(documents, family="wordpiece"):
    return dict(zip(map(document_id, documents), library_ids(toy_definition(family), documents), strict=True))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("options", [{}, {"packing": "none"}, {"max_seq_length": 8, "shard_tokens": 5000}])
def test_no_token_is_lost_or_repeated(tmp_path, family, options):
    dataset = build_toy(tmp_path, DOCUMENTS, family, dupe_factor=1, **options)
    assert documents_of(dataset) == expected_ids(DOCUMENTS, family)
    assert max(len(row["input_ids"]) for row in rows_of(dataset)) == options.get("max_seq_length", 64)
    assert any(len(row["sequence_lengths"]) > 1 for row in rows_of(dataset)) == ("packing" not in options)


def test_a_document_that_fits_stays_whole_and_others_are_cut_between_words(tmp_path):
    names, expected = list(toy_definition("wordpiece")["model"]["vocab"]), expected_ids(DOCUMENTS)
    for sequence in sequences_of(build_toy(tmp_path, DOCUMENTS, dupe_factor=1)):
        assert (sequence.ids[0], sequence.ids[-1]) == (2, 3)
        assert not names[sequence.ids[1]].startswith("##")
        assert len(expected[sequence.document]) > 62 or sequence.ids[1:-1] == expected[sequence.document]


def test_the_longest_rows_and_the_widest_ids_fit_their_columns(tmp_path):
    model = toy_definition("wordpiece")["model"]
    vocab = model["vocab"] | {f"w{i}": i for i in range(len(model["vocab"]), 70_000)}
    tokenizer = write_tokenizer(tmp_path / "wide", model=model | {"vocab": vocab})
    dataset = build_toy(
        tmp_path, ["w69999 " * 40_000], tokenizer=tokenizer, max_seq_length=32768, dupe_factor=1
    )
    assert list(documents_of(dataset).values()) == [[69_999] * 40_000]
    assert max(max(s.masks[0]) for s in sequences_of(dataset)) > 32_700


@pytest.mark.parametrize("objective", ["mlm", "nsp"])
def test_the_bytes_depend_only_on_the_documents_and_the_config(tmp_path, monkeypatch, objective):
    options = {"objective": objective, "shard_tokens": 9000, "validation_fraction": 0.1, "dupe_factor": 2}
    documents = DOCUMENTS + DOCUMENTS[:20]
    first = build_toy(tmp_path, documents, **options)
    assert len(shard_bytes(first)) > 3

    mixed = tmp_path / "mixed"
    mixed.mkdir()
    pq.write_table(pa.table({"text": documents[:100]}), mixed / "z.parquet")
    (mixed / "y.gz").write_bytes(gzip.compress(write_jsonl(tmp_path / "y", documents[100:200]).read_bytes()))
    write_jsonl(mixed / "x.jsonl", [f" {text}\n".replace("\n", "\r\n") for text in documents[:199:-1]])
    monkeypatch.setattr(workload, "_SMALLEST", 2000)
    options["allow"] = "mixed-formats"
    others = [build_toy(tmp_path, mixed, workers=2, **options)]
    monkeypatch.setattr("maskmill.transforms.tokenize.blocks.BLOCK_BYTES", 1)
    monkeypatch.setattr(assemble, "_TOKENS_AT_ONCE", 200)
    others.append(build_toy(tmp_path, mixed, **options))
    for other in others:
        assert shard_bytes(other) == shard_bytes(first)
        assert manifest_of(other)["fingerprint"] == manifest_of(first)["fingerprint"]
    reseeded = build_toy(tmp_path, documents, seed=0, **options)
    assert not shard_bytes(reseeded).keys() & shard_bytes(first).keys()


@pytest.mark.parametrize(
    ("family", "options", "fingerprint"),
    [
        ("wordpiece", {}, "f5b13c504c0fdbfe59c744c87b1f32b7"),
        ("bpe", {"masking": "span", "validation_fraction": 0.1}, "31927bade56c4da6c14ef7fb25eb52ca"),
        ("unigram", {"masking": "word", "num_shards": 3}, "9c9c2839aea6f14afc5ba5f5cd67299c"),
        (
            "wordpiece",
            {"objective": "nsp", "sentences": "lines", "shard_tokens": 20_000},
            "b263f986c2ea17cb017f6eb1105e69cd",
        ),
        (
            "bpe",
            {"objective": "sop", "masking": "bernoulli", "packing": "best-fit"},
            "eb28f262a9827d96698f33e9492e88b8",
        ),
    ],
)
@pytest.mark.parametrize("workers", [1, pytest.param(2, id="processes", marks=pytest.mark.once)])
def test_the_fingerprint_is_pinned(tmp_path, family, options, fingerprint, workers):
    """If this fails, the same input gives other rows: that needs a new RECIPE_VERSION."""
    dataset = build_toy(tmp_path, DOCUMENTS + DOCUMENTS[:5], family, workers=workers, **options)
    assert manifest_of(dataset)["fingerprint"] == fingerprint


def test_shards_are_random_samples_in_random_order(tmp_path):
    documents = toy_documents(2000, sentences=(1, 1))
    place = {document_id(text): number for number, text in enumerate(documents)}
    dataset = build_toy(tmp_path, documents, num_shards=4, dupe_factor=1)
    assert abs(np.corrcoef(range(2000), [place[s.document] for s in sequences_of(dataset)])[0, 1]) < 0.08
    sizes = [shard["tokens"] for shard in manifest_of(dataset)["shards"]]
    assert len(sizes) == 4
    assert max(sizes) < 1.25 * min(sizes)


@pytest.mark.parametrize("objective", ["mlm", "nsp"])
@pytest.mark.parametrize(
    "heavy", [["ba ko mi\nlu ra ti se no"] * 3000, ["ba ko mi lu\n" * 9000]], ids=["copies", "huge"]
)
def test_skew_makes_no_shard_over_twice_the_target(tmp_path, monkeypatch, objective, heavy):
    monkeypatch.setattr(assemble, "_ROUND_TOKENS", 10_000)
    options = {"objective": objective, "shard_tokens": 4000, "dupe_factor": 2}
    options |= {"sentences": "lines"} if objective != "mlm" else {}
    dataset = build_toy(tmp_path, heavy + DOCUMENTS[:20], **options)
    manifest = manifest_of(dataset)
    assert max(shard["tokens"] for shard in manifest["shards"]) <= 8000
    assert manifest["counts"]["train"]["documents"] == len(heavy) + 20
    assert sum(shard["rows"] for shard in manifest["shards"]) == len(list(rows_of(dataset)))


def test_copies_get_masks_of_their_own(tmp_path):
    (text,) = toy_documents(1, sentences=(1, 1), words=(50, 50))
    sequences = list(sequences_of(build_toy(tmp_path, [text] * 200, max_seq_length=256, shard_tokens=2000)))
    assert len({tuple(mask) for sequence in sequences for mask in sequence.masks}) == 2000


@pytest.mark.parametrize("objective", ["mlm", "nsp"])
def test_a_shard_larger_than_memory_is_made_from_several_ranges(tmp_path, monkeypatch, objective):
    monkeypatch.setattr(layout, "RANGE_TOKENS", 3000)
    dataset = build_toy(tmp_path, DOCUMENTS, objective=objective, num_shards=2, dupe_factor=2)
    shards = manifest_of(dataset)["shards"]
    assert len(shards) == 2
    if objective == "mlm":
        assert documents_of(dataset) == expected_ids(DOCUMENTS)
    else:
        dupes = [
            dupe for shard in shards for dupe, rows in enumerate(shard["dupe_rows"]) for _ in range(rows)
        ]
        assert [row["dupe"] for row in rows_of(dataset)] == dupes


def test_dedup_drops_and_counts_exact_copies(tmp_path):
    dataset = build_toy(tmp_path, DOCUMENTS + DOCUMENTS[:7] * 2, dedup=True, dupe_factor=1)
    assert documents_of(dataset) == expected_ids(DOCUMENTS)
    copied = sum(map(len, expected_ids(DOCUMENTS[:7]).values()))
    assert manifest_of(dataset)["counts"]["dropped"] == {
        "duplicate_documents": 14,
        "duplicate_tokens": 2 * copied,
    }


def test_validation_is_chosen_by_content_alone(tmp_path):
    def held_out(fraction, family="wordpiece", **options):
        dataset = build_toy(
            tmp_path, DOCUMENTS * 2, family, validation_fraction=fraction, dupe_factor=1, **options
        )
        train, validation = ({s.document for s in sequences_of(dataset, x)} for x in ("train", "validation"))
        assert not train & validation
        assert len(train | validation) == len(DOCUMENTS)
        return validation

    chosen = held_out(0.2)
    assert 40 < len(chosen) < 80
    assert chosen == held_out(0.2, "bpe", seed=1, max_seq_length=96, objective="nsp")
    assert chosen < held_out(0.3)


def test_no_validation_text_is_a_random_b_in_train(tmp_path):
    documents = [
        "\n".join([f"{a}{b}"] * 6) for a in "bdklmnrst" for b in "aeiou"
    ]  # one token of its own each
    options = {"objective": "nsp", "sentences": "lines", "validation_fraction": 0.3, "shard_tokens": 100}
    dataset = build_toy(tmp_path, documents, **options)
    train, validation = (
        {i for s in sequences_of(dataset, x) for i in s.ids} for x in ("train", "validation")
    )
    assert train & validation == {2, 3}
    assert {s.dupe for s in sequences_of(dataset, "validation")} == {0}


def test_validation_has_one_mask_at_its_own_rate(tmp_path):
    dataset = build_toy(tmp_path, DOCUMENTS, validation_fraction=0.2, validation_masked_lm_prob=0.4)
    for split, masks, rate in (("train", 10, 0.15), ("validation", 1, 0.4)):
        sequences = list(sequences_of(dataset, split))
        assert len(sequences) > 50
        for s in sequences:
            assert [len(m) for m in s.masks] == [
                max(1, min(len(s.ids) - 2, round(len(s.ids) * rate)))
            ] * masks


def test_the_manifest_and_indexes_describe_the_files(tmp_path):
    dataset = build_toy(tmp_path, toy_documents(3000))
    moved = shutil.move(dataset, tmp_path / "moved")
    (shard,) = manifest_of(moved)["shards"]
    data = (moved / shard["path"]).read_bytes()
    assert (len(data), hashlib.sha256(data).hexdigest()) == (shard["bytes"], shard["checksum"])
    entries = json.loads((moved / shard["index"]["path"]).read_text())["batches"]
    reader = pa.ipc.open_stream(data)
    for entry, batch in zip(entries, reader, strict=True):
        message = data[entry["offset"] :][: entry["length"]]
        assert zlib.crc32(message) == entry["checksum"]
        assert pa.ipc.read_record_batch(pa.py_buffer(message), reader.schema).equals(batch)
        batch.validate(full=True)
    assert len(entries) > 2
    assert all(e["rows"] == shard["batch_rows"] and 0.9e6 < e["length"] < 1.2e6 for e in entries[:-1])
    assert read_manifest(moved).shards[0].rows == sum(entry["rows"] for entry in entries)


def test_a_shard_opens_in_hugging_face_datasets(tmp_path):
    datasets = pytest.importorskip("datasets")
    dataset = build_toy(tmp_path, DOCUMENTS)
    assert datasets.Dataset.from_file(str(next(dataset.glob("*.arrow")))).to_list() == list(rows_of(dataset))


def test_what_is_dropped_is_counted(tmp_path):
    corpus = write_jsonl(tmp_path / "c.jsonl", ["ba ko", "", None, "\u200b"])
    corpus.write_text(corpus.read_text() + "{broken\n")
    dataset = build_toy(tmp_path, corpus, on_bad_record="skip")
    manifest = manifest_of(dataset)
    reasons = ("bad_records", "documents_without_tokens", "empty_texts", "null_texts")
    assert manifest["counts"]["dropped"] == Counter(reasons)
    assert json.loads((dataset / manifest["bad_records"]).read_text())["place"] == "line 5"


@pytest.mark.parametrize("objective", ["mlm", "nsp"])
@pytest.mark.parametrize("documents", [[], ["", " "], ["\u200b"]])
def test_an_empty_corpus_is_an_error_and_leaves_nothing(tmp_path, documents, objective):
    with pytest.raises(DataError, match="empty"):
        build_toy(tmp_path, documents, objective=objective)
    assert not list(tmp_path.glob("dataset-*"))


def test_tokens_lost_in_the_shuffle_stop_the_commit(tmp_path, monkeypatch):
    key_range = run_file.key_range
    monkeypatch.setattr(run_file, "key_range", lambda *arguments: key_range(*arguments).slice(1))
    with pytest.raises(MaskmillError, match="no manifest is written"):
        build_toy(tmp_path, DOCUMENTS)
    assert not list(tmp_path.glob("*/manifest.json"))


def test_output_inside_the_input_folder_is_not_read_back(tmp_path):
    (tmp_path / "in").mkdir()
    write_jsonl(tmp_path / "in/c.jsonl", DOCUMENTS)
    arguments = ([tmp_path / "in"], tmp_path / "in/out", Config(tokenizer=write_tokenizer(tmp_path)))
    assert build(*arguments, workers=1) == build(*arguments, workers=1, overwrite=True)


def test_beams_options_may_be_its_own_object(tmp_path):
    corpus, config = write_jsonl(tmp_path / "c.jsonl", DOCUMENTS), Config(tokenizer=write_tokenizer(tmp_path))
    local = PipelineOptions([], runner="DirectRunner", direct_num_workers=1)
    assert build(corpus, tmp_path / "out", config, beam_options=local).counts["in"]["documents"] == 300
    with pytest.raises(UsageError, match="unknown --runner"):
        build(corpus, tmp_path / "other", config, beam_options=PipelineOptions([], runner="Flnk"))


def test_errors_from_python_name_keywords_and_numpy_numbers_are_taken(tmp_path):
    config = Config(tokenizer=write_tokenizer(tmp_path), seed=np.int64(3), masked_lm_prob=np.float32(0.2))
    assert (type(config.seed), config.masked_lm_prob) == (int, 0.2)
    corpus = tmp_path / "c.jsonl"
    corpus.write_text('{"text": "ba"}\n{broken\n')
    with pytest.raises(DataError, match=r'line 2.*on_bad_record="skip"') as caught:
        build(corpus, tmp_path / "out", config)
    assert "--on-bad-record skip" in caught.value.message


def test_a_manifest_is_found_by_home_folder_or_file_url(tmp_path, monkeypatch):
    dataset = build_toy(tmp_path, DOCUMENTS[:5])
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read_manifest(f"~/{dataset.name}") == read_manifest(f"file://{dataset}") == read_manifest(dataset)


def test_many_runs_and_shards_are_not_all_paired_up(tmp_path, monkeypatch):
    """With four times the text, the shuffle reads about four times as many slices of runs, not sixteen."""
    monkeypatch.setattr(workload, "_SMALLEST", 300)
    monkeypatch.setattr(workload, "_FEWEST_TASKS", 10**6)
    monkeypatch.setattr(groups, "_FEWEST_GROUPS", 2)
    monkeypatch.setattr(groups, "_GROUPS_FOR_A_WORKER", 2)
    slices, pieces_in = Counter(), runs.pieces_in
    for count in (50, 200):
        monkeypatch.setattr(runs, "pieces_in", lambda *a, n=count: slices.update([n]) or pieces_in(*a))
        dataset = build_toy(tmp_path, DOCUMENTS[:count], shard_tokens=200, dupe_factor=1)
        assert documents_of(dataset) == expected_ids(DOCUMENTS[:count])
    assert 3 < slices[200] / slices[50] < 5


def test_heavy_duplication_is_noted(tmp_path):
    (note,) = manifest_of(build_toy(tmp_path, DOCUMENTS + DOCUMENTS[:100]))["notes"]
    assert "exact copies of other documents; --dedup" in note


def test_without_masks_a_token_takes_little_over_two_bytes_and_remask_adds_them(tmp_path):
    documents = toy_documents(300, sentences=(30, 40))
    options = {"max_seq_length": 512, "validation_fraction": 0.1}
    bare, masked = (build_toy(tmp_path, documents, dupe_factor=n, **options) for n in (0, 2))
    assert (manifest_of(bare)["format_version"], manifest_of(masked)["format_version"]) == (2, 1)
    train = manifest_of(bare)["shards"][0]
    assert train["bytes"] < 2.3 * train["tokens"]
    assert {len(row["masked_lm_positions"]) for row in rows_of(bare)} == {0}
    assert list(rows_of(bare, "validation")) == list(rows_of(masked, "validation")) != []
    assert main(["remask", str(bare), "--output", str(bare), "--overwrite", "--dupe-factor=2"]) == 0
    assert manifest_of(bare) == manifest_of(masked)


def test_text_in_memory_gives_the_dataset_of_a_file(tmp_path):
    expected = read_manifest(build_toy(tmp_path, DOCUMENTS))
    config = Config(tokenizer=write_tokenizer(tmp_path), max_seq_length=64)
    for number, inputs in enumerate([iter(DOCUMENTS), pa.table({"text": DOCUMENTS, "n": range(300)})]):
        assert build(inputs, tmp_path / f"out-{number}", config) == expected


@pytest.mark.parametrize(
    "texts", [["A short text, of a few words.", "And another"], ["word " * 5000], DOCUMENTS]
)
def test_a_list_of_texts_gets_a_short_message(tmp_path, texts):
    with pytest.raises(UsageError, match=r"iter\(texts\)") as caught:
        build(texts, tmp_path / "out", Config(tokenizer=write_tokenizer(tmp_path)))
    assert len(str(caught.value)) < 200
