"""`Write`: masked shards to a finished dataset."""

import os

import apache_beam as beam

from maskmill.schemas import storage
from maskmill.schemas.config import Config, keyword_errors
from maskmill.schemas.manifest import Manifest
from maskmill.transforms.mask.masked_shard import MaskedShard
from maskmill.transforms.mask.transform import Mask
from maskmill.transforms.pack.transform import Pack
from maskmill.transforms.runtime.context import site_of
from maskmill.transforms.runtime.destination import Destination, recipe_of
from maskmill.transforms.runtime.elements import Composite, ConfiguredTransform, count
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.runtime.options import check_same
from maskmill.transforms.runtime.site import Parcel, Site
from maskmill.transforms.shuffle.transform import shuffle_blocks
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, load_tokenizer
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
        config, tokenizer = self._config, load_tokenizer(self._config)
        destination = Destination(
            folder=self._folder,
            overwrite=self._overwrite,
            recipe=recipe_of(config, tokenizer),
            has_sources=bool(config.sources_by),
        )
        destination.check_is_free()
        return write_shards(shards, destination, config, tokenizer, site_of(shards.pipeline))


def write_shards(
    shards: beam.PCollection[MaskedShard],
    destination: Destination,
    config: Config,
    tokenizer: Tokenizer,
    site: Site,
) -> beam.PCollection[Manifest]:
    parcel = Parcel(tokenizer, site.shared_folder)
    return (
        shards
        | "Files" >> beam.Map(_write, destination, config, site.monitor)
        | "Gather" >> beam.combiners.ToList()
        | "Commit" >> beam.FlatMap(_commit, destination, parcel, config, site.monitor)
    )


class WriteShards(beam.PTransform):  # type: ignore[misc]
    """`Shuffle | Pack | Mask | Write` in one step, with the arguments of `Write`. It deletes the shuffle's files."""

    def __init__(self, output: str | os.PathLike[str], config: Config, *, overwrite: bool = False) -> None:
        super().__init__()
        self._config, self._write = config, Write(output, config, overwrite=overwrite)

    @keyword_errors()
    def expand(self, blocks: beam.PCollection[TokenBlock]) -> beam.PCollection[Manifest]:
        config, site = self._config, site_of(blocks.pipeline, shuffles=True)
        shuffle = Composite(shuffle_blocks, config, load_tokenizer(config).vocabulary, site)
        manifests = blocks | "Shuffle" >> shuffle | Pack(config) | Mask(config) | self._write
        _ = manifests | "Delete runs" >> beam.Map(_delete_runs, site.runs_folder)
        return manifests


def _delete_runs(_: Manifest, folder: str) -> None:
    storage.delete_folder(folder)


def _write(shard: MaskedShard, destination: Destination, config: Config, monitor: Monitor) -> FinishedShard:
    with monitor.reporting_errors():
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
    with monitor.reporting_errors():
        return commit(destination, tokenizer.open(), config, finished)
