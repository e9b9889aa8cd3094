"""The disk cache of kernels. These tests also fail if Numba changes a private part that it uses."""

import os
import runpy
import subprocess
import sys

import numba
import pytest

KERNELS = """
from constants import STEP
from maskmill.transforms.numeric.compiled import lean_kernel

@lean_kernel
def stepped(number):
    return number + STEP
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes a version's files, and imports them as a new process would."""

    def install(step):
        (tmp_path / "constants.py").write_text(f"STEP = {step}")
        (tmp_path / "kernels.py").write_text(KERNELS)
        sys.modules.pop("constants", None)
        return runpy.run_path(str(tmp_path / "kernels.py"), run_name="kernels")["stepped"]

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    yield install
    sys.modules.pop("constants", None)


def run(kernel):
    """The result, and whether it had to be compiled."""
    return kernel(100), bool(kernel.stats.cache_misses)


def test_an_upgrade_of_another_file_replaces_the_cached_kernel(install, tmp_path):
    cache = tmp_path / "__pycache__"
    assert [run(install(1)), run(install(1))] == [(101, True), (101, False)]
    files = set(cache.iterdir())
    (cache / "kernels.stepped-6.py311.nbi").touch()
    assert [run(install(2)), run(install(2))] == [(102, True), (102, False)]
    assert set(cache.iterdir()) == files


def test_a_damaged_file_is_compiled_again(install, tmp_path):
    run(install(1))
    (file,) = tmp_path.glob("__pycache__/*.kernel")
    file.write_bytes(file.read_bytes()[:-100])
    assert [run(install(1)), run(install(1))] == [(101, True), (101, False)]


def test_a_read_only_install_uses_the_users_cache_or_none(install, tmp_path, monkeypatch):
    (tmp_path / "__pycache__").touch()  # permissions wouldn't stop root
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    assert [run(install(1)), run(install(1))] == [(101, True), (101, False)]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "__pycache__"))
    assert [run(install(1)), run(install(1))] == [(101, True), (101, True)]


def test_one_of_many_workers_compiles_and_a_lean_kernel_loads_without_the_compiler(install, tmp_path):
    install(1)
    program = """
import multiprocessing, sys
from kernels import stepped
forks = multiprocessing.get_context("fork")
together = forks.Barrier(3)

def work():
    together.wait()
    assert stepped(10) == 11
    sys.exit(10 * len(stepped.stats.cache_misses))

workers = [forks.Process(target=work) for _ in range(3)]
[worker.start() for worker in workers], [worker.join() for worker in workers]
print(sum(worker.exitcode for worker in workers), stepped(10), "numba.np.arraymath" in sys.modules)
print(stepped(0.5))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    printed = subprocess.check_output(
        [sys.executable, "-c", program], cwd=tmp_path, env=environment, text=True
    )
    assert printed == "10 11 False\n1.5\n"
