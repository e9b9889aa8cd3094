"""Times MaskedLMTrainer beside Trainer with DataCollatorForLanguageModeling, and compares their gradients.

    python benchmarks/trainer.py corpus/ --model FacebookAI/xlm-roberta-base

Both train the same pretrained model on the same rows, one sequence in each, on one thread. They take turns, and a
step's time is its CPU time, with the optimizer's.
"""

import argparse
import statistics
import tempfile
import time
from typing import Any

import torch
import transformers
from transformers import AutoModelForMaskedLM, DataCollatorForLanguageModeling, Trainer, TrainingArguments

from maskmill.loader import Loader
from maskmill.pipeline import build
from maskmill.schemas import Config
from maskmill.training import MaskedLMTrainer


class Watch(transformers.TrainerCallback):
    def __init__(self, *, keeps_gradients: bool = False) -> None:
        self.times: list[float] = []
        self.gradients: list[torch.Tensor] | None = [] if keeps_gradients else None

    def on_pre_optimizer_step(self, *_: Any, model: Any, **__: Any) -> None:
        if self.gradients is not None:
            self.gradients += [weight.grad.clone() for weight in model.parameters()]

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.times.append(time.process_time())

    def steps(self) -> list[float]:
        """Without the first, which sets up the optimizer."""
        return [after - before for before, after in zip(self.times, self.times[1:], strict=False)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("corpus", nargs="+")
    parser.add_argument("--model", default="google-bert/bert-base-uncased")
    parser.add_argument("--rows", type=int, default=16, help="of 128 tokens, in a step")
    parser.add_argument("--steps", type=int, default=2, help="timed for each side in each round")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    torch.set_num_threads(1)

    with tempfile.TemporaryDirectory() as folder:
        shards = f"{folder}/shards"
        build(options.corpus, shards, Config(tokenizer=options.model, max_seq_length=128, packing="none"))
        model = AutoModelForMaskedLM.from_pretrained(options.model)
        batches = Loader(shards, batch_size=options.rows, model_config=model.config, seed=42)
        first = next(iter(batches))
        batches.close()
        unmasked = first["labels"].where(first["labels"] >= 0, first["input_ids"])
        rows = [
            {"input_ids": row[real.bool()].tolist()}
            for row, real in zip(unmasked, first["attention_mask"], strict=True)
        ]
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)

        def train(ours: bool, steps: int, watch: Watch, collator: Any) -> float:
            quiet = {"use_cpu": True, "save_strategy": "no", "disable_tqdm": True}
            args = TrainingArguments(
                folder, per_device_train_batch_size=options.rows, max_steps=steps, learning_rate=0, **quiet
            )
            if ours:
                trainer = MaskedLMTrainer(model, args, data=shards, callbacks=[watch])
            else:
                trainer = Trainer(model, args, collator, rows * steps, callbacks=[watch])
            trainer.remove_callback(transformers.PrinterCallback)
            return float(trainer.train().training_loss)

        # With the same masks and no dropout, the first steps must agree.
        watches = [Watch(keeps_gradients=True) for _ in range(2)]
        dropouts = [part for part in model.modules() if isinstance(part, torch.nn.Dropout)]
        rates = [part.p for part in dropouts]
        for part in dropouts:
            part.p = 0
        losses = [train(ours, 1, watches[ours], lambda _: dict(first)) for ours in (False, True)]
        for part, rate in zip(dropouts, rates, strict=True):
            part.p = rate
        pairs = list(zip(watches[0].gradients or [], watches[1].gradients or [], strict=True))
        error = max((a - b).abs().max() for a, b in pairs) / max(a.abs().max() for a, _ in pairs)
        print(f"loss {losses[0]:.6f} and {losses[1]:.6f}; gradients differ by {error:.1e} of the largest")
        del watches, pairs

        seconds: dict[bool, list[float]] = {False: [], True: []}
        for _ in range(options.rounds):
            for ours, found in seconds.items():
                train(ours, options.steps + 1, watch := Watch(), DataCollatorForLanguageModeling(tokenizer))
                found += watch.steps()
    plain, ours = map(statistics.median, seconds.values())
    print(
        f"{options.model}: Trainer {plain:.2f} s a step, MaskedLMTrainer {ours:.2f} s: {plain / ours:.2f} times as fast"
    )


if __name__ == "__main__":
    main()
