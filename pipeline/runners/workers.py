"""How many workers a local build gets, and whether they are threads or processes."""

import dataclasses

from maskmill.pipeline.console.summary import counted, human_bytes
from maskmill.pipeline.runners.resources import usable_cores, usable_memory
from maskmill.schemas.config import Config, makes_pairs
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

#: Python's GIL is held for about a third of the work, so threads reach this many times one worker's speed.
THREADS_SPEEDUP = 3
# Work is measured in bytes of text, as `mlm` with 10 masks takes them.
_WORK_FOR_PROCESSES = 200e6  # with less, threads finish about when processes would have started
_WORK_FOR_A_PROCESS = 20e6  # with less, a process spends longer on its tokenizer and its word cache
_PROCESS_MEMORY = 0.35e9
_MEMORY_FOR_A_TOKENIZER_BYTE = 50  # XLM-R's 9 MB take 0.45 GB


@dataclasses.dataclass(frozen=True)
class Workers:
    count: int
    are_processes: bool
    reason: str = ""

    def __str__(self) -> str:
        kind = "thread" if not self.are_processes else "process" if self.count == 1 else "processes"
        return f"{self.count} worker {kind}" if self.are_processes else counted(self.count, f"worker {kind}")


def choose_workers(
    text_bytes: float, config: Config, tokenizer: Tokenizer, *, count: int | None, mode: str | None = None
) -> Workers:
    """`count` is --workers and `mode` is --direct_running_mode, if they were given."""
    work = text_bytes * max(1, config.dupe_factor * (0.4 if makes_pairs(config) else 0.05))
    pays = mode == "multi_processing" if mode else work >= _WORK_FOR_PROCESSES
    remark = "" if mode or pays else "; the corpus is too small for processes"
    if count:
        return Workers(count, pays and (count > 1 or bool(mode)), f"as --workers asks{remark * (count > 1)}")
    limits = {"one for each usable core": usable_cores()}
    if pays:
        memory = usable_memory()
        each = _PROCESS_MEMORY + _MEMORY_FOR_A_TOKENIZER_BYTE * len(tokenizer.definition)
        limits[f"as {human_bytes(memory)} of memory is usable, and each needs {human_bytes(each)}"] = int(
            memory / each
        )
        limits["as the corpus has no work for more"] = max(2, int(work / _WORK_FOR_A_PROCESS))
    else:
        limits["as more threads would only wait for each other"] = THREADS_SPEEDUP + 1
    reason = min(limits, key=limits.__getitem__)
    count = max(1, limits[reason])
    return Workers(count, pays and (count > 1 or bool(mode)), reason + remark * (count > 1))
