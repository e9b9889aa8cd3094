"""Runs a function on the ranks of a process group, as torchrun would, without starting Python again."""

import contextlib
import io
import multiprocessing
import multiprocessing.connection
import os
import pickle
import runpy
import sys
import tempfile
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from support import ROOT

# The first backward pass starts a thread for each device, after which forks can't use autograd. Later tests
# register fake devices, so it is made now.
torch.ones(1, requires_grad=True).backward()


def on_ranks(count, function, *arguments):
    """Each rank's result. They are forks, so no framework's global state is left in this process."""
    if torch.cuda.is_available():
        pytest.skip(
            "autograd can't be used after a fork where there is a GPU; hide it with CUDA_VISIBLE_DEVICES"
        )

    def run(rank, folder):
        if count > 1:
            sizes = {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "RANK": rank, "LOCAL_RANK": rank}
            os.environ.update({name: str(size) for name, size in sizes.items()})
        os.environ.update(
            MASTER_ADDR="127.0.0.1", MASTER_PORT="9", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1"
        )
        if accelerate := sys.modules.get("accelerate"):  # an earlier test's
            accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
        init, groups = dist.init_process_group, []

        def meet(*given, **named):
            """Through a file, as torch's TCP store would listen on all interfaces."""
            place = {"init_method": f"file://{folder}/group", "rank": rank, "world_size": count}
            groups.append(init(*given, **named | place))

        dist.init_process_group = meet
        Path(folder, str(rank)).write_bytes(pickle.dumps(function(*arguments)))
        assert groups or count == 1, "each rank ran alone"

    with tempfile.TemporaryDirectory() as folder:
        fork = multiprocessing.get_context("fork")
        ranks = [fork.Process(target=run, args=(rank, folder)) for rank in range(count)]
        try:
            for rank in ranks:
                rank.start()
            while running := [rank.sentinel for rank in ranks if rank.exitcode is None]:
                assert multiprocessing.connection.wait(running, timeout=300), "the ranks hang"
                assert not any(rank.exitcode for rank in ranks), "a rank failed; see its stderr"
            assert not any(rank.exitcode for rank in ranks), "a rank failed; see its stderr"
        finally:
            for rank in ranks:
                rank.kill()
                rank.join()
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)]


def run_example(name, *arguments, ranks=1):
    """What its first rank prints."""

    def run():
        sys.argv = [name, *map(str, arguments)]
        with contextlib.redirect_stdout(io.StringIO()) as output:
            runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return output.getvalue()

    return on_ranks(ranks, run)[0]
