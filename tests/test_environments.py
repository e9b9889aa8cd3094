"""How run_tests.sh shares the tests between its environments."""

import os
import subprocess
import sys

from support import ROOT

TESTS = """
import os, pytest
def test_any(): pass
def test_second_only(): os.environ["SECOND"] or pytest.importorskip("absent")
def test_first_only(): os.environ["SECOND"] and pytest.importorskip("absent")
def test_stated(): pytest.skip("needs a GPU")
def test_neither(): pytest.importorskip("absent")
"""


def test_each_test_runs_once_or_with_both_versions_and_none_is_forgotten(tmp_path):
    (tmp_path / "tests/transforms/tokenize").mkdir(parents=True)
    (tmp_path / "tests/test_a.py").write_text(TESTS)
    (tmp_path / "tests/transforms/tokenize/test_b.py").write_text("def test_twice(): pass")

    def run(second, *options):
        environment = os.environ | {
            "SECOND": second,
            "PYTHONPATH": str(ROOT / "tests"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        command = [sys.executable, "-m", "pytest", "-v", "-p", "support.environments", *options]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        passed = {line.split("::")[1].split()[0] for line in done.stdout.splitlines() if " PASSED" in line}
        return (
            done.returncode,
            passed,
            [line.split()[2] for line in done.stdout.splitlines() if "NEVER RUN" in line],
        )

    assert run("", "--record=ran") == (0, {"test_any", "test_first_only", "test_twice"}, [])
    assert run("1", "--after=ran") == (
        1,
        {"test_second_only", "test_twice"},
        ["tests/test_a.py::test_neither:"],
    )
