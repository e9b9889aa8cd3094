import collections
import dataclasses
import hashlib
import itertools
import json
import types

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from maskmill.loader import MixtureDataset, ShardDataset
from maskmill.loader.order.schedule import Holding
from maskmill.loader.step_rows import step_rows
from maskmill.schemas import DataError, Mixture, Phase, UsageError
from support import ROOT
from support.plain import Collator, Loader, MixtureLoader
from support.synthetic import bag, batch_row, rows_of, write_dataset


@pytest.fixture(scope="module")
def data(tmp_path_factory, mlm):
    folder = tmp_path_factory.mktemp("sources")
    return {
        "web": mlm,
        "books": write_dataset(folder / "books", [37], [4], seed=1, packing="none", batch_rows=5),
        "long": write_dataset(folder / "long", [50, 9], seed=2, max_seq_length=48),
    }


@pytest.fixture(scope="module")
def mixture(data):
    return Mixture(
        sources={name: dataset.path for name, dataset in data.items()},
        phases=[
            Phase(tokens=2500, weights={"web": 30, "books": 1}, masked_lm_prob=0.3),
            Phase(tokens=3000, weights={"web": 1, "books": 3}),
            Phase(tokens=6000, size_exponent=0.5),
        ],
    )


def changed(mixture, number, **changes):
    phases = list(mixture.phases)
    phases[number] = dataclasses.replace(phases[number], **changes)
    return dataclasses.replace(mixture, phases=phases)


def steps_of(mixture, state=None, world_size=1, **options):
    """Each step's phase, rows over all ranks, and the state after it."""
    ranks = [MixtureLoader(mixture, rank=r, world_size=world_size, **options) for r in range(world_size)]
    for rank in ranks if state else ():
        rank.load_state_dict(json.loads(json.dumps(state)))
    steps = []
    for batches in zip(*ranks, strict=True):
        assert all(rank.state_dict() == ranks[0].state_dict() for rank in ranks)
        steps.append(
            types.SimpleNamespace(phase=ranks[0].phase, rows=rows_of(*batches), state=ranks[0].state_dict())
        )
    return steps


def contents(steps):
    return [(step.phase, bag(step.rows)) for step in steps]


def tokens_of(dataset):
    return sum(len(row["input_ids"]) for row in dataset.rows["train"])


def test_without_phases_datasets_read_as_one(data):
    sources = {name: data[name].path for name in ("web", "books")}
    for seed in range(3):
        rows = rows_of(*MixtureLoader(Mixture(sources=sources), batch_size=8, seed=seed))
        assert bag(rows) == bag(data["web"].epoch(0) + data["books"].epoch(0))


@pytest.mark.parametrize(
    "holding", [Holding(), Holding(False), Holding(False, 1), Holding(False, 3)], ids=str
)
def test_a_source_goes_on_across_phases_with_a_new_order_and_mask_in_each_pass(
    data, mixture, holding, monkeypatch
):
    monkeypatch.setattr("maskmill.loader.mixture.phases.PhaseOrder.holding", lambda *_: holding)
    shares = [(300, 1), (1, 1), (1, 300), (40, 1), (1, 60), (5, 1), (1, 1), (9, 1)]  # and so the lanes
    phases = [Phase(tokens=300 * n, weights={"web": a, "books": b}) for n, (a, b) in enumerate(shares * 2, 1)]
    rows = rows_of(*MixtureLoader(dataclasses.replace(mixture, phases=phases), batch_size=1, ids=True))
    for number, dataset in enumerate([data["web"], data["books"]]):
        own, size = [row for row in rows if row["source_ids"] == number], len(dataset.rows["train"])
        passes = [own[start : start + size] for start in range(0, len(own) - size + 1, size)]
        assert len({str([row["document_ids"] for row in taken]) for taken in passes}) == len(passes) > 3
        for epoch, taken in enumerate(passes):
            plain = [
                {key: row[key] for key in row if key not in ("document_ids", "source_ids")} for row in taken
            ]
            assert bag(plain) == bag(dataset.epoch(epoch))


def test_pairs_go_through_their_dupes(nsp):
    mixture = Mixture(sources={"pairs": nsp.path}, phases=[Phase(tokens=1000), Phase(tokens=7000)])
    rows = iter(rows_of(*MixtureLoader(mixture, batch_size=1)))
    for epoch in range(4):
        assert bag(itertools.islice(rows, len(nsp.epoch(epoch)))) == bag(nsp.epoch(epoch))


