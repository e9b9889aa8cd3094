"""Parquet and Arrow. Of a Parquet file, only the needed columns are fetched and decoded."""

import contextlib
import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa

from maskmill.schemas.errors import DataError
from maskmill.transforms.read.formats.sniffing import Sniffed
from maskmill.transforms.read.records import fields
from maskmill.transforms.read.records.fields import Path
from maskmill.transforms.read.records.selection import Selection, sample_values
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import is_utf8, repair_surrogates
from maskmill.transforms.read.streams.input_file import InputFile

_MAX_BATCH_ROWS = 4096
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
_SAMPLED_ROWS = 16


def row_group_starts(metadata: Any, file_size: int) -> list[int]:
    """Gives each row group an offset in the file, spaced in proportion to the groups' sizes."""
    sizes = [max(metadata.row_group(index).total_byte_size, 1) for index in range(metadata.num_row_groups)]
    total = sum(sizes)
    return [before * file_size // total for before in itertools.accumulate([0, *sizes[:-1]])] if sizes else []


def read_parquet(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    """A row group's rows count as spread evenly over its bytes, and a slice reads those in its range."""
    from pyarrow import parquet

    size = source.slice.file_size
    first, last = _byte_range(source, sniffed)
    with _opened(source, sniffed, "Parquet") as file:
        buffer_size = 8 << 20 if source.is_remote else 1 << 20
        table = parquet.ParquetFile(
            file, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True
        )
        first_rows = table.iter_batches(_SAMPLED_ROWS, use_threads=False)
        selection = _select(source, table.schema_arrow, lambda: next(first_rows, None))
        leaves = _stored_leaves([tuple(names) for names in table.reader.column_paths], selection.paths)
        row = 0
        for index, (start, end) in enumerate(
            itertools.pairwise([*row_group_starts(table.metadata, size), size])
        ):
            rows = table.metadata.row_group(index).num_rows
            low, high = (_rows_before(byte, start, end, rows) for byte in (first, last))
            done = 0
            for batch in _row_group_batches(source, table, index, leaves) if low < high else ():
                if done + batch.num_rows > low:
                    skipped = max(low - done, 0)
                    part = batch.slice(skipped, high - done - skipped)
                    for count, documents in _documents(source, selection, part, row + done + skipped):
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


def _byte_range(source: InputFile, sniffed: Sniffed) -> tuple[int, int]:
    return (0, source.slice.file_size) if sniffed.is_sequential else (source.slice.start, source.slice.end)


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


def read_arrow(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    """A slice reads the record batches that begin in its bytes."""
    size = source.slice.file_size
    first, last = _byte_range(source, sniffed)
    # With a memory map, skipping the batches before the slice costs almost nothing.
    with _opened(source, sniffed, "Arrow", is_mapped=last - first < size) as file:
        is_stream = file.read(6) != b"ARROW1"
        length = file.seek(0, 2)
        file.seek(0)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)
        count = 0 if is_stream else reader.num_record_batches
        batches = iter(reader) if is_stream else map(reader.get_batch, range(count))
        selection = _select(source, reader.schema, lambda: next(batches, None))
        row = start = 0
        for index, batch in enumerate(batches):
            end = min(size * file.tell() // length if is_stream else size * (index + 1) // count, size - 1)
            if start >= last:
                return
            for done, documents in _documents(source, selection, batch, row) if start >= first else ():
                source.position = start + (end - start) * done // batch.num_rows
                yield documents
            row, start = row + batch.num_rows, end
        if is_stream:
            _check_stream_end(file, length)


def _check_stream_end(file: BinaryIO, length: int) -> None:
    """Arrow doesn't notice a stream that is cut between two batches, or that is followed by more data."""
    if file.tell() < length:
        raise pa.ArrowInvalid("more data follows the end of the stream")
    file.seek(length - 8)
    if file.read(8) != b"\xff\xff\xff\xff\0\0\0\0":
        raise pa.ArrowInvalid("the stream has no end marker")


@contextlib.contextmanager
def _opened(source: InputFile, sniffed: Sniffed, name: str, *, is_mapped: bool = False) -> Iterator[Any]:
    with contextlib.ExitStack() as stack:
        file: Any = source.file
        if sniffed.is_sequential:  # these formats need random access
            spool = stack.enter_context(tempfile.NamedTemporaryFile(prefix="maskmill-"))
            spool.writelines(sniffed.content)
            spool.flush()
            file = stack.enter_context(pa.OSFile(spool.name))
        elif not source.is_remote:
            file = stack.enter_context(
                (pa.memory_map if is_mapped else pa.OSFile)(os.fsencode(source.location))
            )
        stack.callback(pa.default_memory_pool().release_unused)
        file.seek(0)
        try:
            yield file
        except (DataError, MemoryError):
            raise
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            cause = " ".join(str(error).split())[:200]
            raise source.error(
                f"can't be read as {name}, and may be truncated or damaged ({cause}); fetch the file again"
            ) from None


def _select(source: InputFile, schema: Any, read_first_batch: Callable[[], Any]) -> Selection:
    """`read_first_batch` is called only for the sample values of an error message."""
    leaves = [leaf for field in schema for leaf in _leaves(field.type, (field.name,))]
    first_batch = functools.cache(read_first_batch)
    readable = (*_STRINGS, *_BYTES, pa.null())

    def samples(path: Path) -> list[str]:
        if (batch := first_batch()) is None:
            return []
        records = _records(batch.slice(0, _SAMPLED_ROWS).to_struct_array(), [path])
        return [value for record in records for value in sample_values(record, path)]

    candidates = [path for path, kind in leaves if kind in readable or _is_other_text(kind)]
    columns = fields.Fields("column", [path for path, _ in leaves], candidates, samples)
    paths = fields.choose_text(source, columns)
    for path, kind in leaves:
        if path in paths and kind not in readable:
            others = columns._replace(candidates=[other for other in candidates if other != path])
            raise source.error(
                f"the column {'.'.join(path)!r} holds {kind}, not strings; {fields.choices(others)}"
            )
    fields.record_field(source, paths[0])
    return Selection(source, columns, paths)


def _is_other_text(kind: Any) -> bool:
    """Whether a type that we don't read could hold the text."""
    return pa.types.is_union(kind) or (pa.types.is_map(kind) and kind.item_type in _STRINGS)


def _leaves(kind: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _leaves(field.type, (*path, field.name))
    elif type(kind) in (*_LISTS, pa.DictionaryType):
        yield from _leaves(kind.value_type, path)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(kind.storage_type, path)
    else:
        yield path, kind


def _documents(
    source: InputFile, selection: Selection, batch: Any, row: int
) -> Iterator[tuple[int, list[bytes]]]:
    """The documents of a batch that follows `row` rows, in groups, each with the count of rows so far."""
    names = list(dict.fromkeys(path[0] for path in selection.paths))
    column = batch.select(names).to_struct_array()
    for name in selection.paths[0] if len(selection.paths) == 1 else ():
        column = _child(column, name) if pa.types.is_struct(column.type) else column
    is_plain = column.type in (*_STRINGS, *_BYTES) or (
        pa.types.is_dictionary(column.type) and column.type.value_type in (*_STRINGS, *_BYTES)
    )
    column = column if is_plain else batch.select(names).to_struct_array()
    is_utf8_throughout = is_plain and _check(column)
    step = max(1, min(limits.BATCH_BYTES * len(column) // max(column.get_total_buffer_size(), 1), 1 << 16))
    for at in range(0, len(column), step):
        part = column.slice(at, step)
        if is_plain:
            values = _values(part)
            texts = [value for value in values if value is not None]
            if len(texts) < len(values):
                source.tally.counts["dropped.null_texts"] += len(values) - len(texts)
            rows: Iterable[int] = (index for index, value in enumerate(values, row + at) if value is not None)
        else:
            records = enumerate(_records(part, selection.paths), row + at)
            found = [(i, text) for i, record in records for text in selection.texts(record, f"row {i + 1}")]
            rows, texts = [index for index, _ in found], [text for _, text in found]
        if not is_utf8_throughout:
            found = list(_valid_texts(source, zip(rows, texts, strict=True)))
            rows, texts = [index for index, _ in found], [text for _, text in found]
        yield at + len(part), source.documents(texts, rows)


def _child(column: Any, name: str) -> Any:
    column.validate()
    return column.flatten()[column.type.get_field_index(name)]  # flatten passes nulls down


def _records(column: Any, paths: list[Path]) -> list[Any]:
    """The rows as records for `Selection`, with only the fields along `paths`."""
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _records(column.storage, paths)
    if pa.types.is_struct(kind):
        names = list(dict.fromkeys(path[0] for path in paths))
        children = [_records(_child(column, n), [p[1:] for p in paths if p[0] == n]) for n in names]
        return [dict(zip(names, values, strict=True)) for values in zip(*children, strict=True)]
    _check(column)
    if type(kind) in _LISTS:
        items = iter(_records(column.flatten(), paths))
        return [list(itertools.islice(items, length or 0)) for length in column.value_lengths().to_pylist()]
    if pa.types.is_dictionary(kind) and kind.value_type not in (*_STRINGS, *_BYTES):
        return _records(column.dictionary_decode(), paths)
    if pa.types.is_temporal(kind):  # as ISO 8601 strings, which is how JSON and CSV have them
        return [value and value.replace(b" ", b"T") for value in _values(column.cast(pa.string()))]
    if pa.types.is_floating(kind) or pa.types.is_decimal(
        kind
    ):  # by their digits: 0.7 in float32 is 0.6999...
        return [
            None if text in (None, "nan") else float(text) for text in column.cast(pa.string()).to_pylist()
        ]
    return _values(column)


def _check(column: Any) -> bool:
    """Raises if the column's structure is damaged. Returns whether its values are known to be UTF-8."""
    is_dictionary = pa.types.is_dictionary(column.type)
    kind = column.type.value_type if is_dictionary else column.type
    try:
        column.validate(full=True)
    except pa.ArrowInvalid as error:
        if type(kind) in _LISTS and "UTF8" in str(error):  # the items are checked on their own
            return False
        if kind not in _STRINGS:
            raise
        column.validate()
        _as_bytes(column).validate(full=True)
        return False
    return kind not in _BYTES


def _as_bytes(column: Any) -> Any:
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(column.indices, _as_bytes(column.dictionary))
    return column.view(_BYTES[_STRINGS.index(column.type)]) if column.type in _STRINGS else column


def _values(column: Any) -> list[bytes | None]:
    if pa.types.is_dictionary(column.type):  # equal texts share their bytes
        indices = column.indices.to_pylist()
        entries = _as_bytes(column.dictionary)
        texts = {index: entries[index].as_py() for index in set(indices) - {None}}
        return [texts.get(index) for index in indices]
    values: list[bytes | None] = _as_bytes(column).to_pylist()
    return values


def _valid_texts(source: InputFile, texts: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, bytes]]:
    encoding = source.config.encoding
    for row, text in texts:
        try:
            if not (is_utf8(text) or is_utf8(text := repair_surrogates(text, source.tally))):
                text = text.decode("utf-8" if encoding in (None, "auto") else str(encoding)).encode()
        except UnicodeError:
            source.reject(f"row {row + 1}", "the text is not UTF-8", remedy="name its --encoding")
        else:
            yield row, text
