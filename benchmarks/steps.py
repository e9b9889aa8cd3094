"""Samples a command with py-spy: how its time is divided among the steps."""

import re
import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

_RATE = 100
_TRIES = 5  # py-spy sometimes loses a process that it doesn't pause
_STEP = re.compile(r"transforms/(read|tokenize|shuffle|pack|mask|write)/")
# Work that is done once for a process, whatever the corpus's size.
_START_UP = re.compile(
    r"importlib|numba/core|load_tokenizer|expand \(|start_cache|__init__ \([^)]*encoding/encoder"
)
_THE_REST = "start-up and the rest"


def sample(py_spy: str, run: Callable[[list[str]], object]) -> Counter[str]:
    """Each step's seconds. `run` starts the command behind the given prefix."""
    record = [py_spy, "record", "--format=raw", f"--rate={_RATE}", "--nonblocking", "--full-filenames"]
    for _ in range(_TRIES):
        with tempfile.TemporaryDirectory() as folder:
            samples = Path(folder) / "samples"
            run([*record, f"--output={samples}", "--"])
            if samples.exists() and len(by_step := _by_step(samples)) > 1:
                return by_step
    raise SystemExit("py-spy recorded nothing; check that it may trace other processes")


def _by_step(samples: Path) -> Counter[str]:
    """A sample counts for the innermost step on its stack."""
    seconds: Counter[str] = Counter()
    for line in samples.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        steps = _STEP.findall(stack)
        seconds[steps[-1] if steps and not _START_UP.search(stack) else _THE_REST] += int(count) / _RATE
    return seconds
