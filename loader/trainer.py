"""Makes Hugging Face's `Trainer` right for a dataset or a mixture (docs/training.md)."""

import contextlib
import copy
import json
import math
import os
import warnings
from pathlib import Path
from typing import Any

import torch

from maskmill.loader.batch_builder import BatchBuilder
from maskmill.loader.collator import Collator
from maskmill.loader.dataset import MixtureDataset, ShardDataset
from maskmill.loader.mixture.sources import manifests_of, open_mixture, validation_folders
from maskmill.loader.models.check import keywords_for, lacks_half_precision, probe
from maskmill.loader.models.loss import UpdateLoss, row_losses, validation_loss
from maskmill.loader.reading.split import StoredSplit
from maskmill.loader.state import changed_groups, groups_state
from maskmill.schemas import storage
from maskmill.schemas.arguments import real_number
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.mixture import Mixture, Phase, as_mixture, is_mixture

#: What is set on `args`, whatever it was.
_SETTINGS: dict[str, Any] = {
    "train_sampling_strategy": "sequential",  # the training data is shuffled already
    "dataloader_in_order": True,
    "average_tokens_across_devices": True,
    # The validation loss needs the sum of each row.
    "dataloader_drop_last": False,
    "prediction_loss_only": False,
    "batch_eval_metrics": False,
    "eval_do_concat_batches": True,
    "eval_use_gather_object": False,
    "label_names": ["labels"],
}
_AUTOCAST_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


def trainer_inputs(
    model: Any,
    path: Mixture | str | os.PathLike[str],
    args: Any,
    *,
    passes: float | None = None,
    seed: int | None = None,
    **options: Any,
) -> dict[str, Any]:
    """`Trainer`'s keywords for the data and the loss, neither of which depends on how the rows are divided.

        Trainer(model=model, args=args, **trainer_inputs(model, "shards", args)).train()

    It moves the model to `args.device`, runs `check_model` under the autocast of `args`, and changes `args`.

    Args:
        path: A dataset's folder, a mixture or its TOML file.
        passes: Over a dataset. By default `args.num_train_epochs`, or as many as `args.max_steps` needs.
        seed: Of the order and of drawn masks. By default `args.data_seed`, or else `args.seed`.
        options: `Collator`'s keywords.

    Raises:
        UsageError: The model or a setting can't be made right. The message names it, and the remedy.
    """
    collator = Collator(path, **keywords_for(model) | options)
    _refuse_settings(model, args)
    cache: dict[str, Any] = {"cache_dir": collator.cache_dir, "cache_bytes": collator.cache_bytes}
    folders, manifests = manifests_of(path, **cache)
    builder = BatchBuilder(collator, folders[0], manifests, is_mixture=False)
    _check_as_trained(model, args, manifests, builder)

    given, settings = _as_given(args), dict(_SETTINGS)
    update_rows = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    if is_mixture(path):
        mixture = as_mixture(path)
        if passes not in (None, 1):
            raise UsageError(
                "a mixture's phases give the run's length; leave out passes, and set their tokens"
            )
        if given.num_train_epochs not in (1, 3):  # 3 is the default
            warnings.warn(
                "num_train_epochs is ignored, as a mixture's phases give the run's length", stacklevel=2
            )
    else:
        split = StoredSplit(folders[0], split="train", **cache)
        rows = _rows_of_run(split, passes, given, update_rows)
        if rows > split.examples_before(split.dupes) and not builder.rule_for(
            manifests[0].config, "train", None
        ):
            message = (
                f"the run repeats masks, as the dataset has only {split.dupes} a row; give masked_lm_prob="
            )
            warnings.warn(message, stacklevel=2)
        tokens = round(rows * split.tokens_a_row)
        mixture = Mixture(sources={"dataset": folders[0]}, phases=[Phase(tokens=tokens)])
        for event in ("eval", "save", "logging"):  # to Trainer, all the passes are one epoch
            if getattr(given, f"{event}_strategy") == "epoch":
                settings[f"{event}_strategy"] = type(getattr(given, f"{event}_strategy"))("steps")
                settings[f"{event}_steps"] = math.ceil(split.examples(0) / update_rows)

    seed = next(value for value in (seed, args.data_seed, args.seed) if value is not None)
    train = MixtureDataset(mixture, batch_size=update_rows, seed=seed, **cache)
    if args.max_steps * update_rows > len(train):
        raise UsageError(
            f"max_steps={args.max_steps} would repeat the run's {len(train) // update_rows} updates with the same "
            "masks; lower it, or give more passes (for a mixture, more tokens)"
        )
    sources = open_mixture(mixture, **cache)[0]
    _check_groups(groups_state(sources), args)
    validation = {
        name: ShardDataset(folder, split="validation", **cache)
        for name, folder in validation_folders(sources).items()
    }
    # A new object, so that `_as_given` can tell it from a 1 that the user sets later.
    _change(args, given, settings | {"num_train_epochs": float("1")})
    inputs = {
        "train_dataset": train,
        "data_collator": collator,
        "compute_loss_func": UpdateLoss(model, args),
        "preprocess_logits_for_metrics": row_losses,
        "compute_metrics": validation_loss,
    }
    return inputs | (
        {"eval_dataset": validation if is_mixture(path) else validation["dataset"]} if validation else {}
    )


