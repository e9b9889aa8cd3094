"""Datasets as releases wrote them. Never rebuild these: a new format adds a folder beside them."""

import pytest

from maskmill.pipeline.cli import main
from support import ROOT
from support.decoded import rows_of

DATASETS = sorted((ROOT / "tests/released").glob("*/*"))
each_dataset = pytest.mark.parametrize(
    "dataset", DATASETS, ids=lambda path: f"{path.parent.name}/{path.name}"
)


@each_dataset
def test_it_verifies(dataset):
    assert main(["verify", str(dataset)]) == 0


@each_dataset
def test_the_loader_gives_all_its_rows(dataset):
    pytest.importorskip("torch")
    from maskmill.loader import Loader

    loaded = [
        batch["labels"].where(batch["labels"] >= 0, batch["input_ids"])[batch["sequence_ids"] > 0].tolist()
        for batch in Loader(dataset, batch_size=1)
    ]
    assert sorted(loaded) == sorted(row["input_ids"] for row in rows_of(dataset) if not row.get("dupe"))
