import itertools

import pytest

from maskmill.pipeline.cli import main
from maskmill.schemas import DataError
from support.building import build_toy
from support.decoded import manifest_of
from support.toy import SYLLABLES, toy_documents

TWO_WORDS = list(map(" ".join, itertools.permutations(SYLLABLES[:10], 2)))


def test_short_texts_get_a_note_of_their_share_of_text_tokens(tmp_path, capsys):
    dataset = build_toy(tmp_path, TWO_WORDS)
    main(["inspect", str(dataset)])
    out = capsys.readouterr().out
    assert "25.0% predicted" in out
    assert "which is 50.0% of the text tokens" in out
    assert "--masked-lm-prob is 0.15, and about 50.0% of the text tokens are predicted" in out

    remask = ["remask", str(dataset), f"--output={dataset}", "--overwrite", "--workers=1"]
    assert main([*remask, "--dupe-factor=1", "--masked-lm-prob=0.25"]) == 0
    (note,) = manifest_of(dataset)["notes"]
    assert "is 0.25, and about 50.0%" in note


def test_weights_that_leave_too_few_tokens_are_refused(tmp_path):
    texts = [f"{text} {'. ' * 50}" for text in TWO_WORDS]
    with pytest.raises(DataError, match=r"but 3.8% of the text is predicted; check the weights"):
        build_toy(tmp_path, texts, mask_weights={".": 0})
    assert not list(tmp_path.glob("*/manifest.json"))


def test_a_cap_that_short_texts_never_reach_is_no_fault(tmp_path):
    dataset = build_toy(
        tmp_path, toy_documents(50, sentences=(1, 1)), max_seq_length=512, max_predictions_per_seq=20
    )
    assert "predictions_over_cap" not in manifest_of(dataset)["counts"]["train"]


def test_remask_refuses_a_cap_before_it_writes(tmp_path, capsys):
    remask = [
        "remask",
        str(build_toy(tmp_path, toy_documents(30))),
        f"--output={tmp_path}/new",
        "--workers=1",
    ]
    assert main([*remask, "--max-predictions-per-seq=2"]) == 1
    assert "pass --max-predictions-per-seq 10" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
    assert main([*remask, "--max-predictions-per-seq=2", "--allow=mask-rate"]) == 0
    assert manifest_of(tmp_path / "new")["config"]["allow"] == ["mask-rate"]


def test_ordinary_pairs_get_no_note(tmp_path):
    dataset = build_toy(tmp_path, toy_documents(50), objective="nsp", masking="word", dupe_factor=2)
    assert manifest_of(dataset)["notes"] == []
