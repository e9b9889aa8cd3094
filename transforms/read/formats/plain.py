"""Plain text, and the two Wikipedia formats that are plain text with markers: WikiText and WikiExtractor."""

import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from maskmill.schemas.config import Config
from maskmill.transforms.read.formats.sniffing import Sniffed
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.boundaries import LOOKAHEAD_BYTES, boundary_before
from maskmill.transforms.read.streams.cleaning import SPACES, stripped, unify_line_ends
from maskmill.transforms.read.streams.decoding import TextChunk, flaw, record_chunks
from maskmill.transforms.read.streams.input_file import InputFile

# Findings and a count, for `review`.
SHORT_FILE_CUT_UP, LONG_MEMBER_UNCUT = "short file cut up", "long member uncut"
SEPARATORS = "in.document_separators"

_BLANK_LINE = re.compile(rb"\n(?=[\t-\x20\xc2\xe1-\xe3])%b\n" % SPACES)
# WikiText breaks a line wherever it has " = x = ". That leaves false titles such as " = Wins ; L = " and
# " = 1 henry and capacitance C = ".
_TITLE_END = rb" =[ \t]{0,16}(?:[\r\n]|\Z)"
_LEGEND = rb"[^\r\n]{0,300} ; \w{1,3}%b" % _TITLE_END
_FORMULA = rb"[a-z\d][^\r\n]{0,300} [A-Za-z]%b" % _TITLE_END
_TITLE_UNLESS = rb" ?= (?!%b)[^=\r\n][^\r\n]{0,%d} =[ \t]{0,16}"
_PLAIN_TITLE = _TITLE_UNLESS % (_LEGEND + b"|" + _FORMULA, 300)
_AFTER_SENTENCE = rb"(?<=[.!?\n]\n)|(?<=[.!?\n] \n)"
#: " = 2010 Serie A = " has a formula's shape, but doesn't stand in the middle of a sentence.
_BEFORE_TITLE = re.compile(
    rb"\n(?=%b(?:\n|\Z))(?:(?! ?= %b)|%b)" % (_TITLE_UNLESS % (_LEGEND, 2000), _FORMULA, _AFTER_SENTENCE)
)
#: Where titles have blank lines around them, one with none in the middle of a sentence is false too.
_BEFORE_SPACED_TITLE = re.compile(rb"%b(?:(?=.*\n[ \t]*\n)|%b)" % (_BEFORE_TITLE.pattern, _AFTER_SENTENCE))
_SPACED_START = re.compile(rb"\s*+.*\n[ \t]*\n")
_DOC_TAG = rb"<doc(?: [^\r\n]{0,%d})?>[ \t]{0,16}"
_BEFORE_DOC = re.compile(rb"\n(?=%b(?:\n|\Z))" % (_DOC_TAG % 8000))
_DOC_START = re.compile(rb"\s*+%b(?:\n|\Z)" % (_DOC_TAG % 8000))
_END_MARKER = re.compile(
    rb"<(?:\|(?:(?:end|start|begin)_?of_?(?:text|doc|document)|eo[sd])\|>|(?<![^\n]<)(?:/s|eo[sdt])>(?=[ \t]*$))",
    re.IGNORECASE | re.MULTILINE,
)
_ELEMENT = re.compile(rb"\s*+<([A-Za-z]\w*)[ >].*?</\1>", re.DOTALL)

#: These match undecoded bytes. They may miss a document's start, but never find one that the readers don't.
_BOUNDARIES = {
    "jsonl": boundary_before(b""),
    "line": boundary_before(b""),
    "blank-line": boundary_before(rb"[ \t]{0,1000}[\r\n]"),
    "wikitext": boundary_before(_PLAIN_TITLE + rb"[\r\n]"),
    "spaced wikitext": boundary_before(_PLAIN_TITLE + rb"(?>\r\n|\r|\n)[ \t]{0,16}[\r\n]"),
    "wikiextractor": boundary_before(_DOC_TAG % 600 + rb"[\r\n]"),
}
_REMARKS = {
    "line": "read as one document a line (--documents line), as the first MiB has no blank line in it",
    "blank-line": "read as documents that end at a blank line (--documents blank-line)",
    "file": "read as one document (--documents file), as it is a member of an archive",
}
_MANY_LINES, _FEW_DOCUMENTS, _LINES_IN_A_LONG_DOCUMENT = 1000, 20, 100
_SHORT_FILE_BYTES, _MOST_PARAGRAPHS = 100_000, 200


