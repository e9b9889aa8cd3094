"""How many workers a local build gets."""

import dataclasses

from maskmill.pipeline.console.summary import counted, human_bytes
from maskmill.pipeline.runners.resources import usable_cores, usable_memory
from maskmill.schemas.config import Config, makes_pairs
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

#: In bytes of text, as `mlm` with 10 masks takes them. With less, a worker mostly fills its word cache.
_WORK_FOR_A_WORKER = 10e6
_WORKER_MEMORY = 0.45e9  # on text without spaces, which fills the word cache
_MEMORY_FOR_A_TOKENIZER_BYTE = 50  # XLM-R's 9 MB take 0.45 GB, which the workers share


@dataclasses.dataclass(frozen=True)
class Workers:
    count: int
    reason: str = ""

    def __str__(self) -> str:
        return counted(self.count, "worker")


def choose_workers(text_bytes: float, config: Config, tokenizer: Tokenizer, *, count: int | None) -> Workers:
    """`count` is --workers, if it was given."""
    if count:
        return Workers(count, "as --workers asks")
    work = text_bytes * max(1, config.dupe_factor * (0.4 if makes_pairs(config) else 0.05))
    memory = max(0, usable_memory() - _MEMORY_FOR_A_TOKENIZER_BYTE * len(tokenizer.definition))
    of_memory = f"as {human_bytes(memory)} of memory is usable, and each needs {human_bytes(_WORKER_MEMORY)}"
    limits = {
        "one for each usable core": usable_cores(),
        of_memory: int(memory / _WORKER_MEMORY),
        "as the corpus has no work for more": int(work / _WORK_FOR_A_WORKER),
    }
    reason = min(limits, key=limits.__getitem__)
    return Workers(max(1, limits[reason]), reason)
