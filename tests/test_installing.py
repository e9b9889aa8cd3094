"""The package works away from the checkout."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT
from support.building import build_toy
from support.decoded import manifest_of
from support.toy import toy_documents, write_jsonl, write_tokenizer

pytestmark = pytest.mark.once


def test_an_installed_wheel_builds_beside_a_users_own_modules(tmp_path):
    source, site, work = tmp_path / "source", tmp_path / "site", tmp_path / "work"
    for name in ("schemas", "transforms", "pipeline", "loader", "training"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True
    )
    installed = {path.relative_to(site / "maskmill") for path in (site / "maskmill").rglob("*.py")}
    assert installed == {path.relative_to(source) for path in source.glob("[slpt]*/**/*.py")}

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


def test_the_sample_builds_with_its_own_vocabulary(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/make_sample.py", tmp_path], check=True)
    manifest = manifest_of(build_toy(tmp_path, tmp_path / "topics.jsonl", tokenizer=tmp_path / "vocab.txt"))
    assert manifest["counts"]["in"]["documents"] > 100
    assert not manifest["warnings"]
