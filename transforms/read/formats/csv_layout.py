"""The delimiter, quoting and header of a table, from its first rows."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

from maskmill.schemas.config import Config
from maskmill.transforms.read.formats import csv_rows
from maskmill.transforms.read.formats.csv_rows import ONE_COLUMN, Dialect, Row, rows_of
from maskmill.transforms.read.records import fields

_DELIMITERS = ",\t;|"
_SAMPLED_ROWS = 200
_MAX_TITLE_ROWS = 30
_MAX_NAME_LENGTH = 60
_EXCEL_HINT = re.compile(rb'\s*"?sep=([^\n\w"])"?[,;\t]*\n', re.IGNORECASE)
_COLUMN_NUMBERS = re.compile(r"[0-9]+(?:, *[0-9]+)*")
_NAME = rb'(?:"[^"\n]{0,40}"|(?:[A-Za-z_#\xc3-\xef][\w.#\x80-\xff-]{0,30}+(?: [\w.-]{1,20})?)?)'
_AS_A_CELL = rb'(?im)(?:^|[,\t;|])"?%(name)b"?[,\t;|]|[,\t;|]"?%(name)b"?$'
_NAMES = re.compile(rb"%b([,\t;|])%b(?:\1%b)*+\n" % (_NAME, _NAME, _NAME))


class Table(NamedTuple):
    dialect: Dialect
    names: list[str]  # "1", "2" and so on where there is no header
    header: list[str] | None
    is_named: bool  # the header has the wanted fields
    title_rows: int
    body_start: int
    rows: list[Row]  # the first of the body

    def column(self, index: int) -> list[str]:
        return [row.cells[index] for row in self.rows if len(row.cells) == len(self.names)]

    @property
    def has_name_above_numbers(self) -> bool:
        """The one sure sign of a header, apart from the wanted name."""
        names = enumerate(self.header or ())
        return any(not name.isdigit() and not fields.could_be_text(self.column(i)) for i, name in names)

    @property
    def has_name_above_sentences(self) -> bool:
        """Such as "review", where no row below it is one word. A word with a capital could be a short review."""
        return any(
            re.fullmatch(
                r"[a-z][a-z\d_]*|(?i:review|comment|sentence|content|body|message|description)s?",
                name.strip(),
            )
            and len(cells := list(filter(None, self.column(index)))) > 1
            and all(" " in cell.strip() or not cell.isascii() for cell in cells)
            for index, name in enumerate(self.header or ())
        )

    @property
    def name_below_titles(self) -> str | None:
        """In a table of one column, a single word near the top, with titles above it and phrases below."""
        if len(self.names) > 1:
            return None
        cells = [*(self.header or ()), *self.column(0)]
        for place, cell in enumerate(cells[:5]):
            if _is_name(cell, most_words=1) and cell.isascii():
                below = cells[place + 1 :]
                is_alone = below and all(" " in other for other in below)
                has_titles = place and all(_is_name(title, most_words=8) for title in cells[:place])
                return cell if is_alone and has_titles else None
        return None

    @property
    def regularity(self) -> float:
        """The share of rows that are as wide as the header."""
        fits = [len(row.cells) == len(self.names) for row in self.rows] or [True]
        return sum(fits) / len(fits)


def find_table(head: bytes, config: Config, *, usual_delimiter: str) -> Table | None:
    """The likeliest reading of some whole lines as a table, or None if they hold no row."""
    hint = _EXCEL_HINT.match(head)
    others = [d for d in _DELIMITERS if d != usual_delimiter and head.find(d.encode(), 0, 64 << 10) >= 0]
    delimiters = [hint[1].decode("latin-1")] if hint else [usual_delimiter, *others, ONE_COLUMN]
    dialects = [_dialect(head, delimiter, config) for delimiter in delimiters]
    if not config.csv_escape and b'\\"' in head:  # else such a table could pass for one column
        dialects += [dialect._replace(has_backslashes=True) for dialect in dialects]
    tables = [_as_table(head, hint.end() if hint else 0, dialect, config) for dialect in dialects]
    return max(filter(None, tables), key=_likelihood, default=None)


def is_too_wide(head: bytes, table: Table | None) -> bool:
    """Whether a file passes for one column, or for no table, only because it has too many columns."""
    if table and (table.is_named or len(table.names) > 1):
        return False
    first_rows = (itertools.islice(rows_of(head, 0, Dialect(d)), _MAX_TITLE_ROWS) for d in _DELIMITERS)
    return any(row.fault == csv_rows.TOO_WIDE for rows in first_rows for row in rows)


def column_numbers(config: Config) -> list[int]:
    """The numbers in an option such as --text-field 2,3."""
    wanted = fields.wanted_field(config)
    return [int(number[:9]) for number in wanted.split(",")] if _COLUMN_NUMBERS.fullmatch(wanted) else []


def looks_like_table(head: bytes, config: Config) -> bool:
    """Whether a file is clearly a table, although neither its name nor --format says so."""
    start = head[:2048].lstrip(b" \n")
    name = fields.wanted_field(config).partition(",")[0].encode(errors="replace").lower()
    has_name = name in start.lower() and re.search(_AS_A_CELL % {b"name": re.escape(name)}, start)
    has_names = _NAMES.match(start)
    is_expected = bool(config.header or config.csv_escape or column_numbers(config))
    if not (has_name or has_names or is_expected):
        return False
    table = find_table(head, config, usual_delimiter="\t")
    if has_name and is_too_wide(head, table):
        return True
    if not table or not table.rows or len(table.names) < 2:
        return False
    if is_expected and not table.is_named:
        return table.regularity >= 0.9 and not _is_prose(table)
    # "Dear John," and a wrapped line that begins "text, and" must not pass for headers.
    names = [name for name in table.header or () if name]
    if table.is_named:
        is_bare = not table.title_rows or all(len(name.split(" ")) == 1 for name in names)
        return is_bare and (len(names) > 1 or not table.names[0]) and table.regularity >= 0.7
    # In a script without spaces, any short sentence looks like a name.
    is_bare = (
        bool(has_names)
        and not table.title_rows
        and ("".join(names).isascii() or table.has_name_above_numbers)
    )
    return is_bare and len(names) > 1 and len(table.rows) > 1 and table.regularity >= 0.9


def _is_prose(table: Table) -> bool:
    """In sentences, a space follows each comma."""
    return table.dialect.has_spaces and table.dialect.delimiter in ",;"


def _likelihood(table: Table) -> tuple[float, ...]:
    has_columns = len(table.names) > 1 and table.regularity >= 0.5
    # A single name above sentences with commas is the header of one column, not a title.
    is_title_a_name = table.title_rows and any(name.startswith(" ") for name in table.names)
    is_headed = (
        bool(table.header) and not is_title_a_name and (has_columns or _is_name(table.names[0], most_words=1))
    )
    is_one_column = table.dialect.delimiter == ONE_COLUMN
    return table.is_named, is_headed, has_columns, table.regularity, not _is_prose(table), is_one_column


def _dialect(head: bytes, delimiter: str, config: Config) -> Dialect:
    unescaped = head if config.csv_escape == "double" else head.replace(b'\\"', b'""')
    if delimiter == "\t" and b'"' in head and _has_literal_quotes(head) and _has_literal_quotes(unescaped):
        return Dialect(delimiter, has_quotes=False)
    first_line = head.partition(b"\n")[0].decode("latin-1")
    has_spaces = 0 < first_line.count(delimiter + " ") == first_line.count(delimiter)
    return Dialect(delimiter, has_spaces=has_spaces, has_backslashes=config.csv_escape == "backslash")


def _has_literal_quotes(head: bytes) -> bool:
    """Many TSV files quote nothing: all their lines have the same width, and some quote breaks CSV's rules."""
    lines = [line for line in head.split(b"\n") if b"\t" in line or b'"' in line]
    if len({line.count(b"\t") for line in lines}) > 1 or b"\t" not in lines[0]:
        return False
    cells = (cell for line in lines if b'"' in line for cell in line.split(b"\t") if b'"' in cell)
    return not all(
        len(c) > 1 and c[:1] == c[-1:] == b'"' and b'"' not in c[1:-1].replace(b'""', b"") for c in cells
    )


