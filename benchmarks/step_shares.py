"""Prints each step's seconds in one build with one worker, as JSON: step_shares.py CORPUS TOKENIZER OUTPUT."""

import cProfile
import json
import pstats
import sys
import time

from maskmill.pipeline import build
from maskmill.schemas import Config


def step_seconds(corpus: str, tokenizer: str, output: str) -> dict[str, float]:
    started = time.perf_counter()
    with cProfile.Profile() as profile:
        build(corpus, output, Config(tokenizer=tokenizer), workers=1)
    total = time.perf_counter() - started
    functions = pstats.Stats(profile).stats.items()

    def inside(file: str, *names: str) -> float:
        return sum(
            row[3] for (path, _, name), row in functions if path.endswith(f"/{file}.py") and name in names
        )

    masking = inside("transforms/masking", "mask")
    shuffle_in = inside("spill", "read_range")
    seconds = {
        "read": inside("pipeline/steps", "_batches"),
        "tokenize": inside("transforms/tokenize", "tokenize"),
        "shuffle": inside("spill", "add", "finish") + shuffle_in,
        "pack": inside("assemble", "assemble_rows") - shuffle_in,
        "mask": masking,
        "hash and write": inside("shard_file", "add", "finish") - masking,
        "flush to disk and commit": inside("output/commit", "commit"),
    }
    return seconds | {"start-up and the rest": total - sum(seconds.values())}


if __name__ == "__main__":
    print(json.dumps(step_seconds(*sys.argv[1:])))
