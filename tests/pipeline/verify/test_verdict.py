"""`verify` on valid datasets, damaged files and a manifest that doesn't tell the truth."""

import contextlib
import random
import shutil

import pyarrow as pa
import pytest

from maskmill.pipeline.verify import document_checks, mask_checks, verdict
from maskmill.schemas.doubts import ALLOWABLE
from maskmill.schemas.masking import SCHEMES
from support.decoded import manifest_of, rows_of, sequences_of
from support.tampering import edited_index, edited_manifest, edited_rows, flip_bit
from support.toy import toy_documents


def faults_of(run, folder):
    result = run("verify", folder, "--json")
    assert result.status == (1 if result.json["faults"] else 0)
    assert result.json["ok"] == (result.status == 0)
    return [f"{fault['file']}, {fault['place']}: {fault['problem']}" for fault in result.json["faults"]]


def test_a_valid_dataset_passes_with_its_real_figures(run, any_dataset):
    result = run("verify", any_dataset, "--json")
    assert (result.status, result.json["faults"], result.json["notes"]) == (0, [], [])
    sequences, mask_id = list(sequences_of(any_dataset)), manifest_of(any_dataset)["special_ids"]["mask"]
    seen = [token for sequence in sequences for mask in sequence.masks for token in mask.values()]
    train = result.json["splits"]["train"]
    assert (train["sequences"], train["predictions"]) == (len(sequences), len(seen))
    assert train["rate"] == len(seen) / sum(len(s.ids) * len(s.masks) for s in sequences)
    assert train["masked_share"] == seen.count(mask_id) / len(seen)
    assert run("verify", any_dataset).out.startswith("OK: ")


@pytest.mark.parametrize("masking", SCHEMES)
@pytest.mark.parametrize(
    "options",
    [
        {"max_seq_length": 8, "dupe_factor": 30, "mask_token_prob": 0.5, "random_token_prob": 0.5},
        {"max_predictions_per_seq": 1, "masked_lm_prob": 0.9, "family": "bpe", "mask_token_prob": 0},
        {
            "masked_lm_prob": 1,
            "objective": "sop",
            "dupe_factor": 2,
            "family": "unigram",
            "random_token_prob": 0,
        },
    ],
    ids=["short", "capped", "everything"],
)
def test_tiny_datasets_and_extreme_options_raise_no_false_alarm(run, make, masking, options):
    documents = [*toy_documents(3), *["ba"] * 50, "ba" * 45, "กขค 中文 ☃ [MASK] <s>"]
    assert faults_of(run, make(documents, masking=masking, allow=list(ALLOWABLE), **options)) == []


def test_a_flipped_bit_in_any_file_is_found_and_the_file_named(run, copy_of):
    folder, rng = copy_of("nsp"), random.Random(0)
    for path in sorted(path for path in folder.rglob("*") if path.is_file() and path.name != "manifest.json"):
        size = path.stat().st_size
        for at in (0, 9, 200 % size, rng.randrange(size), size - 1):
            flip_bit(path, at)
            assert [fault.split(",")[0] for fault in faults_of(run, folder)] == [
                str(path.relative_to(folder))
            ]
            flip_bit(path, at)


def test_a_flipped_bit_is_placed_in_its_record_batch(run, copy_of):
    folder = copy_of("nsp")
    shard = manifest_of(folder)["shards"][0]
    flip_bit(folder / shard["path"], -100)
    result = run("verify", folder)
    assert result.status == 1
    assert result.out.startswith("FAILED: ")
    assert (
        f"to {shard['bytes'] - 9} (rows {sum(shard['dupe_rows'][:2])} to {shard['rows'] - 1})" in result.out
    )


def test_every_missing_or_cut_file_is_listed(run, copy_of):
    folder = copy_of("mlm")
    first, second, *_, last = manifest_of(folder)["shards"]
    (folder / first["path"]).unlink()
    (folder / second["path"]).write_bytes(b"short")
    (folder / last["index"]["path"]).unlink()
    assert set(faults_of(run, folder)) == {
        f"{first['path']}, : is missing",
        f"{second['path']}, : has 5 bytes, not {second['bytes']:,}",
        f"{last['index']['path']}, : is missing",
    }