def _filled(row: Row) -> int:
    """The row's width without the empty cells at its end."""
    return max((index + 1 for index, cell in enumerate(row.cells) if cell.strip()), default=0)


def _as_table(head: bytes, start: int, dialect: Dialect, config: Config) -> Table | None:
    complete = itertools.takewhile(
        lambda row: row.fault != csv_rows.OPEN_QUOTE, rows_of(head, start, dialect)
    )
    sample = itertools.islice((row for row in complete if row.fault or _filled(row)), _SAMPLED_ROWS)
    rows = [row._replace(cells=csv_rows.preview(row.cells)) for row in sample]
    widths = Counter(len(row.cells) for row in reversed(rows) if row.cells)
    if not widths:
        return None
    width = widths.most_common(1)[0][0]
    # With --text-field title,body, the line "title,body" is not the name of a single column.
    is_unsplit = width == 1 and dialect.delimiter != "," and "," in fields.wanted_field(config)
    index = named = None if config.header == "no" or is_unsplit else _named_header(rows, config)
    if index is None and config.header != "no":
        # A title is narrower than the table, or fills only its first cell.
        top = enumerate(rows[:_MAX_TITLE_ROWS])
        first = next((i for i, row in top if len(row.cells) == width and _filled(row) >= min(2, width)), 0)
        # Columns that are asked for by number have no names, unless one is plainly called "text".
        is_plausible = not column_numbers(config) or fields.matching(rows[first].cells, fields.DEFAULT_FIELD)
        if rows[first].cells and (config.header == "yes" or (is_plausible and is_header(rows[first]))):
            index = first + _is_second_header(rows[first + 1 :])
    return Table(
        dialect=dialect,
        names=[str(n + 1) for n in range(width)] if index is None else rows[index].cells,
        header=None if index is None else rows[index].cells,
        is_named=named is not None,
        title_rows=index or 0,
        body_start=start if index is None else rows[index].end,
        rows=rows if index is None else rows[index + 1 :],
    )


