"""Trains with Lightning. Run it again with more --steps or --epochs to resume from the checkpoint.

python examples/train_lightning.py DATASET --model bert-base-uncased --checkpoint run.ckpt
"""

import argparse
from pathlib import Path

import lightning
import torch
from transformers import AutoModelForMaskedLM

from maskmill.loader import check_model
from maskmill.training.lightning import ShardDataModule

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("dataset")
parser.add_argument("--model", required=True)
parser.add_argument("--checkpoint", type=Path, required=True)
parser.add_argument("--steps", type=int, default=20, help="updates in all")
parser.add_argument("--epochs", type=int, help="in place of --steps")
parser.add_argument("--devices", default="auto", help="how many processes")
parser.add_argument("--batch-size", type=int, default=8)
options = parser.parse_args()


class MaskedLM(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model = AutoModelForMaskedLM.from_pretrained(options.model).train()

    def training_step(self, batch):
        loss = self.model(**batch).loss
        self.print(f"step {self.global_step + 1:4}  loss {loss.item():.4f}")
        return loss

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), lr=5e-5)


length = {"max_epochs": options.epochs} if options.epochs else {"max_steps": options.steps}
trainer = lightning.Trainer(
    **length, devices=options.devices, logger=False, enable_checkpointing=False, enable_progress_bar=False
)
module = MaskedLM()
data = ShardDataModule(
    options.dataset, batch_size=options.batch_size, **check_model(module.model, options.dataset)
)
trainer.fit(module, datamodule=data, ckpt_path=options.checkpoint if options.checkpoint.exists() else None)
trainer.save_checkpoint(options.checkpoint)