@pytest.mark.parametrize(
    ("kind", "path", "change", "expected"),
    [
        ("mlm", "fingerprint", lambda old: old[::-1], "fingerprint: the listed shards"),
        ("mlm", "vocab_size", lambda old: old + 1, "vocab_size: is"),
        ("mlm", "special_ids.all", lambda old: old[:-1], "lacks a special id"),
        ("mlm", "special_ids.cls", lambda old: 3, "first and last tokens"),
        ("mlm", "shards", lambda old: old[1:], "counts.train.rows: is"),
        ("mlm", "shards", lambda old: old[1:], "has lost or repeated text"),
        ("mlm", "shards", lambda old: [old[0], *old], "is listed more than once"),
        ("mlm", "shards", lambda old: old[::-1], "not in order"),
        ("mlm", "shards", lambda old: [], "none is for training"),
        ("mlm", "files", lambda old: old[:1], "tokenizer_config.json is not listed"),
        ("mlm", "shards.0.values_hash", lambda old: old[::-1], "gives values_hash"),
        ("mlm", "shards.0.tokens", lambda old: old + 1, "gives tokens"),
        ("mlm", "shards.0.rows", lambda old: old + 1, "dupe_rows don't sum"),
        ("mlm", "shards.0.rows", str, "wrong type"),
        ("mlm", "shards.0.batch_rows", lambda old: 100, "dupe_rows and batch_rows make"),
        ("nsp", "shards.0.dupe_rows", lambda old: [old[0] + 1, old[1] - 1, old[2]], "rows of dupe 0"),
        ("mlm", "counts.in.tokens", lambda old: old + 1, "counts.in.tokens: is"),
        ("mlm", "counts.dropped.duplicate_documents", lambda old: old + 1, "counts.in.documents: is"),
        ("mlm", "counts.validation.masked", lambda old: old - 1, "counts.validation.masked: is"),
        ("mlm", "counts.train.kept", lambda old: old + 1, "counts.train.kept: is"),
        ("nsp", "counts.train.pairs_labelled_1", lambda old: old + 1, "pairs_labelled_1: is"),
        ("spans", "counts.train.predictions_over_cap", lambda old: old + 1, "predictions_over_cap: is"),
        ("mlm", "config.dupe_factor", lambda old: 9, "has 10 masks, not 9"),
        ("mlm", "config.max_seq_length", lambda old: old - 1, "has 128 tokens, not 1 to 127"),
        ("mlm", "config.packing", lambda old: "none", "packing is none"),
        ("mlm", "config.masked_lm_prob", lambda old: 0.16, "but the budget for"),
        ("mlm", "config.max_predictions_per_seq", lambda old: 18, "over the cap of 18"),
        ("mlm", "config.masking", lambda old: "word", "only a part of the word"),
        ("mlm", "config.mask_token_prob", lambda old: 0.78, "predictions show the mask token"),
        ("mlm", "config.random_token_prob", lambda old: 0.11, "predictions show another token"),
        ("mlm", "config.validation_fraction", lambda old: 0, "validation_fraction is 0"),
        ("words", "config.dedup", lambda old: True, "despite dedup"),
        ("words", "config.masked_lm_prob", lambda old: 0.2, "another word fits"),
        ("words", "config.masked_lm_prob", lambda old: 0.1, "but the budget for"),
        ("spans", "config.mask_token_prob", lambda old: 0.75, "predictions show the mask token"),
        ("weights", "config.mask_weights.ba", lambda old: 0, "a token whose mask weight is 0"),
        ("weights", "config.mask_weights.ba", lambda old: 1e9, "with a mask weight over 1 are predicted"),
        ("weights", "config.mask_weights.ba", lambda old: 0.5, "with a mask weight under 1 are predicted"),
        ("mlm", "config.mask_weights", lambda old: {".": 3}, "with a mask weight over 1 are predicted"),
        ("mlm", "config.mask_weights", lambda old: {"insulin": 3}, "'insulin' is not one token"),
        ("spans", "config.mask_weights", lambda old: {".": 0}, "a word whose mask weight is 0"),
        ("bernoulli", "config.masked_lm_prob", lambda old: 0.16, "tokens are predicted"),
    ],
)
def test_a_manifest_that_differs_from_the_shards_fails(run, copy_of, kind, path, change, expected):
    folder = copy_of(kind)
    *parents, key = (int(part) if part.isdigit() else part for part in path.split("."))
    with edited_manifest(folder) as holder:
        for parent in parents:
            holder = holder[parent]
        holder[key] = change(holder[key])
    assert expected in "\n".join(faults_of(run, folder))


def test_no_damage_to_the_manifest_gives_a_traceback(run, make, tmp_path):
    folder, rng = make(toy_documents(4), max_seq_length=32, dupe_factor=1), random.Random(0)
    manifest, page = folder / "manifest.json", tmp_path / "page.html"
    original, statuses = manifest.read_bytes(), set()
    for at in rng.sample([at for at, byte in enumerate(original) if chr(byte).isalnum()], 100):
        flip_bit(manifest, at)
        # With a checksum that fits, the damage reaches the checks behind it, as it does in an older manifest.
        with contextlib.suppress(ValueError), edited_manifest(folder):
            pass
        statuses |= {
            run(*call, folder).status for call in (["verify"], ["inspect"], ["report", "--output", page])
        }
        manifest.write_bytes(original)
    assert statuses == {0, 1}


