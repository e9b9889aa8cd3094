"""Runs a staged pipeline as a worker would: with the staged wheel's maskmill and nothing else of the submitter's.

Usage: staged_worker.py WHEEL_FOLDER PIPELINE.pb
"""

import sys
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

if __name__ == "__main__":
    installed, staged = sys.argv[1:]
    sys.path.insert(0, installed)
    pipeline = beam_runner_api_pb2.Pipeline.FromString(Path(staged).read_bytes())
    for environment in pipeline.components.environments.values():
        environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
    FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([]))

    files = [module.__file__ for name, module in list(sys.modules.items()) if name.startswith("maskmill.")]
    assert files
    assert all(file.startswith(installed) for file in files), files
    assert "huggingface_hub" not in sys.modules
