"""A pytest plugin that shares the tests between run_tests.sh's two environments.

The first runs all that it can, with `--record FILE`. The second, with `--after FILE`, runs the rest, and again
what depends on the version of `tokenizers`. It fails if neither has a package that a test needs.
"""

import re
from pathlib import Path

import pytest

_WITH_BOTH_VERSIONS = re.compile(
    r"tests/(transforms/(tokenize/|test_versions)|test_released|pipeline/(new_tokenizer/|test_real_text.py::test_the_tokens"
    r"|test_build.py::test_(the_fingerprint_is_pinned|no_token_is_lost)))"
)


def pytest_addoption(parser):
    parser.addoption("--record", type=Path, metavar="FILE", help="list the tests that ran in this file")
    parser.addoption("--after", type=Path, metavar="FILE", help="leave out what another environment has run")


def pytest_configure(config):
    config.pluginmanager.register(_Shares(config.getoption("record"), config.getoption("after")))


class _Shares:
    def __init__(self, record, after):
        self._record, self._after = record, after
        self._earlier = set(after.read_text().splitlines()) if after else set()
        self._ran, self._never = set(), {}

    def pytest_collection_modifyitems(self, config, items):
        def is_done(item):
            runs_twice = _WITH_BOTH_VERSIONS.match(item.nodeid) and not item.get_closest_marker("once")
            return item.nodeid in self._earlier and not runs_twice

        config.hook.pytest_deselected(items=list(filter(is_done, items)))
        items[:] = [item for item in items if not is_done(item)]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" and not report.skipped:
            self._ran.add(report.nodeid)
        self.pytest_collectreport(report)

    def pytest_collectreport(self, report):
        if self._after and report.skipped and "could not import" in str(report.longrepr):
            name = report.nodeid
            if not any(test == name or test.startswith(f"{name}::") for test in self._earlier):
                self._never[name] = report.longrepr[2]

    def pytest_sessionfinish(self, session):
        if hasattr(session.config, "workerinput"):  # xdist's controller gets every report
            return
        if self._record:
            self._record.parent.mkdir(parents=True, exist_ok=True)
            self._record.write_text("\n".join(sorted(self._ran)))
        if self._never:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter):
        for name, reason in self._never.items():
            terminalreporter.line(
                f"NEVER RUN {name}: {reason}; add it to the dev extra, or give reason=", red=True
            )