def test_a_changed_seed_fails_the_manifests_own_checksum(run, copy_of):
    manifest = copy_of("mlm") / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"seed": 12345', '"seed": 12344'))
    result = run("verify", manifest.parent)
    assert result.status == 1
    assert "its own checksum" in result.err


@pytest.mark.parametrize(
    ("key", "change", "expected"),
    [
        ("offset", 8, "should end at byte"),
        ("length", -8, "should end at byte"),
        ("rows", 1, "but dupe_rows and batch_rows make it"),
        ("dupe", 1, "but dupe_rows and batch_rows make it"),
        ("checksum", 1, "doesn't match the index's checksum"),
        ("rows", 0.5, "is not an index"),
    ],
)
def test_an_index_that_differs_from_the_record_batches_fails(run, copy_of, key, change, expected):
    folder = copy_of("nsp")
    with edited_index(folder) as index:
        index["batches"][1][key] += change
    (fault,) = faults_of(run, folder)
    assert expected in fault


def test_a_column_of_another_type_fails(run, copy_of):
    folder = copy_of("mlm")
    with edited_rows(folder, schema=lambda old: old.set(0, pa.field("input_ids", pa.list_(pa.int32())))):
        pass
    (fault,) = faults_of(run, folder)
    assert "schema: needs one column input_ids" in fault


def test_unknown_columns_and_keys_are_ignored(run, copy_of, tmp_path):
    folder = copy_of("nsp")
    with edited_rows(folder, schema=lambda old: old.insert(0, pa.field("extra", pa.string()))) as rows:
        rows[0]["extra"] = "new"
    with edited_index(folder) as index:
        index["extra"] = index["batches"][0]["extra"] = 1
    with edited_manifest(folder) as manifest:
        manifest["extra"] = manifest["config"]["extra"] = manifest["shards"][0]["extra"] = [1]
        manifest["counts"]["extra"] = {"things": 1}
    assert faults_of(run, folder) == []
    assert run("inspect", folder).status == run("report", folder, "--output", tmp_path / "r.html").status == 0


def test_an_earlier_recipe_is_held_to_the_budget(run, copy_of):
    folder = copy_of("mlm")
    with edited_manifest(folder) as manifest:
        manifest["recipe_version"] -= 1
        manifest["config"]["masked_lm_prob"] = 0.2
    assert "but the budget for" in "\n".join(faults_of(run, folder))


def test_a_newer_recipe_is_not_held_to_this_ones_budget(run, copy_of):
    folder = copy_of("mlm")
    with edited_manifest(folder) as manifest:
        manifest["recipe_version"] += 1
        manifest["config"]["masked_lm_prob"] = 0.2
    result = run("verify", folder)
    assert result.status == 0
    assert "a newer recipe_version" in result.out


def test_a_scheme_that_verify_does_not_know_fails(run, built, monkeypatch):
    monkeypatch.delitem(mask_checks.SCHEME_CHECKS, "word")
    (fault,) = faults_of(run, built("words"))
    assert "has no checks for the scheme 'word'" in fault


def test_worker_processes_give_the_same_verdict(run, make, monkeypatch):
    monkeypatch.setattr(verdict, "BYTES_PER_WORKER", 1)
    monkeypatch.setattr(document_checks, "MAX_SEQUENCES", 200)  # in this process alone
    folder = make(toy_documents(300), max_seq_length=64, validation_fraction=0.2, num_shards=4)
    held_out = min(row["document_ids"][0] for row in rows_of(folder, "validation"))
    with edited_rows(folder, 2) as rows:
        rows[7]["document_ids"][0] = held_out
    alone = run("verify", folder, "--json", "--workers", 1)
    assert "is in the validation split too" in alone.out
    assert "to bound memory" in alone.out
    assert run("verify", folder, "--json", "--workers", 2).out == alone.out


def test_a_stray_shard_is_mentioned_but_is_no_fault(run, copy_of):
    folder = copy_of("mlm")
    shutil.copy(next(folder.glob("train*.arrow")), folder / "train-old.arrow")
    result = run("verify", folder)
    assert result.status == 0
    assert "such as train-old.arrow" in result.out


def test_many_documents_are_checked_by_a_sample_and_it_says_so(run, copy_of, monkeypatch):
    monkeypatch.setattr(document_checks, "MAX_SEQUENCES", 40)
    folder = copy_of("mlm")
    result = run("verify", folder, "--json")
    assert result.status == 0
    assert [note.startswith("to bound memory") for note in result.json["notes"]] == [True, True]
    with edited_manifest(folder) as manifest:
        del manifest["shards"][0]
    assert "has lost or repeated text" in "\n".join(faults_of(run, folder))


def test_a_folder_without_a_dataset_gets_one_line(run, tmp_path):
    for command in ("verify", "inspect", "report"):
        result = run(command, tmp_path)
        assert (result.status, result.out, result.err.count("\n")) == (1, "", 1)
        assert "has no manifest.json" in result.err
