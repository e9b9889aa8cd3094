"""Feeds a parser whose records can span chunks: CSV rows and the items of a JSON array."""

import io
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.decoding import TextChunk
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
