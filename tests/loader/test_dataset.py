import itertools
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from maskmill.loader import ShardDataset
from maskmill.schemas import UsageError
from support.notes import noted
from support.plain import Collator, Loader
from support.synthetic import bag, rows_of, write_dataset


@pytest.mark.parametrize("name", ["mlm", "nsp", "packed_nsp"])
def test_the_index_runs_through_each_pass_in_stored_order(name, request):
    stored = request.getfixturevalue(name)
    dataset, collator = ShardDataset(stored.path, passes=3), Collator(stored.path)
    expected = stored.epoch(0) + stored.epoch(1) + stored.epoch(2)
    assert len(dataset) == len(expected)
    assert rows_of(collator(list(dataset))) == expected
    assert rows_of(collator([dataset[-1], dataset[np.int64(2)]])) == [expected[-1], expected[2]]


def test_more_record_batches_than_stay_open_are_read_rightly(tmp_path):
    stored = write_dataset(tmp_path, [300], batch_rows=1)
    dataset = ShardDataset(tmp_path, passes=2)
    assert rows_of(Collator(tmp_path)(list(dataset))) == stored.epoch(0) + stored.epoch(1)
    assert len(pickle.dumps(dataset)) < 40_000  # open record batches stay behind


def test_passes_is_required_and_repeated_masks_are_pointed_out(mlm):
    with pytest.raises(TypeError, match="passes"):
        ShardDataset(mlm.path)
    with pytest.raises(UsageError, match="passes can't be 0"):
        ShardDataset(mlm.path, passes=0)
    with noted("repeats masks"):
        dataset = ShardDataset(mlm.path, passes=2, split="validation")
    assert rows_of(Collator(mlm.path)(list(dataset))) == mlm.epoch(0, "validation") * 2


def test_validation_needs_no_passes_and_keeps_its_masks_under_any_collator(mlm):
    rows = list(ShardDataset(mlm.path, split="validation"))
    assert rows_of(Collator(mlm.path, masked_lm_prob=0.5)(rows)) == mlm.epoch(0, "validation")


def test_the_collators_masks_follow_from_its_seed_and_the_index(mlm):
    items, options = list(ShardDataset(mlm.path, passes=2)), {"masked_lm_prob": 0.4}
    rows = rows_of(Collator(mlm.path, **options)(items))
    assert rows_of(Collator(mlm.path, **options)(items[9:4:-1])) == rows[9:4:-1]
    other_seed = rows_of(Collator(mlm.path, seed=1, **options)(items))
    assert sum(a == b for a, b in zip(rows, other_seed, strict=True)) < 40
    assert sum(a == b for a, b in zip(rows[:203], rows[203:], strict=True)) < 20
    for row, item in zip(rows, items, strict=True):
        assert sum(label >= 0 for label in row["labels"]) == sum(
            round(n * 0.4) for n in item.sequence_lengths
        )


def test_a_dataloader_gets_the_items_of_a_subclass(mlm):
    class Lengths(ShardDataset):
        def __getitem__(self, index):
            return len(super().__getitem__(index).input_ids)

    (lengths,) = DataLoader(Lengths(mlm.path, passes=1), 203)
    assert lengths.tolist() == [len(row["input_ids"]) for row in mlm.rows["train"]]


def test_rows_that_the_collator_cannot_hold_are_refused(mlm, nsp, packed_nsp):
    for rows, path in [(mlm, nsp), (nsp, mlm), (packed_nsp, nsp)]:
        with pytest.raises(UsageError, match="the same path"):
            Collator(path.path)(list(ShardDataset(rows.path, passes=1)))
    with pytest.raises(UsageError, match="the same path"):
        Collator(mlm.path)([{"input_ids": [1]}])


@pytest.mark.parametrize("family", ["roberta", "modernbert"])
@pytest.mark.parametrize("attention", ["sdpa", "flash"])
def test_the_collator_makes_the_loaders_batch(mlm, family, attention):
    from support.tiny_models import tiny_config

    options = {"model_config": tiny_config(family), "attention": attention, "predicted_positions": True}
    dataset, stored = ShardDataset(mlm.path, passes=1), mlm.epoch(0)
    items = [dataset[stored.index(row)] for row in rows_of(next(iter(Loader(mlm.path))))]
    collator = pickle.loads(pickle.dumps(Collator(mlm.path, **options)))
    torch.testing.assert_close(collator(items), next(iter(Loader(mlm.path, **options))), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded", "ignore:This DataLoader will create")
@pytest.mark.parametrize(("start", "workers"), [("fork", 2), ("spawn", 1)])
def test_dataloader_workers_yield_every_example_once(mlm, start, workers):
    dataset = ShardDataset(mlm.path, passes=2)
    dataset[0]  # a dataset that has been read must still travel
    collator = Collator(mlm.path, attention="flex")
    options = {"num_workers": workers, "multiprocessing_context": start, "timeout": 120}
    batches = list(DataLoader(dataset, 64, shuffle=True, collate_fn=collator, **options))
    assert all(batch.pop("attention_mask").shape == (len(batch["labels"]), 1, 24, 24) for batch in batches)
    assert bag(rows_of(*batches)) == bag(mlm.epoch(0) + mlm.epoch(1))


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.parametrize("workers", [0, 1])
def test_stateful_dataloader_resumes(mlm, workers):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def loader():
        options = {"shuffle": True, "generator": torch.Generator().manual_seed(0), "num_workers": workers}
        return stateful.StatefulDataLoader(
            ShardDataset(mlm.path, passes=2), 32, collate_fn=Collator(mlm.path), **options
        )

    first, second = loader(), loader()
    start = list(itertools.islice(first, 5))
    second.load_state_dict(first.state_dict())
    assert rows_of(*start, *second) == rows_of(*loader())


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_trainer_sees_every_example_once_with_its_attention_mask(mlm, tmp_path, family):
    pytest.importorskip("accelerate")
    from support.tiny_models import tiny_model, transformers

    model, seen = tiny_model(family), []
    model.register_forward_pre_hook(lambda _, __, batch: seen.append(batch), with_kwargs=True)
    transformers.Trainer(
        model=model,
        args=transformers.TrainingArguments(
            tmp_path, per_device_train_batch_size=50, num_train_epochs=1, save_strategy="no", use_cpu=True
        ),
        train_dataset=ShardDataset(mlm.path, passes=2),
        data_collator=Collator(mlm.path, model_config=model.config),
    ).train()
    rows = [row for batch in seen for row in batch["labels"].tolist()]
    assert sorted(rows) == sorted(row["labels"] for row in mlm.epoch(0) + mlm.epoch(1))
    assert all({"attention_mask", "position_ids"} <= set(batch) for batch in seen)
