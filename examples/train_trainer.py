"""Trains with Hugging Face's `Trainer`, on one process or under torchrun.

python examples/train_trainer.py DATASET --output run
"""

import argparse

import torch
from transformers import AutoConfig, AutoModelForMaskedLM, Trainer, TrainingArguments, set_seed

from maskmill.loader import trainer_inputs
from maskmill.schemas import read_manifest


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset")
    parser.add_argument("--model-type", choices=["bert", "modernbert"], default="bert")
    parser.add_argument("--output", required=True)
    parser.add_argument("--passes", type=int, default=1)
    parser.add_argument("--steps", type=int, default=20, help="updates; -1 for all the passes")
    parser.add_argument("--batch-size", type=int, default=2)
    parser.add_argument("--accumulate", type=int, default=2)
    options = parser.parse_args(arguments)

    manifest = read_manifest(options.dataset)
    config = AutoConfig.for_model(
        options.model_type,
        vocab_size=manifest.vocab_size,
        pad_token_id=manifest.special_ids.pad,
        bos_token_id=manifest.special_ids.cls,
        cls_token_id=manifest.special_ids.cls,
        eos_token_id=manifest.special_ids.sep,
        sep_token_id=manifest.special_ids.sep,
        max_position_embeddings=manifest.config.max_seq_length,
        hidden_size=64,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=2,
        hidden_dropout_prob=0.0,
        attention_probs_dropout_prob=0.0,
    )
    set_seed(0)
    model = AutoModelForMaskedLM.from_config(config)
    args = TrainingArguments(
        options.output,
        num_train_epochs=options.passes,
        max_steps=options.steps,
        per_device_train_batch_size=options.batch_size,
        gradient_accumulation_steps=options.accumulate,
        learning_rate=2e-3,
        logging_steps=5,
        use_cpu=not torch.cuda.is_available(),  # for torchrun's processes on CPUs
    )
    trainer = Trainer(model=model, args=args, **trainer_inputs(model, options.dataset, args))
    trainer.train()
    return trainer


if __name__ == "__main__":
    main()
