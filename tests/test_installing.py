"""The package works away from the checkout."""

import json
import os
import subprocess
import sys

from support import ROOT
from support.building import build_toy
from support.decoded import manifest_of
from support.toy import toy_documents, write_jsonl, write_tokenizer
from support.wheel import PACKAGES, install_wheel


def test_an_installed_wheel_builds_beside_a_users_own_modules(tmp_path):
    site, work = install_wheel(tmp_path), tmp_path / "work"
    installed = {path.relative_to(site / "maskmill") for path in (site / "maskmill").rglob("*.py")}
    assert installed == {path.relative_to(ROOT) for name in PACKAGES for path in (ROOT / name).rglob("*.py")}

    tokenizer, corpus = write_tokenizer(work), write_jsonl(work / "corpus.jsonl", toy_documents(20))
    for name in ("transforms", "pipeline", "tokenizers"):
        (work / f"{name}.py").write_text("raise SystemExit('a module of the user was imported')")
    options = {"cwd": work, "env": os.environ | {"PYTHONPATH": str(site)}, "text": True}
    where = "import maskmill.pipeline as p; print(p.__file__)"
    assert subprocess.check_output([sys.executable, "-c", where], **options).startswith(str(site))
    arguments = [
        corpus,
        "--tokenizer",
        tokenizer,
        "--output=out",
        "--max-seq-length=64",
        "--workers=2",
        "--json",
    ]
    summary = json.loads(subprocess.check_output([site / "bin/maskmill", "build", *arguments], **options))
    assert summary["fingerprint"] == manifest_of(build_toy(tmp_path, corpus))["fingerprint"]
    subprocess.run([site / "bin/maskmill", "report", "out"], check=True, **options)  # needs its template


def test_the_sample_builds_with_its_own_vocabulary(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/make_sample.py", tmp_path], check=True)
    manifest = manifest_of(build_toy(tmp_path, tmp_path / "topics.jsonl", tokenizer=tmp_path / "vocab.txt"))
    assert manifest["counts"]["in"]["documents"] > 100
    assert not manifest["warnings"]
