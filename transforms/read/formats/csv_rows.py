"""Splits text into rows with the standard library's CSV parser."""

import importlib.util
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from maskmill.transforms.read.streams import limits

# The size limit of a cell belongs to the module. With our own copy of it, the user's limit stays as it is.
_spec: Any = importlib.util.find_spec("_csv")
_csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(2**31 - 1)

ONE_COLUMN = "\uffff"  # a delimiter that never occurs
OPEN_QUOTE = "a quote is never closed"
TOO_WIDE = f"a row is over the limit of {limits.MAX_COLUMNS:,} columns"
_STRAY_QUOTE = "text follows a closing quote, so a quote is missing or isn't doubled"
_SPACES_AFTER_QUOTE = re.compile(r'(?<=[^" ,;|\t])" +(?=[,;|\t\n]|\Z)')


class Dialect(NamedTuple):
    delimiter: str
    has_quotes: bool = True
    has_spaces: bool = False  # between a delimiter and a quote
    has_backslashes: bool = False  # a quote in a cell is written \"


class Row(NamedTuple):
    #: UTF-8 decoded as Latin-1, which takes one byte a character and lets invalid bytes through.
    cells: list[str]
    start: int
    end: int
    fault: str = ""  # if the row is broken; it is then one line, and has no cells


class _BrokenRow(Exception):
    pass


def rows_of(data: bytes, start: int, dialect: Dialect) -> Iterator[Row]:
    """The rows from offset `start` on, without the empty lines."""
    end = start

    def lines() -> Iterator[str]:
        nonlocal end
        while True:
            # A row goes on only inside quotes, so the parser can have all lines up to the next quote at once.
            at, quote = end, data.find(b'"', end) if end > start else end
            if quote < 0 or (end := next_line(data, quote)) - start > limits.MAX_RECORD_BYTES:
                raise _BrokenRow(OPEN_QUOTE)
            text = str(memoryview(data)[at:end], "latin-1")
            if end - at > limits.HEAD_BYTES:  # before its cells can fill the memory
                unquoted = re.sub('"[^"]*"?', "", '"' * (at > start) + text) if dialect.has_quotes else text
                _check_width(unquoted.count(dialect.delimiter) + 1)
            if dialect.has_backslashes:  # Spark leaves other backslashes as they are, and csv would drop them
                escape = rf'(\\["\\{re.escape(dialect.delimiter)}])|\\'
                text = re.sub(escape, lambda found: found[1] or "\\\\", text)
            yield _SPACES_AFTER_QUOTE.sub('"', text) if dialect.has_spaces else text

    options = {
        "delimiter": dialect.delimiter,
        "skipinitialspace": dialect.has_spaces,
        "quoting": _csv.QUOTE_MINIMAL if dialect.has_quotes else _csv.QUOTE_NONE,
        "escapechar": "\\" if dialect.has_backslashes else None,
        "strict": True,
    }
    reader = _csv.reader(lines(), **options)
    while start < len(data):
        try:
            cells = next(reader)
            _check_width(len(cells))
        except (_csv.Error, _BrokenRow) as error:
            end, reader = next_line(data, start), _csv.reader(lines(), **options)
            yield Row([], start, end, str(error) if isinstance(error, _BrokenRow) else _STRAY_QUOTE)
        else:
            if cells:
                yield Row(cells, start, end)
        start = end


def _check_width(width: int) -> None:
    if width > limits.MAX_COLUMNS:
        raise _BrokenRow(TOO_WIDE)


def preview(cells: list[str]) -> list[str]:
    """The start of each cell, as proper text."""
    return [cell[:200].encode("latin-1").decode(errors="replace").removeprefix("\ufeff") for cell in cells]


def next_line(data: bytes, start: int) -> int:
    return data.find(b"\n", start) + 1 or len(data)
