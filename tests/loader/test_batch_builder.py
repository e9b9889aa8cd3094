import collections
import hashlib
import json
import pickle

import pytest
import torch

from maskmill.loader import ShardDataset
from maskmill.schemas import DataError, Mixture, Phase, UsageError, read_manifest
from maskmill.schemas.masking import SCHEMES
from support.building import build_toy
from support.plain import Collator, Loader, MixtureLoader
from support.synthetic import FIRST_TEXT, MASK, bag, rows_of, write_dataset
from support.toy import toy_documents


def unmasked(row):
    return [
        seen if label == -100 else label for seen, label in zip(row["input_ids"], row["labels"], strict=True)
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"masked_lm_prob": 0.01},
        {"masked_lm_prob": 0.5, "framed": False},
        {"masked_lm_prob": 1.0},
        {"max_predictions_per_seq": 2},
        {"objective": "nsp", "packing": "best-fit"},
    ],
    ids=str,
)
def test_dynamic_masks_keep_the_builds_budget_over_the_same_rows(tmp_path, options):
    config = write_dataset(tmp_path, [120], max_seq_length=50, **options).manifest.config
    dynamic = rows_of(*Loader(tmp_path, batch_size=40, dynamic_masking=True))
    assert list(map(unmasked, dynamic)) == list(map(unmasked, rows_of(*Loader(tmp_path, batch_size=40))))
    for row in dynamic:
        sequences = collections.defaultdict(list)
        for sequence, token, label in zip(row["sequence_ids"], unmasked(row), row["labels"], strict=True):
            sequences[sequence].append((token >= FIRST_TEXT, label != -100))
        for sequence in sequences.values():
            text = sum(is_text for is_text, _ in sequence)
            budget = max(1, round(len(sequence) * config.masked_lm_prob))
            assert sum(chosen for _, chosen in sequence) == min(
                budget, text, config.max_predictions_per_seq or 99
            )
            assert (False, True) not in sequence


def test_dynamic_masks_are_fresh_uniform_and_at_the_builds_rates(tmp_path):
    options = {"mask_token_prob": 0.6, "random_token_prob": 0.3, "dupe_factor": 1, "max_seq_length": 64}
    write_dataset(tmp_path, [100], packing="none", **options)
    loader = Loader(tmp_path, batch_size=100, dynamic_masking=True)
    batches = [batch for _ in range(60) for batch in loader]
    seen, labels, ids = (
        torch.cat([b[key] for b in batches]) for key in ("input_ids", "labels", "sequence_ids")
    )
    chosen = labels != -100
    assert (seen[chosen] == MASK).float().mean() == pytest.approx(0.6, abs=0.01)
    assert (seen == labels)[chosen].float().mean() == pytest.approx(0.1, abs=0.01)
    assert set(seen[chosen].tolist()) == set(range(MASK, 500))
    of_full_rows = chosen[ids[:, -1] > 0][:, 1:-1]
    assert len(of_full_rows.unique(dim=0)) == len(of_full_rows) > 1500
    assert (of_full_rows.float().mean(0) - 10 / 62).abs().max() < 0.035


def test_dynamic_masks_do_not_depend_on_ranks_or_batch_size(mlm):
    alone = rows_of(*Loader(mlm.path, batch_size=1, dynamic_masking=True))
    ranks = [
        Loader(mlm.path, batch_size=29, rank=rank, world_size=7, dynamic_masking=True) for rank in range(7)
    ]
    assert bag(rows_of(*(batch for rank in ranks for batch in rank))) == bag(alone)


def test_a_given_rate_replaces_the_datasets_rate_and_cap_and_may_change_on_resume(tmp_path):
    write_dataset(tmp_path, [60], packing="none", max_seq_length=50, max_predictions_per_seq=2)
    first, second = (Loader(tmp_path, batch_size=20, masked_lm_prob=rate) for rate in (0.3, 0.5))
    expected = rows_of(*second)[20:]
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert rows_of(*second) == expected
    for row in expected:
        assert sum(label >= 0 for label in row["labels"]) == round(sum(row["sequence_ids"]) * 0.5)


def test_neighbouring_tokens_are_chosen_independently(tmp_path):
    write_dataset(tmp_path, [300], packing="none", max_seq_length=42)
    loader = Loader(tmp_path, batch_size=300, masked_lm_prob=0.3)
    rows = [batch["labels"][batch["sequence_ids"][:, -1] > 0, 1:-1] for _ in range(60) for batch in loader]
    chosen = (torch.cat(rows) >= 0).double()  # 13 of 40
    together = (chosen.T @ chosen / len(chosen))[~torch.eye(40, dtype=torch.bool)]
    expected = 13 * 12 / (40 * 39)
    assert (together - expected).abs().max() < 4.5 * (expected * (1 - expected) / len(chosen)) ** 0.5


def test_a_dataset_without_stored_masks_gets_drawn_ones(tmp_path):
    bare = write_dataset(tmp_path, [40], [9], dupe_factor=0, masked_lm_prob=0.25)
    assert bare.manifest.format_version == 2
    loader = Loader(tmp_path, batch_size=1)
    epochs = [
        rows_of(*loader),
        rows_of(*loader),
        rows_of(Collator(tmp_path)(list(ShardDataset(tmp_path, passes=1)))),
    ]
    assert bag(epochs[0]) != bag(epochs[1])
    for rows in epochs:
        tokens = [[t for t, run in zip(unmasked(r), r["sequence_ids"], strict=True) if run] for r in rows]
        assert sorted(tokens) == sorted(row["input_ids"] for row in bare.rows["train"])
        budget = sum(round(n * 0.25) for row in bare.rows["train"] for n in row["sequence_lengths"])
        assert sum(label >= 0 for row in rows for label in row["labels"]) == budget
    assert bag(rows_of(*Loader(tmp_path, split="validation"))) == bag(bare.epoch(0, "validation"))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """For each scheme, the same text without stored training masks."""
    folder = tmp_path_factory.mktemp("built")
    options = {"dupe_factor": 0, "validation_fraction": 0.1}
    return {name: build_toy(folder, toy_documents(60), masking=name, **options) for name in SCHEMES}


