import itertools
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from support.building import build_toy
from support.decoded import manifest_of, rows_of, sequences_of
from support.toy import FAMILIES, toy_documents, write_tokenizer

SCHEMES = ("token", "word", "span", "bernoulli")


def token_names(path):
    vocab = json.loads(Path(path).read_text())["model"]["vocab"]
    return list(vocab) if isinstance(vocab, dict) else [token for token, _ in vocab]


def words_of(sequence, family, names, frame_ids):
    """The positions of each word, by the spelling of its tokens."""
    words, previous = [], None
    for position, token in enumerate(sequence.ids):
        name = names[token]
        if token in frame_ids:
            previous = None
            continue
        starts = not name.startswith("##") if family == "wordpiece" else name[0] in "ĠĊ▁"
        if starts or previous is None or previous.endswith("Ċ"):
            words.append(set())
        words[-1].add(position)
        previous = name
    return words


def runs_of(positions):
    return [
        [p for _, p in run]
        for _, run in itertools.groupby(enumerate(sorted(positions)), lambda e: e[1] - e[0])
    ]


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("masking", SCHEMES)
@pytest.mark.parametrize(("objective", "length", "cap"), [("mlm", 64, None), ("mlm", 8, 2), ("nsp", 32, 3)])
def test_every_scheme_keeps_to_its_rules(tmp_path, family, masking, objective, length, cap):
    documents = toy_documents(40, seed=length, sentences=(1, 5), words=(1, 9))
    options = {
        "objective": objective,
        "max_seq_length": length,
        "max_predictions_per_seq": cap,
        "allow": "mask-rate",
    }
    dataset = build_toy(
        tmp_path, documents, family, masking=masking, dupe_factor=3, packing="best-fit", **options
    )
    special = manifest_of(dataset)["special_ids"]
    names = token_names(write_tokenizer(tmp_path, family))
    cap = cap or length
    for sequence in sequences_of(dataset):
        words = words_of(sequence, family, names, {special["cls"], special["sep"]})
        text = set().union(*words)
        budget = min(cap, max(1, round(len(sequence.ids) * 0.15)), len(text))
        shortest = min(map(len, words))
        for mask in sequence.masks:
            assert mask
            assert mask.keys() <= text
            assert len(mask) <= cap
            assert not set(mask.values()) & set(special["all"]) - {special["mask"]}
            if masking == "token" or (masking != "bernoulli" and shortest > cap):
                assert len(mask) == budget
            elif masking != "bernoulli":
                assert all(word <= mask.keys() or not word & mask.keys() for word in words)
                assert len(mask) == shortest if shortest > budget else len(mask) <= budget
                assert all(len(word) > budget - len(mask) for word in words if not word & mask.keys())
    assert {p == sorted(set(p)) for row in rows_of(dataset) for p in row["masked_lm_positions"]} == {True}


@pytest.mark.parametrize("masking", SCHEMES)
@pytest.mark.parametrize(("rate", "masked", "replaced"), [(0.15, 0.8, 0.1), (0.4, 0.5, 0.3), (0.3, 1, 0)])
def test_the_rates_hold(tmp_path, masking, rate, masked, replaced):
    options = {"masked_lm_prob": rate, "mask_token_prob": masked, "random_token_prob": replaced}
    documents = toy_documents(20, sentences=(100, 120))
    dataset = build_toy(tmp_path, documents, masking=masking, max_seq_length=256, **options)
    sequences = list(sequences_of(dataset))
    fates = Counter(
        "masked" if seen == 4 else "kept" if seen == sequence.ids[position] else "replaced"
        for sequence in sequences
        for mask in sequence.masks
        for position, seen in mask.items()
    )
    assert fates.total() / 10 / sum(len(s.ids) for s in sequences) == pytest.approx(rate, abs=0.005)
    assert fates["masked"] / fates.total() == pytest.approx(masked, abs=0.015)
    assert fates["replaced"] / fates.total() == pytest.approx(replaced, abs=0.015)
    counts = manifest_of(dataset)["counts"]["train"]
    assert (counts["predictions"], counts["masked"]) == (fates.total(), fates["masked"])


@pytest.mark.parametrize("masking", ["token", "bernoulli"])
def test_masks_are_uniform_and_independent(tmp_path, masking):
    dataset = build_toy(tmp_path, ["ba " * 98] * 400, masking=masking, max_seq_length=100)
    chosen = np.zeros((400, 10, 100))
    drawn = Counter()
    for row, sequence in enumerate(sequences_of(dataset)):
        for number, mask in enumerate(sequence.masks):
            chosen[row, number, list(mask)] = 1
            drawn.update(seen for seen in mask.values() if seen not in (4, sequence.ids[1]))
    chosen = chosen[:, :, 1:-1]
    rate = chosen.mean()
    assert np.abs(chosen.mean(axis=(0, 1)) - rate).max() < 4.5 * (rate * (1 - rate) / 4000) ** 0.5
    for first, second in ((chosen[:, 1:], chosen[:, :-1]), (chosen[1:], chosen[:-1])):
        assert (first * second).mean() == pytest.approx(rate**2, rel=0.05)
    assert len(np.unique(chosen.reshape(4000, -1), axis=0)) == 4000
    assert len(drawn) == manifest_of(dataset)["vocab_size"] - 6
    spread = chosen.sum(axis=2).var()
    assert spread == (0 if masking == "token" else pytest.approx(98 * 0.15 * 0.85, rel=0.1))


def test_spans_have_spanberts_lengths_and_one_fate_each(tmp_path):
    options = {"max_seq_length": 2048, "mask_token_prob": 0.8, "random_token_prob": 0}
    dataset = build_toy(tmp_path, ["ba " * 2046 * 10], masking="span", **options)
    spans = [
        [mask[p] for p in run] for s in sequences_of(dataset) for mask in s.masks for run in runs_of(mask)
    ]
    assert np.mean([len(span) for span in spans]) == pytest.approx(3.8, abs=0.12)
    assert {len(span) for span in spans} == set(range(1, 11))
    assert all(len(set(span)) == 1 for span in spans)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("masking", ["word", "span"])
@pytest.mark.parametrize("text", ["中文字日本語。", "กขคน" * 10 + " "], ids=["han", "thai"])
def test_text_without_spaces_gets_its_share(tmp_path, family, masking, text):
    dataset = build_toy(tmp_path, [text * 300], family, masking=masking, max_seq_length=256)
    counts = manifest_of(dataset)["counts"]["train"]
    assert counts["predictions"] / 10 / counts["tokens"] == pytest.approx(0.15, abs=0.01)


def test_bytes_of_one_chinese_character_are_masked_together(tmp_path):
    dataset = build_toy(tmp_path, ["中文字" * 100], "bpe", masking="word")
    runs = [run for sequence in sequences_of(dataset) for mask in sequence.masks for run in runs_of(mask)]
    assert {(run[0] % 3, len(run) % 3) for run in runs} == {(1, 0)}


def test_the_unknown_token_is_text(tmp_path):
    dataset = build_toy(tmp_path, ["ж ж ж ж"], allow="unknown-tokens")
    (sequence,) = sequences_of(dataset)
    assert sequence.ids == [2, 1, 1, 1, 1, 3]
    assert [len(mask) for mask in sequence.masks] == [1] * 10
    assert "unknown token" in manifest_of(dataset)["notes"][0]
