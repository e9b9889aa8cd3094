"""`Write`: masked shards to a finished dataset."""

import os

import apache_beam as beam

from maskmill.schemas import storage
from maskmill.schemas.config import Config, keyword_errors
from maskmill.schemas.manifest import Manifest
from maskmill.transforms.mask.masked_shard import MaskedShard
from maskmill.transforms.mask.transform import Mask
from maskmill.transforms.pack.transform import Pack
from maskmill.transforms.runtime.context import Parcel, context_of
from maskmill.transforms.runtime.destination import Destination, recipe_of
from maskmill.transforms.runtime.elements import ConfiguredTransform, count
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.runtime.options import check_same
from maskmill.transforms.shuffle.transform import Shuffle
from maskmill.transforms.tokenize.transform import TokenBlock
from maskmill.transforms.write.commit import commit
from maskmill.transforms.write.manifests import FinishedShard
from maskmill.transforms.write.writer import write_shard


@beam.typehints.with_input_types(MaskedShard)
class Write(ConfiguredTransform):
    """`PCollection[MaskedShard]` to a dataset in `output`. Gives its `Manifest`, or one for each source.

    `config` goes into the manifest, so it must match the earlier steps. Every worker must reach `output`.
    """

    def __init__(self, output: str | os.PathLike[str], config: Config, *, overwrite: bool = False) -> None:
        super().__init__(config)
        self._folder, self._overwrite = storage.absolute(output), overwrite

    @keyword_errors()
    def expand(self, shards: beam.PCollection[MaskedShard]) -> beam.PCollection[Manifest]:
        config, context = self._config, context_of(shards.pipeline)
        tokenizer = context.tokenizer_for(config)
        destination = context.prepared(Destination) or Destination(
            folder=self._folder,
            overwrite=self._overwrite,
            recipe=recipe_of(config, tokenizer),
            has_sources=bool(config.sources_by),
        )
        destination.check_is_free()
        parcel = Parcel(tokenizer, context.local_folder)
        return (
            shards
            | "Files" >> beam.Map(_write, destination, config, context.monitor)
            | "Gather" >> beam.combiners.ToList()
            | "Commit" >> beam.FlatMap(_commit, destination, parcel, config, context.monitor)
        )


class WriteShards(beam.PTransform):  # type: ignore[misc]
    """`Shuffle | Pack | Mask | Write` in one step, with the arguments of `Write`."""

    def __init__(self, output: str | os.PathLike[str], config: Config, *, overwrite: bool = False) -> None:
        super().__init__()
        self._config, self._write = config, Write(output, config, overwrite=overwrite)

    def expand(self, blocks: beam.PCollection[TokenBlock]) -> beam.PCollection[Manifest]:
        return blocks | Shuffle(self._config) | Pack(self._config) | Mask(self._config) | self._write


def _write(shard: MaskedShard, destination: Destination, config: Config, monitor: Monitor) -> FinishedShard:
    with monitor.writing():
        check_same("Write", shard._info.config, config)
        written = write_shard(shard, destination, monitor)
    count(written.tally)
    return FinishedShard(written, shard._info.source, shard._info.input_tally)


def _commit(
    finished: list[FinishedShard],
    destination: Destination,
    tokenizer: Parcel,
    config: Config,
    monitor: Monitor,
) -> list[Manifest]:
    with monitor.writing():
        return commit(destination, tokenizer.open(), config, finished)