def test_weights_and_budgets_count_tokens_not_rows(data, mixture):
    phases = [Phase(tokens=90_000, weights={"books": 1, "long": 2}), Phase(tokens=60_000, size_exponent=0.5)]
    loader, tokens = MixtureLoader(dataclasses.replace(mixture, phases=phases), batch_size=10, ids=True), {}
    for batch in loader:
        counts = np.bincount(batch["source_ids"], (batch["sequence_ids"] > 0).sum(1), minlength=3)
        tokens[loader.phase] = tokens.get(loader.phase, 0) + counts
    roots = np.array([tokens_of(dataset) for dataset in data.values()]) ** 0.5
    assert tokens[0] == pytest.approx([0, 30_000, 60_000], rel=0.01)
    assert tokens[1] == pytest.approx(60_000 * roots / roots.sum(), rel=0.01)
    assert loader.tokens == pytest.approx(150_000, abs=300)


def test_each_phase_has_its_own_length_and_mask_rate(data, mixture):
    steps = steps_of(mixture, batch_tokens=100)
    shapes = {(step.phase, len(step.rows), len(step.rows[0]["labels"])) for step in steps}
    assert shapes == {(0, 4, 24), (1, 4, 24), (2, 2, 48)}
    assert len(MixtureLoader(mixture, batch_tokens=100)) == len(steps)
    wide = data["long"].manifest.config
    stored = [batch_row(row, m, wide) for d in data.values() for row in d.rows["train"] for m in range(3)]
    for step in steps:
        for row in step.rows:
            if step.phase == 0:
                budget = sum(round(n * 0.3) for n in np.bincount(row["sequence_ids"])[1:])
                assert sum(label >= 0 for label in row["labels"]) == budget
            elif step.phase == 2:
                assert row in stored


def test_sources_with_and_without_stored_masks_mix(data, tmp_path):
    bare = write_dataset(tmp_path, [37], dupe_factor=0, masked_lm_prob=0.5, packing="none", seed=5)
    (batch,) = MixtureLoader(Mixture(sources={"a": data["books"].path, "b": bare.path}), batch_size=74)
    drawn = [row for row in rows_of(batch) if row not in data["books"].epoch(0)]
    assert len(drawn) == 37
    assert all(sum(label >= 0 for label in r["labels"]) == round(sum(r["sequence_ids"]) / 2) for r in drawn)


@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 7), (2, 8), (3, 5), (11, 1)])
def test_each_step_takes_the_next_stretch_of_one_order(mixture, world_size, batch_size):
    expected, size = [], world_size * batch_size
    for phase, steps in itertools.groupby(steps_of(mixture, batch_size=1), lambda step: step.phase):
        rows = [step.rows[0] for step in steps]
        expected += [(phase, bag(rows[at : at + size])) for at in range(0, len(rows) - size + 1, size)]
    assert contents(steps_of(mixture, world_size=world_size, batch_size=batch_size)) == expected


def test_every_rank_sees_the_mixture(mixture):
    even = dataclasses.replace(mixture, phases=[Phase(tokens=60_000, size_exponent=0)])
    counts = []
    for rank in range(8):
        loader = MixtureLoader(even, batch_size=8, rank=rank, world_size=8, ids=True)
        counts.append(np.bincount(np.concatenate([batch["source_ids"] for batch in loader])))
    assert np.abs(counts / np.mean(counts, axis=0) - 1).max() < 0.15


def test_the_mixture_order_never_changes(mixture):
    """A stored state would silently name other examples."""
    ids = [
        row["document_ids"][0]
        for step in steps_of(mixture, batch_size=1, ids=True, seed=3)
        for row in step.rows
    ]
    assert hashlib.sha256(json.dumps(ids).encode()).hexdigest()[:16] == "b35f7df884700086"


