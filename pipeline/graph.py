"""The plans of `build` and `remask`, and their graphs. They are the same on every runner."""

import dataclasses
from collections.abc import Sequence

import apache_beam as beam

from maskmill.pipeline import workspace
from maskmill.pipeline.runners.plan import Plan
from maskmill.schemas.manifest import Shard
from maskmill.schemas.tally import holds_out
from maskmill.transforms.mask.transform import mask_shards
from maskmill.transforms.pack.packed_shard import PackedShard, StoredDataset
from maskmill.transforms.pack.transform import Pack
from maskmill.transforms.read.files.workload import Workload, stored_bytes
from maskmill.transforms.read.streams.token_ids import for_reading
from maskmill.transforms.read.transform import read_documents
from maskmill.transforms.runtime.elements import Composite
from maskmill.transforms.runtime.site import Site
from maskmill.transforms.shuffle.runs import Spill
from maskmill.transforms.shuffle.transform import shuffle_blocks
from maskmill.transforms.tokenize.encoding.encoder import SMALL_CORPUS_BYTES, Encoder
from maskmill.transforms.tokenize.filters import Exclusions
from maskmill.transforms.tokenize.transform import tokenize_documents
from maskmill.transforms.write.transform import write_shards


@dataclasses.dataclass(frozen=True, kw_only=True)
class BuildPlan(Plan):
    workload: Workload
    exclusions: Exclusions
    kept: Spill | None = None  # what an earlier run tokenized

    def remaining(self, site: Site) -> "BuildPlan":
        """An earlier run's tasks count if reading and tokenizing are the same."""
        names = {self.workload.name_of(task): task for task in self.workload.tasks}
        finished, kept = workspace.finished_tasks(self.destination, site.runs_folder, names.keys())
        tasks = [task for name, task in names.items() if name not in finished]
        site.monitor.start("Tokenizing", sum(map(stored_bytes, tasks)), "B", parts=len(names))
        workload = dataclasses.replace(self.workload, tasks=tasks)
        return dataclasses.replace(self, workload=workload, kept=kept if finished else None)

    def preload(self) -> Encoder | None:
        if not self.workload.tasks or self.config.ids_field:
            return None
        encoder = Encoder(self.tokenizer, fast_path=self.config.fast_path)
        if self.text_bytes > SMALL_CORPUS_BYTES:
            encoder.warm_up()
        return encoder

    def add_graph(self, pipeline: beam.Pipeline, site: Site) -> None:
        config, tokenizer, destination = self.config, self.tokenizer, self.destination
        vocabulary, may_hold_out = tokenizer.vocabulary, holds_out(config, self.workload.tally.counts)
        _ = (
            pipeline
            | "ReadDocuments"
            >> Composite(read_documents, self.workload, for_reading(config, vocabulary), site)
            | "Tokenize" >> Composite(tokenize_documents, config, tokenizer, self.exclusions, site)
            | "Shuffle"
            >> Composite(
                shuffle_blocks,
                config,
                vocabulary,
                site,
                records=destination,
                kept=self.kept,
                may_hold_out=may_hold_out,
            )
            | Pack(config)
            | "Mask" >> Composite(mask_shards, config, tokenizer)
            | "Write" >> Composite(write_shards, destination, config, tokenizer, site)
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class RemaskPlan(Plan):
    stored: StoredDataset
    shards: Sequence[Shard]

    def remaining(self, site: Site) -> "RemaskPlan":
        tokens = sum(shard.tokens for shard in self.shards)
        site.monitor.start("Writing", tokens, " tokens", parts=len(self.shards))
        return self

    def add_graph(self, pipeline: beam.Pipeline, site: Site) -> None:
        _ = (
            pipeline
            | "Shards" >> beam.Create(enumerate(self.shards))
            | "Read" >> beam.MapTuple(self.stored.packed).with_output_types(PackedShard)
            | "Mask" >> Composite(mask_shards, self.config, self.tokenizer)
            | "Write" >> Composite(write_shards, self.destination, self.config, self.tokenizer, site)
        )
