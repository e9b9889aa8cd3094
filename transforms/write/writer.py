"""Writes one shard's files, unless an earlier run has. It is safe to repeat, or to run twice at once."""

import dataclasses
import hashlib
import itertools
from collections.abc import Iterator

from maskmill.schemas import storage
from maskmill.schemas.manifest import Shard, StoredFile
from maskmill.schemas.tally import Tally
from maskmill.transforms.mask.masked_shard import MaskedBatch, MaskedShard
from maskmill.transforms.runtime.destination import Destination, name_for
from maskmill.transforms.runtime.monitor import Monitor
from maskmill.transforms.write.shard_file import write_shard_file


@dataclasses.dataclass(frozen=True)
class Written:
    parts: list[Shard]  # none for a shard without text; several for an overfull one
    tally: Tally


def write_shard(shard: MaskedShard, destination: Destination, monitor: Monitor) -> Written:
    record = f"done/{name_for(destination.recipe, shard._info.content)}"
    folder = shard._info.source.folder if shard._info.source else ""
    written: Written | None = destination.load(record, Written)
    stored = [file for part in written.parts for file in (part, part.index)] if written else []
    if written and all(
        _is_intact(destination.path(storage.join(folder, file.path)), file) for file in stored
    ):
        monitor.advance(sum(part.tokens for part in written.parts))
        return written
    parts, tally = [], Tally()

    def batches() -> Iterator[MaskedBatch]:
        for batch in shard._batches(tally):
            yield batch
            monitor.advance(batch.tokens)

    for _, of_part in itertools.groupby(batches(), lambda batch: batch.part):
        with destination.scratch_file() as file:
            part, index = write_shard_file(file, shard._info, of_part)
            destination.publish(file, storage.join(folder, part.path))
        destination.publish_bytes(storage.join(folder, part.index.path), index)
        parts.append(part)
    if parts:
        destination.save(record, Written(parts, tally))
    return Written(parts, tally)


def _is_intact(location: str, file: StoredFile) -> bool:
    found = storage.stat(location)
    if found is None or found.size != file.bytes:
        return False
    if storage.is_remote(location):
        return True  # an object appears whole or not at all
    with open(location, "rb") as opened:  # after a power cut, a file can have its size and not its content
        return hashlib.file_digest(opened, "sha256").hexdigest() == file.checksum
