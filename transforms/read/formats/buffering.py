"""Reading records that can span chunks."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import BrokenRecord, stripped
from maskmill.transforms.read.streams.decoding import TextChunk, flaw
from maskmill.transforms.read.streams.input_file import InputFile

T = TypeVar("T")


def parse_chunks(
    source: InputFile,
    chunks: Iterable[TextChunk],
    parse: Callable[[TextChunk, bool], tuple[T, int]],
    *,
    remedy: str,
) -> Iterator[T]:
    """`parse(chunk, is_last)` returns its result and the offset of the record that the chunk cuts short."""
    pending, line, needed, is_sound = io.BytesIO(), 0, 0, True
    for chunk in chunks:
        is_sound = chunk.is_sound and (is_sound or not pending.tell())
        if pending.tell():
            pending.write(chunk.data)
            if pending.tell() < needed:
                continue
        data = pending.getvalue() or chunk.data
        result, end = parse(TextChunk(data, line, is_sound), False)
        line += data.count(b"\n", 0, end)
        if len(data) - end > limits.MAX_RECORD_BYTES:
            raise source.too_large(line, remedy=remedy)
        pending = io.BytesIO(data[end:])
        # Waiting for twice as much keeps the total time for one long record linear.
        needed = min(2 * pending.seek(0, io.SEEK_END), limits.MAX_RECORD_BYTES + 1)
        is_sound |= chunk.is_sound and len(data) - end <= len(chunk.data)
        del data
        yield result
    yield parse(TextChunk(pending.getvalue(), line, is_sound), True)[0]


def _split_chunks(
    source: InputFile, chunks: Iterable[TextChunk], split: Callable[[bytes], list[bytes]], *, remedy: str
) -> Iterator[tuple[TextChunk, list[bytes]]]:
    """The records that `split` cuts the text into, in groups, each with the chunk that begins with them."""

    def parse(chunk: TextChunk, is_last: bool) -> tuple[tuple[TextChunk, list[bytes]], int]:
        records = split(chunk.data)
        return (chunk, records), len(chunk.data) - (0 if is_last else len(records.pop()))

    return parse_chunks(source, chunks, parse, remedy=remedy)


def marked_records(
    source: InputFile,
    chunks: Iterable[TextChunk],
    line_feed: re.Pattern[bytes],
    text_of: Callable[[bytes, bool], bytes | None],
    *,
    remedy: str,
) -> Iterator[list[bytes]]:
    """The documents of records that are cut at a `line_feed`. `text_of(record, is_sound)` may raise `BrokenRecord`."""
    for chunk, records in _split_chunks(source, chunks, line_feed.split, remedy=remedy):
        texts, lines, line = [], [], chunk.line
        for record in records:
            try:
                if (text := text_of(record, chunk.is_sound)) is not None:
                    texts.append(text)
                    lines.append(line)
            except BrokenRecord as broken:
                source.reject(line, str(broken))
            line += record.count(b"\n") + 1
        yield source.documents(texts, lines)


def plain_documents(
    source: InputFile, chunks: Iterable[TextChunk], split: Callable[[bytes], list[bytes]], *, remedy: str
) -> Iterator[list[bytes]]:
    """The records that `split` gives, each as it is."""
    return (as_documents(source, *found) for found in _split_chunks(source, chunks, split, remedy=remedy))


def as_documents(source: InputFile, chunk: TextChunk, records: list[bytes]) -> list[bytes]:
    """Rejects the records of a chunk that have a flaw, and records the lines of the others if asked to."""
    if chunk.is_sound and source.places is None:
        return stripped(records)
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
