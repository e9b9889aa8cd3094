"""The element that leaves `Pack`."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from maskmill.schemas.config import Config, makes_pairs
from maskmill.schemas.manifest import Shard
from maskmill.schemas.shards import shard_schema
from maskmill.schemas.tally import Tally
from maskmill.transforms.pack.assemble import assemble_rows
from maskmill.transforms.pack.rows import Rows, read_rows
from maskmill.transforms.runtime.options import after_step
from maskmill.transforms.shuffle.shuffled_shard import ShardInfo, ShuffledShard
from maskmill.transforms.tokenize.tokenizer.loading import Vocabulary


@dataclasses.dataclass(frozen=True)
class PackedShard:
    """The rows of one shard, without masks. They are made anew each time they are read, a batch at a time."""

    _info: ShardInfo
    _rows: Callable[[Tally], Iterator[Rows]]

    @property
    def split(self) -> str:
        return self._info.split

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Record batches with the format's columns, except the two of masks."""
        schema = shard_schema(self._info.vocabulary.size, pairs=makes_pairs(self._info.config))
        schema = pa.schema(field for field in schema if not field.name.startswith("masked_lm_"))
        return (rows.to_arrow(schema) for rows in self._rows(Tally()))


@dataclasses.dataclass(frozen=True)
class StoredDataset:
    """A finished `mlm` dataset, whose shards can pass through `Mask` again."""

    folder: str
    config: Config
    vocabulary: Vocabulary
    input_tally: Tally

    def packed(self, place: int, shard: Shard) -> PackedShard:
        info = ShardInfo(
            split=shard.split,
            number=shard.number,
            config=self.config,
            vocabulary=self.vocabulary,
            content=f"{shard.path} {shard.part}",
            input_tally=Tally() if place else self.input_tally,
        )
        return PackedShard(info, functools.partial(read_rows, self.folder, shard, self.vocabulary.size))


def pack_shard(shard: ShuffledShard, config: Config) -> PackedShard:
    info = dataclasses.replace(shard._info, config=after_step("Pack", shard._info.config, config))
    return PackedShard(info, functools.partial(_rows, shard, info.config))


def _rows(shard: ShuffledShard, config: Config, tally: Tally) -> Iterator[Rows]:
    rows = assemble_rows(shard._plan, shard._read, shard._reserve, shard._info.vocabulary, config, tally)
    if config.num_shards is not None and shard._plan.split == "train":
        return rows
    # Ordinary shards stay well under this; copies of one document can fill any number of files.
    return _in_parts(rows, config.shard_tokens * 3 // 2)


def _in_parts(stream: Iterable[Rows], limit: int) -> Iterator[Rows]:
    """Numbers the rows by the file that they go to, each of at most `limit` tokens."""
    part, room = 0, limit
    for rest in stream:
        while len(rest.input_ids) > room:
            rows, rest = rest.split_at(int(np.searchsorted(np.cumsum(rest.lengths()), room, "right")))
            if len(rows):
                yield dataclasses.replace(rows, part=part)
            part, room = part + 1, limit
        yield dataclasses.replace(rest, part=part)
        room -= len(rest.input_ids)
