"""Datasets as releases wrote them. Never rebuild these: a new format adds a folder beside them."""

import itertools
import json

import numpy as np
import pytest

from maskmill.pipeline.cli import main
from maskmill.schemas import Mixture, Phase
from support import ROOT
from support.decoded import rows_of
from support.plain import Loader, MixtureLoader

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

    loaded = [
        batch["labels"].where(batch["labels"] >= 0, batch["input_ids"])[batch["sequence_ids"] > 0].tolist()
        for batch in Loader(dataset, batch_size=1)
    ]
    assert sorted(loaded) == sorted(row["input_ids"] for row in rows_of(dataset) if not row.get("dupe"))


def resume(loader, path):
    """Drawn masks changed once, after these states of format 2 were saved. So those keep their rows unmasked."""
    kept = json.loads(path.read_text())
    loader.load_state_dict(kept.pop("state"))
    ((name, expected),) = kept.items()
    batches = list(itertools.islice((batch for _ in range(9) for batch in loader), len(expected)))
    found = {
        "next_input_ids": [batch["input_ids"].tolist() for batch in batches],
        "next_unmasked_ids": [
            np.where(b["labels"] < 0, b["input_ids"], b["labels"]).tolist() for b in batches
        ],
    }
    return found[name], expected


@pytest.mark.parametrize("version", [2, 3])
def test_a_state_of_a_dataset_without_masks_resumes_with_the_same_batches(version):
    dataset = ROOT / f"tests/released/format-{version}/mlm"
    found, expected = resume(Loader(dataset, batch_size=2, framework="numpy"), dataset / "loader-state.json")
    assert found == expected


def test_a_state_of_a_mixture_resumes_with_the_same_batches():
    folder = ROOT / "tests/released"
    mixture = Mixture(
        sources={"old": folder / "format-1/mlm", "new": folder / "format-2/mlm"},
        phases=[Phase(tokens=600, weights={"old": 2, "new": 1}), Phase(tokens=600, masked_lm_prob=0.3)],
    )
    found, expected = resume(
        MixtureLoader(mixture, batch_size=2, framework="numpy"), folder / "mixture-state.json"
    )
    assert found == expected
