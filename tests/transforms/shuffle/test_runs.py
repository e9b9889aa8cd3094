import numpy as np
import pytest

from maskmill.transforms.shuffle import runs
from maskmill.transforms.tokenize.blocks import SCHEMA, make_block, merge_blocks

KEYS = 100_000


def write_runs(folder, count):
    paths = []
    for seed in range(count):
        keys = np.random.default_rng(seed).integers(KEYS, size=50).tolist()
        columns = {name: [1] * len(keys) for name in SCHEMA.names} | {"key": keys, "source": [0] * len(keys)}
        columns |= {"sentence_lengths": [b""] * len(keys), "tokens": [b"%d" % key for key in keys]}
        paths += runs.write_run(merge_blocks([make_block(columns)]), str(folder))
    return runs.Runs(paths)


@pytest.mark.parametrize("count", [1, 3, 40])
def test_narrowed_runs_give_the_same_pieces_without_opening_each_run_for_each_range(
    tmp_path, monkeypatch, count
):
    source = write_runs(tmp_path, count)
    ranges = [(low, low + 999) for low in range(0, KEYS, 1000)]
    expected = [source.read(*keys) for keys in ranges]
    assert sum(map(len, expected)) > 45 * count

    opened, mapped = [], runs._mapped
    monkeypatch.setattr(runs, "_mapped", lambda path: opened.append(path) or mapped(path))
    narrowed = runs.NarrowedRuns(source, ranges, 50, str(tmp_path))
    assert [narrowed.read(*keys) for keys in ranges] == expected
    assert len(opened) <= len(ranges) + 2 * count
