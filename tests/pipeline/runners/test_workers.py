from types import SimpleNamespace

import pytest

from maskmill.pipeline.runners import workers
from maskmill.schemas import Config


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "200 worker processes, one for each usable core"),
        ({"memory": 16e9}, "42 worker processes, as 16 GB of memory is usable, and each needs 375 MB"),
        ({"memory": 16e9, "tokenizer": 9e6}, "20 worker processes, as 16 GB"),
        ({"memory": 1e8}, "1 worker thread, as 100 MB"),
        ({"text": 1e9}, "50 worker processes, as the corpus has no work for more"),
        (
            {"text": 6e7},
            "4 worker threads, as more threads would only wait for each other; the corpus is too small",
        ),
        ({"text": 6e7, "objective": "nsp"}, "12 worker processes"),
        ({"text": 6e7, "count": 64}, "64 worker threads, as --workers asks; the corpus is too small"),
        ({"count": 300, "memory": 1e9}, "300 worker processes, as --workers asks"),
        ({"count": 1}, "1 worker thread, as --workers asks"),
        ({"mode": "multi_threading"}, "4 worker threads"),
        ({"mode": "in_memory", "count": 9}, "9 worker threads"),
        ({"mode": "multi_processing", "text": 1, "count": 1}, "1 worker process,"),
    ],
)
def test_the_choice_and_its_reason(monkeypatch, given, expected):
    monkeypatch.setattr(workers, "usable_cores", lambda: 200)
    monkeypatch.setattr(workers, "usable_memory", lambda: given.get("memory", 1e12))
    chosen = workers.choose_workers(
        given.get("text", 1e11),
        Config(tokenizer="any", objective=given.get("objective", "mlm")),
        SimpleNamespace(definition=bytes(int(given.get("tokenizer", 5e5)))),
        count=given.get("count"),
        mode=given.get("mode"),
    )
    assert f"{chosen}, {chosen.reason}".startswith(expected)
