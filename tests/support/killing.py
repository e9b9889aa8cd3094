"""Runs the command, and kills it with SIGKILL at a chosen call: python killing.py MODULE:NAME N ARGUMENTS..."""

import importlib
import itertools
import os
import signal
import sys

from maskmill.pipeline.cli import run
from maskmill.pipeline.runners.beam_import import import_beam


def arm(place, call):
    module, name = place.split(":")
    *path, attribute = name.split(".")
    owner = importlib.import_module(f"maskmill.{module}")
    for step in path:
        owner = getattr(owner, step)
    original, calls, build = getattr(owner, attribute), itertools.count(1), os.getpid()

    def deadly(*arguments, **options):
        if next(calls) == int(call):
            os.kill(build, signal.SIGKILL)
            signal.pause()  # a worker must be ended for us
        return original(*arguments, **options)

    setattr(owner, attribute, deadly)


if __name__ == "__main__":
    import_beam(with_connectors=False)
    importlib.import_module("maskmill.transforms.read.files.workload")._SMALLEST = 2000
    arm(sys.argv.pop(1), sys.argv.pop(1))
    run()
