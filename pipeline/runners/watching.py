"""Shows what a job on a cluster is doing, from what its runner tells."""

import contextlib
import json
import threading
import time
import urllib.request
from collections.abc import Iterator
from typing import Any, NamedTuple

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.runner import PipelineResult

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.runners.beam_options import Given
from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.shuffle.slots import Slots

#: A new share is shown after the first time, and an unchanged one after the second.
_LINE_SECONDS, _QUIET_SECONDS = 10, 60
#: A job that lacks something is warned of, and then cancelled. An image or a new machine can take minutes.
_WARNING_SECONDS, _PATIENCE_SECONDS = 30, 900
NO_WORKER = (
    "no Python worker has connected; check --environment_type and its command or pool, "
    "and that maskmill-worker --version runs on the workers' machines"
)


class Status(NamedTuple):
    stage: str
    share: float | None = None  # of the stage
    lack: str | None = None  # what the job waits for, with the remedy


class Cluster:
    """A runner that tells only the job's state. Those that tell more have subclasses."""

    poll_seconds: float = 10

    def __init__(self, given: Given, options: PipelineOptions, job_name: str) -> None:
        self._given, self._options, self.job_name = given, options, job_name
        self.result: PipelineResult | None = None  # once the job is submitted

    def prepare(self, text_bytes: float) -> Slots | None:
        """Checks the cluster, and fits the options to it. Returns its slots, if keys hash to them."""
        return None

    def status(self) -> Status:
        return Status("Submitting" if self.result is None else str(self.result.state).capitalize())

    def cancel(self) -> bool:
        """Whether the job is now surely cancelled or over."""
        if self.result is not None:
            self.result.cancel()
        return "job_endpoint" not in self._given  # the cluster behind that server may go on


@contextlib.contextmanager
def watched(cluster: Cluster) -> Iterator[None]:
    """Prints lines such as "[1:05] Tokenizing: 40%" while the block waits for the job."""
    has_ended, started, given_up = threading.Event(), time.monotonic(), list[str]()

    def watch() -> None:
        shown, shown_at, lack, lack_since, is_warned = Status(""), started, None, started, False
        while not has_ended.wait(cluster.poll_seconds):
            try:
                status = cluster.status()
            except Exception:  # the job doesn't depend on its watcher
                status = Status("No answer about the job")
            now = time.monotonic()
            pause = _QUIET_SECONDS if status.share == shown.share else _LINE_SECONDS
            if (status.stage != shown.stage or now - shown_at >= pause) and not has_ended.is_set():
                share = "" if status.share is None else f": {min(status.share, 0.99):.0%}"
                say("[{}:{:02}] ".format(*divmod(int(now - started), 60)) + status.stage + share)
                shown, shown_at = status, now
            if status.lack != lack:
                lack, lack_since, is_warned = status.lack, now, False
            if lack and now - lack_since >= _WARNING_SECONDS and not is_warned:
                say(f"maskmill: warning: {lack}")
                is_warned = True
            if lack and now - lack_since >= _PATIENCE_SECONDS:
                given_up.append(f"the job was cancelled after {_PATIENCE_SECONDS // 60} minutes, as {lack}")
                with contextlib.suppress(Exception):
                    cluster.cancel()
                return

    threading.Thread(target=watch, name="maskmill-watch", daemon=True).start()
    try:
        yield
    except Exception:
        if given_up:
            raise MaskmillError(given_up[0]) from None
        raise
    finally:
        has_ended.set()


def rest_call(url: str, method: str = "GET") -> Any:
    direct = urllib.request.build_opener(
        urllib.request.ProxyHandler({})
    )  # no proxy, like the runners' clients
    with direct.open(urllib.request.Request(url, method=method), timeout=15) as response:
        return json.load(response)
