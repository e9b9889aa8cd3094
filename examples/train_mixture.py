"""Trains a tiny ModernBERT through a mixture's phases, and resumes on any number of ranks.

mmbert_recipe.toml needs two builds of a table with the columns `text` and `source`. Its phases name sources
such as de-books; put your own there.

    options="--sources-by source --tokenizer bert-base-multilingual-cased --dupe-factor 0 --validation-fraction 0.1"
    maskmill build table.parquet $options --max-seq-length 128 --output examples/shards/short
    maskmill build table.parquet $options --max-seq-length 256 --output examples/shards/long
    torchrun --standalone --nproc-per-node 2 examples/train_mixture.py examples/mmbert_recipe.toml \\
        --checkpoint run.pt --stop-after 40

Run it again without --stop-after, on any number of ranks, to go on with the same global batches.
"""

import argparse
import itertools
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from transformers import ModernBertConfig, ModernBertForMaskedLM

from maskmill.loader import Loader, MixtureLoader

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("recipe")
parser.add_argument("--checkpoint", type=Path, required=True)
parser.add_argument("--stop-after", type=int, help="steps in this run")
parser.add_argument("--batch-tokens", type=int, default=1024, help="in a step, over all ranks")
parser.add_argument("--validation-batches", type=int, default=2, help="for each source")
options = parser.parse_args()

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()

torch.manual_seed(0)
manifest = next(iter(MixtureLoader(options.recipe, batch_size=1, attention="own").manifests.values()))
special = manifest.special_ids
config = ModernBertConfig(
    vocab_size=manifest.vocab_size,
    pad_token_id=special.pad,
    cls_token_id=special.cls,
    bos_token_id=special.cls,
    sep_token_id=special.sep,
    eos_token_id=special.sep,
    hidden_size=32,
    intermediate_size=64,
    num_hidden_layers=2,
    num_attention_heads=2,
    sparse_prediction=True,
)
model = ModernBertForMaskedLM(config).to(device)
optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
for_model = {"device": device, "model_config": config}
loader = MixtureLoader(options.recipe, batch_tokens=options.batch_tokens // ranks, ids=True, **for_model)
parts, done = {"model": model, "optimizer": optimizer, "loader": loader}, 0
if options.checkpoint.exists():
    saved = torch.load(options.checkpoint, map_location="cpu")
    done = saved["steps"]
    for name, part in parts.items():
        part.load_state_dict(saved[name])
parallel = DistributedDataParallel(model)


def loss_sum_and_count(model, batch):
    count = (batch["labels"] != -100).sum()
    return torch.stack([model(**batch).loss * count, count])


for batch in itertools.islice(loader, options.stop_after):
    del batch["source_ids"]
    rows = (batch.pop("document_ids")[:, 0] % 2**32).sum()  # shows which rows the step had
    own = loss_sum_and_count(parallel, batch)
    totals = own.detach().clone()
    dist.all_reduce(totals)
    dist.all_reduce(rows)
    (own[0] * ranks / totals[1]).backward()  # every prediction weighs the same; DDP averages over ranks
    optimizer.step()
    optimizer.zero_grad()
    if rank == 0:
        print(f"step {done:3}  phase {loader.phase}  rows {int(rows):09x}  loss {totals[0] / totals[1]:.3f}")
    done += 1

if rank == 0:
    unfinished = options.checkpoint.with_suffix(".unfinished")
    torch.save({name: part.state_dict() for name, part in parts.items()} | {"steps": done}, unfinished)
    unfinished.replace(options.checkpoint)

    model.eval()
    for name, path in loader.validation_folders().items():
        validation = Loader(path, split="validation", batch_size=8, world_size=1, **for_model)
        with torch.no_grad():
            batches = itertools.islice(validation, options.validation_batches)
            loss_sum, count = sum(loss_sum_and_count(model, batch) for batch in batches)
        print(f"validation  {name:16}  loss {loss_sum / count:.3f}")
dist.destroy_process_group()
