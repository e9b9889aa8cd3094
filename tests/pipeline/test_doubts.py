"""What the readers and the tokenizer find doubtful must reach whoever runs the build."""

import json

import pytest

from maskmill.schemas import DataError
from support.building import build_toy
from support.decoded import manifest_of
from support.tokenizer_folders import word_pieces, write_folder
from support.toy import toy_documents, write_jsonl


def test_warnings_of_a_file_the_corpus_and_the_tokenizer_reach_the_manifest(tmp_path):
    (tmp_path / "a.txt").write_text("Bako [URL] dili.<|endoftext|>Mone.")
    settings = {"additional_special_tokens": ["[URL]"]}
    tokenizer = write_folder(tmp_path / "tok", vocab_txt=word_pieces("[URL]"), tokenizer_config_json=settings)
    dataset = build_toy(tmp_path, tmp_path / "a.txt", tokenizer=tokenizer, text_field="body")
    warnings = "\n".join(manifest_of(dataset)["warnings"])
    for expected in ("pass --document-separator", "--text-field had no effect", "--keep-tokens '[URL]'"):
        assert expected in warnings


def test_files_in_different_tasks_must_agree_on_the_text_field(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "maskmill.transforms.read.files.workload._BYTES_PER_FILE", 2**27
    )  # a task for each file
    (corpus := tmp_path / "corpus").mkdir()
    write_jsonl(corpus / "documents.jsonl", toy_documents(3))
    (corpus / "scores.jsonl").write_text(json.dumps({"id": "doc-0", "score": 0.5}))
    with pytest.raises(DataError, match="disagree on the text field"):
        build_toy(tmp_path, corpus, workers=2)
    assert not list(tmp_path.glob("*/manifest.json"))
