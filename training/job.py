"""`maskmill train` from the data on: the model, the run, and what it leaves in its folder."""

import dataclasses
import datetime
import itertools
import math
import os
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from transformers import PrinterCallback, TrainerCallback, set_seed

from maskmill.loader import Loader, MixtureLoader
from maskmill.loader.mixture.sources import Source, open_mixture
from maskmill.loader.models.families import DECODERS
from maskmill.loader.reading.row_views import NO_LABEL
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import shards_of
from maskmill.schemas.mixture import Mixture, Phase, as_mixture, is_mixture
from maskmill.training.card import write_card
from maskmill.training.checkpoints import checkpoints_in, whole_checkpoint
from maskmill.training.defaults import passes_of, settings_for
from maskmill.training.models import new_model, pretrained_model
from maskmill.training.recipe import Recipe
from maskmill.training.trainer import MaskedLMTrainer

_SAMPLED_TOKENS = 2**24  # of training rows, for the tokens' frequencies


@dataclasses.dataclass(frozen=True, kw_only=True)
class Result:
    """Its fields are the keys of `--json`."""

    output: str
    steps: int
    tokens: int
    settings: dict[str, str]
    #: Validation metrics such as `loss` and `accuracy`, or none without validation rows.
    before: dict[str, float]
    after: dict[str, float]
    #: For a new model, the validation loss of guessing by token frequency alone.
    frequency_loss: float | None

    def table(self) -> list[tuple[str, ...]]:
        def shown(name: str, value: float | None) -> str:
            return "" if value is None else f"{value:.1%}" if name.endswith("accuracy") else f"{value:.3f}"

        rows = [
            (name, shown(name, self.before.get(name)), shown(name, now)) for name, now in self.after.items()
        ]
        if self.frequency_loss is not None:
            rows.append(("loss of guessing by frequency", "", f"{self.frequency_loss:.3f}"))
        return [("validation", "before", "after"), *rows] if rows else []


def train(recipe: Recipe, data: Mixture | str, output: str, say: Callable[[str], None]) -> Result | None:
    """Goes on from the folder's last checkpoint, if it has one. Only the first process has a result."""
    mixed = is_mixture(data)
    mixture = as_mixture(data) if mixed else Mixture(sources={"dataset": str(data)})
    sources, phases = open_mixture(mixture)
    has_phases = mixture.phases != (Phase(),)
    if has_phases and recipe.passes is not None:
        raise UsageError("a mixture's phases give the run's length; leave out --passes, and set their tokens")
    passes = (recipe.passes or 1) if mixed else passes_of(recipe)
    validated = [source for source in sources if shards_of(source.split.manifest, "validation")]
    args, batch_tokens = settings_for(recipe, output, phases, passes=passes, validates=bool(validated))
    if mixed and not has_phases and (recipe.steps or recipe.passes):
        enough = (recipe.steps or 0) * batch_tokens * args.gradient_accumulation_steps * args.world_size
        data = Mixture(
            sources=mixture.sources, phases=[Phase(tokens=enough or math.ceil(phases[0].tokens * passes))]
        )
    args.distributed_state.wait_for_everyone()  # so that all see the folder as the first has prepared it
    folder, manifest = sources[0].split.folder, sources[0].split.manifest
    set_seed(args.seed)
    if recipe.pretrained:
        model = pretrained_model(recipe.pretrained, folder, manifest, transfer=recipe.transfer_vocabulary)
    else:
        longest = max(source.split.manifest.config.max_seq_length for source in sources)
        model = new_model(str(recipe.new), recipe.size_name, manifest, longest)
    options = {"seed": recipe.seed, "batch_tokens": batch_tokens, "check_vocabulary": False, **recipe.loading}
    trainer = MaskedLMTrainer(
        model,
        args,
        data=data,
        diffusion=recipe.diffusion,
        passes=None if mixed or recipe.steps else passes,
        **options,
    )
    trainer.remove_callback(PrinterCallback)

    checkpoint = whole_checkpoint(True, output) if checkpoints_in(output) else None
    args.eval_on_start = bool(validated) and checkpoint is None  # a checkpoint's log has it
    width = phases[0].width
    rows = batch_tokens * args.gradient_accumulation_steps // width * args.world_size
    settings = _described(recipe, trainer, f"{rows * width:,} tokens ({rows:,} rows of {width:,})")
    if trainer.is_world_process_zero():
        say(f"Training {output}")
        for name, value in settings.items():
            say(f"  {name:14}{value}")
        if checkpoint:
            say(f"Resuming from {checkpoint}.")
        trainer.add_callback(_Progress(say))
    trainer.train(checkpoint)
    logs = [log for log in trainer.state.log_history if "eval_loss" in log]
    if validated and (
        args.load_best_model_at_end or not logs or logs[-1]["step"] != trainer.state.global_step
    ):
        logs.append(trainer.evaluate())
    trainer.save_model()
    trainer.save_state()
    if not trainer.is_world_process_zero():
        return None
    result = Result(
        output=output,
        steps=trainer.state.global_step,
        tokens=trainer.tokens,
        settings=settings,
        before=_metrics(logs[0]) if logs and logs[0].get("step") == 0 else {},
        after=_metrics(logs[-1]) if logs else {},
        frequency_loss=_frequency_loss(sources, validated, recipe) if recipe.new and validated else None,
    )
    done = {"length": f"{result.steps:,} updates, {result.tokens:,} tokens"}
    write_card(
        output,
        settings | done,
        sources,
        phases if has_phases else (),
        trainer.state.log_history,
        result.table(),
        fills_masks=model.config.model_type not in DECODERS,
    )
    return result


