"""A pytest plugin that takes two fixed costs off the thousands of tiny builds in a test process."""

import gc
import types

import pytest


@pytest.fixture(autouse=True, scope="session")
def _quick_builds():
    from maskmill.pipeline.runners.beam_import import import_beam

    import_beam()
    from apache_beam.transforms import core

    # Beam inspects the same few methods 6,000 times in a build, which is half of a tiny one's time.
    inspect, known = core.get_function_args_defaults, {}

    def inspect_once(method):
        if not isinstance(method, types.MethodType):
            return inspect(method)
        if method.__func__ not in known:
            known[method.__func__] = inspect(method)
        return tuple(map(list, known[method.__func__]))

    gc.freeze()  # or each full collection visits all that the tests have imported
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(core, "get_function_args_defaults", inspect_once)
        yield