def test_a_ramp_follows_the_tokens_and_resumes(mixture):
    def ramp(tokens):
        return 1 + tokens // 2000

    loader, tokens = MixtureLoader(mixture, batch_size=ramp, rank=0, world_size=2), 0
    for batch in loader:
        assert len(batch["labels"]) in (ramp(tokens), ramp(tokens + 200))  # a phase's last rows are dropped
        tokens = loader.tokens
    steps = steps_of(mixture, batch_size=ramp, world_size=2)
    assert (len(steps[0].rows), len(steps[-1].rows), len(steps)) == (2, 12, len(loader))
    resumed = steps_of(mixture, steps[40].state, batch_size=lambda tokens: 2 * ramp(tokens))
    assert contents(resumed) == contents(steps[41:])


def test_any_state_resumes_on_another_world_size(mixture):
    steps = steps_of(mixture, world_size=3, batch_size=12, seed=8)
    assert {step.phase for step in steps} == {0, 1, 2}
    for done, step in enumerate(steps, 1):
        assert len(json.dumps(step.state)) < 500
        assert contents(steps_of(mixture, step.state, batch_size=36)) == contents(steps[done:])


def test_a_loop_after_a_break_goes_on(mixture):
    loader = MixtureLoader(mixture, batch_size=50)
    rows = [rows_of(next(iter(loader))) for _ in range(len(loader))]
    assert rows == [step.rows for step in steps_of(mixture, batch_size=50)]
    assert list(loader) == []


def test_a_state_loads_into_a_mixture_with_another_future(data, mixture):
    old = Mixture(sources={name: data[name].path for name in ("web", "books")}, phases=mixture.phases[:2])
    steps = steps_of(old, batch_size=10)
    middle = next(step for step in steps if step.phase == 1)
    new = Mixture(
        sources={"this week": data["long"].path, **old.sources},
        phases=[
            Phase(tokens=2500, weights={"books": 0.1, "web": 3.0}, masked_lm_prob=0.1),
            dataclasses.replace(old.phases[1], tokens=9000),
            Phase(tokens=5000, weights={"this week": 1, "books": 200}),
        ],
    )
    rest, resumed = steps[steps.index(middle) + 1 :], steps_of(new, middle.state, batch_size=10)
    assert contents(resumed[: len(rest)]) == contents(rest)
    assert contents(resumed) == contents(steps_of(new, batch_size=10)[steps.index(middle) + 1 :])


def test_the_current_phase_can_end_at_any_step(mixture):
    earlier = [Phase(tokens=tokens) for tokens in (1000, 500, 710)]  # none is a whole number of rows
    mixture = dataclasses.replace(mixture, phases=[*earlier, Phase(tokens=900), Phase(tokens=500)])
    loader, tried = MixtureLoader(mixture, batch_size=3), set()
    for _ in loader:
        if loader.phase < 4:
            own = loader.tokens - sum(phase.tokens for phase in mixture.phases[: loader.phase])
            resumed = MixtureLoader(changed(mixture, loader.phase, tokens=own), batch_size=1)
            resumed.load_state_dict(loader.state_dict())
            next(iter(resumed))
            assert resumed.phase == loader.phase + 1
            tried.add(loader.phase)
    assert tried == {0, 1, 2, 3}


def test_a_state_with_another_past_is_refused_with_the_difference(data, mixture):
    state = steps_of(mixture, batch_size=20)[-2].state
    others = {
        r"weights of phase 1 differ \('books' had a share of 0.75, now 0.5\)": changed(
            mixture, 1, weights={"web": 1, "books": 1}
        ),
        "phase 0 has ended with 2,... tokens, and now has 3,": changed(mixture, 0, tokens=3500),
        "phase 2 has already given": changed(mixture, 2, tokens=1000),
        "phase 0 lacks the source 'books'": changed(mixture, 0, weights={"web": 1}),
        "phase 2 has the new source 'new'": dataclasses.replace(
            mixture, sources={**mixture.sources, "new": data["web"].path}
        ),
        "the source 'books' is another dataset": dataclasses.replace(
            mixture, sources={**mixture.sources, "books": data["web"].path}
        ),
        "ends with phase 1": dataclasses.replace(mixture, phases=mixture.phases[:2]),
    }
    for complaint, other in others.items():
        with pytest.raises(DataError, match=complaint):
            MixtureLoader(other, batch_size=1).load_state_dict(state)
    loader, single = MixtureLoader(mixture, batch_size=1), Loader(data["web"].path)
    for wrong in (None, {}, state | {"consumed": -1}, state | {"shares": []}, state | {"rows": None}):
        with pytest.raises(DataError, match="damaged"):
            loader.load_state_dict(wrong)
    with pytest.raises(DataError, match="give it to a Loader"):
        loader.load_state_dict(single.state_dict())
    with pytest.raises(DataError, match="give it to a MixtureLoader"):
        single.load_state_dict(state)


