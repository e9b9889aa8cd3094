"""Cutting files into slices that workers can read independently."""

import concurrent.futures
import contextlib
import itertools
from collections.abc import Sequence

import pyarrow as pa

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.schemas.storage import Entry
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.formats.format import (
    Sniffed,
    boundary_of,
    format_by_magic,
    format_of_text,
    formats,
)
from maskmill.transforms.read.formats.sniffing import sniff
from maskmill.transforms.read.streams import archives, charsets, compression
from maskmill.transforms.read.streams.cleaning import unify_line_ends
from maskmill.transforms.read.streams.input_file import FileSlice, InputFile, even_starts

_PEEKED_BYTES = 4096
_REMOTE_LOOKUPS = 32
#: With more, a slice would spend longer decompressing the file than tokenizing its share.
_MAX_SHARES = 16


def plan_slices(
    files: Sequence[Entry], config: Config, *, slice_bytes: int, workers: int = 1
) -> list[FileSlice]:
    """Slices of about `slice_bytes` that together cover the files.

    Each slice of a compressed file or an archive passes over all of it. So such a file is cut only if it would
    leave some of the `workers` idle, and into no more slices than there are workers.

    Only the balance of work depends on this. If a worker later finds that a file can't be cut after all,
    its first slice reads it all and the others yield nothing.
    """
    total = sum(file.size for file in files)

    def shares_of(file: Entry) -> int:
        """So many that none is over half of one worker's part of the corpus."""
        return min(workers, _MAX_SHARES, -(-file.size // slice_bytes), -(-2 * workers * file.size // total))

    def starts_of(file: Entry) -> list[int]:
        return _starts(file, config, slice_bytes, shares_of(file))

    large = [
        file
        for file in files
        if file.size > slice_bytes
        and (shares_of(file) > 1 or not file.location.lower().endswith(compression.SUFFIXES))
    ]
    if any(storage.is_remote(file.location) for file in large):
        with concurrent.futures.ThreadPoolExecutor(_REMOTE_LOOKUPS) as pool:
            starts = dict(zip(large, pool.map(starts_of, large), strict=True))
    else:
        starts = {file: starts_of(file) for file in large}
    return [
        _slice(file, start, end)
        for file in files
        for start, end in itertools.pairwise([*starts.get(file, [0]), file.size])
    ]


def _slice(file: Entry, start: int, end: int) -> FileSlice:
    size, time = file.size, file.modified_ns
    return FileSlice(
        location=file.location, start=start, stored_bytes=end - start, file_size=size, modified_ns=time
    )


def _starts(file: Entry, config: Config, slice_bytes: int, shares: int) -> list[int]:
    # A file that can't be read is left whole, so that its reader reports the error.
    with (
        contextlib.suppress(OSError, DataError, ValueError, pa.ArrowException),
        contextlib.closing(InputFile(_slice(file, 0, file.size), config, Tally())) as source,
    ):
        if source.is_transcoded:
            return [0]
        head = source.read(0, _PEEKED_BYTES)
        name = format_by_magic(head)
        if compression.compression_of(head) or name in archives.MAGIC:
            return even_starts(0, file.size, shares if shares > 1 and _can_be_shared(source, head) else 1)
        if name and (slice_starts := formats()[name].slice_starts):
            return slice_starts(source, slice_bytes)
        if not name and _has_boundaries(source, head):
            return even_starts(0, file.size, -(-file.size // slice_bytes))
    return [0]


def _can_be_shared(source: InputFile, head: bytes) -> bool:
    if source.config.encoding == "auto" or not compression.is_cheap_to_repeat(head):
        return False
    sniffed = sniff(source)
    return sniffed.format in archives.MAGIC or bool(boundary_of(source, sniffed))


def _has_boundaries(source: InputFile, start: bytes) -> bool:
    """A guess from less than `sniff` reads, as one process makes it for every large file."""
    config = source.config
    if (
        config.encoding == "auto" or b"\0" in start
    ):  # each slice would have to search the file for its encoding
        return False
    marked, length = charsets.marked_encoding(start)
    encoding, head = marked or charsets.canonical(config.encoding or "utf-8"), unify_line_ends(start[length:])
    name = format_of_text(source.location, head, config)
    return name in formats() and bool(
        boundary_of(source, Sniffed(name, False, iter(()), encoding, head=head))
    )
