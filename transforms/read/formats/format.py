"""What a format's file defines, and how a file's name and first bytes lead to a format."""

import dataclasses
import functools
import pkgutil
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from maskmill.schemas.config import Config
from maskmill.schemas.formats import FORMATS
from maskmill.schemas.storage import Entry
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.streams import archives, charsets, compression
from maskmill.transforms.read.streams.decoding import TextChunk, text_chunks
from maskmill.transforms.read.streams.input_file import InputFile

#: Followed by its location, the finding that a file was left out because no index lists it.
UNLISTED = "unlisted: "


class Sniffed(NamedTuple):
    """An open file, and the choices that were made from its start."""

    format: str  # or the kind of archive
    is_sequential: bool  # it has no random access, and can be read only through `content`
    #: The bytes to read, decompressed, from `first_byte` on. It can be iterated once.
    content: Iterator[bytes]
    encoding: str = "utf-8"
    first_byte: int = 0  # after the byte order mark, or where a slice's first record begins
    head: bytes = b""  # the file's first text, in UTF-8 with line feeds; empty for a format with `magic`
    head_is_all: bool = False

    def head_lines(self) -> bytes:
        """The head without its last, incomplete line."""
        return self.head if self.head_is_all else self.head[: self.head.rfind(b"\n") + 1]

    def text(self, source: InputFile, *, cut_within_lines: bool = False) -> Iterator[TextChunk]:
        """`content` as chunks of whole lines, in UTF-8 with line feeds."""
        return text_chunks(
            source, self.content, self.encoding, self.first_byte, cut_within_lines=cut_within_lines
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Format:
    title: str  # for messages
    #: Gives the documents in groups, each cleaned, as by `InputFile.documents`.
    read: Callable[[InputFile, Sniffed], Iterator[list[bytes]]]
    #: The reading options that it obeys. With `text_field`, it takes its texts through a `Selection`.
    options: tuple[str, ...] = ("encoding",)
    suffixes: tuple[str, ...] = ()

    #: A pattern for the start of each such file. Its content then reaches `read` unchecked for being text.
    magic: bytes | None = None
    #: So it can't be empty, nor be read with --format text. Without `magic`, its name or --format must tell.
    is_binary: bool = False
    is_plain: bool = False  # a line is taken for a sentence
    may_hold_markup: bool = False  # which is otherwise refused
    #: Whether this text begins such a file. Asked only if neither the file's name nor an option decides.
    recognises: Callable[[bytes, Config], bool] = lambda head, config: False
    #: The same, but asked first and always, with the format that --format or the suffix gives, and the location.
    claims: Callable[[bytes, Config, str | None, str], bool] = lambda head, config, named, location: False
    #: For a format whose files an index lists: from the files that an input stands for to those to read.
    follow_indexes: Callable[[list[Entry], Tally], list[Entry]] | None = None

    #: To share a file of text: a pattern whose matches, in undecoded bytes, end between two records. It may
    #: miss some such places. `read` then gets only the slice's records.
    boundary: Callable[[InputFile, Sniffed], re.Pattern[bytes] | None] = lambda source, sniffed: None
    #: To share a file with `magic`: where its slices of about so many bytes start. `read` finds their records.
    slice_starts: Callable[[InputFile, int], list[int]] | None = None
    expansion: int = 1  # about how many bytes of text a stored byte holds


@functools.cache
def formats() -> dict[str, Format]:
    return {name: pkgutil.resolve_name(f"{__package__}.{place}") for name, place in FORMATS.items()}


@functools.cache
def _by_suffix() -> dict[str, str]:
    return archives.KIND_BY_SUFFIX | {s: name for name, known in formats().items() for s in known.suffixes}


@functools.cache
def _any_magic() -> re.Pattern[bytes]:
    magics = archives.MAGIC | {name: known.magic for name, known in formats().items() if known.magic}
    return re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), magic) for name, magic in magics.items()))


def format_by_name(location: str) -> str | None:
    """Or the kind of archive."""
    name = location.rpartition("/")[2].lower()
    if name.endswith(compression.SUFFIXES):
        name = name.rpartition(".")[0]
    return _by_suffix().get(name.rpartition(".")[2]) if "." in name else None


def format_by_magic(start: bytes) -> str | None:
    """Or the kind of archive."""
    match = _any_magic().match(start)
    return match.lastgroup if match else None


def boundary_of(source: InputFile, sniffed: Sniffed) -> re.Pattern[bytes] | None:
    can_be_cut = sniffed.head and charsets.SPLITTABLE.match(sniffed.encoding)
    return formats()[sniffed.format].boundary(source, sniffed) if can_be_cut else None