def layout_of(source: InputFile, sniffed: Sniffed) -> str:
    """Where the file's documents end: a `--documents` mode, "separator", or else the name of its format."""
    config, head = source.config, sniffed.head
    if sniffed.format == "wikitext":
        if not config.format:
            _check_boundaries(source, sniffed, "wikitext")
        return "spaced wikitext" if _SPACED_START.match(head) else "wikitext"
    if sniffed.format != "text":
        return sniffed.format
    if config.document_separator:
        return "separator"
    if source.slice.start == 0 and (marker := _END_MARKER.search(head)):
        text = marker[0].decode()
        source.warn(f"{text} was read as text; if it ends documents, pass --document-separator '{text}'")
    if config.documents:
        return config.documents
    mode = "file"
    if not source.is_member:
        mode = "blank-line" if _BLANK_LINE.search(b"".join(stripped([head]))) else "line"
    source.note(_REMARKS[mode])
    _check_boundaries(source, sniffed, mode)
    if not config.format:
        _check_content(source, head[: limits.SNIFFED_BYTES])
    return mode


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


def _check_boundaries(source: InputFile, sniffed: Sniffed, mode: str) -> None:
    """Looks at what a guessed mode makes of the file's first MiB."""
    if source.slice.start > 0:
        return
    head = sniffed.head.strip()
    lines = head.count(b"\n") + 1
    if mode in ("line", "file"):
        documents = lines if mode == "line" else 1
    else:
        ends = (_BEFORE_TITLE if mode == "wikitext" else _BLANK_LINE).finditer(head)
        documents = 1 + sum(1 for _ in itertools.islice(ends, _MOST_PARAGRAPHS))
    is_long = lines >= _MANY_LINES or not sniffed.head_is_all
    if is_long and documents <= min(_FEW_DOCUMENTS, lines / _LINES_IN_A_LONG_DOCUMENT):
        if mode == "file":
            source.find(LONG_MEMBER_UNCUT)
        else:
            confirm = "--format wikitext" if mode == "wikitext" else "--documents blank-line"
            source.warn(
                "a file of very many lines became only a few documents; "
                f"pass --documents line if each line is one, or {confirm} to confirm"
            )
    elif mode != "wikitext" and len(head) <= _SHORT_FILE_BYTES and 1 < documents <= _MOST_PARAGRAPHS:
        source.find(SHORT_FILE_CUT_UP)


def boundary_of(layout: str, config: Config, encoding: str) -> re.Pattern[bytes] | None:
    """A pattern whose matches end between two records, or None if the layout has none."""
    if layout != "separator":
        return _BOUNDARIES.get(layout)
    separator = _separator(config)
    if b"\n" in separator or len(separator) > LOOKAHEAD_BYTES // 2 or encoding != "utf-8":
        return None
    # Within "-----", only a search from the line's start finds the "---" that the reader does.
    can_overlap = any(separator.endswith(separator[:length]) for length in range(1, len(separator)))
    return boundary_before(re.escape(separator)) if can_overlap else re.compile(re.escape(separator))


def read_lines(source: InputFile, chunks: Iterable[TextChunk]) -> Iterator[list[bytes]]:
    for chunk in chunks:
        yield stripped(_placed(source, chunk, chunk.lines()))


def read_paragraphs(source: InputFile, chunks: Iterable[TextChunk]) -> Iterator[list[bytes]]:
    return _read_between(
        _BLANK_LINE, source, chunks, "end documents with blank lines, or pass --documents line"
    )


def read_whole_file(source: InputFile, chunks: Iterable[TextChunk]) -> Iterator[list[bytes]]:
    for chunk in record_chunks(source, chunks, lambda _: -1, remedy="pass --documents blank-line or line"):
        yield stripped(_placed(source, chunk, [chunk.data]))


