"""All that reaches into Beam's private parts, each with its reason. Their tests fail when Beam changes them."""

import argparse
import contextlib
import dataclasses
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import grpc  # type: ignore[import-untyped]
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_fn_api_pb2_grpc as services
from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers
from apache_beam.runners.worker import data_plane, sdk_worker
from apache_beam.utils import thread_pool_executor

from maskmill.pipeline.runners.launcher import Launcher
from maskmill.transforms.runtime.monitor import Stopped

# Beam logs each exception that lacks this mark, and a thread may notice the stop after the build has returned.
Stopped._tagged_with_step = True  # type: ignore[attr-defined]


def add_beam_arguments(parser: argparse.ArgumentParser, *, with_callers_options: bool) -> None:
    """Beam has no public list of its options, and we need one to refuse a misspelt option."""
    for group in PipelineOptions.__subclasses__():
        if with_callers_options or group.__module__.startswith("apache_beam."):
            group._add_argparse_args(parser)


def as_given(options: PipelineOptions) -> tuple[list[str] | None, dict[str, Any]]:
    """The arguments and keywords that these were made from. `get_all_options` would drop the unknown ones."""
    return options._flags, options._all_options


class LocalRunner(fn_runner.FnApiRunner):  # type: ignore[misc]
    """FnApiRunner, whose workers are threads or, once `use_processes` is called, processes on a Unix socket."""

    _processes: "_ProcessManager | None" = None
    _launcher: Launcher | None = None

    def use_processes(self, launcher: Launcher) -> None:
        self._launcher = launcher

    def abort(self) -> None:
        """Ends a run whose worker processes are gone. Beam would wait for them for ever."""
        if self._processes:
            self._processes.abort()

    def run_stages(self, *arguments: Any) -> Any:
        def manager(*arguments: Any) -> Any:
            if self._launcher:
                self._processes = _ProcessManager(self._launcher, *arguments)
            return self._processes or worker_handlers.WorkerHandlerManager(*arguments)

        return _using(fn_runner.FnApiRunner.run_stages, WorkerHandlerManager=manager)(self, *arguments)

    def _get_bundle_manager(self, stage: Any) -> Any:
        inherited = fn_runner.FnApiRunner._get_bundle_manager
        return _using(inherited, ParallelBundleManager=_BusyWorkersOnly)(self, stage)


def serve_as_worker(address: str, worker_id: str) -> None:
    """Beam's worker. Its own entry point would also need a server for logs."""
    sdk_worker.SdkHarness(address, worker_id=worker_id).run()


def _using(method: Any, **replaced: Any) -> Callable[..., Any]:
    """A copy of one of Beam's methods that uses our classes. Beam itself stays as it is, for other pipelines."""
    names = method.__globals__ | replaced
    return types.FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)


class PlainPipeline(beam.Pipeline):  # type: ignore[misc]
    """In a notebook, Beam's own would start its interactive tools, which fail without pandas."""

    _apply_internal = _using(beam.Pipeline._apply_internal, alter_label_if_ipython=lambda *_: None)


class _BusyWorkersOnly(fn_runner.ParallelBundleManager):  # type: ignore[misc]
    """Beam would set up each stage on every worker, though most have one element: 14 s for 64 threads."""

    def process_bundle(self, inputs: Mapping[str, Any], *arguments: Any, **keywords: Any) -> Any:
        workers = self.bundle_context_manager.num_workers
        dealt = {name: _Dealt(buffer.partition(workers)) for name, buffer in inputs.items()}
        busy = (worker for own in dealt.values() for worker, share in enumerate(own.shares) if any(share))
        self._num_workers = max(busy, default=0) + 1
        return super().process_bundle(dealt, *arguments, **keywords)


@dataclasses.dataclass(frozen=True)
class _Dealt:
    shares: list[list[bytes]]  # each worker's encoded elements

    def partition(self, workers: int) -> list[list[bytes]]:
        return self.shares[:workers]


class _ProcessManager(worker_handlers.WorkerHandlerManager):  # type: ignore[misc]
    """Beam's services on one Unix socket. Its own servers listen on all interfaces, with no authentication."""

    def __init__(self, launcher: Launcher, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._launcher = launcher
        self._workers: list[_WorkerProcess] = []
        # `_WorkerProcess` takes this object for Beam's `GrpcServer`, which has these attributes.
        self.control_port = self.data_port = self.state_port = launcher.address
        self.control_handler, self.data_plane_handler = _Control(self), _Data()
        unlimited = [("grpc.max_receive_message_length", -1), ("grpc.max_send_message_length", -1)]
        options = [*unlimited, ("grpc.http2.max_ping_strikes", 0)]  # a busy worker sends only pings
        self._server = grpc.server(thread_pool_executor.shared_unbounded_instance(), options=options)
        services.add_BeamFnControlServicer_to_server(self.control_handler, self._server)
        services.add_BeamFnDataServicer_to_server(self.data_plane_handler, self._server)
        services.add_BeamFnStateServicer_to_server(_State(self.state_servicer), self._server)
        self._server.add_insecure_port(launcher.address)
        self._server.start()

    def get_worker_handlers(self, environment_id: str | None, num_workers: int) -> list[Any]:
        while len(self._workers) < num_workers:
            self._workers.append(_WorkerProcess(self.state_servicer, None, self))
            self._launcher.start_worker(self._workers[-1].worker_id)
        return self._workers[:num_workers]

    def abort(self) -> None:
        for worker in self._workers:
            worker.control_conn.abort(Stopped())
            worker.data_conn.close()

    def close_all(self) -> None:
        self._launcher.stop()
        for worker in self._workers:
            worker.close()
        self._server.stop(None).wait()


class _WorkerProcess(worker_handlers.GrpcWorkerHandler):  # type: ignore[misc]
    def port_from_worker(self, address: str) -> str:
        return address

    def stop_worker(self) -> None:
        """The launcher stops all at once."""


def _until_lost(messages: Iterator[Any]) -> Iterator[Any]:
    """Beam's threads would print a traceback for each worker that is stopped."""
    with contextlib.suppress(grpc.RpcError):
        yield from messages


class _Control(worker_handlers.BeamFnControlServicer):  # type: ignore[misc]
    def Control(self, messages: Iterator[Any], context: Any) -> Any:
        return super().Control(_until_lost(messages), context)


class _Data(data_plane.BeamFnDataServicer):  # type: ignore[misc]
    def Data(self, messages: Iterator[Any], context: Any) -> Any:
        return super().Data(_until_lost(messages), context)


class _State(worker_handlers.GrpcStateServicer):  # type: ignore[misc]
    def State(self, messages: Iterator[Any], context: Any = None) -> Any:
        return super().State(_until_lost(messages), context)
