"""Runs the command, and kills it with SIGKILL at a chosen call: python killing.py MODULE:NAME N ARGUMENTS..."""

import importlib
import itertools
import os
import signal
import sys

from maskmill.pipeline.cli import main
from maskmill.transforms.read.files import workload

if __name__ == "__main__":
    workload._SMALLEST = 2000
    module, name = sys.argv[1].split(":")
    *path, attribute = name.split(".")
    owner = importlib.import_module(f"maskmill.{module}")
    for step in path:
        owner = getattr(owner, step)
    original, calls = getattr(owner, attribute), itertools.count(1)

    def deadly(*arguments, **options):
        if next(calls) == int(sys.argv[2]):
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments, **options)

    setattr(owner, attribute, deadly)
    sys.exit(main(sys.argv[3:]))
