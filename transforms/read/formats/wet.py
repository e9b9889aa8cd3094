"""Common Crawl's WET files: WARC records, of which those of type `conversion` hold a page's text."""

import io
import re
from collections.abc import Iterator

from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import repair_surrogates
from maskmill.transforms.read.streams.decoding import flaw
from maskmill.transforms.read.streams.input_file import ChunkStream, InputFile

_VERSION = re.compile(rb"(?:\xef\xbb\xbf)?WARC/\d+\.\d+\s*")
_MAX_HEADER_BYTES = 1 << 20


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    source.note("read as Common Crawl WET")
    lines = _LineCounter(sniffed.content)
    stream = io.BufferedReader(ChunkStream(sniffed.content if source.places is None else lines), 64 << 10)
    while header := _next_header(source, stream):
        start, values = header
        place = f"offset {start}"
        length = values.get(b"content-length", b"")
        if not length.isdigit() or len(length) > 18:
            source.reject(place, "the record has no valid Content-Length")
            _skip_to_next_record(stream)
            continue
        if int(length) > limits.MAX_RECORD_BYTES:
            raise source.too_large(place)
        body, ending = stream.read(int(length)), stream.readline(2)
        kind = values.get(b"warc-type", b"").lower()
        if len(body) < int(length):
            raise source.error("the file is truncated in this record; fetch it again", at=place)
        if ending not in (b"\r\n", b"\n", b""):
            cause = "the record's Content-Length is wrong, as after a change of line ends or encoding"
            source.reject(place, cause, remedy="fetch the file again")
            _skip_to_next_record(stream)
        elif kind == b"conversion":
            if flaw(body) and (fault := flaw(body := repair_surrogates(body, source.tally))):
                source.reject(place, fault)
            else:
                yield source.documents([body], map(lines.before, [start]))
        elif kind in (b"request", b"response", b"metadata", b"resource", b"revisit"):
            raise source.error(
                "is a raw WARC or WAT file, which maskmill doesn't read; use the crawl's WET files"
            )
        elif kind != b"warcinfo":
            source.reject(place, "the record has no known WARC-Type")


def _next_header(
    source: InputFile, stream: "io.BufferedReader[ChunkStream]"
) -> tuple[int, dict[bytes, bytes]] | None:
    """The next record's offset, and its header's values by lower-case name. None at the end of the file."""
    while line := stream.readline(_MAX_HEADER_BYTES):
        if line.isspace():
            continue
        start = stream.tell() - len(line)
        place = f"offset {start}"
        if not _VERSION.fullmatch(line):
            source.reject(place, "a WARC record should begin here", remedy="fetch the file again")
            _skip_to_next_record(stream)
            continue
        values, size = {}, 0
        while not (line := stream.readline(_MAX_HEADER_BYTES)).isspace():
            size += len(line)
            if not line or size > _MAX_HEADER_BYTES:
                raise source.error("the record's header has no end; fetch the file again", at=place)
            name, _, value = line.partition(b":")
            values[name.lower()] = value.strip()
        return start, values
    return None


def _skip_to_next_record(stream: "io.BufferedReader[ChunkStream]") -> None:
    # One byte of lookahead is all that `peek` promises; a false match is rejected as another bad record.
    while (ahead := stream.peek(5)[:5]) and not b"WARC/".startswith(ahead):
        stream.readline(_MAX_HEADER_BYTES)


class _LineCounter:
    """Passes chunks on, and tells how many lines come before offsets that are asked for in order."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._uncounted, self._offset, self._lines = chunks, bytearray(), 0, 0

    def __iter__(self) -> Iterator[bytes]:
        for chunk in self._chunks:
            self._uncounted += chunk
            yield chunk

    def before(self, offset: int) -> int:
        self._lines += self._uncounted.count(b"\n", 0, offset - self._offset)
        del self._uncounted[: offset - self._offset]
        self._offset = offset
        return self._lines


WET = Format(
    title="WET", read=_read, options=(), suffixes=("wet",), magic=rb"(?:\xef\xbb\xbf)?WARC/\d+\.\d+[\r\n]"
)
