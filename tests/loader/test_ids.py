"""Document ids in batches, excluding documents, and finding a step's rows."""

import itertools

import numpy as np
import pytest
import torch

from maskmill.loader import ShardDataset
from maskmill.loader.step_rows import step_rows
from maskmill.schemas import UsageError
from support.notes import noted
from support.plain import Collator, Loader
from support.synthetic import PAD, rows_of

pytestmark = pytest.mark.filterwarnings("ignore:exclude= removes the pairs")
each_kind = pytest.mark.parametrize("name", ["mlm", "nsp", "packed_nsp"])


def ids_of(row):
    return [document for document in row["document_ids"] if document >= 0]


@each_kind
def test_each_row_comes_with_its_documents_ids(name, request):
    dataset = request.getfixturevalue(name)
    stored = {tuple(row["document_ids"]): row["sequence_lengths"] for row in dataset.rows["train"]}
    batches = list(Loader(dataset.path, batch_size=3, ids=True))
    assert len(batches) == len(dataset.epoch(0)) // 3
    for batch in batches:
        assert batch["document_ids"].shape == (3, batch["sequence_ids"].max())
        for row in rows_of(batch):
            assert stored[tuple(ids_of(row))] == np.bincount(row["sequence_ids"])[1:].tolist()


@pytest.mark.parametrize("rate", [None, 0.3])
def test_an_excluded_document_becomes_padding_and_all_else_stays(mlm, rate):
    dataset = mlm
    excluded = set([document for row in dataset.rows["train"] for document in row["document_ids"]][::3])
    options = {"batch_size": 9, "ids": True, "masked_lm_prob": rate}
    whole, loader = Loader(dataset.path, **options), Loader(dataset.path, exclude=excluded, **options)
    blanked = 0
    for expected, row in zip(rows_of(*whole), rows_of(*loader), strict=True):
        documents = expected.pop("document_ids")
        is_gone = [run > 0 and documents[run - 1] in excluded for run in expected["sequence_ids"]]
        blanked += sum(is_gone)
        assert ids_of(row) == [document for document in documents if document not in {-1, *excluded}]
        for key, values in expected.items():
            blank = {"input_ids": PAD, "labels": -100}.get(key, 0)
            assert row[key] == [blank if gone else value for gone, value in zip(is_gone, values, strict=True)]
    assert blanked > 100
    assert loader.state_dict() == whole.state_dict()


def test_exclude_takes_a_file_an_array_or_a_batchs_own_ids_and_the_collator_takes_it_too(mlm, tmp_path):
    padded = next(iter(Loader(mlm.path, batch_size=9, ids=True)))["document_ids"]
    ids = padded[padded >= 0].tolist()
    (tmp_path / "ids.txt").write_text("".join(f"{document}\n" for document in ids))
    million = np.concatenate([np.arange(10**6), ids])
    expected = rows_of(*Loader(mlm.path, batch_size=203, exclude=ids))
    assert sum(not any(row["sequence_ids"]) for row in expected) == 9
    for exclude in (padded, tmp_path / "ids.txt", million, iter(ids)):
        assert rows_of(*Loader(mlm.path, batch_size=203, exclude=exclude)) == expected
    collated = rows_of(Collator(mlm.path, exclude=ids)(list(ShardDataset(mlm.path, passes=1))))
    assert sorted(map(str, collated)) == sorted(map(str, expected))
    assert rows_of(*Loader(mlm.path, exclude=[])) == rows_of(*Loader(mlm.path))


def test_one_rank_skips_and_counts_a_batch_left_without_labels(mlm):
    whole = rows_of(*Loader(mlm.path, batch_size=1, ids=True))
    gone = [0, 1, 50, 202]
    loader = Loader(mlm.path, batch_size=1, ids=True, exclude=[i for at in gone for i in ids_of(whole[at])])
    with noted("it is skipped"):
        assert rows_of(*loader) == [row for at, row in enumerate(whole) if at not in gone]
    assert (loader.unlabelled_batches, loader.epoch) == (4, 1)


def test_one_of_several_ranks_keeps_its_steps_with_its_next_batch_also_after_a_resume(mlm):
    options = {"batch_size": 1, "ids": True, "rank": 1, "world_size": 2}
    whole = rows_of(*Loader(mlm.path, **options))
    stand_ins = {0: 2, 1: 2, 50: 51, 100: 99}
    options["exclude"] = [i for at in stand_ins for i in ids_of(whole[at])]
    loader, resumed = Loader(mlm.path, **options), Loader(mlm.path, **options)
    start = list(itertools.islice(loader, 50))
    resumed.load_state_dict(loader.state_dict())
    assert rows_of(*start, *resumed) == [whole[stand_ins.get(at, at)] for at in range(101)]


def test_what_would_leave_no_label_at_all_is_refused(mlm):
    everything = [document for row in mlm.rows["train"] for document in row["document_ids"]]
    with pytest.raises(UsageError, match="exclude fewer"):
        list(Loader(mlm.path, exclude=everything))
    with pytest.raises(UsageError, match="would be NaN"):
        Collator(mlm.path, exclude=everything)([ShardDataset(mlm.path, passes=1)[0]])


def test_excluding_from_pairs_is_refused_as_b_would_stay(nsp):
    with pytest.raises(UsageError, match=r"random B.*--exclude"):
        Loader(nsp.path, exclude=[1])


@pytest.mark.parametrize("name", ["mlm", "nsp"])
def test_any_steps_rows_are_found_from_its_number_or_from_a_state(name, request):
    path = request.getfixturevalue(name).path
    loader, steps, states = Loader(path, batch_size=29, seed=5, ids=True), [], []
    for batch in itertools.islice((batch for _ in range(99) for batch in loader), 20):
        steps.append([ids_of(row) for row in rows_of(batch)])
        states.append(loader.state_dict())

    def found(**where):
        return [row.columns["document_ids"] for row in step_rows(path, batch_size=29, **where)]

    assert [found(step=step, seed=5) for step in range(20)] == steps
    assert [found(state=state) for state in states[:-1]] == steps[1:]
    assert found(state=states[3], step=12) == steps[16]
    assert len(found(step=10**15)) == 29
    with pytest.raises(UsageError, match="fewer than 500 rows"):
        step_rows(path, batch_size=500)


@pytest.mark.parametrize("family", [None, "roberta", "modernbert"])
@pytest.mark.parametrize("attention", ["sdpa", "flash"])
def test_numpy_batches_equal_torchs(mlm, family, attention):
    def as_tensors(value):
        if isinstance(value, dict):
            return {key: as_tensors(inner) for key, inner in value.items()}
        return value if isinstance(value, int) else torch.from_numpy(value)

    from support.tiny_models import tiny_config

    options = {"attention": attention, "predicted_positions": True, "ids": True, "masked_lm_prob": 0.2}
    options["model_config"] = family and tiny_config(family)
    arrays = list(map(as_tensors, Loader(mlm.path, framework="numpy", **options)))
    torch.testing.assert_close(arrays, list(Loader(mlm.path, **options)), rtol=0, atol=0)