def read_separated(source: InputFile, chunks: Iterable[TextChunk]) -> Iterator[list[bytes]]:
    """A separator may span chunks, so `record_chunks` can't find it."""
    separator, pending, line, is_sound = _separator(source.config), bytearray(), None, True
    for chunk in chunks:
        line, is_sound = chunk.line if line is None else line, is_sound and chunk.is_sound
        searched = max(0, len(pending) - len(separator) + 1)
        pending += chunk.data
        if pending.find(separator, searched) >= 0:
            data = bytes(pending)
            *records, rest = data.split(separator)
            source.tally.counts[SEPARATORS] += len(records)
            yield stripped(_placed(source, TextChunk(data, line, is_sound), records))
            line += data.count(b"\n", 0, len(data) - len(rest))
            pending, is_sound = bytearray(rest), chunk.is_sound
        if len(pending) > limits.MAX_RECORD_BYTES + limits.HEAD_BYTES:
            raise source.too_large(line, remedy="check --document-separator")
    data = bytes(pending)
    yield stripped(_placed(source, TextChunk(data, line or 0, is_sound), [data]))


def read_wikitext(
    source: InputFile, chunks: Iterable[TextChunk], title: re.Pattern[bytes] = _BEFORE_TITLE
) -> Iterator[list[bytes]]:
    source.note("read as WikiText, a document from each ` = Title = ` line")
    return _read_between(title, source, chunks, "pass --format text if this isn't WikiText")


def read_wikiextractor(source: InputFile, chunks: Iterable[TextChunk]) -> Iterator[list[bytes]]:
    source.note("read as WikiExtractor's <doc> format")
    remedy = "pass --format text if this isn't WikiExtractor's output"
    for chunk in record_chunks(source, chunks, lambda data: _last_cut(_BEFORE_DOC, data), remedy=remedy):
        texts, lines, line = [], [], chunk.line
        for record in _BEFORE_DOC.split(chunk.data):
            if (text := _between_doc_tags(source, record, line, chunk.is_sound)) is not None:
                texts.append(text)
                lines.append(line)
            line += record.count(b"\n") + 1
        yield source.documents(texts, lines)


READERS: dict[str, Callable[[InputFile, Iterable[TextChunk]], Iterator[list[bytes]]]] = {
    "line": read_lines,
    "blank-line": read_paragraphs,
    "file": read_whole_file,
    "separator": read_separated,
    "wikitext": read_wikitext,
    "spaced wikitext": functools.partial(read_wikitext, title=_BEFORE_SPACED_TITLE),
    "wikiextractor": read_wikiextractor,
}


def _separator(config: Config) -> bytes:
    return unify_line_ends(str(config.document_separator).encode(errors="replace"))


def _read_between(
    separator: re.Pattern[bytes], source: InputFile, chunks: Iterable[TextChunk], remedy: str
) -> Iterator[list[bytes]]:
    for chunk in record_chunks(source, chunks, lambda data: _last_cut(separator, data), remedy=remedy):
        yield stripped(_placed(source, chunk, separator.split(chunk.data)))


def _between_doc_tags(source: InputFile, record: bytes, line: int, is_sound: bool) -> bytes | None:
    start, end = _DOC_START.match(record), record.rfind(b"</doc>")
    if not start:
        if record.strip():
            source.reject(line, "text stands outside <doc> and </doc>")
    elif end < start.end():
        source.reject(line, "<doc> has no </doc>, so the file may be truncated")
    elif record.find(b"\n</doc>\n", 0, end) >= 0 or record[end + len(b"</doc>") :].strip():
        source.reject(line, "text follows this document's </doc> without a <doc> of its own")
    elif not is_sound and (cause := flaw(record)):
        source.reject(line, cause)
    else:
        return record[start.end() : end]
    return None


def _last_cut(separator: re.Pattern[bytes], lines: bytes) -> int:
    """The start of the last line that `separator` finds after a line feed, or -1."""
    for start in (len(lines) - 4096, len(lines) - 65536, 0):
        if matches := list(separator.finditer(lines, max(start, 0))):
            return matches[-1].start() + 1
        if start <= 0:
            break
    return 0 if separator.match(b"\n" + lines[: lines.find(b"\n", 0, 1 << 20) + 1]) else -1


def _placed(source: InputFile, chunk: TextChunk, records: list[bytes]) -> list[bytes]:
    """Rejects the records of a chunk that have a flaw, and records the lines of the others if asked to."""
    if chunk.is_sound and source.places is None:
        return records
    kept, line, at = [], chunk.line, 0
    for record in stripped(records):
        start = chunk.data.index(record, at)
        line += chunk.data.count(b"\n", at, start)
        if not chunk.is_sound and (cause := flaw(record)):
            source.reject(line, cause)
        else:
            kept.append(record)
            if source.places is not None:
                source.places.append(line)
        line, at = line + record.count(b"\n"), start + len(record)
    return kept
