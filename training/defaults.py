"""The settings of `maskmill train`, from the recipe, the data and the device (docs/train.md)."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

import torch
from transformers import TrainingArguments

from maskmill.loader.mixture.sources import PlannedPhase
from maskmill.schemas.errors import UsageError
from maskmill.schemas.mixture import check_known
from maskmill.training.recipe import SIZES, Recipe

_ADAPTING_TOKENS = 2**13
_FEWEST_UPDATES = 16  # in a pass or a phase, for the default batch
#: The most tokens of one batch, which a base model fits into about 16 GB. More are accumulated.
_TOKENS_AT_ONCE = {"cpu": 2**12, "gpu": 2**13}
_OURS = {
    "output_dir": "--output",
    "max_steps": "--steps",
    "num_train_epochs": "--passes",
    "per_device_train_batch_size": "--batch-tokens, and gradient_accumulation_steps to save memory",
    "per_device_eval_batch_size": "--batch-tokens, and gradient_accumulation_steps to save memory",
}


def check_arguments(recipe: Recipe) -> None:
    known = [field.name for field in dataclasses.fields(TrainingArguments) if field.init]
    check_known(recipe.arguments, known, "--config has the key")
    for name in recipe.arguments.keys() & _OURS.keys():
        raise UsageError(f"--config has {name}, which maskmill train sets itself; use {_OURS[name]}")


def passes_of(recipe: Recipe) -> float:
    return recipe.passes or (1 if recipe.new else 3)


def settings_for(
    recipe: Recipe, output: str, phases: Sequence[PlannedPhase], *, passes: float, validates: bool
) -> tuple[TrainingArguments, int]:
    """The arguments, and the tokens of one batch of one process. `phases` are a mixture's, or one pass."""
    processes, longest = int(os.environ.get("WORLD_SIZE") or 1), max(phase.width for phase in phases)
    shortest_phase = min(phase.rows * phase.width for phase in phases)
    tokens = recipe.batch_tokens
    if tokens is None:
        tokens = SIZES[recipe.size_name].batch_tokens if recipe.new else _ADAPTING_TOKENS
        while tokens > 1 and tokens * _FEWEST_UPDATES > shortest_phase:
            tokens //= 2
        tokens = max(tokens, longest * processes)
    if tokens < longest * processes:
        raise UsageError(
            f"--batch-tokens {tokens} is less than a row of {longest} for each process; "
            f"give {longest * processes} or more"
        )
    if tokens > shortest_phase:
        raise UsageError(
            f"an update has {tokens:,} tokens, and the rows of a pass or phase only {shortest_phase:,}; "
            "lower --batch-tokens, use fewer processes, or give more text"
        )

    on_gpu = torch.accelerator.is_available() and not recipe.arguments.get("use_cpu")
    own, at_once = tokens // processes, _TOKENS_AT_ONCE["gpu" if on_gpu else "cpu"]
    accumulation = recipe.arguments.get(
        "gradient_accumulation_steps", min(-(-own // at_once), own // longest)
    )
    if not isinstance(accumulation, int) or not 1 <= accumulation <= own // longest:
        raise UsageError(f"gradient_accumulation_steps can't be {accumulation!r}; give 1 to {own // longest}")
    updates = sum(phase.rows * phase.width for phase in phases) // tokens * passes
    every = int(min(max((recipe.steps or updates) // 10, 1), 1000))
    settings: dict[str, Any] = {
        "max_steps": recipe.steps or -1,
        "gradient_accumulation_steps": accumulation,
        "learning_rate": recipe.learning_rate or _learning_rate(recipe),
        "warmup_steps": 0.05,
        "adam_beta2": 0.98,
        "weight_decay": 0.01,
        "seed": recipe.seed % 2**32,
        "use_cpu": not on_gpu,  # or torchrun's processes would each train alone
        "eval_strategy": "steps" if validates else "no",
        "eval_steps": every,
        "save_steps": every,
        "save_total_limit": 2,
        "logging_steps": max(1, every // 5),
        "disable_tqdm": True,
    }
    if on_gpu and torch.cuda.is_available() and not recipe.arguments.keys() & {"bf16", "fp16"}:
        settings["bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"] = True
    try:
        return TrainingArguments(output, **settings | dict(recipe.arguments)), -(-own // accumulation)
    except (TypeError, ValueError) as error:
        raise UsageError(f"TrainingArguments refuses the keys of --config ({error}); change them") from None


def _learning_rate(recipe: Recipe) -> float:
    if recipe.new:
        return SIZES[recipe.size_name].learning_rate
    return 5e-5 if recipe.transfer_vocabulary is None else 2e-4  # new embeddings have further to go
