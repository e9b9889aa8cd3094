"""Reading one slice into batches of documents."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.corpus_checks import FORMAT
from maskmill.transforms.read.files.members import Files, files_in
from maskmill.transforms.read.files.names import without_suffixes
from maskmill.transforms.read.files.relay import Relay
from maskmill.transforms.read.files.shares import needs_a_pass, shared_files
from maskmill.transforms.read.formats.format import Sniffed, boundary_of, formats
from maskmill.transforms.read.formats.sniffing import sniff
from maskmill.transforms.read.records.file_fields import FileFields
from maskmill.transforms.read.records.where import other_fields
from maskmill.transforms.read.streams import boundaries, limits
from maskmill.transforms.read.streams.cleaning import BrokenRecord
from maskmill.transforms.read.streams.input_file import FileSlice, InputFile, one_line

#: Bounds the memory of a batch of very short documents.
_MAX_BATCH_DOCUMENTS = 1 << 17


class TextKind(NamedTuple):
    plain: bool = False  # from plain text, where a line is taken for a sentence
    is_validation: bool = False  # from --validation-input
    has_ids: bool = False  # the documents are token ids, as int32


class Texts(NamedTuple):
    documents: list[bytes]  # at least one; each is valid UTF-8, stripped, not empty, with line feeds
    kind: TextKind
    stored_bytes: int  # about how many bytes of the stored file they took


class Place(NamedTuple):
    file: str
    line: int  # from 1, where the document or its record begins; the row in Parquet and Arrow
    member: str | None  # its path within the archive, if `file` is one


def read_slice(file_slice: FileSlice, config: Config, tally: Tally) -> Iterator[Texts]:
    """The documents of a slice, in order. Counts, notes and skipped records go to `tally`.

    The batches' `stored_bytes` add up to the slice's, unless it has no documents and so no batches.
    """
    return read_slices([file_slice], config, tally)


def read_slices(
    slices: Iterable[FileSlice], config: Config, tally: Tally, relay: Relay | None = None
) -> Iterator[Texts]:
    """A batch can span small files. A full one is held until more comes, so that the last gets the remaining bytes."""
    batch: list[bytes] = []
    size, kind = 0, TextKind()
    before = reached = reported = (
        0  # the stored bytes of earlier slices, of all documents, of earlier batches
    )
    file_fields = FileFields(config)
    for file_slice in slices:
        with _opened(file_slice, file_fields.record_config, tally, relay) as (source, files):
            for file, sniffed in files:
                files_kind = TextKind(
                    formats()[sniffed.format].is_plain, file_slice.is_validation, bool(config.ids_field)
                )
                for group in filter(None, _documents(file, sniffed, file_fields)):
                    is_full = size >= limits.BATCH_BYTES or len(batch) >= _MAX_BATCH_DOCUMENTS
                    if batch and (is_full or kind != files_kind):
                        yield Texts(batch, kind, reached - reported)
                        batch, size, reported = [], 0, reached
                    batch += group
                    size, kind = size + sum(map(len, group)), files_kind
                    reached = max(reached, before + min(source.position, file_slice.end) - file_slice.start)
            source.check_unchanged()
        before += file_slice.stored_bytes
    if batch:
        yield Texts(batch, kind, before - reported)


def read_with_places(
    file_slice: FileSlice, config: Config
) -> Iterator[tuple[list[bytes], Callable[[int], Place]]]:
    """The documents of a slice in groups, each with a function from a document's index to its place.

    Call that function before taking the next group, and only where needed: it may count the file's lines.
    """

    def place_of(file: InputFile, lines: list[int], index: int) -> Place:
        member = file.location[len(file_slice.location) + 1 :] or None
        return Place(file_slice.location, file.lines_before() + lines[index] + 1, member)

    file_fields = FileFields(config)
    with _opened(file_slice, file_fields.record_config, Tally()) as (_, files):
        for file, sniffed in files:
            file.places = []
            for group in _documents(file, sniffed, file_fields):
                lines, file.places = file.places, []
                if group:
                    yield group, functools.partial(place_of, file, lines)


@contextmanager
def _opened(
    file_slice: FileSlice, config: Config, tally: Tally, relay: Relay | None = None
) -> Iterator[tuple[InputFile, Files]]:
    try:
        with InputFile(file_slice, config, tally) as source, closing(_own_files(source, relay)) as files:
            source.check_unchanged()
            source.look_ahead = functools.partial(_expand_all, file_slice, config)
            yield source, files
        return
    except OSError as error:
        cause = " ".join(str(error.strerror or error).split())
        problem = f"can't be read ({cause}); check that every worker has access to it"
    except MemoryError:
        problem = "memory ran out while reading it; use fewer --workers or smaller records"
    raise DataError(one_line(f"{file_slice.location}: {problem}"))


def _expand_all(file_slice: FileSlice, config: Config) -> None:
    """Finds out quickly if a file expands past the limit. Tokenizing all the way there would take minutes."""
    with InputFile(file_slice.whole(), config, Tally()) as source, closing(files_in(source)) as files:
        for _, sniffed in files:
            collections.deque(sniffed.content, maxlen=0)


def _documents(source: InputFile, sniffed: Sniffed, file_fields: FileFields) -> Iterator[list[bytes]]:
    if sniffed.head_is_all and not sniffed.head.strip():
        source.note("holds no text")
        if source.slice.start == 0:
            source.tally.counts["in.empty_files"] += 1
        return
    source.find(FORMAT + sniffed.format)
    known = formats()[sniffed.format]
    if source.config.ids_field and "ids_field" not in known.options:
        raise source.error(f"is read as {sniffed.format}, but --ids-field needs JSON, Parquet, Arrow or MDS")
    if "text_field" not in known.options and (named := other_fields(source.config)):
        option = next(iter(named.values()))
        raise source.error(
            f"is read as {sniffed.format}, which has no fields for {option} but @file and @folder; "
            "leave out the file or the option"
        )
    for group in known.read(source, sniffed):
        if max(map(len, group), default=0) > limits.MAX_RECORD_BYTES:
            raise source.too_large(None)
        yield _with_file_fields(group, source, file_fields) if file_fields.are_used else group


def _with_file_fields(documents: list[bytes], source: InputFile, file_fields: FileFields) -> list[bytes]:
    """An archive is its members' folder."""
    *_, folder, name = source.location.split("/")
    folder = without_suffixes(folder) if source.depth else folder
    try:
        return file_fields.applied(documents, without_suffixes(name), folder, source.tally)
    except BrokenRecord as broken:
        raise source.error(f"{broken.args[0]}; put the value in quotes") from None


def _own_files(source: InputFile, relay: Relay | None) -> Files:
    """The file or its members, with only this slice's records."""
    if source.slice.stored_bytes == source.slice.file_size:
        yield from files_in(source)
    elif source.is_transcoded or needs_a_pass(next(source.chunks(0, 512), b"")):
        yield from shared_files(source, relay)
    elif formats()[(sniffed := sniff(source)).format].slice_starts:
        yield source, sniffed
    elif boundary := boundary_of(source, sniffed):
        first_byte, content = boundaries.owned_range(source, boundary, sniffed.first_byte)
        yield source, sniffed._replace(first_byte=first_byte, content=content)
    elif source.slice.start == 0:  # it can't be cut after all
        yield source, sniffed
