"""Flink on several hosts, each a set of namespaces. several_hosts.py has the steps."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

# All its processes end with the first, and its network has no way out.
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "--mount",
    "--uts",
    "--pid",
    "--kill-child",
    "--mount-proc",
]
PROBE = "ip link add name one type veth peer name other && ip link add name switch type bridge"


@pytest.mark.flink
def test_a_flink_that_loses_a_host_gives_the_local_dataset(tmp_path):
    has_tools = all(map(shutil.which, ("unshare", "nsenter", "ip")))
    if not has_tools or subprocess.run([*ISOLATED, "sh", "-c", PROBE], capture_output=True).returncode:
        pytest.skip("this system allows no network namespaces, or lacks iproute2")
    home = subprocess.check_output([sys.executable, ROOT / "deploy/flink/cluster.py", "fetch"], text=True)
    path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    script = [sys.executable, "-P", Path(__file__).with_name("several_hosts.py"), home.strip(), tmp_path]
    done = subprocess.run(
        [*ISOLATED, *script],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
