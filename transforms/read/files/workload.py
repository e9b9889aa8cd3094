"""Groups the slices of the input into tasks of about equal size."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterable, Sequence

from maskmill.schemas.config import Config
from maskmill.schemas.errors import MaskmillError, UsageError
from maskmill.schemas.storage import Entry
from maskmill.schemas.tally import VALIDATION_FILES, Tally
from maskmill.transforms.numeric.dealing import deal
from maskmill.transforms.read.files.listing import find_files
from maskmill.transforms.read.files.side_files import may_be_plain_text
from maskmill.transforms.read.files.slicing import plan_slices
from maskmill.transforms.read.files.split_names import check_splits
from maskmill.transforms.read.formats.format import format_by_name, formats
from maskmill.transforms.read.records.where import parse_where
from maskmill.transforms.read.streams import compression, limits
from maskmill.transforms.read.streams.input_file import FileSlice

#: How many workers share a large compressed file where their real number isn't known.
CLUSTER_WORKERS = 16
_SMALLEST, _LARGEST = 2**21, 2**29
#: A corpus gets at least half of `_FEWEST_TASKS`, and then tasks of `_USUAL` size until there are `_MANY_TASKS`:
#: enough to keep 200 workers busy to the end. Each task leaves a run, which every group of shards reads from.
_FEWEST_TASKS, _USUAL, _MANY_TASKS = 64, 2**24, 2048
_BYTES_PER_FILE = 2**13  # opening a file costs about as much as reading this
_COMPRESSED = (*compression.SUFFIXES, ".tgz", ".tbz2", ".txz", ".tzst", ".zip")
_USUAL_EXPANSION = 3  # of compressed text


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
