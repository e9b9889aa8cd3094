import shutil

import pytest
import torch

from maskmill.loader import predicted_positions
from support.plain import Loader
from support.synthetic import bag, rows_of, write_dataset


@pytest.mark.parametrize("name", ["mlm", "nsp", "packed_nsp"])
def test_each_epoch_holds_every_row_with_that_epochs_mask(name, request):
    dataset = request.getfixturevalue(name)
    loader = Loader(dataset.path, batch_size=1)
    for epoch in range(4):  # the fourth returns to the first mask
        assert (loader.epoch, len(loader)) == (epoch, len(dataset.epoch(epoch)))
        assert bag(rows_of(*loader)) == bag(dataset.epoch(epoch))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"vocab_size": 250_000},
        {"framed": False},
        {"extra_column": True},
        {"packing": "none"},
        {"max_seq_length": 8},
        {"objective": "sop"},
        {"objective": "nsp", "packing": "best-fit", "max_seq_length": 50},
    ],
    ids=str,
)
def test_a_batch_equals_its_rows_collated_one_by_one(tmp_path, options):
    dataset = write_dataset(tmp_path, [35, 7], **options)
    batches = list(Loader(tmp_path, batch_size=14))
    assert bag(rows_of(*batches)) == bag(dataset.epoch(0))
    assert all(t.dtype == torch.int64 and t.is_contiguous() for batch in batches for t in batch.values())


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_longest_rows_overflow_nothing(tmp_path, dynamic):
    dataset = write_dataset(tmp_path, [4], max_seq_length=32768, dupe_factor=1)
    (batch,) = Loader(tmp_path, batch_size=4, dynamic_masking=dynamic)
    predicted = batch["labels"] != -100
    unmasked = torch.where(predicted, batch["labels"], batch["input_ids"])
    found = [row[ids > 0].tolist() for row, ids in zip(unmasked, batch["sequence_ids"], strict=True)]
    assert sorted(found) == sorted(row["input_ids"] for row in dataset.rows["train"])
    assert predicted[:, -4000:][batch["sequence_ids"][:, -4000:] > 0].float().mean() == pytest.approx(
        0.16, abs=0.03
    )


def test_batches_are_the_users_to_keep_and_to_change(mlm):
    expected = [rows_of(batch) for batch in Loader(mlm.path, batch_size=8)]
    loader = Loader(mlm.path, batch_size=8)
    assert [rows_of(batch) for batch in list(loader)] == expected
    loader.set_epoch(0)
    for batch, rows in zip(loader, expected, strict=True):
        assert rows_of(batch) == rows
        for tensor in batch.values():
            tensor.fill_(7)


def test_a_moved_dataset_and_a_changed_working_directory_do_no_harm(mlm, tmp_path, monkeypatch):
    shutil.copytree(mlm.path, tmp_path / "a [copy]")
    monkeypatch.chdir(tmp_path)
    loader = Loader("a [copy]")
    monkeypatch.chdir("/")
    assert rows_of(*loader) == rows_of(*Loader(mlm.path))


def test_predicted_positions_index_the_labels_of_the_flat_batch(mlm):
    batch = next(iter(Loader(mlm.path, predicted_positions=True)))
    expected = [at for at, label in enumerate(batch["labels"].flatten().tolist()) if label != -100]
    assert batch["predicted_positions"].tolist() == predicted_positions(batch["labels"]).tolist() == expected
