"""A build is right or it refuses, and each remedy that a refusal names works."""

import json
import re
import shlex

import pytest

from maskmill.pipeline import build, first_look
from maskmill.schemas import Config, DataError, read_manifest
from maskmill.schemas.doubts import ALLOWABLE
from support import ROOT
from support.building import build_toy
from support.corpora import as_jsonl, as_rows, as_zip
from support.decoded import manifest_of
from support.tokenizer_folders import word_pieces, write_folder
from support.toy import toy_documents, write_jsonl, write_tokenizer

TEXTS = [" ".join(text.split()) for text in toy_documents(40, sentences=(6, 9))]
LINES, RECORDS = "\n".join(TEXTS), as_jsonl(TEXTS)
CORPUS = {"a.jsonl": RECORDS}


def table(rows):
    return {"a.csv": as_rows(rows)}


#: The files of the folder "in", the options, and the remedies that the refusal must name. Each replaces any option
#: of its name, and one that doesn't start with "--" replaces the input.
CASES = {
    "test file": ({"a.txt": LINES, "test.txt": "ba ko"}, "", ["IN/a.txt --validation-input IN/test.txt"]),
    "test file in a zip": ({"a.zip": as_zip({"a.txt": LINES, "test.txt": "ba"})}, "", ["--allow test-files"]),
    "same name": ({"a.txt": LINES, "a.md": LINES}, "", ["--allow repeated-files"]),
    "two formats": (CORPUS | {"b.txt": LINES}, "", ["--allow mixed-formats"]),
    "list of urls": ({"a.txt": LINES, "urls.txt": "ba"}, "", ["--allow side-files"]),
    "article named License": ({f"{n}.txt": "ba ko" for n in ("Ba", "Ko", "License")}, "", ["--allow skipped-files"]),
    "partial": ({"partial-train/0.jsonl": RECORDS}, "", ["--allow partial-data"]),
    "stray blank line": ({"a.txt": f"{LINES}\n{LINES}\n\n{LINES}"}, "", ["--documents line", "--documents blank-line"]),
    "end marker": ({"a.txt": "\n</s>\n".join(TEXTS)}, "", ["--document-separator '</s>'", "--allow special-tokens"]),
    "markup": ({"a.txt": f"<p>{LINES}</p>"}, "", ["--format text"]),
    "columns": ({"a.txt": "".join(f"1\t{text}\n" for text in TEXTS)}, "", ["--text-field 2", "--format text"]),
    "labels": (table([["id", "mood"], *enumerate(["ba", "ko"] * 9)]), "", ["--text-field mood"]),
    "header": (table([["Ba ko"], *zip(TEXTS)]), "", ["--header yes", "--header no"]),
    "titles": (table([["Ba ko"], ["Ko ba"], ["remark"], *zip(TEXTS)]), "", ["--text-field remark", "--header no"]),
    "words": ({"a.jsonl": as_jsonl([text.split() for text in TEXTS])}, "", ["--allow joined-lists"]),
    "option for another format": (CORPUS, "--header yes", ["--allow unused-options"]),
    "option for pairs": (CORPUS, "--sentences split", ["--allow unused-options"]),
    "no separator": ({"a.txt": LINES}, "--document-separator ===", ["--allow unused-options"]),
    "nothing excluded": (CORPUS | {".ids": "1"}, "--exclude IN/.ids", ["--allow unused-options"]),
    "unknown": ({"a.txt": f"{LINES} {'☃' * 9000}"}, "", ["--allow unknown-tokens"]),
    "no validation": (CORPUS, "--validation-fraction 1e-9", ["--allow empty-validation"]),
    "cap": (CORPUS, "--max-predictions-per-seq 3", ["--max-predictions-per-seq 10", "--allow mask-rate"]),
    "long lines": (
        {"a.txt": LINES},
        "--objective nsp",
        ["--sentences split", ("--allow truncation", "--allow skewed-labels")],
    ),
}  # fmt: skip


@pytest.fixture
def command(run, tmp_path):
    tokenizer = write_tokenizer(tmp_path, "wordpiece")

    def command(files, words):
        for name, content in files.items():
            (path := tmp_path / "in" / name).parent.mkdir(exist_ok=True, parents=True)
            if not path.exists():
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        words = shlex.split(words.replace("IN", str(tmp_path / "in")))
        options = [
            "--tokenizer",
            tokenizer,
            "--output",
            tmp_path / "out",
            "--workers=1",
            "--max-seq-length=64",
        ]
        return run("build", *options, "--dupe-factor=1", "--overwrite", *words)

    return command


