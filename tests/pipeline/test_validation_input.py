import gzip

import pyarrow as pa
import pytest
import xxhash

from maskmill.pipeline import build
from maskmill.pipeline.plan import corpus_sample
from maskmill.schemas import Config, DataError, MaskmillError, UsageError, read_manifest
from maskmill.transforms.tokenize import filters
from maskmill.transforms.write import commit
from support.decoded import rows_of
from support.toy import toy_documents, write_jsonl, write_tokenizer

DOCUMENTS = toy_documents(330)
TRAIN, HELD_OUT = DOCUMENTS[:300], DOCUMENTS[300:]


def ids_of(texts):
    return {xxhash.xxh3_128_intdigest(text.encode()) >> 65 for text in texts}


def stored_ids(folder, split):
    return {document for row in rows_of(folder, split) for document in row["document_ids"]}


@pytest.fixture
def made(tmp_path):
    def made(name, train, validation, **options):
        config = Config(tokenizer=write_tokenizer(tmp_path), max_seq_length=64, shard_tokens=9000, **options)
        return build(train, tmp_path / name, config, validation=validation, workers=1)

    return made


@pytest.mark.parametrize("objective", ["mlm", "nsp"])
def test_the_documents_are_the_split_and_their_copies_are_not_trained_on(made, tmp_path, run, objective):
    leaky = write_jsonl(tmp_path / "a.jsonl", [*TRAIN, *HELD_OUT[:5], f" {HELD_OUT[0]}\r\n"])
    dev = tmp_path / "b.jsonl.gz"
    dev.write_bytes(gzip.compress(write_jsonl(tmp_path / "b.jsonl", HELD_OUT).read_bytes()))
    manifest = made("out", leaky, [dev], objective=objective, dupe_factor=2)
    assert manifest.counts["dropped"]["in_validation"] == 6
    assert stored_ids(tmp_path / "out", "train") == ids_of(TRAIN)
    assert stored_ids(tmp_path / "out", "validation") == ids_of(HELD_OUT)
    assert run("verify", tmp_path / "out").status == 0

    in_memory = made("memory", iter(TRAIN), pa.table({"text": HELD_OUT}), objective=objective, dupe_factor=2)
    assert in_memory.fingerprint == manifest.fingerprint
    alone = made("alone", iter(TRAIN), None, objective=objective, dupe_factor=2)
    assert alone.shards == tuple(shard for shard in manifest.shards if shard.split == "train")


def test_a_folder_may_hold_its_own_validation_file_and_overlap_spares_that(made, tmp_path):
    (tmp_path / "data").mkdir()
    long = max(HELD_OUT, key=len)
    write_jsonl(tmp_path / "data/train.jsonl", [*TRAIN, f"{long} ba"])
    dev = write_jsonl(tmp_path / "data/dev.jsonl", HELD_OUT)
    manifest = made("out", tmp_path / "data", dev, exclude_overlap=dev)
    assert manifest.counts["dropped"] == {"in_validation": 30, "overlapping": 1}
    assert (manifest.counts["validation"]["documents"], manifest.warnings) == (30, ())


def test_the_command_plan_trace_and_remask_agree(tmp_path, run, monkeypatch):
    train = write_jsonl(tmp_path / "a.jsonl", [*TRAIN, HELD_OUT[0]])
    parts = [write_jsonl(tmp_path / f"{n}.jsonl", HELD_OUT[n::2]) for n in (0, 1)]
    options = [
        train,
        *(f"--validation-input={part}" for part in parts),
        "--tokenizer",
        write_tokenizer(tmp_path),
    ]
    assert "from 3 files (2 for validation)" in run("build", *options, "--output", tmp_path / "out").out
    counts, plan = read_manifest(tmp_path / "out").counts, run("plan", *options, "--json").json
    assert plan["dropped"] == counts["dropped"] == {"in_validation": 1}
    assert {name: split["rows"] for name, split in plan["splits"].items()} == {
        name: counts[name]["rows"] for name in ("train", "validation")
    }
    monkeypatch.setattr(corpus_sample, "SAMPLE_BYTES", 30_000)
    estimate = run("plan", *options, "--json").json["splits"]["validation"]["tokens"]
    assert estimate == pytest.approx(counts["validation"]["tokens"], rel=0.1)

    traced = run("trace", tmp_path / "out", "--step=0", "--batch-size=2", "--corpus", train, "--json").json
    assert {sequence["file"] for sequence in traced["sequences"]} == {str(train)}
    assert run("remask", tmp_path / "out", "--output", tmp_path / "other", "--masking=word").status == 0
    assert run("verify", tmp_path / "other").status == 0


@pytest.mark.parametrize("held_out", [HELD_OUT, TRAIN[:9]])
def test_a_rerun_keeps_no_training_document_that_is_now_held_out(made, tmp_path, monkeypatch, held_out):
    train, dev = write_jsonl(tmp_path / "a.jsonl", TRAIN), write_jsonl(tmp_path / "b.jsonl", HELD_OUT)

    def fail(*_):
        raise MaskmillError("stopped")

    with monkeypatch.context() as patch:
        patch.setattr(commit, "_commit", fail)
        with pytest.raises(MaskmillError, match="stopped"):
            made("out", train, dev)
    if held_out != HELD_OUT:
        write_jsonl(dev, held_out)
    assert made("out", train, dev) == made("clean", train, dev)


def test_what_cannot_make_a_split_is_refused(made, tmp_path, monkeypatch):
    train, empty = write_jsonl(tmp_path / "a.jsonl", TRAIN), write_jsonl(tmp_path / "b.jsonl", [" "])
    with pytest.raises(UsageError, match="validation= and validation_fraction= both"):
        made("out", train, train, validation_fraction=0.1)
    with pytest.raises(UsageError, match="empty list"):
        made("out", train, [])
    with pytest.raises(DataError, match=r"has no documents; check .*b.jsonl"):
        made("out", train, empty)
    with pytest.raises(DataError, match="every document fell to validation; give another validation="):
        made("out", train, train)
    monkeypatch.setattr(filters, "MOST_VALIDATION_DOCUMENTS", 299)
    with pytest.raises(DataError, match="over 299 documents"):
        made("out", iter(HELD_OUT), train)
