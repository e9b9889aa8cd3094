"""A new input format is one file and one line in a table."""

import sys

import pytest

from maskmill.schemas import Config, UsageError
from maskmill.schemas.formats import FORMATS
from maskmill.transforms.read import find_files, formats, plan_slices
from maskmill.transforms.read.formats import format as format_module
from support.corpora import COMPRESSORS, as_tar, read, refusal
from support.decoded import documents_of, library_ids
from support.toy import toy_definition, write_tokenizer

THE_FILE = """
from maskmill.transforms.read.formats.format import Format
from maskmill.transforms.read.streams.boundaries import LINE_END


def _read(source, sniffed):
    for chunk in sniffed.text(source):
        texts = [line.removeprefix(b"say: ") for line in chunk.lines()]
        yield source.documents(texts, range(chunk.line, chunk.line + len(texts)))


SAYINGS = Format(
    title="sayings",
    read=_read,
    suffixes=("say",),
    recognises=lambda head, config: head.startswith(b"say: "),
    boundary=lambda source, sniffed: LINE_END,
)
"""
TEXTS = [f"Bako dili {number}." for number in range(40)]
CONTENT = "".join(f"say: {text}\n" for text in TEXTS).encode()


@pytest.fixture(autouse=True)
def _with_the_format(tmp_path, monkeypatch):
    def forget_the_table():
        for value in vars(format_module).values():
            getattr(value, "cache_clear", int)()

    (tmp_path / "sayings.py").write_text(THE_FILE)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    monkeypatch.setitem(FORMATS, "sayings", "sayings:SAYINGS")  # the line
    forget_the_table()
    yield
    sys.modules.pop(f"{formats.__name__}.sayings", None)
    forget_the_table()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.say", CONTENT[5:], {}),
        ("a", CONTENT, {}),
        ("a.txt", CONTENT[5:], {"format": "sayings"}),
        ("a.say.gz", COMPRESSORS["gz"](CONTENT.decode().encode("utf-16")), {}),
        ("a.tar", as_tar({"a.say": CONTENT}), {}),
    ],
    ids=["suffix", "content", "option", "compressed UTF-16", "member"],
)
def test_it_is_detected(tmp_path, name, content, options):
    (tmp_path / name).write_bytes(content)
    assert read(tmp_path / name, **options).documents == TEXTS


def test_it_is_sliced(tmp_path):
    (path := tmp_path / "a.say").write_bytes(CONTENT)
    assert len(plan_slices(find_files([path])[0], Config(tokenizer="unused"), slice_bytes=100)) == 8
    assert read(path, slice_bytes=100).documents == TEXTS


def test_help_errors_and_refusals_name_it(run, tmp_path, capsys):
    (path := tmp_path / "a.say").write_bytes(CONTENT)
    with pytest.raises(SystemExit):
        run("build", "--help")
    assert ",sayings}" in capsys.readouterr().out
    with pytest.raises(UsageError, match="mds, sayings"):
        Config(tokenizer="unused", format="nothing")
    assert "is read as sayings, which has no fields" in refusal(path, where=["a == 1"])
    assert "applies to CSV and TSV, but the input is read as sayings" in read(path, header="no").doubts


def test_it_is_built(run, tmp_path):
    (tmp_path / "a").write_bytes(CONTENT)
    options = ["--tokenizer", write_tokenizer(tmp_path, "bpe"), "--format", "sayings", "--workers", 1]
    assert run("build", tmp_path / "a", "--output", tmp_path / "out", *options).status == 0
    assert sorted(documents_of(tmp_path / "out").values()) == sorted(
        library_ids(toy_definition("bpe"), TEXTS)
    )
