import itertools

from maskmill.pipeline.cli import main
from support.building import build_toy
from support.decoded import manifest_of
from support.toy import SYLLABLES, toy_documents

TWO_WORDS = list(map(" ".join, itertools.permutations(SYLLABLES[:10], 2)))


def test_short_texts_show_their_share_of_text_tokens_and_are_warned_of(tmp_path, capsys):
    dataset = build_toy(tmp_path, TWO_WORDS)
    main(["inspect", str(dataset)])
    out = capsys.readouterr().out
    assert "25.0% predicted" in out
    assert "which is 50.0% of the text tokens" in out
    assert "--masked-lm-prob is 0.15, but 50.0% of the text tokens are predicted" in out

    remask = ["remask", str(dataset), f"--output={dataset}", "--overwrite", "--workers=1"]
    assert main([*remask, "--dupe-factor=0"]) == 0
    (warning,) = manifest_of(dataset)["warnings"]
    assert "but about 50.0%" in warning
    assert main([*remask, "--dupe-factor=1", "--masked-lm-prob=0.25"]) == 0
    (warning,) = manifest_of(dataset)["warnings"]
    assert "is 0.25, but 50.0%" in warning


def test_weights_that_leave_too_few_tokens_are_warned_of(tmp_path):
    texts = [f"{text} {'. ' * 50}" for text in TWO_WORDS]
    (warning,) = manifest_of(build_toy(tmp_path, texts, mask_weights={".": 0}))["warnings"]
    assert "but 3.8% of the text tokens" in warning
    assert "--mask-weights" in warning


def test_ordinary_pairs_get_no_warning_of_their_rate(tmp_path):
    dataset = build_toy(tmp_path, toy_documents(50), objective="nsp", masking="word", dupe_factor=2)
    assert not any("--masked-lm-prob" in warning for warning in manifest_of(dataset)["warnings"])
