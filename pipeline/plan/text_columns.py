"""How much text a Parquet or Arrow file holds, according to its metadata.

Their readers report progress in rows, so the start of a file is misleading if the long texts are grouped together.
"""

import contextlib
from collections.abc import Sequence

import pyarrow as pa

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.transforms.read.formats.format import format_by_magic
from maskmill.transforms.read.records import fields

_LENGTH_BYTES = 4  # stored with each text


def declared_text_bytes(location: str, config: Config, *, has_copies: bool) -> float | None:
    """None for other formats, and where the file doesn't say. `has_copies` is whether its texts repeat."""
    with (
        contextlib.suppress(OSError, ValueError, StopIteration, pa.ArrowException),
        storage.open_file(location) as file,
    ):
        head = bytes(file.read(64))
        kind = format_by_magic(head)
        if kind == "parquet" and not has_copies:  # dictionary encoding stores a repeated text only once
            return _in_parquet(file, config)
        if kind == "arrow" and not head.startswith(b"ARROW1") and not storage.is_remote(location):
            with pa.memory_map(location) as mapped:  # one record batch can be the whole file
                return _in_arrow_stream(mapped, config)
    return None


def _in_parquet(file: pa.NativeFile, config: Config) -> float | None:
    from pyarrow import parquet

    metadata = parquet.read_metadata(file)
    leaves = [metadata.schema.column(index) for index in range(metadata.num_columns)]
    leaf = _text_column([c.path for c in leaves], [c.physical_type == "BYTE_ARRAY" for c in leaves], config)
    if leaf is None:
        return None
    groups = (metadata.row_group(index) for index in range(metadata.num_row_groups))
    size = sum(g.column(leaf).total_uncompressed_size - _LENGTH_BYTES * g.num_rows for g in groups)
    return float(size) if size > 0 else None


def _in_arrow_stream(file: pa.NativeFile, config: Config) -> float | None:
    """Assumes that text is the same share of the file as of its first record batch."""
    reader = pa.ipc.open_stream(file)
    is_string = [kind in (pa.string(), pa.large_string()) for kind in reader.schema.types]
    column = _text_column(reader.schema.names, is_string, config)
    if column is None or not is_string[column]:
        return None
    start = file.tell()
    text = reader.read_next_batch().column(column).buffers()[2]
    return float(text.size / (file.tell() - start) * file.size())


def _text_column(names: Sequence[str], is_string: Sequence[bool], config: Config) -> int | None:
    found = fields.matching(names, config.text_field or fields.DEFAULT_FIELD)
    if not found and not config.text_field:
        found = [index for index in range(len(names)) if is_string[index]]
    return found[0] if len(found) == 1 else None
