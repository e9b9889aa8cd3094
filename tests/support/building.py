"""Builds small datasets in this process, or runs the command in another."""

import itertools
import subprocess
import sys

from maskmill.pipeline import build
from maskmill.schemas import Config
from support.toy import write_jsonl, write_tokenizer

COMMAND = [sys.executable, "-m", "maskmill.pipeline"]
_numbers = itertools.count()


def build_toy(folder, documents, family="wordpiece", *, workers=1, **options):
    """Builds from a list of texts, or from a path, into a new folder below `folder`, and returns that."""
    number = next(_numbers)
    corpus = (
        write_jsonl(folder / f"corpus-{number}.jsonl", documents)
        if isinstance(documents, list)
        else documents
    )
    options.setdefault("tokenizer", write_tokenizer(folder, family))
    options.setdefault("max_seq_length", 64)
    build(corpus, folder / f"dataset-{number}", Config(**options), workers=workers)
    return folder / f"dataset-{number}"


def run_command(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))
