import multiprocessing
import shutil
import subprocess
import sys
import threading

import pytest
from torch.utils.data import DataLoader, IterableDataset

from maskmill.loader import ShardDataset
from maskmill.schemas import DataError, UsageError
from support.plain import Collator, Loader
from support.synthetic import rows_of, write_dataset
from support.tampering import edited_manifest

SHARD, INDEX = "train-00001.arrow", "train-00001.index.json"
readers = pytest.mark.parametrize(
    "reader",
    [lambda path: Loader(path, batch_size=1), lambda path: ShardDataset(path, passes=1)],
    ids=["loader", "map"],
)


@pytest.fixture
def copy(mlm, tmp_path):
    return shutil.copytree(mlm.path, tmp_path / "copy")


def flip(file, at):
    data = bytearray(file.read_bytes())
    data[at] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("reader", [Loader, Collator, lambda path: ShardDataset(path, passes=1)])
def test_a_missing_or_unfinished_dataset_is_named(copy, reader):
    with pytest.raises(DataError, match="does not exist"):
        reader(copy / "nothing")
    (copy / "manifest.json").unlink()
    with pytest.raises(DataError, match="unfinished build"):
        reader(copy)


@readers
@pytest.mark.parametrize("name", [SHARD, INDEX])
def test_a_truncated_or_missing_file_is_found_before_the_first_step(copy, reader, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-9])
    with pytest.raises(DataError, match=f"{name} is truncated"):
        reader(copy)
    (copy / name).unlink()
    with pytest.raises(DataError, match=f"{name} is missing"):
        reader(copy)


@readers
@pytest.mark.parametrize(("name", "at"), [(SHARD, 5000), (SHARD, -20), (INDEX, 30)])
def test_one_flipped_bit_is_found(copy, reader, name, at):
    flip(copy / name, at)
    with pytest.raises(DataError, match=f"{name} is damaged"):
        list(reader(copy))


@readers
def test_a_damaged_schema_is_found(tmp_path, reader):
    write_dataset(tmp_path)
    shard = tmp_path / "train-00000.arrow"
    shard.write_bytes(shard.read_bytes().replace(b"input_ids", b"input_idz"))
    with pytest.raises(DataError, match="is damaged between bytes 0 and"):
        list(reader(tmp_path))


@readers
@pytest.mark.parametrize("edit", ["dupe_factor", "batch_rows", "max_seq_length", "vocab_size"])
def test_a_manifest_that_disagrees_with_its_shards_is_found(copy, reader, edit):
    with edited_manifest(copy) as manifest:
        holder = {"batch_rows": manifest["shards"][1], "vocab_size": manifest}.get(edit, manifest["config"])
        holder[edit] = {"dupe_factor": 4, "batch_rows": 7, "max_seq_length": 16, "vocab_size": 70_000}[edit]
    with pytest.raises(DataError, match="copy or build the dataset again"):
        list(reader(copy))


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_bytes(b"")])
def test_after_a_failed_read_the_epoch_goes_on_where_it_stopped(mlm, copy, harm):
    loader, batches = Loader(copy, batch_size=1), []
    harm(copy / "train-00004.arrow")
    with pytest.raises(DataError, match=r"train-00004\.arrow"):
        batches.extend(loader)
    shutil.copytree(
        mlm.path, copy, dirs_exist_ok=True, ignore=lambda *_: [f"train-0000{n}.arrow" for n in range(4)]
    )
    assert rows_of(*batches, *loader) == rows_of(*Loader(mlm.path, batch_size=1))


def test_a_split_without_rows_names_the_option(packed_nsp):
    with pytest.raises(UsageError, match=r"no validation rows.*--validation-fraction"):
        Loader(packed_nsp.path, split="validation")


def test_a_break_or_an_error_leaves_no_thread(mlm):
    loader, threads = Loader(mlm.path, batch_size=2), set(threading.enumerate())
    for _ in loader:
        assert set(threading.enumerate()) > threads
        break
    assert set(threading.enumerate()) == threads

    def train():
        for _ in loader:
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError) as kept:  # the traceback keeps the loop's frame alive
        train()
    assert kept.traceback
    assert set(threading.enumerate()) == threads


def test_a_program_that_still_holds_an_iterator_exits_quietly(mlm):
    program = "import sys, maskmill.loader as m; batches = iter(m.Loader(sys.argv[1], attention='own')); next(batches)"
    done = subprocess.run([sys.executable, "-c", program, mlm.path], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded", "ignore:This DataLoader will create")
def test_a_loader_in_dataloader_workers_is_refused(mlm):
    class Wrapped(IterableDataset):
        loader = Loader(mlm.path)

        def __iter__(self):
            return iter(self.loader)

    assert len(list(DataLoader(Wrapped(), batch_size=None))) == 6
    with pytest.raises(UsageError, match="use ShardDataset"):
        list(
            DataLoader(Wrapped(), batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=60)
        )


def exit_code_of(function):
    child = multiprocessing.get_context("fork").Process(target=function)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_child_is_refused_the_open_loop_but_can_start_its_own(mlm):
    def child():
        with pytest.raises(UsageError, match=r"before a fork.*ShardDataset"):
            list(batches)
        assert len(list(loader)) == 202

    loader = Loader(mlm.path, batch_size=1)
    batches = iter(loader)
    next(batches)
    assert exit_code_of(child) == 0
    assert len(list(batches)) == 202


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@readers
def test_a_shard_truncated_in_mid_epoch_is_an_error_and_no_sigbus(tmp_path, reader):
    def child():
        rows = iter(reader(tmp_path))
        next(rows)
        (tmp_path / "train-00000.arrow").write_bytes(b"")
        with pytest.raises(DataError, match=r"train-00000\.arrow is damaged"):
            list(rows)

    write_dataset(tmp_path, [1000])
    assert exit_code_of(child) == 0


@readers
def test_a_shard_overwritten_after_it_was_checked_is_checked_again(copy, reader):
    rows = reader(copy)
    list(rows)
    flip(copy / SHARD, 5000)
    with pytest.raises(DataError, match=f"{SHARD} is damaged"):
        list(rows)
