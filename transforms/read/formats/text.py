"""Plain text, whose documents end at blank lines, line ends, a separator or the file's end."""

import itertools
import re
from collections.abc import Callable, Iterator

from maskmill.schemas.config import Config
from maskmill.transforms.read.formats.buffering import as_documents, split_chunks
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.boundaries import LINE_END, LOOKAHEAD_BYTES, boundary_before
from maskmill.transforms.read.streams.cleaning import SPACES, stripped, unify_line_ends
from maskmill.transforms.read.streams.input_file import InputFile

# Findings and a count, for `review`.
SHORT_FILE_CUT_UP, LONG_MEMBER_UNCUT = "short file cut up", "long member uncut"
SEPARATORS = "in.document_separators"

_BLANK_LINE = re.compile(rb"\n(?=[\t-\x20\xc2\xe1-\xe3])%b\n" % SPACES)
_END_MARKER = re.compile(
    rb"<(?:\|(?:(?:end|start|begin)_?of_?(?:text|doc|document)|eo[sd])\|>|(?<![^\n]<)(?:/s|eo[sdt])>(?=[ \t]*$))",
    re.IGNORECASE | re.MULTILINE,
)
_ELEMENT = re.compile(rb"\s*+<([A-Za-z]\w*)[ >].*?</\1>", re.DOTALL)

_BOUNDARIES = {"line": LINE_END, "blank-line": boundary_before(rb"[ \t]{0,1000}[\r\n]")}
_REMARKS = {
    "line": "read as one document a line (--documents line), as the first MiB has no blank line in it",
    "blank-line": "read as documents that end at a blank line (--documents blank-line)",
    "file": "read as one document (--documents file), as it is a member of an archive",
}
_MANY_LINES, _FEW_DOCUMENTS, _LINES_IN_A_LONG_DOCUMENT = 1000, 20, 100
_SHORT_FILE_BYTES, _MOST_PARAGRAPHS = 100_000, 200


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    mode = _mode(source, sniffed)
    if source.slice.start == 0 and mode != "separator":
        _check_head(source, sniffed, mode)
    chunks = sniffed.text(source, cut_within_lines=mode == "separator")
    if mode == "line":
        return (as_documents(source, chunk, chunk.lines()) for chunk in chunks)

    def split_at_separators(data: bytes) -> list[bytes]:
        records = data.split(_separator(source.config))
        source.tally.counts[SEPARATORS] += len(records) - 1
        return records

    ways: dict[str, tuple[Callable[[bytes], list[bytes]], str]] = {
        "blank-line": (_BLANK_LINE.split, "end documents with blank lines, or pass --documents line"),
        "file": (lambda data: [data], "pass --documents blank-line or line"),
        "separator": (split_at_separators, "check --document-separator"),
    }
    split, remedy = ways[mode]
    return (as_documents(source, *found) for found in split_chunks(source, chunks, split, remedy=remedy))


def _mode(source: InputFile, sniffed: Sniffed) -> str:
    """Where the file's documents end: a value of `--documents`, or "separator"."""
    if source.config.document_separator:
        return "separator"
    if source.config.documents or source.depth:
        return source.config.documents or "file"
    return "blank-line" if _BLANK_LINE.search(b"".join(stripped([sniffed.head]))) else "line"


def _separator(config: Config) -> bytes:
    return unify_line_ends(str(config.document_separator).encode(errors="replace"))


def _boundary(source: InputFile, sniffed: Sniffed) -> re.Pattern[bytes] | None:
    if not source.config.document_separator:
        return _BOUNDARIES.get(_mode(source, sniffed))
    separator = _separator(source.config)
    if b"\n" in separator or len(separator) > LOOKAHEAD_BYTES // 2 or sniffed.encoding != "utf-8":
        return None
    # Within "-----", only a search from the line's start finds the "---" that the reader does.
    can_overlap = any(separator.endswith(separator[:length]) for length in range(1, len(separator)))
    return boundary_before(re.escape(separator)) if can_overlap else re.compile(re.escape(separator))


def _check_head(source: InputFile, sniffed: Sniffed, mode: str) -> None:
    """Looks at what the mode makes of the file's first MiB, above all if it was guessed."""
    if marker := _END_MARKER.search(sniffed.head):
        text = marker[0].decode()
        source.warn(f"{text} was read as text; if it ends documents, pass --document-separator '{text}'")
    if source.config.documents:
        return
    source.note(_REMARKS[mode])
    head = sniffed.head.strip()
    if mode == "blank-line":
        documents = count_documents(head, _BLANK_LINE)
        warn_of_few_documents(source, sniffed, documents, "--documents blank-line")
    else:
        documents = head.count(b"\n") + 1 if mode == "line" else 1
        if mode == "file" and _are_few(documents, sniffed):
            source.find(LONG_MEMBER_UNCUT)
    is_short = len(head) <= _SHORT_FILE_BYTES
    if is_short and 1 < documents <= _MOST_PARAGRAPHS and not _are_few(documents, sniffed):
        source.find(SHORT_FILE_CUT_UP)
    if not source.config.format:
        _check_content(source, sniffed.head[: limits.SNIFFED_BYTES])


def _check_content(source: InputFile, start: bytes) -> None:
    """Warns of text that would bring tags, numbers or labels into the corpus."""
    if _ELEMENT.match(start):
        source.warn("markup was read as text; extract the text first, or pass --format text to keep the tags")
    lines = start.split(b"\n", 200)[:-1]
    tabs = {line.strip().count(b"\t") for line in lines}
    if len(lines) > 2 and len(tabs) == 1 and 0 not in tabs:
        source.warn(
            "lines with tabs between columns were read whole; name a column, as in --text-field 2, "
            "or pass --format text to keep them"
        )


def count_documents(head: bytes, ends: re.Pattern[bytes]) -> int:
    """Only as far as the checks care."""
    return 1 + len(list(itertools.islice(ends.finditer(head), _MOST_PARAGRAPHS)))


def _are_few(documents: int, sniffed: Sniffed) -> bool:
    lines = sniffed.head.strip().count(b"\n") + 1
    is_long = lines >= _MANY_LINES or not sniffed.head_is_all
    return is_long and documents <= min(_FEW_DOCUMENTS, lines / _LINES_IN_A_LONG_DOCUMENT)


def warn_of_few_documents(source: InputFile, sniffed: Sniffed, documents: int, confirmation: str) -> None:
    if _are_few(documents, sniffed):
        source.warn(
            "a file of very many lines became only a few documents; "
            f"pass --documents line if each line is one, or {confirmation} to confirm"
        )


TEXT = Format(
    title="plain text",
    read=_read,
    options=("documents", "document_separator", "encoding"),
    suffixes=("txt", "text", "md"),
    is_plain=True,
    boundary=_boundary,
)
