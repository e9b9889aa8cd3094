import inspect
import pickle

import pytest
from torch.utils.data import DataLoader

from maskmill.loader import Collator, Loader, MixtureDataset, MixtureLoader, ShardDataset
from maskmill.schemas import Mixture, UsageError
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


def test_packed_rows_need_a_model_or_an_attention_and_others_do_not(mlm, nsp):
    mixture = Mixture(sources={"only": mlm.path})
    for make in (Loader, Collator, lambda _: MixtureLoader(mixture, batch_size=1)):
        with pytest.raises(UsageError, match=r"model_config=.*attention='own'"):
            make(mlm.path)
    assert next(iter(Loader(nsp.path))).keys() >= next(iter(Loader(mlm.path, framework="numpy"))).keys()


@pytest.mark.parametrize("attention", ["own", "sdpa"])
def test_an_update_is_a_step_in_several_batches(mlm, attention):
    whole, cut = (Loader(mlm.path, batch_size=10, attention=attention) for _ in range(2))
    for batch, update in zip(whole, cut.updates(3), strict=True):
        assert [len(part["labels"]) for part in update] == [3, 3, 4]
        assert rows_of(*update) == rows_of(batch)
        assert update.targets == (batch["labels"] != -100).sum()
        assert update.tokens == (batch["sequence_ids"] > 0).sum()
        assert cut.state_dict() == whole.state_dict()
    with pytest.raises(UsageError, match="10 rows can't be cut into 11"):
        next(cut.updates(11))


def test_the_collator_follows_the_loaders_options(mlm, tmp_path):
    other = write_dataset(tmp_path / "other", [30], [3], seed=1)
    mixture = Mixture(sources={"a": mlm.path, "b": other.path, "a again": mlm.path})
    options = {"ids": True, "dynamic_masking": True, "cache_dir": tmp_path, "attention": "own"}
    excluded = other.rows["train"][0]["document_ids"]
    collator = pickle.loads(pickle.dumps(Collator(mixture, exclude=iter(excluded), **options)))
    batches = DataLoader(MixtureDataset(mixture, batch_size=50), 50, collate_fn=collator)
    assert rows_of(*batches) == rows_of(*MixtureLoader(mixture, batch_size=50, exclude=excluded, **options))
    validation = list(ShardDataset(other.path, split="validation"))
    assert collator(validation)["source_ids"].tolist() == [1, 1, 1]
    assert "source_ids" not in Collator(other.path, **options)(validation)