def _is_second_header(rows: list[Row]) -> bool:
    """Whether the first of these rows has only names, and one of them above numbers."""
    if len(rows) < 3 or not (all(rows[0].cells) and is_header(rows[0])):
        return False
    body = [row.cells for row in rows[1:] if len(row.cells) == len(rows[0].cells)]
    return any(
        all(cell.replace(".", "", 1).isdigit() for cell in column) for column in zip(*body, strict=True)
    )


def _named_header(rows: list[Row], config: Config) -> int | None:
    """The row that names the wanted columns. Only titles may be above it, as a data cell can say "text" too."""
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        wanted = fields.split_names(row.cells, fields.wanted_field(config))
        if not all(fields.matching(row.cells, name) for name in wanted):
            continue
        if column_numbers(config) and not is_header(row):
            continue
        above = [other for other in rows[:index] if not "".join(other.cells).startswith("# ")]
        if all(_filled(other) < _filled(row) for other in above):
            return index
        if index <= 5 and is_header(row):
            is_set_apart = rows[index - 1].end < row.start
            is_fuller = all(sum(map(bool, other.cells)) < sum(map(bool, row.cells)) for other in above)
            is_below_phrases = len(row.cells) == 1 and all(" " in "".join(other.cells) for other in above)
            if is_set_apart or is_fuller or is_below_phrases:
                return index
    return None


def is_header(row: Row) -> bool:
    names = [cell.strip() for cell in row.cells if cell.strip()]
    is_numbered = len(names) > 1 and names == [str(number) for number in range(len(names))]  # as pandas does
    return is_numbered or (bool(names) and all(_is_name(name, most_words=5) for name in names))


def _is_name(cell: str, *, most_words: int) -> bool:
    is_short = len(cell) <= _MAX_NAME_LENGTH and len(cell.split()) <= most_words
    return is_short and (cell == "#" or fields.is_text(cell)) and not cell.endswith((".", "!", "?", "。"))
