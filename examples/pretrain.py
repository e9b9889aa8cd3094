"""Pretrains a new ModernBERT or BERT on a dataset or a mixture, on one process or under torchrun.

    python examples/pretrain.py shards --size tiny --output encoder

The same command resumes from the last checkpoint. `pipeline("fill-mask", "encoder")` loads the result.
"""

import argparse
import glob
import os

import torch
from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

from maskmill.loader import MixtureLoader
from maskmill.schemas import read_manifest, read_mixture
from maskmill.training import MaskedLMTrainer

#: Layers, hidden size and learning rate.
SIZES = {
    "tiny": (2, 128, 3e-3),
    "mini": (4, 256, 1.5e-3),
    "small": (6, 512, 8e-4),
    "base": (12, 768, 4e-4),
    "large": (24, 1024, 2e-4),
}


def parse_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", help="a dataset's folder, or a mixture's TOML file")
    parser.add_argument("--output", required=True)
    parser.add_argument("--model-type", choices=["modernbert", "bert"], default="modernbert")
    parser.add_argument("--size", choices=SIZES, default="mini")
    parser.add_argument(
        "--passes", type=float, default=1, help="over a dataset; a mixture has its own length"
    )
    parser.add_argument("--steps", type=int, default=-1, help="updates, instead of --passes")
    parser.add_argument("--batch-size", type=int, default=32, help="rows of one process")
    parser.add_argument("--accumulate", type=int, default=1, help="batches in an update")
    parser.add_argument("--learning-rate", type=float, help="default: by --size")
    parser.add_argument("--every", type=int, default=500, help="updates between validations and checkpoints")
    parser.add_argument("--bf16", action="store_true")
    parser.add_argument("--tokenizer", help="a local copy, if the data is in a bucket")
    return parser.parse_args()


def describe(data):
    """The manifests, and the folder of the tokenizer that they share."""
    if not data.endswith(".toml"):
        manifest = read_manifest(data)
        return [manifest], f"{data}/{manifest.tokenizer}"
    manifests = list(MixtureLoader(data, batch_size=1, attention="own").manifests.values())
    first = next(iter(read_mixture(data).sources.values()))  # a folder or a pattern
    folder = f"{first}/{manifests[0].tokenizer}"
    return manifests, min(glob.glob(folder), default=folder)


def new_model(model_type, size, manifest, length):
    layers, hidden, _ = SIZES[size]
    ids = manifest.special_ids
    config = AutoConfig.for_model(
        model_type,
        vocab_size=manifest.vocab_size,
        pad_token_id=ids.pad,
        bos_token_id=ids.cls,
        cls_token_id=ids.cls,
        eos_token_id=ids.sep,
        sep_token_id=ids.sep,
        max_position_embeddings=length,
        num_hidden_layers=layers,
        hidden_size=hidden,
        num_attention_heads=hidden // 64,
        # ModernBERT's gated layer has three matrices, and BERT's has two.
        intermediate_size=hidden * 4 if model_type == "bert" else hidden * 5 // 2,
        # Dropout only slows a model that sees its text a few times.
        **{"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0} if model_type == "bert" else {},
    )
    return AutoModelForMaskedLM.from_config(config)


def main():
    options = parse_options()
    manifests, tokenizer_folder = describe(options.data)
    length = max(manifest.config.max_seq_length for manifest in manifests)
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer or tokenizer_folder, model_max_length=length)
    set_seed(0)
    model = new_model(options.model_type, options.size, manifests[0], length)

    args = TrainingArguments(
        options.output,
        num_train_epochs=options.passes,
        max_steps=options.steps,
        per_device_train_batch_size=options.batch_size,
        per_device_eval_batch_size=options.batch_size,
        gradient_accumulation_steps=options.accumulate,
        learning_rate=options.learning_rate or SIZES[options.size][2],
        warmup_steps=0.05,
        adam_beta2=0.98,
        weight_decay=0.01,
        bf16=options.bf16,
        eval_strategy="steps" if any(manifest.counts["validation"] for manifest in manifests) else "no",
        eval_steps=options.every,
        save_steps=options.every,
        save_total_limit=2,
        logging_steps=max(1, options.every // 5),
        use_cpu=not torch.cuda.is_available(),  # for torchrun's processes on CPUs
    )
    trainer = MaskedLMTrainer(model, args, data=options.data, processing_class=tokenizer)
    os.makedirs(options.output, exist_ok=True)  # the first process may not have made it yet
    trainer.train(resume_from_checkpoint=get_last_checkpoint(options.output))
    trainer.save_model()
    trainer.save_state()  # trainer_state.json has the loss curve


if __name__ == "__main__":
    main()
