import os
import pickle
import random

import pytest

from maskmill.schemas import storage
from maskmill.transforms.shuffle import run_file, runs
from maskmill.transforms.tokenize import blocks
from maskmill.transforms.tokenize.blocks import key_range, merge_blocks
from support.blocks import block_of, random_blocks

EDGES = [0, 1, 255, 256, 2**63, 2**64 - 256, 2**64 - 1]  # NumPy drops the zero bytes that end a key


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(run_file, "PAGE_BYTES", 300)


def written(folder, added):
    writer = runs.RunWriter(str(folder))
    return [run for block in added for run in writer.add(block)] + writer.finish()


def test_any_range_gives_exactly_its_pieces_even_where_a_key_fills_several_pages(tmp_path):
    draw = random.Random(0)
    keys = [source * 2**64 + key for source in EDGES for key in EDGES]
    added = [block_of(draw.choices(keys, k=count), draw) for count in (1, 30, 600)]
    source, whole = runs.Runs(written(tmp_path, added)), merge_blocks(added)
    for _ in range(300):
        low, high = sorted(
            min(max(key + draw.randint(-1, 1), 0), 2**128 - 1) for key in draw.choices(keys, k=2)
        )
        expected = [row for row in whole.to_pylist() if low <= row["source"] * 2**64 + row["key"] <= high]
        assert source.read(low, high).to_pylist() == expected


@pytest.mark.parametrize("count", [1, 3, 40])
def test_narrowed_runs_give_the_same_pieces_without_opening_each_run_for_each_range(
    tmp_path, monkeypatch, count
):
    added, ranges = random_blocks(count, 50), [(n * 2**56, (n + 1) * 2**56 - 1) for n in range(128)]
    source, expected = (
        runs.Runs(written(tmp_path, added)),
        [key_range(merge_blocks(added), *r) for r in ranges],
    )
    opened, read_index = [], run_file.Run.read_index
    monkeypatch.setattr(run_file.Run, "read_index", lambda run: opened.append(run) or read_index(run))
    narrowed = runs.NarrowedRuns(source, ranges, 64, str(tmp_path))
    assert [narrowed.read(*keys) for keys in ranges] == expected
    assert len(opened) == (len(ranges) if count == 1 else 2 * count)
    assert len(os.listdir(tmp_path)) == count  # the copy has no name
    assert pickle.loads(pickle.dumps(narrowed)).read(*ranges[5]) == expected[5]


@pytest.mark.parametrize(("largest", "count"), [(2**29, 1), (20_000, 3)])
def test_in_a_bucket_blocks_are_merged_into_few_runs(s3_bucket, monkeypatch, largest, count):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(runs, "_LARGEST_RUN", largest)
    monkeypatch.setattr(runs, "_PAGES_MERGED_AT_ONCE", 4)
    added = random_blocks(3, 50) * 2
    made = written(s3_bucket, added)
    assert len(made) == len(storage.list_files(s3_bucket)) == count
    for keys in [(0, 2**64 - 1), (2**62, 2**63)]:
        spans = [
            run_file.locate(run.read_index(), run_file.as_index_keys([keys]))[0].tolist() for run in made
        ]
        assert runs.BucketRuns(made, spans).read(*keys) == key_range(merge_blocks(added), *keys)


def test_a_run_that_is_cut_short_is_an_error_that_names_it(tmp_path):
    (run,) = written(tmp_path, random_blocks(1, 50))
    os.truncate(run.location, run.size - 24)
    with pytest.raises(OSError, match=f"cut short: '{run.location}'"):
        runs.Runs([run]).read(0, 2**64 - 1)
