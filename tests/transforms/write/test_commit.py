import importlib.metadata
import itertools

import pytest

from maskmill.pipeline import build
from maskmill.pipeline.remasking import remask
from maskmill.schemas import Config, read_manifest
from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.tokenize import pieces
from maskmill.transforms.tokenize.encoding import comparison
from maskmill.transforms.write import commit
from support.building import build_toy
from support.toy import toy_documents, write_jsonl, write_tokenizer

INSTALLED = importlib.metadata.version("tokenizers")


def test_the_manifest_names_the_workers_version_of_tokenizers_and_remask_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "library_version", lambda: "0.1.2")
    source = build_toy(tmp_path, toy_documents(5))
    remask(str(source), str(tmp_path / "again"), {"dupe_factor": 2}, workers=1, overwrite=False)
    for manifest in map(read_manifest, (source, tmp_path / "again")):
        assert manifest.tokenizers_version == "0.1.2"
        assert "tokenized_with" not in manifest.counts


def test_workers_with_different_versions_are_refused(tmp_path, monkeypatch):
    calls = itertools.count()
    monkeypatch.setattr(pieces, "library_version", lambda: "0.1" if next(calls) < 2 else "1.2")
    monkeypatch.setattr("maskmill.transforms.tokenize.batching._BATCH_BYTES", 1)
    write_jsonl(tmp_path / "a.jsonl", toy_documents(5))
    (tmp_path / "b.txt").write_text("ba ko")
    inputs, tokenizer = [tmp_path / "a.jsonl", tmp_path / "b.txt"], write_tokenizer(tmp_path)
    with pytest.raises(MaskmillError, match=r"have tokenizers 0\.1 and 1\.2"):
        build(inputs, tmp_path / "out", Config(tokenizer=tokenizer), workers=1)
    manifest = build(
        inputs, tmp_path / "out", Config(tokenizer=tokenizer, allow="mixed-tokenizers"), workers=1
    )
    assert manifest.tokenizers_version == "0.1, 1.2"


@pytest.mark.parametrize("version", [INSTALLED, "9.9"])
def test_a_rerun_keeps_work_and_its_counts_only_from_the_same_version(tmp_path, monkeypatch, version):
    monkeypatch.setattr(comparison, "BYTES_PER_COMPARISON", 4096)
    corpus, config = (
        write_jsonl(tmp_path / "a.jsonl", toy_documents(100)),
        Config(tokenizer=write_tokenizer(tmp_path)),
    )
    clean = build(corpus, tmp_path / "clean", config, workers=1)

    def fail(*_):
        raise MaskmillError("stopped")

    with monkeypatch.context() as patch:
        real = importlib.metadata.version
        patch.setattr(
            importlib.metadata, "version", lambda name: version if name == "tokenizers" else real(name)
        )
        patch.setattr(commit, "_commit", fail)
        with pytest.raises(MaskmillError, match="stopped"):
            build(corpus, tmp_path / "out", config, workers=1)
    calls, tokenize = [], pieces.DocumentTokenizer.tokenize
    monkeypatch.setattr(
        pieces.DocumentTokenizer, "tokenize", lambda *a, **k: calls.append(1) or tokenize(*a, **k)
    )
    resumed = build(corpus, tmp_path / "out", config, workers=1)
    assert bool(calls) == (version != INSTALLED)
    assert (resumed.counts, resumed.tokenizers_version) == (clean.counts, INSTALLED)
    assert resumed.counts["compared"]["passages"]