def _refuse_settings(model: Any, args: Any) -> None:
    if not hasattr(args, "train_sampling_strategy"):
        raise UsageError(
            "args has no train_sampling_strategy; give TrainingArguments, and upgrade transformers"
        )
    spans_devices = len(set(getattr(model, "hf_device_map", {}).values())) > 1
    if args.n_gpu > 1 and not spans_devices:
        raise UsageError(
            f"with {args.n_gpu} GPUs in one process, Trainer would use DataParallel, which cuts packed batches "
            f"wrongly; start with `torchrun --nproc-per-node {args.n_gpu}`, or show one in CUDA_VISIBLE_DEVICES"
        )
    if args.world_size == 1 and os.environ.get("WORLD_SIZE", "1") not in ("", "1"):
        raise UsageError("each process would train alone; on CPUs, give TrainingArguments use_cpu=True")
    if any(weight.is_meta or not weight.numel() for weight in model.parameters()):
        raise UsageError("a model that is sharded as it loads, as by ZeRO-3, can't be checked; load it whole")
    batches, parallelism = args.accelerator_config, args.parallelism_config
    refused = {
        "train_sampling_strategy would change the order": args.train_sampling_strategy
        not in ("random", "sequential"),
        "auto_find_batch_size would change the rows of an update": args.auto_find_batch_size,
        "ignore_data_skip would make a resumed run repeat its start": args.ignore_data_skip,
        "split_batches would change the rows of an update": batches.split_batches,
        "dispatch_batches would cut packed batches wrongly": batches.dispatch_batches,
        "even_batches=False would stall validation": not batches.even_batches,
        "parallelism_config would cut rows": parallelism and parallelism.non_data_parallel_size > 1,
    }
    for fault in filter(refused.get, refused):
        raise UsageError(f"{fault}; leave it out of TrainingArguments")


def _check_as_trained(model: Any, args: Any, manifests: list[Manifest], builder: BatchBuilder) -> None:
    form = builder.form()
    if form.mask_kind == "flex":
        raise UsageError(
            "Trainer can't move flex attention's mask to the GPU; use sdpa or flash attention, or a loop over Loader"
        )
    if form.mask_kind == "additive" and args.include_num_input_tokens_seen == "non_padding":
        raise UsageError(
            "include_num_input_tokens_seen='non_padding' would misread the packed mask; give 'all'"
        )
    if not hasattr(model, "hf_device_map") and args.place_model_on_device is not False:
        model.to(args.device)
    with contextlib.ExitStack() as precision:
        if args.mixed_precision in _AUTOCAST_DTYPES:
            precision.enter_context(torch.autocast(args.device.type, _AUTOCAST_DTYPES[args.mixed_precision]))
        if lacks_half_precision(model, form):
            raise UsageError("flash attention takes no float32; give TrainingArguments bf16=True")
        probe(model, manifests, form, with_loss=True)


def _check_groups(groups: dict[str, Any], args: Any) -> None:
    """`Trainer` saves no state of its data, so what the patterns matched is kept beside the checkpoints."""
    record = Path(args.output_dir, "maskmill-groups.json")
    if groups and record.exists() and any(record.parent.glob("checkpoint-*")):
        for change in changed_groups(json.loads(record.read_bytes()), groups):
            raise UsageError(
                f"{change}, so the checkpoints in {record.parent} would resume with other rows; "
                "make it match those folders again, or give a new run another output_dir"
            )
    elif groups and args.should_save:
        storage.write_bytes(str(record), json.dumps(groups).encode())


def _rows_of_run(split: StoredSplit, passes: float | None, args: Any, update_rows: int) -> int:
    name, value = ("num_train_epochs", args.num_train_epochs) if passes is None else ("passes", passes)
    whole, part = divmod(real_number(name, value, may_be_zero=False), 1)
    rows = split.examples_before(int(whole)) + round(part * split.examples(int(whole)))
    if passes is None and args.max_steps > 0:
        rows = args.max_steps * update_rows
    if rows < update_rows:
        raise UsageError(
            f"the run has {rows} rows of {split.folder}, fewer than one update's {update_rows}; "
            f"raise {name}, or lower the batch size"
        )
    return rows


def _change(args: Any, given: Any, settings: dict[str, Any]) -> None:
    for name in vars(args).pop("_maskmill_changes", {}):
        setattr(args, name, getattr(given, name))
    args._maskmill_changes = {name: (getattr(given, name), value) for name, value in settings.items()}
    vars(args).update(settings)


def _as_given(args: Any) -> Any:
    """Without an earlier call's changes, or a notebook's cell would make one pass when it is run again."""
    given = copy.copy(args)
    for name, (before, after) in getattr(args, "_maskmill_changes", {}).items():
        if getattr(args, name) is after:
            setattr(given, name, before)
    return given
