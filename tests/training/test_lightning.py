import collections
import logging
import types

import pytest
import torch

from maskmill.schemas import Mixture, UsageError
from support.plain import Loader, MixtureLoader
from support.ranks import on_ranks

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore")

from maskmill.training.lightning import ShardDataModule  # noqa: E402


class Recorder(lightning.LightningModule):
    def __init__(self, estimates):
        super().__init__()
        self.weight, self.estimates = torch.nn.Parameter(torch.ones(1)), estimates
        self.batches, self.steps_of_epoch, self.validated = [], collections.Counter(), collections.Counter()

    def training_step(self, batch):
        self.batches.append(batch["input_ids"].tolist())
        self.steps_of_epoch[self.current_epoch] += 1
        return self.weight.sum()

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        self.validated[self.current_epoch] += len(batch["labels"])

    def configure_optimizers(self):
        assert not self.estimates or self.trainer.estimated_stepping_batches  # which sets up the loader early
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(data, *, ranks=1, save_in=None, resume=None, estimates=True, **length):
    """Saves after each step, and at each epoch's end as Lightning does by default."""
    logging.disable()
    checkpoint = lightning.pytorch.callbacks.ModelCheckpoint
    saving = [
        checkpoint(save_in, "end-{step}", save_top_k=-1),
        checkpoint(save_in, "batch-{step}", save_top_k=-1, every_n_train_steps=1),
    ]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = {"callbacks": saving} if save_in else {"enable_checkpointing": False}
    module = Recorder(estimates)
    trainer = lightning.Trainer(
        accelerator="cpu", devices=ranks, num_sanity_val_steps=0, **quiet, **saves, **length
    )
    trainer.fit(module, data, ckpt_path=resume)
    return module


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("length", [{"max_epochs": 4}, {"max_steps": 12}], ids=str)
@pytest.mark.parametrize(("objective", "rows"), [("mlm", 60), ("nsp", 24)])
def test_epochs_are_equal_and_any_checkpoint_resumes_exactly(
    objective, rows, length, ranks, tmp_path, request
):
    dataset = request.getfixturevalue(objective)  # the pairs' epochs have rows for 3, 2 and 3 steps
    options = {"batch_size": rows // ranks, "attention": "own"}

    def run():
        data = ShardDataModule(dataset.path, **options)
        unbroken = fit(data, ranks=ranks, save_in=tmp_path, **length)
        assert list(unbroken.steps_of_epoch.values()) == [3] * 4
        plain = Loader(dataset.path, **options)
        assert unbroken.batches == [batch["input_ids"].tolist() for _ in range(5) for batch in plain][:12]
        for kind, step, estimates in [
            ("end", 3, True),
            ("end", 6, False),
            ("batch", 3, True),
            ("batch", 4, True),
        ]:
            place = {"resume": tmp_path / f"{kind}-step={step}.ckpt", "estimates": estimates}
            resumed = fit(ShardDataModule(dataset.path, **options), ranks=ranks, **place, **length)
            assert resumed.batches == unbroken.batches[step:], (kind, step)
        assert fit(data, ranks=ranks, max_steps=2).batches == unbroken.batches[:2]  # a new run starts anew
        return unbroken.batches[0], unbroken.validated[3]

    results = on_ranks(ranks, run)
    assert len({tuple(row) for batch, _ in results for row in batch}) == rows
    assert sum(validated for _, validated in results) == len(dataset.rows["validation"])


def test_a_mixture_runs_to_its_end_and_resumes_from_an_epochs_end(mlm, tmp_path):
    mixture, options = Mixture(sources={"only": mlm.path}), {"batch_tokens": 30 * 24, "attention": "own"}

    def run():
        unbroken = fit(
            ShardDataModule(mixture, **options), save_in=tmp_path, max_epochs=9, limit_train_batches=3
        )
        assert unbroken.batches == [
            batch["input_ids"].tolist() for batch in MixtureLoader(mixture, **options)
        ]
        assert unbroken.validated[0] == 45
        for name, step in [("batch", 2), ("end", 3)]:
            resumed = fit(
                ShardDataModule(mixture, **options),
                resume=tmp_path / f"{name}-step={step}.ckpt",
                max_epochs=9,
            )
            assert resumed.batches == unbroken.batches[step:]

    on_ranks(1, run)


def test_data_without_validation_rows_trains(packed_nsp):
    data = ShardDataModule(packed_nsp.path, batch_size=5, attention="own")
    assert on_ranks(1, lambda: len(fit(data, max_epochs=1).batches)) == [6]


def test_deepspeed_finds_the_batch_size(mlm):
    """Its strategy can't be made without DeepSpeed, so this calls the one method that asks."""
    for data in (mlm.path, Mixture(sources={"only": mlm.path})):
        module = ShardDataModule(data, batch_size=7, attention="own")
        source = types.SimpleNamespace(is_defined=lambda: True, dataloader=module.train_dataloader)
        trainer = types.SimpleNamespace(fit_loop=types.SimpleNamespace(_data_source=source))
        strategy = types.SimpleNamespace(lightning_module=types.SimpleNamespace(trainer=trainer))
        assert lightning.pytorch.strategies.DeepSpeedStrategy._auto_select_batch_size(strategy) == 7


def test_a_bare_loader_is_refused(mlm):
    def run():
        for loader in (Loader(mlm.path), MixtureLoader(Mixture(sources={"only": mlm.path}), batch_size=30)):
            with pytest.raises(UsageError, match="ShardDataModule"):
                fit(loader, max_epochs=1)

    on_ranks(1, run)
