import errno
import multiprocessing
import os
import random
import shutil
import signal
from pathlib import Path

import pyarrow as pa
import pytest

from maskmill.loader.reading.cache import Cache
from support.notes import noted

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
forked = multiprocessing.get_context("fork")


def get(cache, number, fetched=None):
    content = bytes([number]) * 1000

    def fetch():
        if fetched is not None:
            fetched.append(number)
        return pa.py_buffer(content)

    assert cache.get(str(number), fetch, lambda data: bytes(data) == content).to_pybytes() == content


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_what_was_used_longest_ago_goes_first_and_other_files_stay(tmp_path):
    (tmp_path / "notes.range").write_text("mine")
    cache, fetched = Cache(tmp_path, 3500), []
    for number in (1, 2, 3, 1, 4, 1, 3, 2):
        for entry in tmp_path.glob("*.range"):  # a second passes, whatever the clock's grain
            os.utime(entry, (0, entry.stat().st_mtime - 1))
        get(cache, number, fetched)
    assert fetched == [1, 2, 3, 4, 2]
    assert (tmp_path / "notes.range").read_text() == "mine"


def test_processes_share_a_cache_within_its_bound(tmp_path):
    def churn(seed):
        cache = Cache(tmp_path, 20_000)
        for number in random.Random(seed).choices(range(60), k=300):
            get(cache, number)
            with cache._locked("total"):
                assert size_of(tmp_path) <= 20_000

    processes = [forked.Process(target=churn, args=[seed]) for seed in range(3)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0, 0, 0]


def test_a_kill_in_the_middle_of_a_write_needs_no_clean_up(tmp_path):
    def die_writing():
        def write_half(path, data):
            path.write_text("half")
            os.kill(os.getpid(), signal.SIGKILL)

        Path.write_bytes = write_half
        get(Cache(tmp_path, 5000), 7)

    process = forked.Process(target=die_writing)
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    cache, fetched = Cache(tmp_path, 5000), []
    for number in (7, 7, *range(7)):
        get(cache, number, fetched)
        assert size_of(tmp_path) <= 5000
    assert fetched == [7, *range(7)]


def test_the_folder_may_be_deleted_during_a_run(tmp_path):
    cache, fetched = Cache(tmp_path / "cache", 5000), []
    get(cache, 1, fetched)
    shutil.rmtree(tmp_path / "cache")
    get(cache, 1, fetched)
    get(cache, 1, fetched)
    assert fetched == [1, 1]


def test_a_full_disk_is_noted_and_the_run_goes_on(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    with noted("No space left"):
        get(Cache(tmp_path, 5000), 1)
