import inspect
import pickle

import pytest
from torch.utils.data import DataLoader

from maskmill.loader import Collator, Loader, MixtureDataset, MixtureLoader, ShardDataset
from maskmill.schemas import Mixture
from support.synthetic import rows_of, write_dataset

SHARED = "seed model_config attention dtype predicted_positions dynamic_masking masked_lm_prob exclude ids cache_dir"


@pytest.mark.parametrize(
    ("public", "data"), [(Loader, "path"), (MixtureLoader, "mixture"), (Collator, "path")]
)
def test_each_signature_names_every_option_as_a_keyword(public, data):
    first, *options = inspect.signature(public).parameters.values()
    assert (first.name, first.kind) == (data, first.POSITIONAL_OR_KEYWORD)
    assert {option.kind for option in options} == {first.KEYWORD_ONLY}
    assert {option.name for option in options} >= set(SHARED.split())


def test_the_collator_follows_the_loaders_options(mlm, tmp_path):
    other = write_dataset(tmp_path / "other", [30], [3], seed=1)
    mixture = Mixture(sources={"a": mlm.path, "b": other.path, "a again": mlm.path})
    options = {"ids": True, "dynamic_masking": True, "cache_dir": tmp_path}
    excluded = other.rows["train"][0]["document_ids"]
    collator = pickle.loads(pickle.dumps(Collator(mixture, exclude=iter(excluded), **options)))
    batches = DataLoader(MixtureDataset(mixture, batch_size=50), 50, collate_fn=collator)
    assert rows_of(*batches) == rows_of(*MixtureLoader(mixture, batch_size=50, exclude=excluded, **options))
    validation = list(ShardDataset(other.path, split="validation"))
    assert collator(validation)["source_ids"].tolist() == [1, 1, 1]
    assert "source_ids" not in Collator(other.path, **options)(validation)
