"""WikiExtractor's output: each document stands between a `<doc ...>` line and `</doc>`."""

import re
from collections.abc import Iterator

from maskmill.transforms.read.formats.buffering import split_chunks
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.streams.boundaries import boundary_before
from maskmill.transforms.read.streams.decoding import flaw
from maskmill.transforms.read.streams.input_file import InputFile

_DOC_TAG = rb"<doc(?: [^\r\n]{0,%d})?>[ \t]{0,16}"
_BEFORE_DOC = re.compile(rb"\n(?=%b(?:\n|\Z))" % (_DOC_TAG % 8000))
_DOC_START = re.compile(rb"\s*+%b(?:\n|\Z)" % (_DOC_TAG % 8000))
FIRST_TAG = re.compile(rb"\s*+<doc(?: +\w+=[^\n]*)?>[ \t]*(?:\n|\Z)")


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    source.note("read as WikiExtractor's <doc> format")
    source.has_entities = True
    remedy = "pass --format text if this isn't WikiExtractor's output"
    for chunk, records in split_chunks(source, sniffed.text(source), _BEFORE_DOC.split, remedy=remedy):
        texts, lines, line = [], [], chunk.line
        for record in records:
            if (text := _between_doc_tags(source, record, line, chunk.is_sound)) is not None:
                texts.append(text)
                lines.append(line)
            line += record.count(b"\n") + 1
        yield source.documents(texts, lines)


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


WIKIEXTRACTOR = Format(
    title="WikiExtractor's output",
    read=_read,
    recognises=lambda head, config: bool(FIRST_TAG.match(head)),
    boundary=lambda source, sniffed: boundary_before(_DOC_TAG % 600 + rb"[\r\n]"),
)
