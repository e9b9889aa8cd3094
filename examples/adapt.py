"""Continues training a pretrained encoder on two text columns of a CSV file.

python examples/adapt.py tickets.csv --columns subject body --output adapted
"""

import argparse
import math

import pandas as pd
from transformers import AutoModelForMaskedLM, AutoTokenizer, TrainingArguments

from maskmill.pipeline import build
from maskmill.schemas import Config
from maskmill.training import MaskedLMTrainer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table")
parser.add_argument("--columns", nargs="+", default=["title", "body"])
parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
parser.add_argument("--output", default="adapted")
parser.add_argument("--packing", help="'none' for a model that can't take packed rows, such as DeBERTa")
parser.add_argument("--steps", type=int, default=-1, help="by default, three passes over the text")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)
model = AutoModelForMaskedLM.from_pretrained(options.model)

shards = f"{options.output}/shards"
rows = {"max_seq_length": 256, "packing": options.packing, "validation_fraction": 0.05}
config = Config(tokenizer=tokenizer, text_field=options.columns, dupe_factor=0, **rows)
build(pd.read_csv(options.table, dtype=str, na_filter=False), shards, config, overwrite=True)

args = TrainingArguments(options.output, num_train_epochs=3, max_steps=options.steps, save_strategy="no")
trainer = MaskedLMTrainer(model, args, data=shards, masked_lm_prob=0.15)
print(f"validation perplexity before: {math.exp(trainer.evaluate()['eval_loss']):.2f}")
trainer.train()
print(f"validation perplexity after: {math.exp(trainer.evaluate()['eval_loss']):.2f}")
trainer.save_model()
