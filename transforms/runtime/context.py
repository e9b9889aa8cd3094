"""The `Site` of a user's own pipeline, from its runner and its options."""

import atexit
import os
import shutil
import tempfile
import uuid
import weakref
from typing import Any

from apache_beam.options.pipeline_options import DirectOptions, FlinkRunnerOptions, GoogleCloudOptions

from maskmill.schemas import storage
from maskmill.schemas.errors import UsageError
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.runtime.site import UNKNOWN_WORKERS, Site
from maskmill.transforms.runtime.versions import VersionGuard


def site_of(pipeline: Any, *, shuffles: bool = False) -> Site:
    """With `shuffles`, it has a new folder for runs."""
    kinds, options = {kind.__name__ for kind in type(pipeline.runner).__mro__}, pipeline.options
    given, name = options.view_as(GoogleCloudOptions).temp_location, f"maskmill-{uuid.uuid4().hex}"
    runs = storage.join(storage.absolute(given), name) if shuffles and given else ""
    waits = bool(kinds & {"FnApiRunner", "BundleBasedDirectRunner"})
    if not waits and not kinds & {"SwitchingDirectRunner", "PrismRunner"}:
        if shuffles and not given:
            raise UsageError(
                "on a cluster, Shuffle needs a place for the token ids; "
                "give Beam's --temp_location a bucket or a folder that all workers reach"
            )
        parallelism = options.view_as(FlinkRunnerOptions).parallelism
        return Site(
            workers=parallelism if parallelism > 0 else UNKNOWN_WORKERS,
            deals_once=False,
            monitor=Monitor(guard=VersionGuard()),
            runs_folder=runs,
            fills_cores=True,
        )
    # Beam deletes the pipeline's folder when `run` returns, except in a notebook. On Prism, to which plain
    # DirectRunner hands off where it can, that is as soon as the job has started.
    shared = pipeline.local_tempdir if waits else None
    if shared:
        weakref.finalize(pipeline, shutil.rmtree, shared, ignore_errors=True)
    if shuffles:
        runs = runs or os.path.join(shared or tempfile.gettempdir(), name)
        if not storage.is_remote(runs):
            atexit.register(shutil.rmtree, runs, ignore_errors=True)
    return Site(
        workers=options.view_as(DirectOptions).direct_num_workers or os.cpu_count() or 1,
        deals_once=True,
        monitor=Monitor(),
        runs_folder=runs,
        scratch_folder=None if storage.is_remote(runs) else runs,
        shared_folder=shared,
    )
