"""Arrow: a stream, as `datasets` writes it, or a Feather file."""

import itertools
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from maskmill.transforms.read.formats import columnar
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.streams.input_file import InputFile, even_starts


def _slice_starts(source: InputFile, slice_bytes: int) -> list[int]:
    """Only a local stream can be mapped. Feather files are mostly compressed."""
    size, is_mappable = source.slice.file_size, not source.is_remote and source.read(0, 6) != b"ARROW1"
    return even_starts(0, size, -(-size // slice_bytes) if is_mappable else 1)


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    """A slice reads the record batches that begin in its bytes."""
    size = source.slice.file_size
    first, last = source.slice.start, source.slice.end
    # With a memory map, skipping the batches before the slice costs almost nothing.
    with columnar.opened(source, sniffed, "Arrow", is_mapped=last - first < size) as file:
        is_stream = file.read(6) != b"ARROW1"
        length = file.seek(0, 2)
        file.seek(0)
        options = pa.ipc.IpcReadOptions(use_threads=False)
        reader = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(file, options=options)
        count = 0 if is_stream else reader.num_record_batches
        batches = iter(reader) if is_stream else map(reader.get_batch, range(count))
        opening = list(itertools.islice(batches, 1))
        selection = columnar.select(source, reader.schema, lambda: opening[0] if opening else None)
        batches, opening = itertools.chain(iter(opening), batches), []
        row = start = 0
        for index, batch in enumerate(batches):
            end = min(size * file.tell() // length if is_stream else size * (index + 1) // count, size - 1)
            if start >= last:
                return
            for done, documents in (
                columnar.documents(source, selection, batch, row) if start >= first else ()
            ):
                source.position = start + (end - start) * done // batch.num_rows
                yield documents
            row, start = row + batch.num_rows, end
        if is_stream:
            _check_stream_end(file, length)


def _check_stream_end(file: BinaryIO, length: int) -> None:
    """Arrow doesn't notice a stream that is cut between two batches, or that is followed by more data."""
    if file.tell() < length:
        raise pa.ArrowInvalid("more data follows the end of the stream")
    file.seek(length - 8)
    if file.read(8) != b"\xff\xff\xff\xff\0\0\0\0":
        raise pa.ArrowInvalid("the stream has no end marker")


ARROW = Format(
    title="Arrow",
    read=_read,
    options=("text_field", "ids_field", "ids_dtype", "encoding"),
    suffixes=("arrow", "feather"),
    magic=rb"ARROW1\0\0|\xff\xff\xff\xff",
    is_binary=True,
    slice_starts=_slice_starts,
)
