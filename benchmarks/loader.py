"""Batches a core can make: `Loader` beside `datasets` with `DataCollatorForLanguageModeling`.

    maskmill build CORPUS --tokenizer bert-base-uncased --output DATASET
    python benchmarks/loader.py DATASET [--beside OTHER_CHECKOUT ...]

Both sides read the same rows from memory-mapped Arrow files, shuffled, and give masked int64 batches. The time
is the CPU time of all threads, on one core, and includes each epoch's start. The sides take turns, and each
figure is the median of the rounds. The last column sets each side beside the later epochs of the same round.
"""

import argparse
import dataclasses
import functools
import importlib
import itertools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import types
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import torch
from torch.utils.data import DataLoader
from transformers import AutoTokenizer, DataCollatorForLanguageModeling

from maskmill.loader import Collator, Loader, ShardDataset

BASELINE = "datasets + DataCollatorForLanguageModeling"
BASELINE_ROWS = 50_000
STORED = "Loader, later epochs"


def usual_route(folder: Path, batch_size: int, scratch: str) -> dict[str, DataLoader[Any]]:
    """Unmasked rows of one length, with the special-token mask that spares the collator from finding it."""
    stored = ShardDataset(folder, passes=1)
    special = stored.manifest.special_ids
    rows = np.full(
        (min(len(stored), BASELINE_ROWS), stored.manifest.config.max_seq_length), special.pad, np.int32
    )
    for row, example in zip(rows, iter(stored), strict=False):
        row[: len(example.input_ids)] = example.input_ids
    columns = {"input_ids": rows, "special_tokens_mask": np.isin(rows, special.all).astype(np.int8)}
    datasets.Dataset.from_dict(columns).save_to_disk(scratch)
    dataset = datasets.load_from_disk(scratch)
    collator = DataCollatorForLanguageModeling(
        AutoTokenizer.from_pretrained(folder / stored.manifest.tokenizer)
    )
    options = {"batch_size": batch_size, "shuffle": True, "drop_last": True, "collate_fn": collator}
    return {
        BASELINE: DataLoader(dataset, **options),
        '  the same, with_format("numpy")': DataLoader(dataset.with_format("numpy"), **options),
    }


@dataclasses.dataclass
class FirstEpochs:
    """A new loader for each epoch, so that each reads the manifest and verifies every checksum."""

    folder: Path
    batch_size: int

    def __iter__(self) -> Iterator[dict[str, torch.Tensor]]:
        return iter(Loader(self.folder, batch_size=self.batch_size, attention="own"))


def tokens_a_second(epoch: Iterable[dict[str, torch.Tensor]], seconds: float) -> float:
    tokens, start = 0, time.process_time()
    for batch in itertools.chain.from_iterable(itertools.repeat(epoch)):
        tokens += batch["input_ids"].numel()
        if time.process_time() - start > seconds:
            break
    return tokens / (time.process_time() - start)


@functools.cache
def loader_of(checkout: Path, folder: Path, batch_size: int, draws: bool) -> Any:
    """Replaces this process's maskmill with the checkout's."""
    for name in [name for name in sys.modules if name.startswith("maskmill.")]:
        del sys.modules[name]
    sys.modules["maskmill"] = package = types.ModuleType("maskmill")
    package.__path__ = [str(checkout.resolve(strict=True))]
    other = importlib.import_module("maskmill.loader").Loader
    make = functools.partial(other, folder, batch_size=batch_size, dynamic_masking=draws)
    try:
        loader = make(attention="own")
    except ValueError:  # a version in which that was the default
        loader = make()
    tokens_a_second(loader, 1)
    return loader


def checkouts_tokens_a_second(seconds: float, *loader_arguments: Any) -> float:
    return tokens_a_second(loader_of(*loader_arguments), seconds)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", type=Path, help="a folder that `maskmill build` wrote")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=2, help="for each side in each round")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--beside", type=Path, nargs="+", default=[], help="checkouts of other versions")
    options = parser.parse_args()
    folder, batch_size = options.dataset, options.batch_size

    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    datasets.disable_progress_bars()
    loader = Loader(folder, batch_size=batch_size, attention="own")
    with tempfile.TemporaryDirectory() as scratch:
        sides = {
            **usual_route(folder, batch_size, scratch),
            "Loader, first epoch": FirstEpochs(folder, batch_size),
            STORED: loader,
            "Loader, dynamic_masking=True": Loader(
                folder, batch_size=batch_size, attention="own", dynamic_masking=True
            ),
            "ShardDataset + Collator": DataLoader(
                ShardDataset(folder, passes=1),
                batch_size,
                shuffle=True,
                collate_fn=Collator(folder, attention="own"),
            ),
        }
        for side in sides.values():  # loads the kernels
            next(iter(side))
        spawn = multiprocessing.get_context("spawn")  # a fork would hold this version's kernels too
        others = {
            f"Loader of {checkout.resolve().name}{', dynamic_masking=True' * draws}": functools.partial(
                ProcessPoolExecutor(1, spawn, torch.set_num_threads, [1]).submit,
                checkouts_tokens_a_second,
                options.seconds,
                *(checkout, folder, batch_size, draws),
            )
            for checkout in options.beside
            for draws in (False, True)
        }
        rates = {name: [] for name in [*sides, *others]}
        for _ in range(options.rounds):
            for name, side in sides.items():
                rates[name].append(tokens_a_second(side, options.seconds))
            for name, start in others.items():
                rates[name].append(start().result())

    def ratio(name: str, other: str) -> float:
        return statistics.median(np.divide(rates[name], rates[other]))

    print(f"Batches of {batch_size} x {loader.manifest.config.max_seq_length} on one core")
    for name, own in rates.items():
        ratios = f"{ratio(name, BASELINE):7.1f}x{ratio(name, STORED):7.2f}"
        print(f"{name:44}{statistics.median(own) / 1e6:7.1f} M tokens/s{ratios}")


if __name__ == "__main__":
    main()
