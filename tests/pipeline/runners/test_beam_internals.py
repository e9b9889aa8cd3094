import sys
from types import SimpleNamespace

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.util import assert_that, equal_to

from maskmill.pipeline.runners.beam_internals import LocalRunner, PlainPipeline


@pytest.mark.parametrize(("keys", "busy"), [(0, 1), (1, 1), (3, 3), (12, 5)])
def test_only_workers_with_elements_run_and_no_element_is_lost(tmp_path, keys, busy):
    def mapper(function, shares):
        widths.append(len(shares))
        return map(function, shares)

    widths, pipeline = [], beam.Pipeline(LocalRunner(5, mapper), PipelineOptions([]))
    side = beam.pvalue.AsSingleton(pipeline | "Side" >> beam.Create([7]))
    numbers = pipeline | beam.Create(range(keys)).with_output_types(int)
    _ = numbers | beam.Map(lambda number, side: (tmp_path / f"{number} {side}").touch(), side)
    pipeline.run()
    assert {path.name for path in tmp_path.iterdir()} == {f"{number} 7" for number in range(keys)}
    assert max(widths) == busy


@pytest.mark.parametrize("error", [ValueError("now"), OSError(28, "full", "a file"), KeyboardInterrupt()])
def test_a_steps_error_is_raised_as_it_was(error):
    def fail(_):
        raise error

    pipeline = beam.Pipeline(LocalRunner(1, map), PipelineOptions([]))
    _ = pipeline | beam.Create([1]) | beam.FlatMap(lambda one: [one]) | beam.Map(fail)
    with pytest.raises(type(error)) as raised:
        pipeline.run()
    assert str(raised.value) == str(error)


def test_a_notebook_needs_none_of_beams_interactive_tools(monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: "a shell"))
    monkeypatch.setitem(sys.modules, "apache_beam.runners.interactive", None)  # as without pandas
    with pytest.raises(ImportError):
        _ = beam.Pipeline(LocalRunner(1, map), PipelineOptions([])) | beam.Create([1])
    with PlainPipeline(LocalRunner(1, map), PipelineOptions([])) as pipeline:
        assert_that(pipeline | beam.Create([1]), equal_to([1]))
