"""What Parquet and Arrow share: opening a file, choosing its columns, and taking texts out of a record batch."""

import contextlib
import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from maskmill.schemas.errors import DataError
from maskmill.transforms.read.formats.format import Sniffed
from maskmill.transforms.read.records import fields
from maskmill.transforms.read.records.fields import Path
from maskmill.transforms.read.records.selection import Selection, as_value, sample_values
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import is_utf8, like, repair_surrogates, sourced
from maskmill.transforms.read.streams.input_file import InputFile
from maskmill.transforms.read.streams.token_ids import Ids, as_int32

_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view())
_TEXTS = (*_STRINGS, *_BYTES)
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)
SAMPLED_ROWS = 16


@contextlib.contextmanager
def opened(source: InputFile, sniffed: Sniffed, name: str, *, is_mapped: bool = False) -> Iterator[Any]:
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


def select(source: InputFile, schema: Any, read_first_batch: Callable[[], Any]) -> Selection:
    """`read_first_batch` is called only where sample values are needed."""
    leaves = [leaf for field in schema for leaf in _leaves(field.type, (field.name,))]
    first_batch = functools.cache(read_first_batch)
    readable, wanted = [*_TEXTS, pa.null()], "strings"

    def samples(path: Path) -> list[str]:
        if (batch := first_batch()) is None:
            return []
        records = _records(batch.slice(0, SAMPLED_ROWS).to_struct_array(), [path])
        return [value for record in records for value in sample_values(record, path)]

    candidates = [
        path for path, kind in leaves if kind is not Ids and (kind in readable or _is_other_text(kind))
    ]
    columns = fields.Fields(
        "column",
        [path for path, _ in leaves],
        candidates,
        samples,
        id_lists=[p for p, kind in leaves if kind is Ids],
    )
    paths = fields.choose_text(source, columns)
    if source.config.ids_field:
        readable, wanted = [Ids, pa.null(), *(_BYTES if source.config.ids_dtype else ())], "lists of integers"
    for path, kind in leaves:
        if path in paths and kind not in readable:
            if source.config.ids_field and kind in _BYTES:
                raise fields.ids_without_type(source, path)
            others = columns._replace(candidates=[other for other in candidates if other != path])
            remedy = "name another with --ids-field" if source.config.ids_field else fields.choices(others)
            raise source.error(f"the column {'.'.join(path)!r} holds {kind}, not {wanted}; {remedy}")
    fields.record_field(source, paths[0])
    return Selection(source, columns, paths)


def _is_other_text(kind: Any) -> bool:
    """Whether a type that we don't read could hold the text."""
    return pa.types.is_union(kind) or (pa.types.is_map(kind) and kind.item_type in _STRINGS)


def _is_id_list(kind: Any) -> bool:
    return type(kind) in _LISTS and pa.types.is_integer(kind.value_type)


def _id_rows(column: Any) -> list[bytes | None]:
    """A null inside a list becomes an id that no vocabulary has."""
    column.validate(full=True)
    values = column.flatten()
    values = values.cast(pa.int64(), safe=False).fill_null(-1) if values.null_count else values
    data = as_int32(np.from_dlpack(values)).data
    lengths = column.value_lengths().to_pylist()
    ends = itertools.accumulate(length or 0 for length in lengths)
    return [None if n is None else Ids(data[end - n : end]) for n, end in zip(lengths, ends, strict=True)]