@pytest.mark.parametrize("case", CASES)
def test_a_doubtful_build_is_refused_before_any_shard_and_each_remedy_works(command, tmp_path, case):
    files, options, remedies = CASES[case]
    refused = command(files, f"IN {options}")
    message = refused.err.splitlines()[-1].replace(str(tmp_path / "in"), "IN")
    assert (refused.status, refused.out) == (1, "")
    assert not [*tmp_path.glob("out/*.arrow"), *tmp_path.glob("out/manifest.json")]
    for remedy in remedies:
        parts = [remedy] if isinstance(remedy, str) else remedy
        assert all(part in message for part in parts), message
        built = command(files, f"{'IN' * parts[0].startswith('--')} {options} {' '.join(parts)}")
        assert built.status == 0, built.err
        assert (manifest_of(tmp_path / "out")["config"]["allow"] or []) == sorted(
            part.split()[1] for part in parts if part.startswith("--allow")
        )


def test_the_manual_lists_every_name_of_allow():
    assert re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/refusals.md").read_text(), re.M) == list(ALLOWABLE)


def test_all_that_was_found_is_listed_at_once(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text("Bako [URL] dili.<|endoftext|>Mone.")
    (tmp_path / "in/test.txt").write_text("Bako [URL].")
    settings = {"additional_special_tokens": ["[URL]"]}
    tokenizer = write_folder(tmp_path / "tok", vocab_txt=word_pieces("[URL]"), tokenizer_config_json=settings)
    with pytest.raises(DataError) as caught:
        build_toy(tmp_path, tmp_path / "in", tokenizer=tokenizer, text_field="body")
    for expected in (
        "document_separator=",
        "text_field= has no effect",
        "keep_tokens=",
        'allow=["test-files"]',
    ):
        assert expected in str(caught.value)
    assert not list(tmp_path.glob("dataset*"))


def test_a_rerun_with_allow_keeps_the_tokenizing_and_the_fingerprint(tmp_path, monkeypatch):
    corpus, tokenizer = (
        write_jsonl(tmp_path / "a.jsonl", [*TEXTS, "☃" * 9000]),
        write_tokenizer(tmp_path, "wordpiece"),
    )
    other = build(corpus, tmp_path / "other", Config(tokenizer=tokenizer, allow=list(ALLOWABLE)), workers=1)
    with pytest.raises(DataError, match="unknown token"):
        build(corpus, tmp_path / "out", Config(tokenizer=tokenizer), workers=1)
    monkeypatch.setattr("maskmill.transforms.tokenize.pieces.DocumentTokenizer.tokenize", None)
    manifest = build(
        corpus, tmp_path / "out", Config(tokenizer=tokenizer, allow=["unknown-tokens"]), workers=1
    )
    assert (manifest.fingerprint, manifest.config.allow) == (other.fingerprint, ("unknown-tokens",))


@pytest.mark.parametrize(("unknown_files", "is_refused"), [(6, True), (1, False)])
def test_a_sample_refuses_a_large_corpus_only_where_it_is_clear(
    tmp_path, monkeypatch, unknown_files, is_refused
):
    monkeypatch.setattr(first_look, "WORTH_A_SAMPLE", 0)
    (tmp_path / "in").mkdir()
    for number in range(6):
        write_jsonl(tmp_path / f"in/{number}.jsonl", ["☃" * 9000] if number < unknown_files else TEXTS)
    with pytest.raises(DataError, match="unknown token"):
        build_toy(tmp_path, tmp_path / "in")
    assert bool(list(tmp_path.glob("dataset*"))) != is_refused  # where the tokenizing is kept


def test_a_few_odd_records_stop_nothing(tmp_path):
    texts = [*toy_documents(200), "☃☃☃", "[MASK] " * 300, ["ba", "ko", "ba", "ko", "ba"]]
    assert read_manifest(build_toy(tmp_path, texts)).counts["in"]["documents"] == len(texts)


def test_python_shows_the_notes_and_the_manifest_holds_no_text_or_path(command, tmp_path, capsys):
    files = {"secret.txt": "\n".join([*TEXTS, *TEXTS]), "README.md": "other", ".ids": "1"}
    shown = command(files, "IN --exclude IN/.ids --allow unused-options --json").json
    assert shown["samples"][0][:50] in LINES
    assert any("exact copies" in note for note in shown["notes"])
    assert any(note.endswith("/in/secret.txt") for note in shown["notes"])
    stored = (tmp_path / "out/manifest.json").read_text()
    assert not any(private in stored for private in (str(tmp_path), "secret", shown["samples"][0][:20]))

    config = Config(
        tokenizer=write_tokenizer(tmp_path, "wordpiece"), exclude=tmp_path / "in/.ids", allow="unused-options"
    )
    assert build(tmp_path / "in", tmp_path / "new", config, workers=1) == read_manifest(tmp_path / "new")
    assert re.findall("maskmill: note: (.*)", capsys.readouterr().err) == shown["notes"]


def test_normalize_gives_the_dataset_of_the_composed_text(tmp_path):
    texts = [f"{text} café ＢＡ" for text in TEXTS]
    plain = build_toy(tmp_path, [text.replace("ＢＡ", "BA") for text in texts], "bpe")
    decomposed = build_toy(
        tmp_path, [text.replace("é", "e\u0301") for text in texts], "bpe", normalize="nfkc"
    )
    assert read_manifest(decomposed).fingerprint == read_manifest(plain).fingerprint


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
