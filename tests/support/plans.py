"""Plans with any graph, and a runner that stands in for a cluster."""

import dataclasses
import tempfile
import types
from collections.abc import Callable

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import PipelineRunner

from maskmill.pipeline.job import chosen_runner
from maskmill.pipeline.runners.plan import Plan
from maskmill.transforms.runtime.destination import Destination

ON_A_CLUSTER = ["--runner=support.plans.TerseRunner", "--environment_type=LOOPBACK"]


class TerseRunner(PipelineRunner):
    """Runs the job in this process, and tells nothing of why it failed."""

    def run_pipeline(self, pipeline, options):
        def wait_until_finish():
            try:
                return FnApiRunner().run_pipeline(pipeline, PipelineOptions([])).state
            except Exception:
                raise RuntimeError("Workflow failed.") from None

        return types.SimpleNamespace(wait_until_finish=wait_until_finish, state="FAILED")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _AnyPlan(Plan):
    graph: Callable

    def add_graph(self, pipeline, site):
        self.graph(pipeline)


def run_graph(arguments, graph, locations=()):
    """`graph` gets the pipeline once the cluster has been checked."""
    with tempfile.TemporaryDirectory() as folder, chosen_runner(arguments, locations, None) as runner:
        destination = Destination(folder=folder, overwrite=False, recipe="")
        unused = {"config": None, "tokenizer": None, "text_bytes": 0}
        runner.run(_AnyPlan(graph=graph, destination=destination, **unused))


class _NotRun(Exception):
    pass


def options_for(arguments, locations=()):
    """The options that a job would get."""

    def stop(pipeline):
        raise _NotRun(pipeline.options.get_all_options(retain_unknown_options=True))

    try:
        run_graph(arguments, stop, locations)
    except _NotRun as stopped:
        return stopped.args[0]
