"""Parquet. Only the needed columns are fetched and decoded."""

import itertools
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from maskmill.schemas import storage
from maskmill.transforms.read.formats import columnar
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.records.fields import Path
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.input_file import InputFile, even_starts

_MAX_BATCH_ROWS = 4096
#: Many files are one row group. Each part of it must decode the rows before its own, so the parts are few.
_MAX_ROW_GROUP_PARTS = 4


def _slice_starts(source: InputFile, slice_bytes: int) -> list[int]:
    from pyarrow import parquet

    size = source.slice.file_size
    groups = _row_group_starts(parquet.read_metadata(source.file), size)
    starts = [0]
    for start, end in itertools.pairwise([*groups, size]):
        parts = 1 if source.is_remote else min((end - start) // slice_bytes, _MAX_ROW_GROUP_PARTS)
        for cut in even_starts(start, end, max(parts, 1)):
            if cut - starts[-1] >= slice_bytes:
                starts.append(cut)
    return starts


def _row_group_starts(metadata: Any, file_size: int) -> list[int]:
    """Gives each row group an offset in the file, spaced in proportion to the groups' sizes."""
    sizes = [max(metadata.row_group(index).total_byte_size, 1) for index in range(metadata.num_row_groups)]
    total = sum(sizes)
    return [before * file_size // total for before in itertools.accumulate([0, *sizes[:-1]])] if sizes else []


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    """A row group's rows count as spread evenly over its bytes, and a slice reads those in its range."""
    from pyarrow import parquet

    size = source.slice.file_size
    first, last = source.slice.start, source.slice.end
    with columnar.opened(source, sniffed, "Parquet") as file:
        # On the hub, whole columns are read in the file's order, so that one download serves them all.
        buffer_size = (64 if storage.is_on_hub(source.location) else 8 if source.is_remote else 1) << 20
        table = parquet.ParquetFile(
            file, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True
        )
        first_rows = table.iter_batches(columnar.SAMPLED_ROWS, use_threads=False)
        selection = columnar.select(source, table.schema_arrow, lambda: next(first_rows, None))
        leaves = _stored_leaves([tuple(names) for names in table.reader.column_paths], selection.paths)
        row = 0
        for index, (start, end) in enumerate(
            itertools.pairwise([*_row_group_starts(table.metadata, size), size])
        ):
            rows = table.metadata.row_group(index).num_rows
            low, high = (_rows_before(byte, start, end, rows) for byte in (first, last))
            done = 0
            for batch in _row_group_batches(source, table, index, leaves) if low < high else ():
                if done + batch.num_rows > low:
                    skipped = max(low - done, 0)
                    part = batch.slice(skipped, high - done - skipped)
                    for count, documents in columnar.documents(source, selection, part, row + done + skipped):
                        source.position = start + (end - start) * (done + skipped + count) // rows
                        yield documents
                done += batch.num_rows
                if rows > high <= done:
                    break
            if low < high and (done < high or done > rows):
                raise pa.ArrowInvalid(f"row group {index} has {done} rows where it should have {rows}")
            row += rows
        if row != table.metadata.num_rows:
            raise pa.ArrowInvalid("its row groups don't add up")


def _stored_leaves(stored: list[Path], paths: list[Path]) -> list[int]:
    """Parquet adds names of its own inside a list, so a path into a list takes all of that list's columns."""
    leaves = set()
    for path in paths:
        shared = [len(os.path.commonprefix([path, names])) for names in stored]  # noqa: RUF071
        longest = max(shared)
        leaves |= {index for index, length in enumerate(shared) if length == longest}
    return sorted(leaves)


def _rows_before(byte: int, start: int, end: int, rows: int) -> int:
    return 0 if byte <= start else rows if byte >= end else rows * (byte - start) // (end - start)


def _row_group_batches(source: InputFile, table: Any, index: int, leaves: list[int]) -> Iterator[Any]:
    group = table.metadata.row_group(index)
    most = limits.MAX_RECORD_BYTES * group.num_rows
    if group.total_byte_size > most and any(group.column(i).total_uncompressed_size > most for i in leaves):
        raise source.too_large(f"row group {index}")
    # The stored size says little where a dictionary holds the texts, so the batches start small and adapt.
    rows = 1
    for batch in table.reader.iter_batches(rows, [index], column_indices=leaves, use_threads=False):
        yield batch
        fitting = limits.BATCH_BYTES * batch.num_rows // max(batch.get_total_buffer_size(), 1)
        rows = max(1, min(fitting, 8 * rows, _MAX_BATCH_ROWS))
        table.reader.set_batch_size(rows)


PARQUET = Format(
    title="Parquet",
    read=_read,
    options=("text_field", "ids_field", "ids_dtype", "encoding"),
    suffixes=("parquet", "pq"),
    magic=rb"PAR1[\x00-\x1f]",
    is_binary=True,
    slice_starts=_slice_starts,
    expansion=2,
)
