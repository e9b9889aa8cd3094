"""`maskmill-worker`: the Python worker that Flink or Spark starts with `--environment_type PROCESS`."""

import argparse
import os
import traceback
from typing import NoReturn

from maskmill.pipeline.runners.beam_import import import_beam


def run() -> NoReturn:
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # as in the `maskmill` command
    import_beam()  # first, so that --help shows whether this machine can run a worker
    import grpc  # type: ignore[import-untyped]
    from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc

    from maskmill.pipeline.runners.beam_internals import serve_as_worker
    from maskmill.transforms.runtime.versions import installed_versions

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--version", action="version", version=str(installed_versions()))
    parser.add_argument("--id", required=True, help="from the runner")
    parser.add_argument("--provision_endpoint", required=True, metavar="HOST:PORT", help="from the runner")
    given, _ = parser.parse_known_args()
    try:
        with grpc.insecure_channel(given.provision_endpoint) as channel:
            answer = beam_provision_api_pb2_grpc.ProvisionServiceStub(channel).GetProvisionInfo(
                beam_provision_api_pb2.GetProvisionInfoRequest(),
                metadata=[("worker_id", given.id)],
                timeout=60,
            )
        serve_as_worker(answer.info.control_endpoint.url, given.id)
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # a worker whose runner has died must end too, whatever its other threads are doing
    os._exit(0)