def test_the_state_of_many_sources_is_small_and_still_checked(data):
    many = Mixture(sources={f"language {number}": data["books"].path for number in range(200)})
    loader = MixtureLoader(many, batch_size=200, ids=True)
    assert max(collections.Counter(next(iter(loader))["source_ids"].tolist()).values()) <= 3
    state = loader.state_dict()
    assert len(json.dumps(state)) < 250
    loader.load_state_dict(state)
    weights = dict.fromkeys(many.sources, 1) | {"language 7": 2}
    with pytest.raises(DataError, match="weights of phase 0 differ"):
        MixtureLoader(changed(many, 0, weights=weights), batch_size=1).load_state_dict(state)


def test_max_repeats_allows_exactly_so_many_passes(data, mixture):
    def loader(extra):
        phase = Phase(
            tokens=3 * 4 * tokens_of(data["books"]) + extra, weights={"web": 2, "books": 1}, max_repeats=4
        )
        return MixtureLoader(dataclasses.replace(mixture, phases=[phase]), batch_size=1)

    loader(0)
    with pytest.raises(
        UsageError, match=r"phase 0 needs .* of 'books'.*4\.\d\d passes, and max_repeats is 4"
    ):
        loader(100)


def test_sources_that_cannot_share_a_batch_are_refused(mlm, nsp, packed_nsp, tmp_path):
    larger = write_dataset(tmp_path, [5], vocab_size=600)
    for a, b, trait in [(mlm, nsp, "objective"), (nsp, packed_nsp, "packing"), (mlm, larger, "vocabulary")]:
        with pytest.raises(UsageError, match=f"'a' and 'b' differ in their {trait}"):
            MixtureLoader(Mixture(sources={"a": a.path, "b": b.path}), batch_size=1)
    with pytest.raises(DataError, match=r"source 'b': .* does not exist"):
        MixtureLoader(Mixture(sources={"a": mlm.path, "b": tmp_path / "nothing"}), batch_size=1)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "exactly one of"),
        ({"batch_size": 1, "batch_tokens": 99}, "exactly one of"),
        ({"batch_tokens": 30}, "batch_tokens can't be 30; give a whole number of 48 or more"),
        ({"batch_size": lambda _: 0}, "batch_size can't be 0"),
        ({"batch_size": 5000}, "fewer than one step's 5000"),
        ({"batch_size": 1, "split": "validation"}, "validate each source with Loader"),
    ],
)
def test_a_wrong_call_is_refused(mixture, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        MixtureLoader(mixture, **options)


@pytest.mark.parametrize("make", [MixtureLoader, MixtureDataset])
def test_a_phase_too_short_for_one_step_is_refused(mixture, make):
    with pytest.raises(UsageError, match=r"phase 1 has . rows.*lower batch_size"):
        make(changed(mixture, 1, tokens=50), batch_size=50)


def test_a_released_dataset_is_a_source():
    path = ROOT / "tests/released/format-1/mlm"
    rows = rows_of(*MixtureLoader(Mixture(sources={"a": path, "b": path}), batch_size=1))
    assert bag(rows) == bag(2 * rows_of(*Loader(path, batch_size=1)))


def test_remote_and_local_sources_mix_within_one_cache(data, mixture, s3_bucket, tmp_path):
    remote = {
        "books": write_dataset(f"{s3_bucket}/b", [37], [4], seed=1, packing="none", batch_rows=5).path,
        "long": write_dataset(f"{s3_bucket}/l", [50, 9], seed=2, max_seq_length=48).path,
    }
    mixed = dataclasses.replace(mixture, sources={**mixture.sources, **remote})
    assert steps_of(mixed, batch_size=30, cache_dir=tmp_path, cache_bytes=9000) == steps_of(
        mixture, batch_size=30
    )
    assert 0 < sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()) <= 9000


