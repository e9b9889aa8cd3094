"""Copies a dataset for publishing: adds a dataset card, and leaves out paths and samples of the text.

python examples/publish.py shards public --license cc-by-4.0
"""

import argparse
import hashlib
import json
import shutil
from pathlib import Path

from maskmill.schemas import read_manifest

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("dataset", type=Path)
parser.add_argument("output", type=Path, help="a new folder")
parser.add_argument("--license", default="unknown", help="of the text, as the hub names it")
options = parser.parse_args()

read_manifest(options.dataset)  # checks it, before its checksum is replaced
manifest = json.loads((options.dataset / "manifest.json").read_text())
config, counts = manifest["config"], manifest["counts"]
manifest["files"] = [file for file in manifest["files"] if file["path"] != manifest.get("bad_records")]
manifest |= {"samples": [], "notes": [], "warnings": [], "bad_records": None}
config |= {"tokenizer": manifest["tokenizer"], "where": None, "exclude": None, "exclude_overlap": None}
manifest.pop("checksum", None)
digest = hashlib.sha256(json.dumps(manifest, sort_keys=True, separators=(",", ":")).encode()).hexdigest()

options.output.mkdir(parents=True)
for file in [*manifest["files"], *manifest["shards"], *(shard["index"] for shard in manifest["shards"])]:
    (options.output / file["path"]).parent.mkdir(exist_ok=True)
    shutil.copyfile(options.dataset / file["path"], options.output / file["path"])
(options.output / "manifest.json").write_text(
    json.dumps(manifest | {"checksum": f"sha256:{digest}"}, indent=1)
)

splits = [split for split in ("train", "validation") if counts[split]]
data_files = [{"split": split, "path": f"{split}-*.arrow"} for split in splits]
table = "\n".join(
    f"| {split} | "
    + " | ".join(f"{counts[split][name]:,}" for name in ("documents", "rows", "tokens"))
    + " |"
    for split in splits
)
(options.output / "README.md").write_text(f"""\
---
license: {json.dumps(options.license)}
task_categories: [fill-mask]
configs: {json.dumps([{"config_name": "default", "data_files": data_files}])}
---

# {options.output.resolve().name}

Training data for a masked language model, built with maskmill. `maskmill.loader.Loader` reads it.

| split | documents | rows | tokens |
|---|---|---|---|
{table}

- Objective: {config["objective"]}, in rows of up to {config["max_seq_length"]} tokens (packing: {config["packing"]})
- Masks: {config["masking"]} masking of {config["masked_lm_prob"]:.0%}, with a dupe factor of {config["dupe_factor"]}
- Tokenizer: {manifest["vocab_size"]:,} tokens, in `{manifest["tokenizer"]}/`
- Fingerprint: `{manifest["fingerprint"]}`
""")
