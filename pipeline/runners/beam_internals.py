"""All that reaches into Beam's private parts, each with its reason. Their tests fail when Beam changes them."""

import argparse
import collections
import contextlib
import dataclasses
import functools
import logging
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_fn_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.worker import sdk_worker


def add_beam_arguments(parser: argparse.ArgumentParser, *, with_callers_options: bool) -> None:
    """Beam has no public list of its options, and we need one to refuse a misspelt option."""
    for group in PipelineOptions.__subclasses__():
        if with_callers_options or group.__module__.startswith("apache_beam."):
            group._add_argparse_args(parser)


def as_given(options: PipelineOptions) -> tuple[list[str] | None, dict[str, Any]]:
    """The arguments and keywords that these were made from. `get_all_options` would drop the unknown ones."""
    return options._flags, options._all_options


def remember_views(options: PipelineOptions) -> None:
    """Beam makes a parser for each of the 300 views that a graph asks for. They share their values anyway."""
    vars(options)["view_as"] = functools.cache(options.view_as)


@contextlib.contextmanager
def errors_unlogged() -> Iterator[None]:
    """Beam logs a step's error with its traceback, and then raises it."""

    def is_shown(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    logger = logging.getLogger("apache_beam.runners.common")
    logger.addFilter(is_shown)
    try:
        yield
    finally:
        logger.removeFilter(is_shown)


class LocalRunner(fn_runner.FnApiRunner):  # type: ignore[misc]
    """FnApiRunner with our own workers. Beam's processes need servers on all interfaces, and hang when one dies.

    It deals out each stage's elements to `workers`, and `mapper(function, shares)` runs them. It keeps no state,
    timers or metrics, which our graphs don't need.
    """

    def __init__(self, workers: int, mapper: Callable[..., Any]) -> None:
        super().__init__()
        self._worker_count, self._mapper = workers, mapper

    def _get_bundle_manager(self, stage: Any) -> Any:
        return _Dealer(stage, super()._get_bundle_manager(stage), self._worker_count, self._mapper)


@dataclasses.dataclass(frozen=True)
class _Dealer:
    stage: Any
    manager: Any  # Beam's, which runs a bundle in the calling thread
    workers: int
    mapper: Callable[..., Any]

    def process_bundle(self, inputs: Mapping[str, Any], *arguments: Any) -> Any:
        dealt = {name: buffer.partition(self.workers) for name, buffer in inputs.items()}
        shares = [{name: parts[worker] for name, parts in dealt.items()} for worker in range(self.workers)]
        busy = [share for share in shares if any(map(any, share.values()))] or shares[:1]
        for outputs in self.mapper(lambda share: self._outputs_of(share, arguments), busy):
            for key, chunks in outputs.items():
                for chunk in chunks:
                    self.stage.get_buffer(*key).append(chunk)
        return beam_fn_api_pb2.InstructionResponse(), []

    def _outputs_of(self, share: Any, arguments: Any) -> dict[Any, list[bytes]]:
        """The encoded elements that Beam would append to each of the stage's buffers."""
        outputs = collections.defaultdict[Any, list[bytes]](list)
        self.stage.get_buffer = lambda *key: outputs[key]
        try:
            self.manager.process_bundle(share, *arguments)
        except BaseException as error:
            if not hasattr(error, "_tagged_with_step"):
                raise
            original = error.__context__ or error  # Beam raises a copy with the step's name in its message
        else:
            return dict(outputs)
        finally:
            del self.stage.get_buffer
        raise original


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
