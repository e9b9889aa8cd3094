"""Reads the documents of a CSV or TSV file."""

import shlex
from collections.abc import Iterator

from maskmill.transforms.read.formats import csv_layout, csv_rows
from maskmill.transforms.read.formats.buffering import parse_chunks
from maskmill.transforms.read.formats.csv_layout import Table
from maskmill.transforms.read.formats.csv_rows import Dialect, rows_of
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.records import fields
from maskmill.transforms.read.records.selection import Selection
from maskmill.transforms.read.streams.decoding import TextChunk, flaw
from maskmill.transforms.read.streams.input_file import InputFile

_DELIMITER_NAMES = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars"}


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    usual = "\t" if sniffed.format == "tsv" or source.format_hint else ","
    table = csv_layout.find_table(sniffed.head_lines(), source.config, usual_delimiter=usual)
    if csv_layout.is_too_wide(sniffed.head, table):
        raise source.error(f"{csv_rows.TOO_WIDE}; save only the columns that you need, or pass --format text")
    if table is None:
        if sniffed.head_is_all and not sniffed.head.strip(b" \n\t,;"):
            return iter(())
        raise source.error("has no complete row in its first MiB; check its quotes, or give its --format")
    _note_layout(source, table)
    body = _Body(source, table, sniffed.head)
    return parse_chunks(
        source, sniffed.text(source), body.parse, remedy="look for a quote that is never closed"
    )


def _note_layout(source: InputFile, table: Table) -> None:
    delimiter = table.dialect.delimiter
    between = f"with {_DELIMITER_NAMES.get(delimiter, repr(delimiter))} between columns"
    source.note(f"read as a table {between if len(table.names) > 1 else 'of one column'}")
    if not table.dialect.has_quotes:
        source.note("quotes in the table kept as text, since they don't follow CSV's rules")
    if not table.header and not source.config.header:
        source.note("no header found, so the first row is data and the columns are named 1, 2 and so on")
    if table.title_rows:
        source.note("lines above the table's header skipped")
        source.tally.counts["dropped.title_rows"] += table.title_rows


def _doubt_about_header(source: InputFile, table: Table) -> tuple[str, str] | None:
    """The problem and its remedy."""
    if source.config.header or table.is_named:
        return None
    if name := table.name_below_titles:
        remedy = f"if {name!r} is the header, pass --text-field {shlex.quote(name)}; else --header yes or --header no"
        return "the table's first rows may be titles", remedy
    if table.has_name_above_numbers or table.has_name_above_sentences:
        return None
    if table.header or (table.rows and csv_layout.is_header(table.rows[0])):
        cells = fields.listed(table.header or table.rows[0].cells)
        return f"the first row ({cells}) may be a header or data", "pass --header no or --header yes"
    return None


def _select(source: InputFile, table: Table) -> tuple[Selection, dict[str, int]]:
    """Also gives the index of each column that the selection needs."""
    numbers = [] if table.is_named else csv_layout.column_numbers(source.config)
    names = [str(number) if number in numbers else name for number, name in enumerate(table.names, 1)]
    # A spreadsheet pads its rows with columns that have neither a name nor values.
    used = [index for index, name in enumerate(names) if name.strip() or any(table.column(index))]
    doubt = _doubt_about_header(source, table)
    columns = fields.Fields(
        "column",
        [(name,) for name in names],
        [(names[index],) for index in used if fields.could_be_text(table.column(index))],
        lambda path: table.column(names.index(path[0])),
        f"; {doubt[0]}, so {doubt[1]}" if doubt else "",
    )
    paths = fields.choose_text(source, columns)
    if table.rows:
        fields.record_field(source, paths[0])
    if doubt:
        source.doubt(*doubt)
    selection = Selection(source, columns, paths, is_csv=True)
    # Two columns can have the same name, such as none at all. If so, only one of them could hold text.
    indices = {names[i]: i for i in used if (names[i],) in paths and fields.could_be_text(table.column(i))}
    return selection, {path[0]: names.index(path[0]) for path in selection.paths} | indices


