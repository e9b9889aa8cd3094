import itertools
import json
import time

import numpy as np
import pytest
import torch.distributed as dist

from maskmill.loader.reading.split import StoredSplit
from maskmill.schemas import DataError, Mixture, Phase, UsageError
from support import ROOT
from support.plain import Loader, MixtureLoader
from support.ranks import on_ranks
from support.synthetic import bag, rows_of, write_dataset


def take(loader, steps):
    """The next steps, across epochs, as a training loop takes them."""
    taken = []
    while len(taken) < steps:
        taken += (bag(rows_of(batch)) for batch in itertools.islice(loader, steps - len(taken)))
    return taken


def resumed(loader, path, **options):
    fresh = Loader(path, **options)
    fresh.load_state_dict(json.loads(json.dumps(loader.state_dict())))
    return fresh


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", ["mlm", "nsp"])
def test_a_run_resumed_after_every_step_equals_an_unbroken_one(name, dynamic, request):
    path, options = request.getfixturevalue(name).path, {"batch_size": 30, "dynamic_masking": dynamic}
    loader = Loader(path, seed=9, **options)
    for expected in take(Loader(path, seed=9, **options), 20):
        loader = resumed(resumed(loader, path, **options), path, **options)  # the seed comes with the state
        assert take(loader, 1) == [expected]


def test_any_ranks_state_continues_the_order_on_any_world_size(mlm):
    order = rows_of(*Loader(mlm.path, batch_size=1))
    before = [Loader(mlm.path, batch_size=5, rank=rank, world_size=3) for rank in range(3)]
    for loader in before:
        take(loader, 3)
    assert before[0].state_dict() == before[1].state_dict() == before[2].state_dict()
    after = [resumed(before[0], mlm.path, batch_size=2, rank=rank, world_size=4) for rank in range(4)]
    steps = [bag(rows_of(*step)) for step in zip(*after, strict=True)]
    assert steps == [bag(order[first : first + 8]) for first in range(45, 203 - 7, 8)]


def test_the_state_counts_what_was_consumed_and_not_what_was_prefetched(mlm):
    loader = Loader(mlm.path, batch_size=4)
    for _ in loader:
        time.sleep(0.1)
        state = loader.state_dict()
        break
    assert state["consumed"] == 4
    assert len(json.dumps(state)) < 250


def test_restoring_reads_nothing_of_what_was_consumed(tmp_path, monkeypatch):
    write_dataset(tmp_path, [1000], batch_rows=2, dupe_factor=1, max_seq_length=8)
    loader, reads, read = Loader(tmp_path, batch_size=10), [], StoredSplit.read
    monkeypatch.setattr(
        StoredSplit, "read", lambda *args, **options: reads.append(1) or read(*args, **options)
    )
    loader.load_state_dict(loader.state_dict() | {"epoch": 10**12, "consumed": 990})
    assert len(list(loader)) == 1
    assert len(reads) <= 10


@pytest.mark.parametrize("stop", [2, 4, 5])  # an epoch has 4 steps
@pytest.mark.parametrize("style", ["own epoch", "loader's epoch", "no set_epoch"])
def test_the_usual_loops_over_epochs_neither_repeat_nor_skip(mlm, style, stop):
    def run(loader, first_epoch):
        for epoch in range(first_epoch if style == "own epoch" else loader.epoch, 3):
            if style != "no set_epoch":
                loader.set_epoch(epoch)
            for batch in loader:
                assert loader.epoch == epoch
                yield epoch, rows_of(batch)

    whole = list(run(Loader(mlm.path, batch_size=50), 0))
    loader = Loader(mlm.path, batch_size=50)
    start = list(itertools.islice(run(loader, 0), stop))
    assert start + list(run(resumed(loader, mlm.path, batch_size=50), start[-1][0])) == whole


def test_an_epoch_that_ended_stays_ended_for_a_smaller_step(mlm):
    loader = Loader(mlm.path, batch_size=80)
    take(loader, 2)
    assert resumed(loader, mlm.path, batch_size=10).epoch == 1


def test_a_loop_after_a_break_goes_on_and_set_epoch_starts_over(mlm):
    whole = take(Loader(mlm.path), 6)
    loader = Loader(mlm.path)
    assert take(loader, 2) + take(loader, 2) == whole[:4]
    loader.set_epoch(0)
    assert take(loader, 6) == whole


def test_validation_resumes_too(mlm):
    whole = take(Loader(mlm.path, split="validation", batch_size=10), 5)
    loader = Loader(mlm.path, split="validation", batch_size=10)
    assert take(loader, 2) + take(resumed(loader, mlm.path, split="validation", batch_size=10), 3) == whole