def vocabulary_of(folder):
    return json.loads((folder / read_manifest(folder).tokenizer / "tokenizer.json").read_text())["model"][
        "vocab"
    ]


def rows_by_each_route(folder, **options):
    mixture = Mixture(sources={"a": folder}, phases=[Phase(masked_lm_prob=0.3)])
    return [
        rows_of(*Loader(folder, batch_size=1, **options)),
        rows_of(Collator(folder, **options)(list(ShardDataset(folder, passes=1)))),
        rows_of(*MixtureLoader(mixture, batch_size=1, **options)),
    ]


@pytest.mark.parametrize("scheme", ["word", "span", "token"])
def test_drawn_masks_follow_the_datasets_scheme(built, scheme):
    continuing = {n for token, n in vocabulary_of(built[scheme]).items() if token.startswith("##")}
    for rows in rows_by_each_route(built[scheme]):
        inside_words = [
            (row["labels"][at - 1] >= 0, row["labels"][at] >= 0)
            for row in rows
            for at, token in enumerate(unmasked(row))
            if token in continuing and row["position_ids"][at] > 1
        ]
        assert (True, True) in inside_words
        assert any(before != chosen for before, chosen in inside_words) == (scheme == "token")


def digest(rows):
    return hashlib.sha256(json.dumps([[r["input_ids"], r["labels"]] for r in rows]).encode()).hexdigest()[:8]


PINNED = {
    "token": "7111ce60 6213cff0 88bd09f0 2dc4bbd0",
    "word": "2787f46e ede84ec2 bdb2b742 50d86712",
    "span": "995fffa8 9fe23d6f 6123d48c 9affe915",
    "bernoulli": "6f68b5c8 3c85b155 a2db3ae7 be5eb086",
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_drawn_masks_never_change(built, scheme):
    """A resumed run would silently get other masks than an unbroken one."""
    routes = rows_by_each_route(built[scheme], seed=3)
    routes.append(rows_of(*Loader(built[scheme], batch_size=1, mask_weights={"ba": 4, ".": 0})))
    assert " ".join(map(digest, routes)) == PINNED[scheme]


def test_mask_weights_make_a_token_likelier_or_keep_it_from_being_chosen(built, tmp_path):
    ids = vocabulary_of(folder := built["token"])
    (tmp_path / "weights.json").write_text('{"ba": 50, ".": 0}')

    def share(rows, word):
        return sum(r["labels"].count(ids[word]) for r in rows) / sum(
            unmasked(r).count(ids[word]) for r in rows
        )

    weighted = rows_by_each_route(folder, mask_weights={"ba": 50, ".": 0})
    assert rows_by_each_route(folder, mask_weights=tmp_path / "weights.json") == weighted
    for rows, plain in zip(weighted, rows_by_each_route(folder), strict=True):
        assert share(rows, "ba") > 0.9 > 0.5 > share(plain, "ba")
        assert share(rows, ".") == 0 < share(plain, ".")
        assert [row["labels"].count(-100) for row in rows] == [row["labels"].count(-100) for row in plain]


def test_given_weights_replace_stored_masks_and_the_datasets_own_weights(tmp_path):
    folder = build_toy(tmp_path, toy_documents(60), dupe_factor=1, mask_weights={".": 0})
    full_stop = vocabulary_of(folder)["."]
    for options, is_chosen in [({"masked_lm_prob": 0.3}, False), ({"mask_weights": {}}, True)]:
        for rows in rows_by_each_route(folder, **options):
            assert any(full_stop in row["labels"] for row in rows) == is_chosen


@pytest.mark.parametrize("make", [Loader, Collator])
def test_a_weighted_word_that_is_not_one_token_is_refused_at_once(built, make):
    with pytest.raises(UsageError, match="'babababa' is not one token"):
        make(built["token"], mask_weights={"babababa": 2})


def test_a_collator_that_has_drawn_masks_can_be_pickled(built):
    collator, rows = (
        Collator(built["word"], mask_weights={"ba": 2}),
        list(ShardDataset(built["word"], passes=1)),
    )
    expected = rows_of(collator(rows))
    assert b"numba" not in pickle.dumps(collator)
    assert rows_of(pickle.loads(pickle.dumps(collator))(rows)) == expected


def test_an_id_outside_the_vocabulary_never_reaches_the_kernels(mlm):
    row = ShardDataset(mlm.path, passes=1)[0]
    row.input_ids[1] = 500
    with pytest.raises(DataError, match="outside the vocabulary"):
        Collator(mlm.path, dynamic_masking=True)([row])


@pytest.mark.parametrize("options", [{"dynamic_masking": True}, {"masked_lm_prob": 0.5}], ids=str)
def test_validation_keeps_its_frozen_masks(mlm, options):
    loader = Loader(mlm.path, split="validation", **options)
    assert bag(rows_of(*loader)) == bag(mlm.epoch(0, "validation"))
