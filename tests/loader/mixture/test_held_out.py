import json

import pytest
from torch.utils.data import DataLoader

from maskmill.loader import MixtureDataset, ShardDataset
from maskmill.loader.reading.split import StoredSplit
from maskmill.pipeline import build
from maskmill.pipeline.cli import main
from maskmill.schemas import Config, Mixture, Phase, UsageError
from support import ROOT
from support.building import build_toy
from support.decoded import rows_of as stored_rows
from support.plain import Collator, MixtureLoader
from support.synthetic import bag, rows_of, write_dataset
from support.toy import toy_documents, write_tokenizer

TEXTS = toy_documents(3000, sentences=(1, 1))


def ids_in(folder, split):
    return {document for row in stored_rows(folder, split) for document in row["document_ids"]}


def trained_on(mixture, **options):
    return {
        i
        for batch in MixtureLoader(mixture, ids=True, **options)
        for i in batch["document_ids"].flatten().tolist()
    } - {-1}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A small source whose validation documents are all in a large one, and a third with a fraction."""
    folder = tmp_path_factory.mktemp("sources")
    config = Config(tokenizer=write_tokenizer(folder), max_seq_length=64, dupe_factor=0)
    build(iter(toy_documents(30, seed=1)), folder / "small", config, validation=iter(TEXTS[:50]), workers=1)
    return {
        "small": folder / "small",
        "large": build_toy(folder, TEXTS, dupe_factor=0, shard_tokens=20_000),
        "split": build_toy(folder, TEXTS[1000:1500], dupe_factor=0, validation_fraction=0.2),
    }


def test_no_source_trains_on_anothers_validation_documents_and_mix_counts_them(sources, tmp_path, capsys):
    held_out = ids_in(sources["small"], "validation") | ids_in(sources["split"], "validation")
    stored = {name: ids_in(folder, "train") for name, folder in sources.items()}
    assert trained_on(Mixture(sources=sources), batch_size=1) == set.union(*stored.values()) - held_out
    only_large = Mixture(sources=sources, phases=[Phase(sources=["large"])])
    assert trained_on(only_large, batch_size=1) == stored["large"] - held_out

    recipe = tmp_path / "recipe.toml"
    recipe.write_text("[sources]\n" + "".join(f'{name} = "{folder}"\n' for name, folder in sources.items()))
    assert main(["mix", str(recipe), "--json"]) == 0
    counts = {s["name"]: s["in_validation"] for s in json.loads(capsys.readouterr().out)["sources"]}
    assert counts == {"small": 0, "large": len(held_out), "split": 0}
    assert main(["mix", str(recipe)]) == 0
    assert f"{len(held_out)} documents of 'large'" in capsys.readouterr().out


def test_the_order_stays_on_any_ranks_and_in_a_dataloader(sources, monkeypatch):
    mixture, user = Mixture(sources=sources), sorted(ids_in(sources["large"], "train"))[:40]
    found = rows_of(*MixtureLoader(mixture, batch_size=40, exclude=user))
    ranks = [
        MixtureLoader(mixture, batch_size=20, exclude=user, rank=rank, world_size=2) for rank in range(2)
    ]
    assert bag(rows_of(*ranks[0], *ranks[1])) == bag(found)
    collator = Collator(mixture, exclude=user)
    assert rows_of(*DataLoader(MixtureDataset(mixture, batch_size=40), 40, collate_fn=collator)) == found
    validation = list(ShardDataset(sources["small"], split="validation"))
    assert rows_of(collator(validation)) == rows_of(Collator(sources["small"])(validation))

    monkeypatch.setattr("maskmill.loader.mixture_loader.held_out_ids", lambda *_: None)
    by_hand = [*user, *ids_in(sources["small"], "validation"), *ids_in(sources["split"], "validation")]
    assert rows_of(*MixtureLoader(mixture, batch_size=40, exclude=by_hand)) == found


def test_a_released_dataset_is_kept_out_of_a_later_builds_training(tmp_path):
    old, later = (ROOT / f"tests/released/format-{version}/mlm" for version in (1, 2))
    held_out = ids_in(old, "validation") | ids_in(later, "validation")
    found = trained_on(Mixture(sources={"old": old, "later": later}), batch_size=1)
    assert found == (ids_in(old, "train") | ids_in(later, "train")) - held_out


def test_sources_with_one_fraction_read_nothing_at_the_start(tmp_path, monkeypatch):
    sources = {
        str(n): write_dataset(tmp_path / str(n), [9], [3], validation_fraction=0.1).path for n in range(2)
    }
    monkeypatch.delattr(StoredSplit, "read")
    assert len(MixtureLoader(Mixture(sources=sources), batch_size=9)) == 2


def test_pairs_are_refused_only_if_they_hold_such_a_document(tmp_path):
    def pairs(seed, fraction):
        return build_toy(
            tmp_path,
            toy_documents(60, seed=seed, sentences=(6, 9), words=(2, 4)),
            objective="sop",
            validation_fraction=fraction,
            dupe_factor=1,
        )

    split = pairs(0, 0.3)
    assert len(MixtureLoader(Mixture(sources={"a": split, "b": pairs(1, 0)}), batch_size=2))
    with pytest.raises(
        UsageError, match=f"'b' trains on {len(ids_in(split, 'validation'))} validation documents"
    ):
        MixtureLoader(Mixture(sources={"a": split, "b": pairs(0, 0)}), batch_size=2)