def _leaves(kind: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if pa.types.is_struct(kind):
        for field in kind:
            yield from _leaves(field.type, (*path, field.name))
    elif _is_id_list(kind):
        yield path, Ids
    elif type(kind) in (*_LISTS, pa.DictionaryType):
        yield from _leaves(kind.value_type, path)
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(kind.storage_type, path)
    else:
        yield path, kind


def documents(
    source: InputFile, selection: Selection, batch: Any, row: int
) -> Iterator[tuple[int, list[bytes]]]:
    """The documents of a batch that follows `row` rows, in groups, each with the count of rows so far."""
    source.name_line = lambda index: f"row {index + 1}"
    names = list(dict.fromkeys(path[0] for path in selection.paths))
    records = batch.select(names).to_struct_array()
    column = _descend(records, selection.paths[0] if selection.is_simple else ())
    by = _descend(records, selection.source_path) if selection.source_path else None
    has_ids = bool(source.config.ids_field)
    is_plain = (_is_id_list(column.type) if has_ids else _value_type(column) in _TEXTS) and (
        by is None or _value_type(by) in _STRINGS
    )
    column = column if is_plain else records
    is_utf8_throughout = has_ids or (is_plain and _check(column))
    step = max(1, min(limits.BATCH_BYTES * len(column) // max(column.get_total_buffer_size(), 1), 1 << 16))
    for at in range(0, len(column), step):
        part = column.slice(at, step)
        if is_plain:
            values = _id_rows(part) if has_ids else _values(part)
            if by is not None:
                sources = _records(by.slice(at, step), [])
                values = [
                    t if t is None else sourced(t, as_value(s)) for t, s in zip(values, sources, strict=True)
                ]
            texts = [value for value in values if value is not None]
            if len(texts) < len(values):
                source.tally.counts["dropped.null_texts"] += len(values) - len(texts)
            rows: Iterable[int] = (index for index, value in enumerate(values, row + at) if value is not None)
        else:
            if (
                has_ids
                and (crowded := _first_with_too_many_rows(_descend(part, selection.paths[0]))) is not None
            ):
                raise source.error(
                    f"{limits.TOO_MANY_ROWS}; save one list of ids in each row", at=row + at + crowded
                )
            numbered = enumerate(_records(part, selection.paths), row + at)
            found = [(i, text) for i, record in numbered for text in selection.texts(record, i)]
            rows, texts = [index for index, _ in found], [text for _, text in found]
        if not is_utf8_throughout:
            found = list(_valid_texts(source, zip(rows, texts, strict=True)))
            rows, texts = [index for index, _ in found], [text for _, text in found]
        yield at + len(part), source.documents(texts, rows)


def _first_with_too_many_rows(column: Any) -> int | None:
    if type(column.type) not in _LISTS or _is_id_list(column.type):
        return None
    counts = enumerate(column.value_lengths().to_pylist())
    return next((place for place, count in counts if (count or 0) > limits.MAX_ROWS_OF_IDS), None)


def _descend(column: Any, path: Path) -> Any:
    for name in path:
        column = _child(column, name) if pa.types.is_struct(column.type) else column
    return column


def _value_type(column: Any) -> Any:
    return column.type.value_type if pa.types.is_dictionary(column.type) else column.type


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
    if _is_id_list(kind):
        return _id_rows(column)
    _check(column)
    if type(kind) in _LISTS:
        items = iter(_records(column.flatten(), paths))
        return [list(itertools.islice(items, length or 0)) for length in column.value_lengths().to_pylist()]
    if pa.types.is_dictionary(kind) and kind.value_type not in _TEXTS:
        return _records(column.dictionary_decode(), paths)
    if pa.types.is_temporal(kind):  # as ISO 8601 strings, which is how JSON and CSV have them
        return [value and value.replace(b" ", b"T") for value in _values(column.cast(pa.string()))]
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        numbers = column.cast(pa.string()).to_pylist()  # by their digits: 0.7 in float32 is 0.6999...
        return [None if digits in (None, "nan") else float(digits) for digits in numbers]
    return _values(column)


def _check(column: Any) -> bool:
    """Raises if the column's structure is damaged. Returns whether its values are known to be UTF-8."""
    kind = _value_type(column)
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
    for row, stored in texts:
        try:
            text = stored
            if not (is_utf8(text) or is_utf8(text := repair_surrogates(text, source.tally))):
                text = text.decode("utf-8" if encoding in (None, "auto") else str(encoding)).encode()
        except UnicodeError:
            source.reject(row, "the text is not UTF-8", remedy="name its --encoding")
        else:
            yield row, like(stored, text)
