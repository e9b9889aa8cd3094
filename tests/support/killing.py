"""Runs the command, and kills it with SIGKILL at a chosen call: python killing.py MODULE:NAME N ARGUMENTS...

The call may be in a worker process, which finds this file as its `sitecustomize`.
"""

import importlib
import itertools
import os
import signal
import sys
import tempfile


def arm(place, call, build):
    module, name = place.split(":")
    *path, attribute = name.split(".")
    owner = importlib.import_module(f"maskmill.{module}")
    for step in path:
        owner = getattr(owner, step)
    original, calls = getattr(owner, attribute), itertools.count(1)

    def deadly(*arguments, **options):
        if next(calls) == int(call):
            os.kill(int(build), signal.SIGKILL)
            signal.pause()  # a worker must be ended for us
        return original(*arguments, **options)

    setattr(owner, attribute, deadly)


if __name__ == "__main__":
    from maskmill.pipeline.cli import main
    from maskmill.transforms.read.files import workload

    workload._SMALLEST = 2000
    target = [*sys.argv[1:3], str(os.getpid())]
    arm(*target)
    folder = tempfile.mkdtemp(dir=os.environ["SCRATCH"])
    os.symlink(os.path.abspath(__file__), f"{folder}/sitecustomize.py")
    os.environ["KILL_AT"] = " ".join(target)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    sys.exit(main(sys.argv[3:]))
elif "KILL_AT" in os.environ:
    arm(*os.environ["KILL_AT"].split())
