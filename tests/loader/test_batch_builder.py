import collections

import pytest
import torch

from maskmill.loader import Collator, Loader, ShardDataset
from support.synthetic import FIRST_TEXT, MASK, bag, rows_of, write_dataset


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


def test_word_masks_that_were_never_stored_are_pointed_out(tmp_path):
    write_dataset(tmp_path, dupe_factor=0, masking="word")
    with pytest.warns(UserWarning, match="gets token masks"):
        Loader(tmp_path)


@pytest.mark.parametrize("options", [{"dynamic_masking": True}, {"masked_lm_prob": 0.5}], ids=str)
def test_validation_keeps_its_frozen_masks(mlm, options):
    loader = Loader(mlm.path, split="validation", **options)
    assert bag(rows_of(*loader)) == bag(mlm.epoch(0, "validation"))
