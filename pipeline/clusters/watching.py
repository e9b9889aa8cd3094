"""Shows what a job on a cluster is doing, and gives up on one that does nothing."""

import concurrent.futures
import json
import threading
import time
import urllib.request
from collections.abc import Callable
from typing import Any

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.runners.runner import PipelineResult

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.console.summary import counted
from maskmill.pipeline.runners.beam_options import Given
from maskmill.pipeline.runners.os_errors import RESUME
from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.runtime.destination import Destination
from maskmill.transforms.runtime.reports import Progress, read_progress

#: The pause between two looks at the job grows from the first to the second, as each lists the work folder.
_POLL_SECONDS = (1.0, 30.0)
#: A new share is shown after the first time, and an unchanged one after the second.
_LINE_SECONDS, _QUIET_SECONDS = 10, 60
#: What a job lacks is noted, and then it is cancelled. An image or a new machine can take minutes.
_NOTE_SECONDS, _PATIENCE_SECONDS = 60, 900
#: Beam's tasks can wait for ever, as when a JVM has run out of memory. No healthy step is silent for so long.
_STALL_SECONDS = 1800
_CANCEL_SECONDS = 30
NO_WORKER = (
    "no Python worker has started; check --environment_type and its command or pool, "
    "and that maskmill-worker --version runs on the workers' machines"
)


class Stalled(MaskmillError):
    """The job runs, and will never end."""


class Cluster:
    """A runner that tells only the job's state. Those that tell more have subclasses."""

    slots: int | None = None

    def __init__(self, given: Given, options: PipelineOptions) -> None:
        self._given, self._options = given, options
        self.job_name: str = options.view_as(GoogleCloudOptions).job_name
        self.result: PipelineResult | None = None  # once the job is submitted

    def prepare(self) -> int | None:
        """Checks the cluster, and fits the options to it. Returns the number of tasks in a stage, if it is known."""
        return None

    def lack(self, *, has_workers: bool) -> str | None:
        """What the job waits for, with the remedy."""
        return None

    def cancel(self) -> bool:
        """Whether the job is now surely cancelled or over."""
        if self.result is not None:
            in_a_thread(self.result.cancel).result(_CANCEL_SECONDS)
        return "job_endpoint" not in self._given  # the cluster behind that server may go on


def watch(cluster: Cluster, destination: Destination, wait: Callable[[], Any]) -> Any:
    """Returns what `wait` does, and meanwhile prints lines such as "[1:05] Tokenizing: 40%". May raise `Stalled`."""
    ended = in_a_thread(wait)
    watcher, (shortest, longest) = _Watcher(cluster, destination), _POLL_SECONDS
    while concurrent.futures.wait([ended], min(longest, max(shortest, watcher.seconds / 50))).not_done:
        watcher.look()
    return ended.result()


def in_a_thread(call: Callable[[], Any]) -> concurrent.futures.Future[Any]:
    """For a call that may never return. Python would wait for an executor's thread at its exit."""
    outcome = concurrent.futures.Future[Any]()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as failure:
            outcome.set_exception(failure)

    threading.Thread(target=run, name="maskmill-wait", daemon=True).start()
    return outcome


class _Watcher:
    def __init__(self, cluster: Cluster, destination: Destination) -> None:
        self._cluster, self._destination, self._started = cluster, destination, time.monotonic()
        self._progress = Progress("", 0, 0, [])
        self._stage = self._share = ""  # as last shown
        self._lack: str | None = None
        self._changed_at = self._shown_at = self._lack_since = 0.0
        self._noted: set[str] = set()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def look(self) -> None:
        progress, lack = self._progress, self._lack
        try:
            progress = read_progress(self._destination)
            lack = self._cluster.lack(has_workers=bool(progress.workers or self._progress.workers))
        except Exception:  # the job doesn't depend on its watcher
            pass
        # The commit deletes the reports.
        if progress != self._progress and (progress.workers or not self._progress.workers):
            self._progress, self._changed_at = progress, self.seconds
        if lack != self._lack:
            self._lack, self._lack_since = lack, self.seconds
        self._show()
        self._check()

    def _show(self) -> None:
        (stage, finished, parts, workers), now = self._progress, self.seconds
        share = f": {min(finished / parts, 0.99):.0%}" if parts else ""
        stage, share = (stage, share) if workers else ("Starting workers", "")
        pause = _QUIET_SECONDS if share == self._share else _LINE_SECONDS
        if stage != self._stage or now - self._shown_at >= pause:
            say("[{}:{:02}] ".format(*divmod(int(now), 60)) + stage + share)
            self._stage, self._share, self._shown_at = stage, share, now
        if stage == "Writing" and 0 < 2 * parts <= (slots := self._cluster.slots or 0):
            self._note(
                f"{slots} slots write only {counted(parts, 'shard')}; a lower --shard-tokens would use more"
            )

    def _check(self) -> None:
        if self._lack and self.seconds - self._lack_since >= _PATIENCE_SECONDS:
            raise Stalled(f"the job was cancelled after {_PATIENCE_SECONDS // 60} minutes, as {self._lack}")
        if self._lack and self.seconds - self._lack_since >= _NOTE_SECONDS:
            self._note(f"the job is waiting, as {self._lack}")
        if self._progress.workers and self.seconds - self._changed_at >= _STALL_SECONDS:
            raise Stalled(
                f"the job was cancelled, as no worker has got any further for {_STALL_SECONDS // 60} minutes; "
                f"look in the cluster's logs for a process that died or ran out of memory, then {RESUME}"
            )

    def _note(self, fact: str) -> None:
        if fact not in self._noted:
            self._noted.add(fact)
            say(f"maskmill: note: {fact}")


def rest_call(url: str, method: str = "GET") -> Any:
    direct = urllib.request.build_opener(
        urllib.request.ProxyHandler({})
    )  # no proxy, like the runners' clients
    with direct.open(urllib.request.Request(url, method=method), timeout=15) as response:
        return json.load(response)
