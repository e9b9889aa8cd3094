"""The element that leaves `Shuffle`, and the description of a shard that all later elements carry."""

import dataclasses

import pyarrow as pa

from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.leaks.dropping import Dropped
from maskmill.transforms.shuffle.layout import ShardPlan
from maskmill.transforms.shuffle.runs import NarrowedRuns
from maskmill.transforms.shuffle.sources import SourceValue
from maskmill.transforms.tokenize.tokenizer.loading import Vocabulary


@dataclasses.dataclass(frozen=True, kw_only=True)
class ShardInfo:
    split: str
    number: int
    #: The options of the steps that it has passed.
    config: Config
    vocabulary: Vocabulary
    #: Names its text, so that a rerun can tell whether a finished shard is still right.
    content: str
    #: The counts of the whole input travel to the manifest with one shard. The others have an empty tally.
    input_tally: Tally
    source: SourceValue | None = None


@dataclasses.dataclass(frozen=True)
class ShuffledShard:
    """The pieces of text that fell to one shard, on their way to `Pack`. Its content is private."""

    _info: ShardInfo
    _plan: ShardPlan
    _runs: NarrowedRuns
    _reserve: bytes
    _dropped: Dropped | None = None

    def _read(self, low: int, high: int) -> pa.RecordBatch:
        block = self._runs.read(low, high)
        return self._dropped.left_of(block) if self._dropped else block
