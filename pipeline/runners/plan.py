"""What a runner is given, and what it does with it."""

import abc
import dataclasses
from typing import TYPE_CHECKING

from maskmill.schemas.config import Config
from maskmill.transforms.runtime.destination import Destination
from maskmill.transforms.runtime.site import Site
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

if TYPE_CHECKING:
    import apache_beam as beam


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan(abc.ABC):
    """All that a job will do. It is made before anything is written."""

    config: Config
    tokenizer: Tokenizer
    destination: Destination
    text_bytes: float  # about how much work it is

    def remaining(self, site: Site) -> "Plan":
        """The plan without the work that an earlier run has left in the site. Its progress starts."""
        return self

    def preload(self) -> object:
        """Loads what each worker would. Those that are forked while the result is held share it."""
        return None

    @abc.abstractmethod
    def add_graph(self, pipeline: "beam.Pipeline", site: Site) -> None: ...


class Runner(abc.ABC):
    #: False if the options ask Beam only to check or save the job.
    will_run: bool
    #: Among how many workers to share a compressed file, and whether they can share one pass over it.
    readers: int
    has_relay: bool

    @abc.abstractmethod
    def run(self, plan: Plan) -> None:
        """Returns when the job has ended. A failure is a MaskmillError or an OSError, and Ctrl-C stops the job."""