def test_a_loop_that_was_overtaken_says_so(mlm):
    loader = Loader(mlm.path)
    outer = iter(loader)
    next(outer)
    next(iter(loader))
    with pytest.raises(UsageError, match="iterated again"):
        next(outer)
    assert loader.state_dict()["consumed"] == 64


@pytest.mark.parametrize("name", ["mlm", "nsp"])
def test_a_state_that_the_first_release_saved_resumes_with_that_releases_batches(name):
    dataset = ROOT / "tests/released/format-1" / name
    kept = json.loads((dataset / "loader-state.json").read_text())
    loader = Loader(dataset, batch_size=2)
    loader.load_state_dict(kept["state"] | {"a later key": 1})
    batches = itertools.islice((batch for _ in range(9) for batch in loader), 3)
    assert [batch["input_ids"].tolist() for batch in batches] == kept["next_input_ids"]


def test_a_state_of_other_data_is_refused(tmp_path):
    state = Loader(write_dataset(tmp_path / "a", [50], [5]).path).state_dict()
    others = {
        "another dataset": Loader(write_dataset(tmp_path / "b", [50], [5], seed=1).path),
        "another build": Loader(write_dataset(tmp_path / "c", [50], [5], batch_rows=9).path),
        "train split": Loader(tmp_path / "a", split="validation"),
    }
    for complaint, loader in others.items():
        with pytest.raises(DataError, match=complaint):
            loader.load_state_dict(state)


@pytest.mark.parametrize(
    "change",
    [{"order_version": 2}, {"consumed": 204}, {"consumed": -1}, {"epoch": "1"}, {"seed": None}, {}, None],
)
def test_a_newer_or_damaged_state_is_refused_and_changes_nothing(mlm, change):
    loader = Loader(mlm.path)
    before = loader.state_dict()
    with pytest.raises(DataError, match=r"upgrade maskmill|damaged"):
        loader.load_state_dict(before | {"epoch": 1} | change if change else change)
    assert loader.state_dict() == before


def damaged(value):
    """Each way to replace one part of a JSON value, or to leave it out."""
    yield from (None, "x", -1, 1.5, 10**400, 10**5000, float("nan"), [None], {7: 7}, np.arange(2))
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        for part in damaged(value[key]):
            (copy := value.copy())[key] = part
            yield copy
        del (copy := value.copy())[key]
        yield copy


@pytest.mark.parametrize("sources", [0, 2, 20])
def test_damage_to_any_part_of_a_state_is_a_data_error(mlm, sources):
    loader = Loader(mlm.path)
    if sources:
        paths = {str(number): mlm.path for number in range(sources)}
        loader = MixtureLoader(Mixture(sources=paths, phases=[Phase(tokens=1000)] * 2), batch_size=20)
    take(loader, 3)
    state = loader.state_dict()
    for wrong in damaged(state):
        with pytest.raises(DataError):
            loader.load_state_dict(wrong)
    assert loader.state_dict() == state


def test_a_gloo_run_on_two_processes_resumes_on_one_with_twice_the_batch(mlm):
    def on_one(state, steps):
        loader = Loader(mlm.path, batch_size=32)
        loader.load_state_dict(state)
        batches = itertools.islice((batch for _ in range(4) for batch in loader), steps)
        return [sorted(batch["input_ids"].tolist()) for batch in batches], loader.state_dict()

    def on_two(states):
        dist.init_process_group("gloo")
        log = []
        for state in states:
            loader, steps = Loader(mlm.path, batch_size=16, seed=2), []
            loader.load_state_dict(state)
            for batch in itertools.islice((batch for _ in range(4) for batch in loader), 14):
                shares = [None, None]
                dist.all_gather_object(shares, batch["input_ids"].tolist())
                steps.append({"rows": sorted(shares[0] + shares[1]), "state": loader.state_dict()})
            log.append(steps)
        return log

    start = Loader(mlm.path, seed=2).state_dict()
    logs = on_ranks(2, on_two, [start, on_one(start, 4)[1]])
    assert logs[0] == logs[1]
    unbroken, back_on_two = logs[0]
    rows = [step["rows"] for step in unbroken]
    for stop in (3, 6, 7):  # mid-epoch, on an epoch's last step, and just after it
        first, state = on_one(unbroken[stop - 1]["state"], 3)
        second, _ = on_one(state, 11 - stop)
        assert first + second == rows[stop:]
    assert [step["rows"] for step in back_on_two[:10]] == rows[4:]
