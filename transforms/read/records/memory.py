"""Writes a DataFrame, an Arrow table, a `datasets` dataset or an iterator to Arrow files, a batch at a time.

The build then reads these like any other files. Neither pandas nor `datasets` is imported here.
"""

import glob
import itertools
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError, UsageError
from maskmill.transforms.read.records import fields
from maskmill.transforms.read.records.where import other_fields

_BATCH_BYTES = 4 << 20
_BATCH_ROWS = 8192
_DATASET_ROWS = 128  # `datasets` batches by rows only, and a row may be a book
_PEEKED_ITEMS = 16
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)


def is_in_memory(inputs: object) -> bool:
    """Whether `inputs` holds the texts themselves. A list of strings means paths."""
    return (
        isinstance(inputs, Iterator | pa.Array | pa.ChunkedArray)
        or hasattr(inputs, "__arrow_c_stream__")
        or (
            isinstance(inputs, list | np.ndarray)
            and len(inputs) > 0
            and isinstance(inputs[0], list | np.ndarray)
        )
        or _library(inputs) in ("pandas", "datasets")
    )


def write_as_arrow(inputs: Any, config: Config, folder: str) -> list[str]:
    """Returns the paths to read. An iterator of paths, as from `Path.glob`, gives those and writes nothing."""
    is_series = _library(inputs) == "pandas" and inputs.ndim == 1
    if is_series or (isinstance(inputs, Iterator) and not isinstance(inputs, pa.RecordBatchReader)):
        items = iter(inputs)
        first = list(itertools.islice(items, _PEEKED_ITEMS))
        inputs = itertools.chain(first, items)
        if 2 * sum(map(_is_path, first)) > len(first):
            return [os.fspath(path) for path in inputs]
    os.makedirs(folder, exist_ok=True)
    paths, row = [], 0
    # Python objects have no fixed types, so a batch whose columns differ from the last one's starts a file.
    for schema, tables in itertools.groupby(filter(len, _tables(inputs, config)), lambda table: table.schema):
        paths.append(os.path.join(folder, f"in-memory-data{f'_after-row-{row}' if row else ''}.arrow"))
        with pa.OSFile(paths[-1], "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for table in tables:
                writer.write_table(table)
                row += len(table)
    if not paths:
        raise DataError("the input has no rows; if it is an iterator, check that it wasn't used up before")
    return paths


def _library(value: object) -> str | None:
    """Looks at base classes too, as a DataFrame may be of the user's own subclass."""
    packages = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((name for name in packages if name in ("pandas", "datasets")), None)


def _is_path(item: object) -> bool:
    if not isinstance(item, str) or len(item) > 4096 or not item.isprintable():
        return isinstance(item, os.PathLike)
    path = os.path.expanduser(item)
    is_pattern = "/" in path or path.startswith("*.")
    is_url = item.startswith(("s3://", "gs://", "hf://", "file://"))
    return is_url or os.path.exists(path) or (is_pattern and any(glob.iglob(path, recursive=True)))


def _tables(inputs: Any, config: Config) -> Iterator[Any]:
    library = _library(inputs)
    if library == "pandas":
        names = [str(name) for name in inputs.columns]
        columns = {names[index]: inputs.iloc[:, index].array for index in _needed(names, config)}
        rows = zip(*columns.values(), strict=True)
        return _from_rows((dict(zip(columns, row, strict=True)) for row in rows), config)
    if library == "datasets" and isinstance(inputs, dict):
        raise UsageError(
            f"the input has several splits ({fields.listed(map(str, inputs))}); pass one of them, and perhaps "
            "another as --validation-input"
        )
    # Other datasets are iterated, so that their transforms run.
    if library == "datasets" and hasattr(inputs, "data") and inputs.format["type"] != "custom":
        return _from_arrow(inputs.with_format("arrow").iter(_DATASET_ROWS), config)
    if isinstance(inputs, pa.Array | pa.ChunkedArray):
        return _from_arrow([pa.table({_name_for_strings(config): inputs})], config)
    if isinstance(inputs, pa.Table | pa.RecordBatch):
        return _from_arrow([inputs], config)
    if hasattr(inputs, "schema") and hasattr(inputs, "__arrow_c_stream__"):
        return _from_arrow(pa.RecordBatchReader.from_stream(inputs), config)
    return _from_rows(inputs, config)


def _name_for_strings(config: Config) -> str:
    for option in other_fields(config).values():
        raise UsageError(f"{option} needs records with fields, and the input is plain strings; pass a table")
    return fields.wanted_field(config)


def _needed(names: list[str], config: Config) -> list[int]:
    """The columns that the options name. All of them if one is missing: the reader then chooses, or lists them."""
    wanted = fields.split_names(names, fields.wanted_field(config)) + list(other_fields(config))
    found = [
        fields.matching(names, name) or fields.matching(names, name.partition(".")[0]) for name in wanted
    ]
    needed = sorted(set().union(*found)) if all(found) else list(range(len(names)))
    if config.ids_field:
        needed = sorted({*needed, *fields.matching(names, fields.MASK_FIELD)})
    if len({names[index] for index in needed}) < len(needed):
        raise DataError(
            f"the input has several columns of the same name ({fields.listed(names)}); rename them"
        )
    return needed


def _from_arrow(tables: Iterable[Any], config: Config) -> Iterator[Any]:
    for whole in tables:
        table = pa.table(whole.select(_needed(whole.schema.names, config)))
        # A slice of string views would be written with the text of the whole column.
        schema = pa.schema(
            f.with_type(pa.large_string()) if f.type == pa.string_view() else f for f in table.schema
        )
        step = max(1, _BATCH_BYTES * len(table) // max(table.nbytes, 1))
        for start in range(0, len(table), step):
            yield table.slice(start, step).cast(schema).combine_chunks()


def _from_rows(rows: Iterable[Any], config: Config) -> Iterator[Any]:
    batch: list[Mapping[Any, Any]] = []
    size = 0
    for row in rows:
        batch.append(row if isinstance(row, Mapping) else {_name_for_strings(config): row})
        size += _size(batch[-1])
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_ROWS:
            yield _as_table(batch, config)
            batch, size = [], 0
    if batch:
        yield _as_table(batch, config)


def _size(value: Any) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, list) and value and isinstance(value[0], numbers.Number):
        return 8 * len(value)
    if isinstance(value, Mapping | list):
        return sum(map(_size, value.values() if isinstance(value, Mapping) else value))
    return int(getattr(value, "nbytes", 8))


def _as_table(rows: list[Mapping[Any, Any]], config: Config) -> Any:
    keys = list({key: None for row in rows for key in row})
    names = [str(key) for key in keys]
    columns = {}
    for index in _needed(names, config):
        try:
            columns[names[index]] = _as_array([row.get(keys[index]) for row in rows])
        except _CONVERSION_ERRORS as error:
            cause = " ".join(str(error).split())[:100]
            raise DataError(
                f"the input's column {names[index]!r} mixes types or holds objects ({cause}); convert its "
                f"values to one type, or name the text's column with --text-field (one of {fields.listed(names)})"
            ) from None
    return pa.table(columns)


def _as_array(values: list[Any]) -> Any:
    try:
        return pa.array(values, from_pandas=True)  # NaN and pandas.NA become null
    except UnicodeEncodeError:
        return pa.array(_encoded(values), from_pandas=True)


def _encoded(value: Any) -> Any:
    """Keeps lone surrogates, which the reader replaces and counts as it does for a file."""
    if isinstance(value, Mapping):
        return {key: _encoded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_encoded, value))
    return value.encode(errors="surrogatepass") if isinstance(value, str) else value
