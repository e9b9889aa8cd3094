"""Plans the reading: cuts large files into slices, and groups the slices into tasks of about equal size."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import hashlib
import io
import itertools
import math
import os
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError, MaskmillError, UsageError
from maskmill.schemas.storage import Entry
from maskmill.schemas.tally import VALIDATION_FILES, Tally
from maskmill.transforms.numeric.dealing import deal
from maskmill.transforms.read.files.listing import find_files
from maskmill.transforms.read.files.names import may_be_plain_text
from maskmill.transforms.read.files.shares import needs_a_pass
from maskmill.transforms.read.files.split_names import check_splits
from maskmill.transforms.read.formats.format import (
    boundary_of,
    format_by_magic,
    format_by_name,
    formats,
)
from maskmill.transforms.read.formats.sniffing import sniff
from maskmill.transforms.read.records.where import parse_where
from maskmill.transforms.read.streams import archives, compression, limits
from maskmill.transforms.read.streams.input_file import FileSlice, InputFile, even_starts

#: How many workers share a large compressed file where their real number isn't known.
CLUSTER_WORKERS = 16
_SMALLEST, _LARGEST = 2**21, 2**29
#: A corpus gets at least half of `_FEWEST_TASKS`, and then tasks of `_USUAL` size until there are `_MANY_TASKS`:
#: enough to keep 200 workers busy to the end. Each task leaves a run, which every group of shards reads from.
_FEWEST_TASKS, _USUAL, _MANY_TASKS = 64, 2**24, 2048
_BYTES_PER_FILE = 2**13  # opening a file costs about as much as reading this
_COMPRESSED = (*compression.SUFFIXES, ".tgz", ".tbz2", ".txz", ".tzst", ".zip")
_USUAL_EXPANSION = 3  # of compressed text
_PEEKED_BYTES = 4096
_REMOTE_LOOKUPS = 32
#: A slice costs up to four requests, and the hub's rate limit allows about one for each 32 MB.
HUB_SLICE_BYTES = 256 << 20
#: With more slices of one file, the pass over it takes longer than a slice's share of the tokenizing.
_MAX_SHARES, _MAX_RELAYED_SHARES = 16, 64


@dataclasses.dataclass(frozen=True)
class Workload:
    tasks: list[tuple[FileSlice, ...]]
    tally: Tally  # of the files found and skipped
    recipe: str = ""  # names the options that reading and tokenizing depend on

    @property
    def text_bytes(self) -> int:
        """About how much text in one file would take as long, from the files' sizes and names alone."""
        return sum(self._weights)

    @functools.cached_property
    def _weights(self) -> list[int]:
        return [sum(_weight(part.location, part.stored_bytes) for part in task) for task in self.tasks]

    def dealt(self, workers: int) -> list[list[tuple[FileSlice, ...]]]:
        """The tasks of each worker that gets any, largest first. Each goes to the one that has the least so far."""
        hands = deal(self._weights, min(workers, len(self.tasks)))
        return [[self.tasks[place] for place in hand] for hand in hands]

    @property
    def slices(self) -> list[FileSlice]:
        return [part for task in self.tasks for part in task]

    def name_of(self, task: tuple[FileSlice, ...]) -> str:
        return hashlib.sha256(ascii((self.recipe, task)).encode()).hexdigest()[:32]


def plan_workload(
    inputs: Sequence[str],
    config: Config,
    *,
    validation: Sequence[str] = (),
    exclude: str | None = None,
    workers: int = 1,
    has_relay: bool = False,
) -> Workload:
    """The size of a task follows from the corpus alone, so a rerun with other workers finds the same tasks.

    The exception is a large compressed file, which is shared among `workers` tasks.
    """
    parse_where(config)
    if validation and config.validation_fraction:
        raise UsageError(
            "--validation-input and --validation-fraction both make the validation split; give one"
        )
    files, tally = _listed(inputs, exclude)
    held_out, counts = _listed(validation, exclude) if validation else ([], Tally())
    check_splits([file.location for file in files], [file.location for file in held_out], tally)
    tally.add(counts)
    tally.counts[VALIDATION_FILES] = len(held_out)
    # The same for both splits, so that a file that is in both gives the same documents.
    texts = max(sum(may_be_plain_text(file.location) for file in own) for own in (files, held_out))
    tasks = [
        tuple(
            part._replace(is_validation=own is held_out, text_files=min(texts, limits.MANY_FILES))
            for part in task
        )
        for own in (files, held_out)
        for task in _tasks(own, config, workers, has_relay)
    ]
    return Workload(tasks, tally)


def _listed(inputs: Sequence[str], exclude: str | None) -> tuple[list[Entry], Tally]:
    try:
        return find_files(inputs, exclude=exclude)
    except MaskmillError:
        if text := next(filter(_is_text, inputs), None):
            raise UsageError(
                f"the input {text[:40]!r} looks like text, but a list of strings means paths; "
                "pass iter(texts), or a table with a text column"
            ) from None
        raise


def _tasks(files: list[Entry], config: Config, workers: int, has_relay: bool) -> list[tuple[FileSlice, ...]]:
    total = sum(_weight(file.location, file.size) for file in files)
    largest, smallest = (2 ** (total // count).bit_length() for count in (_FEWEST_TASKS, _MANY_TASKS))
    size = min(_LARGEST, max(_SMALLEST, smallest, min(_USUAL, largest)))
    tasks: list[list[FileSlice]] = []
    room = 0
    for file_slice in plan_slices(files, config, slice_bytes=size, workers=workers, has_relay=has_relay):
        weight = _weight(file_slice.location, file_slice.stored_bytes)
        if weight - _BYTES_PER_FILE > room or not tasks:
            tasks.append([])
            room = size
        tasks[-1].append(file_slice)
        room -= weight
    return [tuple(task) for task in tasks]


def _weight(location: str, size: int) -> int:
    return size * _expansion(location[location.rfind(".") :]) + _BYTES_PER_FILE


@functools.lru_cache(maxsize=64)
def _expansion(suffix: str) -> int:
    known = formats().get(format_by_name(suffix) or "")
    return _USUAL_EXPANSION if suffix.lower() in _COMPRESSED else known.expansion if known else 1


def _is_text(given: str) -> bool:
    has_long_name = max(map(len, given.split("/"))) > 255
    return (
        has_long_name or "\n" in given or given.count(" ") > 2 + 3 * given.count("/")
    ) and not os.path.exists(given)


def stored_bytes(task: Sequence[FileSlice]) -> int:
    return sum(file_slice.stored_bytes for file_slice in task)


def input_list(inputs: str | os.PathLike[str] | Iterable[str | os.PathLike[str]]) -> list[str]:
    return [os.fspath(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]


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
