"""Cutting files into slices that workers can read independently."""

import concurrent.futures
import contextlib
import functools
import io
import itertools
import math
from collections.abc import Callable, Sequence

import pyarrow as pa

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.schemas.storage import Entry
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.files.shares import needs_a_pass
from maskmill.transforms.read.formats.format import (
    boundary_of,
    format_by_magic,
    formats,
)
from maskmill.transforms.read.formats.sniffing import sniff
from maskmill.transforms.read.streams import archives, compression
from maskmill.transforms.read.streams.input_file import FileSlice, InputFile, even_starts

_PEEKED_BYTES = 4096
_REMOTE_LOOKUPS = 32
#: A slice costs up to four requests, and the hub's rate limit allows about one for each 32 MB.
HUB_SLICE_BYTES = 256 << 20
#: With more slices of one file, the pass over it takes longer than a slice's share of the tokenizing.
_MAX_SHARES, _MAX_RELAYED_SHARES = 16, 64


def plan_slices(
    files: Sequence[Entry], config: Config, *, slice_bytes: int, workers: int = 1, has_relay: bool = False
) -> list[FileSlice]:
    """Slices of about `slice_bytes` that together cover the files.

    A compressed file or an archive is cut only if it would leave some of the `workers` idle, and into no more
    slices than can run at once. Without a relay, each of them makes its own pass over the file.

    Only the balance of work depends on this. If a worker later finds that a file can't be cut after all,
    its first slice reads it all and the others yield nothing.
    """
    total, most = sum(file.size for file in files), _MAX_RELAYED_SHARES if has_relay else _MAX_SHARES

    def size_for(file: Entry) -> int:
        return max(slice_bytes, HUB_SLICE_BYTES) if storage.is_on_hub(file.location) else slice_bytes

    def shares_of(file: Entry, *, is_slow: bool = False) -> int:
        """So many that none is over half of one worker's part of the corpus, but a slow pass is not repeated."""
        parts = workers * file.size / total
        wanted = (int(parts) if has_relay else 1) if is_slow else math.ceil(2 * parts)
        return max(1, min(workers, most, -(-file.size // size_for(file)), wanted))

    def starts_of(file: Entry) -> list[int]:
        return _starts(file, config, size_for(file), functools.partial(shares_of, file))

    large = [
        file
        for file in files
        if file.size > size_for(file)
        and (shares_of(file) > 1 or not file.location.lower().endswith(compression.SUFFIXES))
    ]
    if any(storage.is_remote(file.location) for file in large):
        with concurrent.futures.ThreadPoolExecutor(_REMOTE_LOOKUPS) as pool:
            starts = dict(zip(large, pool.map(starts_of, large), strict=True))
    else:
        starts = {file: starts_of(file) for file in large}
    return [
        FileSlice(file.location, start, end - start, file.size, file.modified_ns, file.indexed)
        for file in files
        for start, end in itertools.pairwise([*starts.get(file, [0]), file.size])
    ]


def _starts(file: Entry, config: Config, slice_bytes: int, shares_of: Callable[..., int]) -> list[int]:
    # A file that can't be read is left whole, so that its reader reports the error.
    whole = FileSlice(file.location, 0, file.size, file.size, file.modified_ns, file.indexed)
    with (
        contextlib.suppress(OSError, DataError, ValueError, pa.ArrowException),
        InputFile(whole, config, Tally()) as source,
    ):
        if source.is_transcoded:
            return [0]
        head = source.read(0, _PEEKED_BYTES)
        if needs_a_pass(head):
            shares = shares_of(is_slow=not compression.is_cheap_to_repeat(head))
            return even_starts(0, file.size, shares if shares > 1 and _can_be_shared(source) else 1)
        name = format_by_magic(head)
        if name and (slice_starts := formats()[name].slice_starts):
            return slice_starts(source, slice_bytes)
        if not name and _has_boundaries(source, head):
            return even_starts(0, file.size, -(-file.size // slice_bytes))
    return [0]


def _can_be_shared(source: InputFile) -> bool:
    if source.config.encoding == "auto":  # finding the encoding can take a whole pass
        return False
    sniffed = sniff(source)
    return sniffed.format in archives.MAGIC or bool(boundary_of(source, sniffed))


def _has_boundaries(source: InputFile, start: bytes) -> bool:
    """Judges by the file's first bytes alone, as one process does this for every large file."""
    if source.config.encoding == "auto":  # each slice would search the file for its encoding
        return False
    peeked = source.slice._replace(stored_bytes=len(start), file_size=len(start))
    file = InputFile(peeked, source.config, Tally(), io.BytesIO(start))
    return bool(boundary_of(file, sniff(file)))
