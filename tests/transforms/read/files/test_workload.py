"""How the input is divided into tasks, and the tasks among workers."""

import random

import pytest

from maskmill.schemas.config import Config
from maskmill.schemas.storage import Entry
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.files import workload
from maskmill.transforms.read.files.workload import plan_workload, stored_bytes

CONFIG = Config(tokenizer="unused")


def test_compressed_files_count_for_more_text_than_their_size(save):
    paths = [str(save(name, "x" * 100)) for name in ("a.txt", "b.jsonl.GZ", "c.parquet")]
    sizes = [plan_workload([path], CONFIG).text_bytes - workload._BYTES_PER_FILE for path in paths]
    assert sizes == [100, 300, 200]


@pytest.mark.parametrize("gigabytes", [33, 100, 300])
def test_a_large_corpus_keeps_200_workers_busy_to_the_end(monkeypatch, gigabytes):
    draw = random.Random(0)
    files = [Entry(f"/{n}.jsonl", False, draw.randrange(2 * 10**7), 0) for n in range(100 * gigabytes)]
    monkeypatch.setattr(workload, "find_files", lambda inputs, exclude: (files, Tally()))
    planned = plan_workload(["/"], CONFIG, workers=200)
    hands = planned.dealt(200)
    assert sorted(task for hand in hands for task in hand) == sorted(planned.tasks)
    loads = [sum(map(stored_bytes, hand)) for hand in hands]
    assert max(loads) < 1.15 * sum(loads) / 200
