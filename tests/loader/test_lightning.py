import collections
import logging

import pytest
import torch

from maskmill.loader import Loader, MixtureLoader
from maskmill.schemas import Mixture, UsageError
from support.ranks import on_ranks

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore")


class Recorder(lightning.LightningModule):
    def __init__(self, loader):
        super().__init__()
        self.weight, self.train_dataloader = torch.nn.Parameter(torch.ones(1)), loader
        self.batches, self.steps_of_epoch = [], collections.Counter()

    def training_step(self, batch):
        self.batches.append(batch["input_ids"].tolist())
        self.steps_of_epoch[self.current_epoch] += 1
        return self.weight.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def fit(loader, *, ranks=1, save_in=None, resume=None, **length):
    """Saves after each step, and at each epoch's end as Lightning does by default."""
    logging.disable()
    checkpoint = lightning.pytorch.callbacks.ModelCheckpoint
    saving = [
        checkpoint(save_in, "end-{step}", save_top_k=-1),
        checkpoint(save_in, "batch-{step}", save_top_k=-1, every_n_train_steps=1),
    ]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saves = {"callbacks": saving} if save_in else {"enable_checkpointing": False}
    module = Recorder(loader)
    lightning.Trainer(accelerator="cpu", devices=ranks, **quiet, **saves, **length).fit(
        module, ckpt_path=resume
    )
    return module


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("length", [{"max_epochs": 4}, {"max_steps": 12}], ids=str)
@pytest.mark.parametrize(("objective", "rows"), [("mlm", 60), ("nsp", 20)])
def test_epochs_are_equal_and_any_checkpoint_resumes_exactly(
    objective, rows, length, ranks, tmp_path, request
):
    path = request.getfixturevalue(objective).path  # the pairs' epochs have rows for 4, 3 and 3 steps

    def loader():
        return Loader(path, batch_size=rows // ranks)

    def run():
        unbroken = fit(loader, ranks=ranks, save_in=tmp_path, **length)
        assert list(unbroken.steps_of_epoch.values()) == [3] * 4
        plain = loader()
        assert unbroken.batches == [b["input_ids"].tolist() for _ in range(4) for b in list(plain)[:3]]
        for kind, step in [("end", 3), ("end", 6), ("batch", 3), ("batch", 4)]:
            resumed = fit(loader, ranks=ranks, resume=tmp_path / f"{kind}-step={step}.ckpt", **length)
            assert resumed.batches == unbroken.batches[step:], (kind, step)
        return unbroken.batches[0]

    first_batches = on_ranks(ranks, run)
    assert len({tuple(row) for batch in first_batches for row in batch}) == rows


def test_a_mixture_resumes_or_says_why_it_cannot(mlm, tmp_path):
    def loader():
        return MixtureLoader(Mixture(sources={"only": mlm.path}), batch_size=30)

    def run():
        unbroken = fit(loader, save_in=tmp_path, max_epochs=2, limit_train_batches=3)
        assert unbroken.batches == [batch["input_ids"].tolist() for batch in loader()]
        assert (
            fit(loader, resume=tmp_path / "batch-step=2.ckpt", max_epochs=1).batches == unbroken.batches[2:]
        )
        with pytest.raises(UsageError, match="max_steps="):
            fit(loader, resume=tmp_path / "end-step=3.ckpt", max_epochs=2)

    on_ranks(1, run)