def _described(recipe: Recipe, trainer: MaskedLMTrainer, update: str) -> dict[str, str]:
    args, model, name = trainer.args, trainer.model, recipe.pretrained or ""
    start = os.path.basename(os.path.abspath(name)) if os.path.exists(name) else name
    start = start or f"a new {recipe.size_name} {recipe.new}"
    vocabulary = {None: "", True: ", transferred", False: ", with the old embeddings"}[
        recipe.transfer_vocabulary
    ]
    precision = {"bf16": "bfloat16", "fp16": "float16"}.get(args.mixed_precision, "float32")
    warm_up = f"{args.warmup_steps:.0%}" if args.warmup_steps < 1 else f"{args.warmup_steps:,.0f} updates"
    described = {
        "model": f"{start}, {model.num_parameters() / 1e6:.1f} M weights",
        "vocabulary": f"{model.config.vocab_size:,} tokens{vocabulary}",
        "device": f"{args.world_size} x {args.device.type}, {precision}, {model.config._attn_implementation} attention",
        "update": f"{update}, accumulation {args.gradient_accumulation_steps}",
        "learning rate": f"{args.learning_rate:g}, {args.lr_scheduler_type.value} after {warm_up} of warm-up",
        "mask rate": "drawn for each sequence (diffusion)"
        if recipe.diffusion
        else f"{trainer.loader.mask_rate:g}",
        "seed": str(recipe.seed),
    }
    # Text may be a path or a token, and the card may be published.
    others = [f"{key}={value}" for key, value in recipe.arguments.items() if isinstance(value, int | float)]
    return described | ({"also": ", ".join(others)} if others else {})


def _metrics(log: Mapping[str, Any]) -> dict[str, float]:
    return {
        key.removeprefix("eval_"): value for key, value in log.items() if key.endswith(("_loss", "_accuracy"))
    }


def _frequency_loss(sources: list[Source], validated: list[Source], recipe: Recipe) -> float:
    """What a model must beat to have learnt anything from context."""
    size = sources[0].split.manifest.vocab_size
    plain: dict[str, Any] = {"framework": "numpy", "rank": 0, "world_size": 1}

    mixture = Mixture(sources={source.name: source.split.folder for source in sources})
    rows = min(64, sum(source.split.examples(0) for source in sources))
    sampled = MixtureLoader(mixture, batch_size=rows, masked_lm_prob=1, **plain)
    width = max(source.split.manifest.config.max_seq_length for source in sources)
    batches = itertools.islice(sampled, _SAMPLED_TOKENS // (rows * width))
    seen = np.ones(size) + sum(
        np.bincount(b["labels"][b["labels"] != NO_LABEL], minlength=size) for b in batches
    )
    sampled.close()
    losses, total, targets = -np.log(seen / seen.sum()), 0.0, 0
    draws: dict[str, Any] = {"split": "validation", "seed": recipe.seed, "diffusion": recipe.diffusion}
    for source in validated:  # with the trainer's own draws and weights
        for update in Loader(source.split.folder, **draws, **plain).updates(1):
            (batch,) = update
            asked = batch["labels"] != NO_LABEL
            total += float((losses[batch["labels"][asked]] * batch.get("loss_weights", asked)[asked]).sum())
            targets += update.targets
    return total / targets


class _Progress(TrainerCallback):  # type: ignore[misc]
    """A line for each log, which reads as well in a job's log file as in a terminal."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self._say = say

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._say(f"{state.max_steps - state.global_step:,} updates to go")
        self._first, self._started = state.global_step, time.monotonic()

    def on_log(self, args: Any, state: Any, control: Any, logs: Mapping[str, float], **_: Any) -> None:
        step = f"update {state.global_step:,} of {state.max_steps:,}"
        if "eval_loss" in logs:
            self._say(
                f"{step}: validation loss {logs['eval_loss']:.3f}, accuracy {logs['eval_accuracy']:.1%}"
            )
        elif "loss" in logs:
            pace = (time.monotonic() - self._started) / (state.global_step - self._first)
            left = datetime.timedelta(seconds=round(pace * (state.max_steps - state.global_step)))
            self._say(f"{step}: loss {logs['loss']:.3f}, {logs['tokens']:,} tokens, {left} left")
