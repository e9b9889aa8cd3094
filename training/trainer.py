"""Hugging Face's `Trainer` for a dataset or a mixture (docs/training.md)."""

import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object, recursively_apply
from torch.nn.parallel import DistributedDataParallel
from transformers import Trainer, TrainerCallback
from transformers.trainer_utils import PredictionOutput, denumpify_detensorize

from maskmill.loader import Loader, MixtureLoader
from maskmill.loader.batch_builder import BatchBuilder
from maskmill.loader.batching.update import Update
from maskmill.loader.mixture.sources import manifests_of, open_mixture, validation_folders
from maskmill.loader.models.families import DECODERS, longest_row
from maskmill.loader.models.form import Batch
from maskmill.loader.options import BatchOptions
from maskmill.schemas.errors import DataError, UsageError
from maskmill.schemas.errors.notes import note
from maskmill.schemas.manifest import shards_of
from maskmill.schemas.mixture import Mixture, is_mixture
from maskmill.training.check import keywords_for, lacks_half_precision, probe
from maskmill.training.checkpoints import DATA_STATE, TRAINER_STATE, read_json, whole_checkpoint
from maskmill.training.head import Head, losses_of
from maskmill.training.known_tokens import check_same_tokens, record_tokenizer, tokenizer_to_save
from maskmill.training.run import Run, Size
from maskmill.training.schedule import Pace, set_rates
from maskmill.training.settings import refuse_settings
from maskmill.training.validation import Scores, total

Data = Mixture | str | os.PathLike[str]
_LOADER_OPTIONS = [field.name for field in dataclasses.fields(BatchOptions)]
_NO_VALIDATION = "the data has no validation rows; build with --validation-fraction, or give eval_dataset="


