"""What the tests of the loader and of training share."""

import threading

import pytest

from support.synthetic import write_dataset


@pytest.fixture(scope="session")
def mlm(tmp_path_factory):
    """203 train rows and 45 validation rows, in shards of very different sizes."""
    return write_dataset(tmp_path_factory.mktemp("mlm"), [1, 120, 17, 64, 1], [40, 5])


@pytest.fixture(scope="session")
def nsp(tmp_path_factory):
    """Dupes of 90, 61 and 75 rows; some shards lack a dupe."""
    shards = [(50, 0, 33), (0, 60, 2), (40, 1, 40)]
    return write_dataset(tmp_path_factory.mktemp("nsp"), shards, [(21,)], objective="nsp")


@pytest.fixture(scope="session")
def packed_nsp(tmp_path_factory):
    return write_dataset(
        tmp_path_factory.mktemp("packed"), [(30, 9, 20)], objective="nsp", packing="best-fit"
    )


@pytest.fixture(scope="session", autouse=True)
def one_torch_thread():
    """On a busy machine, torch's threads spend far longer waiting for each other than tiny models take."""
    import torch

    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("maskmill-loader")]
