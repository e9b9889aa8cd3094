from types import SimpleNamespace

import pytest

from maskmill.pipeline.runners import workers
from maskmill.schemas import Config


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "200 workers, one for each usable core"),
        ({"memory": 16e9}, "35 workers, as 16 GB of memory is usable, and each needs 450 MB"),
        ({"memory": 16e9, "tokenizer": 9e6}, "34 workers, as 15.6 GB"),
        ({"memory": 1e8}, "1 worker, as 75 MB"),
        ({"text": 1e9}, "100 workers, as the corpus has no work for more"),
        ({"text": 1e6}, "1 worker, as the corpus has no work for more"),
        ({"text": 6e7, "objective": "nsp"}, "24 workers"),
        ({"count": 300, "memory": 1e9, "text": 1}, "300 workers, as --workers asks"),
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
    )
    assert f"{chosen}, {chosen.reason}".startswith(expected)
