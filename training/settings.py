"""The `TrainingArguments` under which a run would go wrong in silence."""

import os
from typing import Any

from maskmill.schemas.errors import UsageError


def refuse_settings(model: Any, args: Any) -> None:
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
    parallelism, order = args.parallelism_config, args.train_sampling_strategy
    refused = {
        "train_sampling_strategy would change the order": order not in ("random", "sequential"),
        "auto_find_batch_size would change the rows of an update": args.auto_find_batch_size,
        "ignore_data_skip would make a resumed run repeat its start": args.ignore_data_skip,
        "split_batches would change the rows of an update": args.accelerator_config.split_batches,
        "parallelism_config would cut rows": parallelism and parallelism.non_data_parallel_size > 1,
        "include_num_input_tokens_seen='non_padding' would misread a packed mask, and the logs have `tokens`": (
            args.include_num_input_tokens_seen == "non_padding"
        ),
    }
    for fault in filter(refused.get, refused):
        raise UsageError(f"{fault}; leave it out of TrainingArguments")
