"""The commands that only read, on an object store, and what they import."""

import subprocess
import sys

from maskmill.schemas import storage
from support.decoded import manifest_of
from support.tampering import edited_rows
from support.toy import toy_documents, write_jsonl, write_tokenizer


def imported_by(*calls):
    script = (
        "import contextlib, sys; from maskmill.pipeline.cli import main\n"
        f"for call in {[list(map(str, call)) for call in calls]}:\n"
        "    with contextlib.suppress(SystemExit): assert main(call) == 0\n"
        "print(*{name.split('.')[0] for name in sys.modules})"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(done.stdout.splitlines()[-1].split())


def test_each_command_imports_only_what_it_needs(built, tmp_path):
    never = {"apache_beam", "torch"}
    assert not imported_by(["--help"], ["plan", "--help"]) & {
        *never,
        "numpy",
        "pyarrow",
        "numba",
        "tokenizers",
    }
    calls = [["verify"], ["inspect"], ["report", "--output", tmp_path / "page.html"]]
    assert not imported_by(*([*call, built("nsp")] for call in calls)) & {*never, "numba", "tokenizers"}
    corpus = write_jsonl(tmp_path / "a.jsonl", toy_documents(5))
    trace = ["trace", built("mlm"), "--step", 0, "--batch-size", 1, "--corpus", corpus]
    assert not imported_by(trace, ["plan", corpus, "--tokenizer", write_tokenizer(tmp_path)]) & never


def test_a_dataset_without_training_masks_is_verified_and_shown(run, make, tmp_path):
    folder = make(toy_documents(100), dupe_factor=0, validation_fraction=0.2, max_seq_length=64)
    verdict = run("verify", folder, "--json").json
    assert (verdict["faults"], verdict["splits"]["train"]["rate"]) == ([], None)
    assert verdict["splits"]["validation"]["rate"] > 0.1
    assert run("verify", folder).out.count("predicted") == 1
    assert run("inspect", folder).out.count(", no stored mask\n") == 3
    assert "mask 0: " in run("inspect", folder, "--split", "validation").out
    report = run("report", folder, "--json", "--output", tmp_path / "page.html").json
    assert report["histograms"]["mask_positions"] == []
    assert "the loader draws the masks" in (tmp_path / "page.html").read_text(encoding="utf-8")

    with edited_rows(folder) as rows:
        rows[2]["masked_lm_positions"], rows[2]["masked_lm_replacements"] = [[1]], [[4]]
    assert "row 2: has 1 masks, not 0" in run("verify", folder).out


def test_a_dataset_on_s3_reads_as_the_local_one(run, built, s3_bucket):
    local, remote = built("nsp"), f"{s3_bucket}/data"
    for path in (path for path in local.rglob("*") if path.is_file()):
        storage.write_bytes(f"{remote}/{path.relative_to(local)}", path.read_bytes())
    for command in ("verify", "inspect"):
        assert run(command, remote, "--json").json == run(command, local, "--json").json | {"dataset": remote}
    assert run("report", remote, "--output", f"{s3_bucket}/page.html").out == f"{s3_bucket}/page.html\n"
    assert manifest_of(local)["fingerprint"].encode() in storage.read_bytes(f"{s3_bucket}/page.html")

    lost = manifest_of(local)["shards"][0]["path"]
    storage.delete(f"{remote}/{lost}")
    result = run("verify", remote)
    assert result.status == 1
    assert f"{lost}: is missing" in result.out


def test_a_corpus_on_s3_is_planned_as_the_local_one(run, s3_bucket, tmp_path):
    for number in range(3):
        path = write_jsonl(tmp_path / f"{number}.jsonl", toy_documents(30, seed=number))
        storage.write_bytes(f"{s3_bucket}/text/{path.name}", path.read_bytes())
    options = ["--tokenizer", write_tokenizer(tmp_path / "tokenizer"), "--json"]
    local = run("plan", tmp_path / "*.jsonl", *options).json
    remote = run("plan", f"{s3_bucket}/text", *options, "--output", f"{s3_bucket}/out").json
    assert remote["splits"] == local["splits"]
    assert remote["temporary_bytes"] == local["temporary_bytes"] + local["bytes"]
    assert storage.stat(f"{s3_bucket}/out") is None
