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
from maskmill.transforms.read.formats import columnar, detection, plain
from maskmill.transforms.read.formats.sniffing import sniff
from maskmill.transforms.read.streams import charsets, compression
from maskmill.transforms.read.streams.cleaning import unify_line_ends
from maskmill.transforms.read.streams.input_file import FileSlice, InputFile

_PEEKED_BYTES = 4096
_REMOTE_LOOKUPS = 32
#: Many files are one row group. Each part of it must decode the rows before its own, so the parts are few.
_MAX_ROW_GROUP_PARTS = 4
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
        if compression.compression_of(head) or detection.container_format(head) in ("tar", "zip"):
            return _even_starts(0, file.size, shares if shares > 1 and _can_be_shared(source, head) else 1)
        if detection.container_format(head) == "parquet":
            return _parquet_starts(source, slice_bytes)
        if _is_mappable_arrow(source, head) or _looks_sliceable(file.location, head, config):
            return _even_starts(0, file.size, -(-file.size // slice_bytes))
    return [0]


def _parquet_starts(source: InputFile, slice_bytes: int) -> list[int]:
    from pyarrow import parquet

    size = source.slice.file_size
    groups = columnar.row_group_starts(parquet.read_metadata(source.file), size)
    starts = [0]
    for start, end in itertools.pairwise([*groups, size]):
        parts = 1 if source.is_remote else min((end - start) // slice_bytes, _MAX_ROW_GROUP_PARTS)
        for cut in _even_starts(start, end, max(parts, 1)):
            if cut - starts[-1] >= slice_bytes:
                starts.append(cut)
    return starts


def _even_starts(start: int, end: int, count: int) -> list[int]:
    return [start + (end - start) * index // count for index in range(count)]


def _is_mappable_arrow(source: InputFile, head: bytes) -> bool:
    """Whether the file is a local Arrow stream, as `datasets` writes. Feather files are mostly compressed."""
    return (
        detection.container_format(head) == "arrow"
        and not source.is_remote
        and not head.startswith(b"ARROW1")
    )


def _can_be_shared(source: InputFile, head: bytes) -> bool:
    if source.config.encoding == "auto" or not compression.is_cheap_to_repeat(head):
        return False
    sniffed = sniff(source)
    boundary = plain.boundary_of(plain.layout_of(source, sniffed), source.config, sniffed.encoding)
    return sniffed.format in ("tar", "zip") or bool(boundary and charsets.is_splittable(sniffed.encoding))


def _looks_sliceable(location: str, head: bytes, config: Config) -> bool:
    if config.encoding == "auto":  # each slice would have to search the file for the same evidence
        return False
    if detection.container_format(head) or b"\0" in head:
        return False
    marked, length = charsets.marked_encoding(head)
    if not charsets.is_splittable(marked or charsets.canonical(config.encoding or "utf-8")):
        return False
    name = detection.text_format(location, unify_line_ends(head[length:]), config)
    return name in ("jsonl", "wikitext", "wikiextractor") or (name == "text" and config.documents != "file")
