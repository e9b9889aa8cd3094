"""Writes a dataset of pairs as the TFRecords that BERT's run_pretraining.py reads. It needs no TensorFlow.

pip install tfrecord
maskmill build corpus/ --preset bert --tokenizer vocab.txt --output shards
python examples/write_tfrecords.py shards pairs.tfrecord
"""

import argparse

import numpy as np
from tfrecord import TFRecordWriter

from maskmill.loader import Loader

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset")
parser.add_argument("output")
parser.add_argument("--split", default="train")
options = parser.parse_args()

loader = Loader(options.dataset, split=options.split, batch_size=1, framework="numpy", rank=0, world_size=1)
config = loader.manifest.config
if config.objective == "mlm" or config.packing != "none" or not config.max_predictions_per_seq:
    parser.error("BERT's records hold one pair and a fixed number of predictions; build with --preset bert")

writer = TFRecordWriter(options.output)
for _ in range(config.dupe_factor if options.split == "train" else 1):  # each epoch is another set of pairs
    for batch in loader:
        row = {name: values[0] for name, values in batch.items()}
        positions = np.flatnonzero(row["labels"] != -100)
        padding = (0, config.max_predictions_per_seq - len(positions))
        numbers = {
            "input_ids": row["input_ids"],
            "input_mask": row["sequence_ids"],  # 1 for the row's only sequence, 0 for padding
            "segment_ids": row["token_type_ids"],
            "masked_lm_positions": np.pad(positions, padding),
            "masked_lm_ids": np.pad(row["labels"][positions], padding),
            "next_sentence_labels": row["next_sentence_label"].reshape(1),
        }
        weights = np.pad(np.ones(len(positions)), padding).tolist()
        features = {name: (values.tolist(), "int") for name, values in numbers.items()}
        writer.write(features | {"masked_lm_weights": (weights, "float")})
writer.close()
