import os
import signal
import subprocess
import sys

import psutil
import pytest

from maskmill.pipeline.runners.process_map import process_map
from maskmill.schemas import MaskmillError

WITHOUT_GUARD = """
import sys, time
from maskmill.pipeline.runners.process_map import process_map

print("started")
try:
    with process_map(2) as pooled:
        list(pooled(exec, ["import time; print('busy', flush=True); time.sleep(600)"] * 6, [{}] * 6))
except KeyboardInterrupt:
    print("stopped", sys.modules["__main__"].__dict__ is globals())
"""


@pytest.mark.parametrize("how", ["Ctrl-C", "kill -9"])
def test_the_workers_of_a_script_without_a_guard_open_no_port_and_end_with_it(tmp_path, how):
    (tmp_path / "script.py").write_text(WITHOUT_GUARD)
    with subprocess.Popen(
        [sys.executable, "-u", tmp_path / "script.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job ignores it
    ) as script:
        try:
            assert (
                b"".join(script.stdout.readline() for _ in range(3)).replace(b"\n", b"") == b"startedbusybusy"
            )
            assert not any(child.net_connections("inet") for child in psutil.Process(script.pid).children())
        finally:
            os.killpg(script.pid, signal.SIGINT) if how == "Ctrl-C" else script.kill()
        out, _ = script.communicate(timeout=60)  # the pipe closes when the last worker has ended
    assert out == b"stopped True\n" if how == "Ctrl-C" else b"Traceback" not in out


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(MaskmillError, match="was killed"), process_map(2) as pooled:
        list(pooled(os._exit, [1]))
