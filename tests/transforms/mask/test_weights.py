"""`mask_weights` in builds and `remask`, and in the commands that read their datasets."""

import json
from collections import Counter

import pytest

from maskmill.pipeline.cli import main
from maskmill.schemas import Config, UsageError
from maskmill.schemas.masking import SCHEMES
from maskmill.transforms.mask.masked_shard import tokenizer_weights
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer
from support.building import build_toy
from support.decoded import manifest_of, sequences_of, shard_bytes
from support.toy import toy_definition, toy_documents, write_jsonl, write_tokenizer

IDS = toy_definition("wordpiece")["model"]["vocab"]
WEIGHTS = {".": 0, "##ka": 0, "ba": 3, "##lo": 3, "mi": 0.25, "su": 1e6}
DOCUMENTS = toy_documents(400, sentences=(2, 9))


def rates_of(dataset):
    """By id, and under None for all ids without a weight."""
    offered, chosen, named = Counter(), Counter(), {IDS[word]: word for word in WEIGHTS}
    for sequence in sequences_of(dataset):
        for mask in sequence.masks:
            offered.update(named.get(token) for token in sequence.ids if token > 4)
            chosen.update(named.get(sequence.ids[at]) for at in mask)
    return {word: chosen[word] / count for word, count in offered.items()}


@pytest.mark.parametrize(("masking", "objective"), [*((name, "mlm") for name in SCHEMES), ("token", "nsp")])
def test_chances_follow_the_weights_and_the_budget_stays(tmp_path, masking, objective):
    dataset = build_toy(tmp_path, DOCUMENTS, masking=masking, objective=objective, mask_weights=WEIGHTS)
    rates, counts = rates_of(dataset), manifest_of(dataset)["counts"]["train"]
    assert rates["."] == rates["##ka"] == 0
    assert rates["su"] > 0.7
    masks = 10 if objective == "mlm" else 1
    assert counts["predictions"] / masks / counts["tokens"] == pytest.approx(0.15, abs=0.01)
    if SCHEMES[masking].needs_words:
        # A word takes its highest weight, so `mi` counts only where it stands alone. A span takes neighbours along.
        factor = 1.2 if SCHEMES[masking].has_spans else 1.6
        assert min(rates["ba"], rates["##lo"]) / factor > rates[None] > factor * rates["mi"]
        for sequence in sequences_of(dataset):
            barred = {at - 1 for at, token in enumerate(sequence.ids) if token == IDS["##ka"]}
            assert not any(barred & set(mask) for mask in sequence.masks)
    else:
        assert [rates[word] / rates[None] for word in ("ba", "##lo", "mi")] == pytest.approx(
            [3, 3, 0.25], rel=0.2
        )
    assert main(["verify", str(dataset)]) == 0


@pytest.mark.parametrize("masking", SCHEMES)
@pytest.mark.parametrize(
    "texts",
    [[". . ."], [". . .", "baka", "ba . . . . . . . . . . . . . . . .", "baka mi", "mi" * 30]],
    ids=["all", "some"],
)
def test_only_the_tokens_that_remain_are_predicted(tmp_path, masking, texts, capsys):
    options = {"masked_lm_prob": 0.9, "max_predictions_per_seq": 20, "packing": "none", "masking": masking}
    dataset = build_toy(tmp_path, texts, mask_weights=WEIGHTS, allow="mask-rate", **options)
    sizes = {
        len(s.ids) - 2: {len(mask) for mask in s.masks}
        for s in sequences_of(dataset)
        if s.ids[1] == IDS["."] or len(s.ids) > 5
    }
    assert sizes == ({3: {0}, 17: {1}, 30: {20}} if texts[1:] else {3: {0}})
    for command in (["verify"], ["inspect"], ["report", "--output", str(tmp_path / "report.html")]):
        assert main([*command, str(dataset)]) == 0, capsys.readouterr().out


def test_remask_adds_keeps_and_removes_weights_as_a_build_would(tmp_path):
    corpus, out = write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS[:40]), tmp_path / "out"
    plain, weighted = (build_toy(tmp_path, corpus, mask_weights=weights) for weights in (None, WEIGHTS))
    assert shard_bytes(build_toy(tmp_path, corpus, mask_weights={"ba": 1})) == shard_bytes(plain)
    for source, weights, expected in [
        (plain, WEIGHTS, weighted),
        (weighted, None, weighted),
        (weighted, {}, plain),
    ]:
        (tmp_path / "weights.json").write_text(json.dumps(weights))
        option = [] if weights is None else [f"--mask-weights={tmp_path / 'weights.json'}"]
        assert main(["remask", str(source), f"--output={out}", "--overwrite", "--workers=1", *option]) == 0
        assert manifest_of(out) == manifest_of(expected)


def test_only_weights_that_the_loader_must_apply_raise_the_format_version(tmp_path):
    datasets = [
        build_toy(tmp_path, DOCUMENTS[:9], mask_weights=WEIGHTS, dupe_factor=count) for count in (1, 0)
    ]
    assert [manifest_of(dataset)["format_version"] for dataset in datasets] == [1, 3]
    assert main(["verify", str(datasets[1])]) == 0


@pytest.mark.parametrize("command", ["build", "plan", "remask"])
def test_a_word_that_is_not_one_token_stops_the_command(tmp_path, capsys, command):
    (tmp_path / "weights.json").write_text('{"ba": 2, "insulin": 3}')
    call = [write_jsonl(tmp_path / "corpus.jsonl", DOCUMENTS[:9]), "--tokenizer", write_tokenizer(tmp_path)]
    if command == "remask":
        call = [build_toy(tmp_path, DOCUMENTS[:9])]
    call += ["--mask-weights", tmp_path / "weights.json", "--output", tmp_path / "out"]
    assert main([command, *map(str, call)]) == 2
    assert "'insulin' is not one token" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("family", "word", "expected"),
    [
        ("wordpiece", "BÁ", ["ba"]),
        ("wordpiece", "##ba", ["##ba"]),
        ("wordpiece", "[UNK]", ["[UNK]"]),
        ("bpe", "ba", ["Ġba", "ba"]),
        ("bpe", "Ġba", ["Ġba"]),
        ("unigram", "ba", ["▁ba", "ba"]),
        ("unigram", "中", ["中"]),
        ("wordpiece", "ba mi", "not one token"),
        ("bpe", "Ba", "not one token"),
        ("wordpiece", "[SEP]", "special token"),
    ],
)
def test_a_word_names_its_tokens(tmp_path, family, word, expected):
    config = Config(tokenizer=write_tokenizer(tmp_path, family), mask_weights={word: 2})
    tokens = [
        token if isinstance(token, str) else token[0] for token in toy_definition(family)["model"]["vocab"]
    ]
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            tokenizer_weights(config, load_tokenizer(config))
    else:
        assert tokenizer_weights(config, load_tokenizer(config)) == {
            tokens.index(token): 2 for token in expected
        }


def test_two_weights_for_one_token_are_refused(tmp_path):
    config = Config(tokenizer=write_tokenizer(tmp_path), mask_weights={"ba": 2, "Ba": 3})
    with pytest.raises(UsageError, match="'Ba' and 'ba' are the same token"):
        tokenizer_weights(config, load_tokenizer(config))
