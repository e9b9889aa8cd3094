"""WikiExtractor's output: each document stands between a `<doc ...>` line and `</doc>`."""

import re
from collections.abc import Iterator

from maskmill.transforms.read.formats.buffering import marked_records
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.streams.boundaries import boundary_before
from maskmill.transforms.read.streams.cleaning import BrokenRecord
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
    return marked_records(source, sniffed.text(source), _BEFORE_DOC, _between_doc_tags, remedy=remedy)


def _between_doc_tags(record: bytes, is_sound: bool) -> bytes | None:
    start, end = _DOC_START.match(record), record.rfind(b"</doc>")
    if not start:
        if record.strip():
            raise BrokenRecord("text stands outside <doc> and </doc>")
        return None
    if end < start.end():
        raise BrokenRecord("<doc> has no </doc>, so the file may be truncated")
    if record.find(b"\n</doc>\n", 0, end) >= 0 or record[end + len(b"</doc>") :].strip():
        raise BrokenRecord("text follows this document's </doc> without a <doc> of its own")
    if not is_sound and (cause := flaw(record)):
        raise BrokenRecord(cause)
    return record[start.end() : end]


WIKIEXTRACTOR = Format(
    title="WikiExtractor's output",
    read=_read,
    recognises=lambda head, config: bool(FIRST_TAG.match(head)),
    boundary=lambda source, sniffed: boundary_before(_DOC_TAG % 600 + rb"[\r\n]"),
)