class MaskedLMTrainer(Trainer):  # type: ignore[misc]
    """Trains on maskmill's shards, with a loss and an order that don't depend on how an update is divided.

        MaskedLMTrainer(model=model, args=args, data="shards", masked_lm_prob=0.15).train()

    It moves the model to `args.device` and runs `check_model` under the autocast of `args`.

    Args:
        data: A dataset's folder, a mixture or its TOML file.
        passes: Over a dataset. By default `args.num_train_epochs`, or as many as `args.max_steps` needs.
        batch_size: One process's rows in one batch, or a ramp. By default `args.per_device_train_batch_size`.
        batch_tokens: In its place, rows times their length.
        check_vocabulary: False trains a pretrained model on a dataset with other tokens.
        keywords: The loaders' options, and `Trainer`'s. `seed` defaults to `args.data_seed`, or else `args.seed`.
            `eval_dataset` is given like `data`, and replaces its validation rows.

    Raises:
        UsageError: The model or a setting can't be made right. The message names it, and the remedy.
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: Any = None,
        args: Any = None,
        *,
        data: Data,
        passes: float | None = None,
        batch_size: Size | None = None,
        batch_tokens: Size | None = None,
        check_vocabulary: bool = True,
        **keywords: Any,
    ) -> None:
        for name in ("train_dataset", "data_collator"):
            if keywords.get(name) is not None:
                raise UsageError(f"MaskedLMTrainer makes its batches from data=; leave out {name}=")
        if keywords.get("diffusion") and keywords.get("compute_loss_func"):
            raise UsageError(
                "compute_loss_func gets no loss_weights, which diffusion needs; override compute_loss"
            )
        self._data, self._passes, self._check_vocabulary = data, passes, check_vocabulary
        self._sizes = {"batch_size": batch_size, "batch_tokens": batch_tokens}
        self._options = {name: keywords.pop(name) for name in _LOADER_OPTIONS if name in keywords}
        self._options["predicted_positions"] = True
        self._cache = {
            name: self._options[name] for name in ("cache_dir", "cache_bytes") if name in self._options
        }
        folders, self._manifests = manifests_of(data, **self._cache)
        self._folder, self._folders = folders[0], set(folders)
        given = keywords.get("eval_dataset")
        keywords["eval_dataset"] = self._validation_of(data if given is None else given) or None
        if keywords["eval_dataset"] is None and args is not None and args.eval_strategy != "no":
            raise UsageError(f"eval_strategy is set, but {_NO_VALIDATION}")
        tokenizer = tokenizer_to_save(keywords.get("processing_class"), self._folder, self._manifests[0])
        if model is not None and args is not None:
            refuse_settings(model, args)  # before `Trainer` fails on some of them in its own words
        callbacks = [_Follower(self), *(keywords.get("callbacks") or ())]
        super().__init__(model, args, **keywords | {"processing_class": tokenizer, "callbacks": callbacks})
        self._head = Head(narrows=self._check_model(), is_decoder=self.model.config.model_type in DECODERS)
        longest = longest_row(self.model.config, self._manifests[0].special_ids.pad)
        if longest and tokenizer is not None and keywords.get("processing_class") is None:
            tokenizer.model_max_length = longest  # for truncation=True, when the model is used
        self._is_sharded = self.is_deepspeed_enabled or self.is_fsdp_enabled
        self._saved: dict[str, Any] | None = None  # the data's state in the checkpoint that is being resumed
        self._created_schedule = False
        self._during_run = contextlib.ExitStack()
        self._start_run()

    def _check_model(self) -> bool:
        """Returns whether its head can be narrowed."""
        model, args = self.model, self.args
        options = BatchOptions(**self._loader_options())
        refuse_settings(model, args)
        form = BatchBuilder(options, self._folder, self._manifests, is_mixture=False).form()
        if self._check_vocabulary:
            check_same_tokens(model, self._folder, self._manifests[0])
        if not hasattr(model, "hf_device_map") and args.place_model_on_device is not False:
            model.to(args.device)
        with self._autocast():
            if lacks_half_precision(model, form):
                raise UsageError("flash attention takes no float32; give TrainingArguments bf16=True")
            return probe(model, self._manifests, form, for_trainer=True)

    def _autocast(self) -> Any:
        dtype = {"bf16": torch.bfloat16, "fp16": torch.float16}.get(self.args.mixed_precision)
        return torch.autocast(self.args.device.type, dtype) if dtype else contextlib.nullcontext()

    def _loader_options(self) -> dict[str, Any]:
        seeds = self._options.get("seed"), self.args.data_seed, self.args.seed
        return keywords_for(self.model) | self._options | {"seed": next(s for s in seeds if s is not None)}

    def _place(self) -> dict[str, Any]:
        return {
            "rank": self.args.process_index,
            "world_size": self.args.world_size,
            "device": self.args.device,
        }

    def _start_run(self) -> None:
        """At the start, or where the checkpoint is."""
        options = self._sizes | self._loader_options() | self._place()
        self._run = Run(self._data, self.args, passes=self._passes, **options)
        if self._saved:
            self._run.restore(self._saved)
        saved: dict[str, Any] = self._saved["run"] if self._saved else {"step": 0, "tokens": 0}
        self._steps, self._passes_touched = self._run.plan(saved["step"])
        self._pace = Pace(length=self._steps, last=self._steps)
        if self._saved:
            self._pace = Pace(**saved["pace"]).resumed(saved["step"], self._steps)
        self._tokens = torch.tensor(saved["tokens"], device=self.args.device)

    @property
    def loader(self) -> Loader | MixtureLoader:
        """Of the training data."""
        return self._run.loader

    @property
    def tokens(self) -> int:
        """Trained on so far by all processes, without padding."""
        return int(self._tokens)

    def train(self, resume_from_checkpoint: Any = None, *given: Any, **named: Any) -> Any:
        checkpoint = (
            whole_checkpoint(resume_from_checkpoint, self.args.output_dir) if resume_from_checkpoint else None
        )
        self._saved = read_json(checkpoint / DATA_STATE) if checkpoint else None
        with self._during_run:
            try:
                self._start_run()  # refuses other data before any weight has changed
            except DataError as error:
                raise DataError(f"this run can't go on from {checkpoint}: {error}") from None
            return super().train(checkpoint and str(checkpoint), *given, **named)

    def get_train_dataloader(self) -> Run:
        if self.model_init is not None:  # the model is new, and a search may have changed `args`
            self._start_run()
        return self._run

    def get_resumed_dataloader(self, dataloader: Run, num_batches: int) -> Run:
        return dataloader  # it is in place already

    def set_initial_training_values(self, args: Any, dataloader: Run) -> tuple[int, ...]:
        """Each epoch has room for the whole run, and `_Follower` ends it with its pass."""
        rows, steps = dataloader.first_rows, self._steps
        batches = steps * args.gradient_accumulation_steps
        return self._passes_touched, steps, rows * steps, rows * steps, rows, batches, steps

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        self._created_schedule = self.lr_scheduler is None
        scheduler = super().create_scheduler(
            self._pace.length if self.is_in_train else num_training_steps, optimizer
        )
        if self._created_schedule and self.is_in_train:
            self._pace.apply_to(scheduler)
        return scheduler

    def _begin(self) -> None:
        """The model is wrapped now, and the first update is about to start."""
        is_averaged = any(isinstance(part, DistributedDataParallel) for part in self.model_wrapped.modules())
        if self.args.world_size > 1 and not (is_averaged or self._is_sharded):
            raise UsageError(
                "another Trainer has evaluated this model, after which Accelerate doesn't wrap it in DDP, so its "
                "gradients would not be averaged; load the model again"
            )
        if self._saved and self._created_schedule:
            set_rates(self.lr_scheduler)
        self._during_run.enter_context(self._head.attached_to(self.model))
        self._during_run.callback(self.loader.close)
        if self.processing_class is not None:
            record_tokenizer(self.model, self.processing_class)
        masks = self._manifests[0].config.dupe_factor
        if self._passes_touched > masks and not self.loader.draws_masks and self.is_world_process_zero():
            note(
                f"masks repeat after {masks} passes, as the dataset has no more; masked_lm_prob= draws new ones"
            )

    def get_batch_samples(
        self, epoch_iterator: Iterator[Update], num_batches: int, device: torch.device
    ) -> tuple[Update, torch.Tensor]:
        update = next(epoch_iterator)
        counts = self.accelerator.reduce(torch.tensor([update.targets, update.tokens], device=device), "sum")
        self._tokens += counts[1]
        return update, counts[0].clamp(min=1)

    def compute_loss(
        self, model: Any, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """A batch's share of its update's loss, times the processes, whose gradients are averaged."""
        own_loss = self.compute_loss_func
        outputs, logits = self._head.run(model, inputs, whole=return_outputs or own_loss is not None)
        losses, labels = losses_of(logits, inputs, self.args.label_smoothing_factor)
        share = max(1, len(labels)) if num_items_in_batch is None else num_items_in_batch
        loss = (
            losses.sum() / share
            if own_loss is None
            else own_loss(outputs, inputs["labels"], num_items_in_batch=share)
        )
        loss = loss if num_items_in_batch is None else loss * self.args.world_size
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            phase = self.loader.phase if isinstance(self.loader, MixtureLoader) else 0
            logs.update(tokens=self.tokens, phase=phase, mask_rate=self.loader.mask_rate)
        super().log(logs, start_time)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """A checkpoint starts with this call, so the data's state is there before the checkpoint counts as whole."""
        if _internal_call and self.is_in_train and output_dir and self.args.should_save:
            run = {"step": self.state.global_step, "tokens": self.tokens, "pace": vars(self._pace)}
            os.makedirs(output_dir, exist_ok=True)
            Path(output_dir, TRAINER_STATE).unlink(missing_ok=True)  # an earlier run's
            Path(output_dir, DATA_STATE).write_text(json.dumps(self.loader.state_dict() | {"run": run}))
        super().save_model(output_dir, _internal_call)

    def evaluate(
        self, eval_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "eval"
    ) -> dict[str, float]:
        """The loss and the accuracy over all validation rows and, for a mixture, for each source."""
        metrics = self._validate(eval_dataset, metric_key_prefix, keeps=self.compute_metrics is not None)[0]
        self.log(metrics)
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def predict(
        self, test_dataset: Any = None, ignore_keys: Any = None, metric_key_prefix: str = "test"
    ) -> Any:
        """The logits, labels and metrics of validation rows, by default the data's."""
        metrics, scores = self._validate(test_dataset, metric_key_prefix, keeps=True)
        self.control = self.callback_handler.on_predict(self.args, self.state, self.control, metrics)
        found = scores.prediction()
        return PredictionOutput(found.predictions, found.label_ids, metrics)

    def _validation_of(self, data: Any) -> dict[str, Any]:
        """By name, the folders that have validation rows. A single dataset's name is empty."""
        if isinstance(data, Mapping) and all(isinstance(path, str | os.PathLike) for path in data.values()):
            return dict(data)
        if not isinstance(data, Mixture | str | os.PathLike):
            raise UsageError(
                f"a {type(data).__name__} can't be validated; give a dataset's folder, or a mixture"
            )
        if is_mixture(data):
            return validation_folders(open_mixture(data, **self._cache)[0])
        return {"": data} if shards_of(manifests_of(data, **self._cache)[1][0], "validation") else {}

    def _validate(self, data: Any, prefix: str, *, keeps: bool) -> tuple[dict[str, float], Scores]:
        if not (folders := self.eval_dataset if data is None else self._validation_of(data)):
            raise UsageError(_NO_VALIDATION)
        started, was_training = time.monotonic(), self.model.training
        self.model.eval()
        if callable(
            getattr(self.optimizer, "eval", None)
        ):  # a schedule-free one holds other weights for training
            self.optimizer.eval()
        try:
            with self._head.attached_to(self.model), torch.no_grad(), self._autocast():
                own = {name: self._score(folder, keeps) for name, folder in folders.items()}
        finally:
            self.model.train(was_training)
        of_ranks = [own] if self._is_sharded else gather_object([own])
        by_name = {name: total(of_rank[name] for of_rank in of_ranks) for name in folders}
        whole = total(by_name.values())
        if not whole.targets:
            raise UsageError("no validation row has anything left to predict; exclude fewer documents")
        metrics = {}
        for name, scores in (
            {"": whole} | {name: s for name, s in by_name.items() if name and s.targets}
        ).items():
            for key, value in (scores.metrics() | self._own_metrics(scores)).items():
                metrics["_".join(filter(None, [prefix, name, key.removeprefix(f"{prefix}_")]))] = value
        seconds = time.monotonic() - started
        speed = {"runtime": round(seconds, 4), "samples_per_second": round(whole.rows / seconds, 3)}
        return metrics | {f"{prefix}_{key}": value for key, value in speed.items()}, whole

    def _score(self, folder: Any, keeps: bool) -> Scores:
        """This process's share, without DDP. A sharded model needs all processes in each call, so each does all."""
        place = self._place() | ({"rank": 0, "world_size": 1} if self._is_sharded else {})
        options: dict[str, Any] = self._loader_options() | place | {"split": "validation"}
        rows, tokens = self.args.per_device_eval_batch_size, self._sizes["batch_tokens"]
        (folder,), (manifest,) = manifests_of(folder, **self._cache)
        if folder not in self._folders:
            check_same_tokens(self.model, folder, manifest)
        if isinstance(tokens, int):
            rows = max(1, tokens // manifest.config.max_seq_length)
        loader, scores = Loader(folder, batch_size=rows, **options), Scores()
        keep = (self.preprocess_logits_for_metrics or (lambda logits, _: logits)) if keeps else None
        self.callback_handler.eval_dataloader = loader
        for update in (update for update in loader.updates(1) if update.targets):
            scores.targets += update.targets
            scores.add(self._head, self.model, next(iter(update)), keep)
            self.control = self.callback_handler.on_prediction_step(self.args, self.state, self.control)
        return scores

    def _own_metrics(self, scores: Scores) -> dict[str, float]:
        if self.compute_metrics is None:
            return {}
        found = scores.prediction(self.args.include_for_metrics)
        if not self.args.batch_eval_metrics:
            return dict(denumpify_detensorize(self.compute_metrics(found)))
        for name in ("predictions", "label_ids"):  # as one batch, which is the last
            arrays = getattr(found, name)
            setattr(
                found,
                name,
                recursively_apply(torch.as_tensor, arrays, test_type=lambda a: hasattr(a, "shape")),
            )
        return dict(denumpify_detensorize(self.compute_metrics(found, compute_result=True)))


class _Follower(TrainerCallback):  # type: ignore[misc]
    """Makes `Trainer`'s epochs the passes over a dataset. It comes before the user's callbacks."""

    def __init__(self, trainer: MaskedLMTrainer) -> None:
        self._trainer = trainer

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer._begin()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if passes := self._trainer._run.passes_done:
            state.epoch = passes
            control.should_epoch_stop |= passes.is_integer()
