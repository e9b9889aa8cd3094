import importlib.metadata
import json
import os
import re
import shlex
import subprocess

import pytest

from maskmill.pipeline.cli import main
from maskmill.schemas.config import OPTIONS, flag
from support import ROOT
from support.building import COMMAND, run_command
from support.decoded import manifest_of, shard_bytes
from support.toy import toy_definition, toy_documents, write_jsonl, write_tokenizer

BUILD = "build corpus.jsonl --tokenizer wordpiece.json --workers 1"


@pytest.fixture
def maskmill(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with a corpus and a tokenizer. Gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    documents = toy_documents(60)
    write_jsonl(tmp_path / "corpus.jsonl", documents)
    write_tokenizer(tmp_path)
    (tmp_path / "a.txt").write_text("\n\n".join(documents[:30]))
    (tmp_path / "b1.txt").write_text("\n\n".join(documents[30:]))
    (tmp_path / "vocab.txt").write_text("\n".join(toy_definition("wordpiece")["model"]["vocab"]))
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_the_summary_goes_to_standard_output_and_progress_to_standard_error(maskmill):
    done = run_command(*BUILD.split(), "--output", "out", "--workers", "2")
    assert done.returncode == 0
    assert "60 documents" in done.stdout
    assert manifest_of("out")["fingerprint"] in done.stdout
    assert re.search(r"100%.*\[\d+:\d+<\d+:\d+, .*/s\]", done.stderr)
    assert "WARNING" not in done.stderr
    assert done.stdout.count("  sample  ") == 2


def test_json_is_all_that_standard_output_holds(maskmill):
    _, output, _ = maskmill(f"{BUILD} --output out --json")
    assert json.loads(output)["counts"] == manifest_of("out")["counts"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("", 2, "COMMAND"),
        ("build --tokenizer wordpiece.json --output out", 2, "no input"),
        ("build corpus.jsonl --output out", 2, "--tokenizer is missing"),
        (BUILD, 2, "--output is missing"),
        (f"{BUILD} absent.txt --output out", 2, "absent.txt"),
        (f"{BUILD} --output a.txt", 2, "is a file"),
        (f"{BUILD} --output out --max-seq-length 7", 2, "from 8 to 32768"),
        (f"{BUILD} --output out --max-seq-length long", 2, "--max-seq-length"),
        (f"{BUILD} --output out --masked-lm-prob nan", 2, "--masked-lm-prob"),
        (f"{BUILD} --output out --mask-token-prob 0.95", 2, "add up to more than 1"),
        (f"{BUILD} --output out --masking words", 2, "one of token, word"),
        (f"{BUILD} --output out --workers 0", 2, "--workers"),
        (f"{BUILD} --output out --dupe-facter 3", 2, "did you mean --dupe-factor?"),
        (f"{BUILD} --output out --dupe 3", 2, "unknown option --dupe"),
        (f"{BUILD} --output_file out.tfrecord", 2, "use --output DIR"),
        (f"{BUILD} --output out --preset bert --max-seq-length 512", 2, "--max-predictions-per-seq 77"),
        (f"{BUILD} --output out --seed 1 --random_seed 2", 2, "contradicts"),
        (f"{BUILD} --output out --config absent.toml", 2, "absent.toml"),
        (f"{BUILD} --output out --text-field body", 1, "corpus.jsonl"),
        (f"{BUILD} --output out --validation-fraction 0.9999", 1, "--validation-fraction"),
        ("remask . --output out", 1, "manifest.json"),
        ("remask . --output out --seed 1", 2, "--seed"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_no_dataset(maskmill, tmp_path, line, status, message):
    found_status, output, errors = maskmill(line)
    assert (found_status, output) == (status, "")
    assert errors.splitlines()[-1].startswith("maskmill: error: ")
    assert message in errors.splitlines()[-1]
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_workers_error_arrives_as_one_line(maskmill, tmp_path):
    (tmp_path / "bad\x1b[31m.jsonl").write_text('{"text": "ba"}\n{"text": \n')
    done = run_command(*BUILD.split(), "bad*", "--output", "out", "--workers", "2")
    assert done.returncode == 1
    assert re.fullmatch(r"maskmill: error: .*bad\\x1b\[31m\.jsonl.*line 2.*", done.stderr.splitlines()[-1])
    assert "Traceback" not in done.stderr


def test_berts_own_flags_work_as_it_spells_them(maskmill):
    _, output, _ = maskmill(
        "build --input_file=a.txt,b*.txt --vocab_file=vocab.txt --do_lower_case=True --do_whole_word_mask=True "
        "--max_seq_length=128 --max_predictions_per_seq=20 --masked_lm_prob=0.15 --random_seed=7 --dupe_factor=2 "
        "--short_seq_prob=0.2 --output theirs --workers 1"
    )
    assert "--input_file implies --preset bert" in output
    ours = "--preset bert --masking word --seed 7 --dupe-factor 2 --short-seq-prob 0.2 --sentences lines"
    maskmill(f"{BUILD} {ours} --output ours")
    assert shard_bytes("theirs") == shard_bytes("ours") != {}
    config = manifest_of("ours")["config"]
    assert (config["objective"], config["max_seq_length"], config["max_predictions_per_seq"]) == (
        "nsp",
        128,
        20,
    )


def test_the_command_line_wins_over_a_config_file(maskmill, tmp_path):
    options = (
        'inputs = ["corpus.jsonl"]\ntokenizer = "wordpiece.json"\nmax-seq-length = 32\nseed = 1\ndedup = true'
    )
    (tmp_path / "c.toml").write_text(options)
    assert maskmill("build --config c.toml --seed 0 --output out --workers 1")[0] == 0
    config = manifest_of("out")["config"]
    assert (config["max_seq_length"], config["seed"], config["dedup"]) == (32, 0, True)
    (tmp_path / "c.toml").write_text("dupe-facter = 2")
    assert "did you mean dupe_factor?" in maskmill(f"{BUILD} --config c.toml --output other")[2]


def test_the_direct_runner_can_be_named(maskmill):
    assert (
        maskmill(
            "build --runner DirectRunner corpus.jsonl --tokenizer wordpiece.json --output out --direct_num_workers=1"
        )[0]
        == 0
    )


def test_every_option_is_in_the_help_and_the_manual(capsys):
    with pytest.raises(SystemExit):
        main(["build", "--help"])
    shown, manual = capsys.readouterr().out, (ROOT / "docs/options.md").read_text()
    assert [name for name in OPTIONS if flag(name) not in shown or f"`{flag(name)}" not in manual] == []


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize(("redirection", "status"), [(">/dev/full", 1), ("2>/dev/full", 0), (">&- 2>&-", 0)])
def test_a_full_or_closed_output_costs_no_dataset(maskmill, redirection, status):
    line = f"{shlex.join(COMMAND)} {BUILD} --output out {redirection}"
    done = subprocess.run(line, shell=True, capture_output=True, text=True)
    assert done.returncode == status
    assert ("the dataset is complete" in done.stderr) == bool(status)
    assert "Traceback" not in done.stderr
    assert "Exception" not in done.stderr
    assert maskmill("verify out")[0] == 0


def test_a_separator_may_look_like_an_option(maskmill, tmp_path):
    (tmp_path / "c.txt").write_text("ba ko\n\nmi\n---\nlu ra\n")
    line = "build c.txt --document-separator --- --tokenizer wordpiece.json --output out"
    assert "2 documents" in maskmill(line)[1]


def test_the_version_is_printed():
    assert run_command("--version").stdout == f"maskmill {importlib.metadata.version('maskmill')}\n"
