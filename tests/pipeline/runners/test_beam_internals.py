import contextlib
import os
import sys
from types import SimpleNamespace

import apache_beam as beam
import pytest
from apache_beam.metrics import Metrics, MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

from maskmill.pipeline.runners.beam_internals import LocalRunner, PlainPipeline
from maskmill.pipeline.runners.launcher import Launcher
from maskmill.transforms.runtime.monitor import Stopped


class CountBundles(beam.DoFn):
    def start_bundle(self):
        Metrics.counter("test", "bundles").inc()

    def process(self, group):
        yield group[0], sorted(group[1])


@pytest.mark.parametrize(("keys", "bundles"), [(0, 1), (1, 1), (3, 3), (5, 5), (12, 5)])
def test_only_workers_with_elements_run_and_no_element_is_lost(keys, bundles):
    pipeline = beam.Pipeline(LocalRunner(), PipelineOptions(["--direct_num_workers=5"]))
    pairs = pipeline | beam.Create(
        [(key, value) for key in range(keys) for value in range(3)]
    ).with_output_types(tuple[int, int])
    grouped = pairs | beam.GroupByKey() | beam.ParDo(CountBundles())
    assert_that(grouped, equal_to([(key, [0, 1, 2]) for key in range(keys)]))
    (counter,) = pipeline.run().metrics().query(MetricsFilter().with_name("bundles"))["counters"]
    assert counter.committed == bundles


def test_elements_and_side_inputs_reach_worker_processes(tmp_path):
    def record(number, side):
        (tmp_path / f"{number} {side} {os.getpid()}").touch()

    pipeline = beam.Pipeline(LocalRunner(), PipelineOptions(["--direct_num_workers=3"]))
    side = beam.pvalue.AsSingleton(pipeline | "Side" >> beam.Create([7]))
    _ = pipeline | beam.Create(range(6)) | beam.Map(record, side)
    with contextlib.closing(Launcher(str(tmp_path / "events"))) as launcher:
        pipeline.runner.use_processes(launcher)
        pipeline.run()
    numbers, sides, processes = zip(*sorted(p.name.split() for p in tmp_path.glob("* *")), strict=True)
    assert ("".join(numbers), set(sides)) == ("012345", {"7"})
    assert len(set(processes) - {str(os.getpid())}) == 3


@pytest.mark.parametrize(("error", "is_logged"), [(ValueError, True), (Stopped, False)])
def test_beam_logs_every_error_but_a_stop(caplog, error, is_logged):
    def fail(_):
        raise error("now")

    pipeline = beam.Pipeline(LocalRunner(), PipelineOptions([]))
    _ = pipeline | beam.Create([1]) | beam.Map(fail)
    with pytest.raises(error):
        pipeline.run()
    assert ("now" in caplog.text) == is_logged


def test_a_notebook_needs_none_of_beams_interactive_tools(monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: "a shell"))
    monkeypatch.setitem(sys.modules, "apache_beam.runners.interactive", None)  # as without pandas
    with pytest.raises(ImportError):
        _ = beam.Pipeline(LocalRunner(), PipelineOptions([])) | beam.Create([1])
    with PlainPipeline(LocalRunner(), PipelineOptions([])) as pipeline:
        assert_that(pipeline | beam.Create([1]), equal_to([1]))