class _Body:
    """Takes the text out of the rows below the header."""

    def __init__(self, source: InputFile, table: Table, head: bytes) -> None:
        self._source, self._table = source, table
        self._selection, self._columns = _select(source, table)
        # Backslashes may explain the layout, but only the option makes them escapes.
        self._dialect = table.dialect._replace(
            has_backslashes=table.dialect.has_quotes and source.config.csv_escape == "backslash"
        )
        self._may_be_unquoted = table.dialect.delimiter == "\t" and b'"' not in head
        # In lines, since repairs can give the chunks other offsets than the head.
        self._first_line = len(head[: table.body_start].splitlines())

    def parse(self, chunk: TextChunk, is_last: bool) -> tuple[list[bytes], int]:
        source, header, data, width = self._source, self._table.header, chunk.data, len(self._table.names)
        last_name = header[-1].encode().decode("latin-1") if header and width > 1 else None
        only_column = next(iter(self._columns.values())) if len(self._selection.paths) == 1 else None
        texts: list[bytes] = []
        lines: list[int] = []
        line, at = chunk.line, 0
        while line < self._first_line and at < len(data):
            line, at = line + 1, csv_rows.next_line(data, at)
        for cells, start, end, fault in rows_of(data, at, self._dialect):
            if fault == csv_rows.OPEN_QUOTE and not is_last:
                return source.documents(texts, lines), start
            line, at = line + data.count(b"\n", at, start), start
            if fault:
                self._refuse_backslashes(data, start, line)
            if fault and self._may_be_unquoted and data.count(b"\t", start, end) == width - 1:
                cells, _, _, fault = next(rows_of(data, start, Dialect("\t", has_quotes=False)))
            if fault := fault or ("" if chunk.is_sound else flaw(data[start:end]) or ""):
                source.reject(line, fault)
            elif len(cells) < max(width, 2) and not "".join(cells).strip() and b'"' not in data[start:end]:
                continue
            elif len(cells) != width and (len(cells) < width or "".join(cells[width:]).strip()):
                self._refuse_backslashes(data, start, line)
                source.reject(line, f"the table has {width} columns, and this row {len(cells)}")
            elif cells[-1] == last_name and csv_rows.preview(cells) == header:
                source.tally.counts["dropped.repeated_headers"] += 1  # left by joining files
            elif only_column is not None:
                texts.append(cells[only_column].encode("latin-1"))
                lines.append(line)
            elif not "".join(cells).strip():
                source.tally.counts["dropped.empty_texts"] += 1
            else:
                record = {name: cells[index].encode("latin-1") for name, index in self._columns.items()}
                texts += self._selection.texts(record, line)
                lines += [line] * (len(texts) - len(lines))
        return source.documents(texts, lines), len(data)

    def _refuse_backslashes(self, data: bytes, start: int, line: int) -> None:
        """Stops if escapes explain a broken row. Skipping such rows would drop every text that has a quote."""
        if not self._source.config.csv_escape and self._dialect.has_quotes:
            row = next(rows_of(data, start, self._dialect._replace(has_backslashes=True)))
            escapes = (b'\\"', b"\\" + self._dialect.delimiter.encode())
            if len(row.cells) == len(self._table.names) and any(e in data[start : row.end] for e in escapes):
                advice = "pass --csv-escape backslash, or --csv-escape double if the row is just broken"
                raise self._source.error(
                    f"a backslash escapes a quote or a delimiter, as in Spark's files; {advice}", at=line
                )


CSV = Format(
    title="CSV",
    read=_read,
    options=("text_field", "header", "csv_escape", "encoding"),
    suffixes=("csv",),
    recognises=lambda head, config: not config.documents and csv_layout.looks_like_table(head, config),
)
TSV = Format(title="TSV", read=_read, options=CSV.options, suffixes=("tsv", "tab"))
