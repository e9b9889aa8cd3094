"""What packing buys: one small model learns from the same short documents in three layouts, for the same time.

    python benchmarks/packing.py CORPUS... --tokenizer NAME

The documents are the corpus's paragraphs that fit a row. The layouts take turns, and the clock is this process's
CPU time. The learning rate follows the clock, so each layout gets a whole schedule.
"""

import argparse
import itertools
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import torch
from transformers import ModernBertConfig, ModernBertForMaskedLM

from maskmill.loader import Loader
from maskmill.pipeline import build
from maskmill.schemas import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.read import read_slice
from maskmill.transforms.read.files.workload import plan_workload

Batch = dict[str, Any]
LENGTH, ROWS, TURNS, PEAK_RATE = 128, 32, 40, 3e-3


def paragraphs(inputs: list[str]) -> Iterator[str]:
    config = Config(tokenizer="unused")
    for file_slice in plan_workload(inputs, config).slices:
        for texts in read_slice(file_slice, config, Tally()):
            yield from (part for document in texts.documents for part in document.decode().split("\n\n"))


def endless(loader: Loader) -> Iterator[Batch]:
    return itertools.chain.from_iterable(itertools.repeat(loader))


def joined(batches: Iterator[Batch]) -> Iterator[Batch]:
    """As run_mlm.py does: documents end to end, cut into full rows, with attention across them."""
    waiting = torch.empty(2, 0, dtype=torch.int64)
    for batch in batches:
        tokens = torch.stack([batch["input_ids"], batch["labels"]])[:, batch["sequence_ids"] > 0]
        waiting = torch.cat([waiting, tokens], 1)
        while waiting.shape[1] >= ROWS * LENGTH:
            (input_ids, labels), waiting = waiting[:, : ROWS * LENGTH], waiting[:, ROWS * LENGTH :]
            yield {"input_ids": input_ids.view(ROWS, LENGTH), "labels": labels.view(ROWS, LENGTH)}


class Run:
    def __init__(self, config: ModernBertConfig, batches: Iterator[Batch], seed: int) -> None:
        torch.manual_seed(seed)
        self.model, self.batches = ModernBertForMaskedLM(config), batches
        self.optimizer = torch.optim.AdamW(self.model.parameters(), betas=(0.9, 0.98), fused=True)
        self.seconds, self.tokens, self.steps = 0.0, 0, 0

    def train_until(self, seconds: float, whole: float) -> None:
        while self.seconds < seconds:
            started, share, batch = time.process_time(), self.seconds / whole, next(self.batches)
            self.optimizer.param_groups[0]["lr"] = PEAK_RATE * min(share / 0.05, (1 - share) / 0.95)
            with torch.autocast("cpu", torch.bfloat16):
                loss = self.model(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            self.optimizer.step()
            self.optimizer.zero_grad()
            self.seconds += time.process_time() - started
            self.tokens += int((batch["input_ids"] != self.model.config.pad_token_id).sum())
            self.steps += 1

    @torch.no_grad()
    def loss_on(self, batches: list[Batch]) -> float:
        counts = [int((batch["labels"] != -100).sum()) for batch in batches]
        return sum(self.model(**b).loss.item() * n for b, n in zip(batches, counts, strict=True)) / sum(
            counts
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--tokenizer", required=True, help="a small vocabulary keeps the model small")
    parser.add_argument("--seconds", type=float, default=240, help="of training for each layout")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)

    with tempfile.TemporaryDirectory() as folder:
        for packing in ("best-fit", "none"):
            rows = {"max_seq_length": LENGTH, "max_tokens": LENGTH - 2, "packing": packing}
            config = Config(tokenizer=options.tokenizer, validation_fraction=0.02, dedup=True, **rows)
            manifest = build(paragraphs(options.inputs), f"{folder}/{packing}", config)
        ids, counts = manifest.special_ids, manifest.counts["train"]
        special = dict(pad=ids.pad, cls=ids.cls, bos=ids.cls, sep=ids.sep, eos=ids.sep)  # noqa: C408
        model = ModernBertConfig(
            vocab_size=manifest.vocab_size,
            **{f"{role}_token_id": token for role, token in special.items()},
            hidden_size=128,
            intermediate_size=320,
            num_hidden_layers=2,
            num_attention_heads=2,
            sparse_prediction=True,  # so that padding costs nothing in the output layer
            attn_implementation="sdpa",
        )

        def loader(packing: str, **more: Any) -> Loader:
            return Loader(f"{folder}/{packing}", batch_size=ROWS, seed=options.seed, **more)

        layouts = {
            "packed": endless(loader("best-fit", model_config=model)),
            "padded": endless(loader("none", model_config=model)),
            "joined": joined(endless(loader("none"))),
        }
        runs = {name: Run(model, batches, options.seed) for name, batches in layouts.items()}
        for turn in range(1, TURNS + 1):
            for run in runs.values():
                run.train_until(options.seconds * turn / TURNS, options.seconds)
        alone = list(loader("best-fit", split="validation", model_config=model))
        together = list(joined(iter(loader("none", split="validation"))))

    print(
        f"{counts['documents']:,} documents of {counts['tokens'] / counts['documents']:.0f} tokens on average"
    )
    print(
        "| rows | real tokens a second | updates | validation loss, documents alone | joined |\n|---|---|---|---|---|"
    )
    for name, run in runs.items():
        losses = " | ".join(f"{run.loss_on(batches):.3f}" for batches in (alone, together))
        print(f"| {name} | {run.tokens / run.seconds:,.0f} | {run.steps:,} | {losses} |")


if __name__ == "__main__":
    main()