def test_any_steps_rows_are_found_from_its_number_or_from_a_state(mixture):
    steps, names = steps_of(mixture, batch_size=33, seed=2, ids=True), list(mixture.sources)

    def found(**where):
        rows = step_rows(mixture, batch_size=33, **where)
        return [(row.phase, row.source, row.columns["document_ids"][0]) for row in rows]

    for number, step in enumerate(steps):
        expected = [(step.phase, names[row["source_ids"]], row["document_ids"][0]) for row in step.rows]
        assert found(step=number, seed=2) == expected
        assert number == 0 or found(state=steps[number - 1].state) == expected
    with pytest.raises(UsageError, match=f"ends after {len(steps)} steps"):
        found(step=len(steps))


def test_a_model_gets_the_packed_form_if_any_source_is_packed(mixture):
    from support.tiny_models import tiny_config

    options = {"batch_size": 4, "model_config": tiny_config("bert")}
    assert next(iter(MixtureLoader(mixture, **options)))["attention_mask"].shape == (4, 1, 24, 24)
    options["model_config"].max_position_embeddings = 24
    with pytest.raises(UsageError, match="rows of 48 tokens"):
        MixtureLoader(mixture, **options)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded", "ignore:This DataLoader will create")
def test_the_dataset_gives_the_loaders_batches_and_refuses_to_be_shuffled(data, mixture):
    dataset, collator = MixtureDataset(mixture, batch_size=16, seed=4), Collator(mixture)
    batches = DataLoader(dataset, 16, collate_fn=collator, num_workers=2, multiprocessing_context="fork")
    assert list(map(rows_of, batches)) == [step.rows for step in steps_of(mixture, batch_size=16, seed=4)]
    validation = ShardDataset(data["books"].path, split="validation")
    assert rows_of(collator(list(validation))) == data["books"].epoch(0, "validation")
    with pytest.raises(UsageError, match="shuffle=False"):
        list(DataLoader(dataset, 16, shuffle=True, collate_fn=collator))


class Numbers(MixtureDataset):
    def __getitem__(self, index):
        return super().__getitem__(index).number


@dataclasses.dataclass
class Wrapper:
    dataset: MixtureDataset

    def __len__(self):
        return len(self.dataset)

    def __getitem__(self, index):
        return self.dataset[index]


@pytest.mark.parametrize("batch_size", [1, 2, 8])
@pytest.mark.parametrize("kind", ["plain", "subclass", "wrapper"])
def test_phases_come_in_order_or_are_refused_at_any_batch_size(mixture, kind, batch_size):
    dataset, collate = (Numbers if kind == "subclass" else MixtureDataset)(mixture), list
    if kind == "wrapper":
        dataset, collate = Wrapper(dataset), Collator(mixture)
    for start in [0, 0, 0, 0, 0, 60, 30]:  # looks at the start, and resumes
        rank_1 = range(start + 1, start + 1 + 4 * batch_size, 2)
        first, _ = DataLoader(dataset, batch_size, sampler=rank_1, collate_fn=collate)
        assert kind != "subclass" or first == list(rank_1)[:batch_size]
    shuffled = DataLoader(dataset, batch_size, shuffle=True, collate_fn=collate, generator=torch.Generator())
    with pytest.raises(UsageError, match="would mix its phases"):
        list(itertools.islice(shuffled, 16))


def test_single_rows_can_be_looked_at_in_any_order(mixture):
    dataset = MixtureDataset(mixture)
    assert [dataset[index].number for index in range(30, 0, -1)] == list(range(30, 0, -1))


def test_trainer_keeps_the_phases_in_order(mixture, tmp_path):
    pytest.importorskip("accelerate")
    from support.tiny_models import tiny_model, transformers

    model, seen = tiny_model("bert"), []
    model.register_forward_pre_hook(lambda _, __, batch: seen.append(batch["labels"]), with_kwargs=True)
    options = {
        "num_train_epochs": 1,
        "save_strategy": "no",
        "use_cpu": True,
        "per_device_train_batch_size": 50,
    }
    transformers.Trainer(
        model=model,
        args=transformers.TrainingArguments(tmp_path, train_sampling_strategy="sequential", **options),
        train_dataset=MixtureDataset(mixture, batch_size=50),
        data_collator=Collator(mixture, model_config=model.config),
    ).train()
    expected = [batch["labels"].tolist() for batch in MixtureLoader(mixture, batch_size=50)]
    assert [labels.tolist() for labels in seen] == expected
