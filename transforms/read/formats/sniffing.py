"""Every choice about how to read a file, made from its name, its first MiB and the options."""

import codecs
import itertools
from collections.abc import Iterator

from maskmill.schemas.errors import DataError
from maskmill.transforms.read.formats import refusals
from maskmill.transforms.read.formats.format import (
    Sniffed,
    format_by_magic,
    format_by_name,
    format_of_text,
    formats,
)
from maskmill.transforms.read.streams import archives, charsets, compression, decoding, limits
from maskmill.transforms.read.streams.cleaning import is_utf8, unify_line_ends
from maskmill.transforms.read.streams.input_file import InputFile

#: With this many lines that aren't UTF-8, it is the encoding that is wrong and not some records.
_LINES_THAT_SHOW_AN_ENCODING = 5


def sniff(source: InputFile) -> Sniffed:
    method, chunks = _open(source)
    peeked, size = [], 0
    for chunk in chunks:
        peeked.append(chunk)
        size += len(chunk[0])
        if size > limits.HEAD_BYTES:
            break
    head = b"".join(chunk for chunk, _ in peeked)[: limits.HEAD_BYTES]
    chunks = itertools.chain(peeked, chunks)
    is_sequential = bool(method or source.depth) or source.is_transcoded
    if container := _container(source, head, method):
        return Sniffed(format=container, is_sequential=is_sequential, content=_content(source, chunks, 0))

    head_is_all = size <= limits.HEAD_BYTES
    encoding, first_byte = _declared_encoding(source, head)
    text = _as_utf8(source, head[first_byte:], encoding or "utf-8")
    if refusals.is_binary(text):
        raise _refused(
            source, "is a binary file, not text; decompress it if it is compressed, or else leave it out"
        )
    if encoding is None:
        encoding = _undeclared_encoding(source, head, head_is_all)
        text = text if encoding == "utf-8" else _as_utf8(source, head, encoding)
    name = format_of_text(source.location, text, source.config)
    keeps_markup = source.config.format == "text" or formats()[name].may_hold_markup
    if not keeps_markup and (refusal := refusals.foreign_text(source.location, text)):
        raise _refused(source, refusal)
    if name != "text" and not source.config.format and format_by_name(source.location) in (None, "text"):
        source.format_hint = f" (taken for {name} by its content; --format text reads it as it is)"
    content = _content(source, chunks, first_byte)
    return Sniffed(name, is_sequential, content, encoding, first_byte, text, head_is_all)


def _refused(source: InputFile, message: str) -> DataError:
    return source.error(message + (" (to get at this member, unpack its archive)" if source.depth else ""))


def _open(source: InputFile) -> tuple[str | None, Iterator[tuple[bytes, int]]]:
    """The compression, and the content in chunks, each with the stored position that it reaches."""
    chunks = source.chunks(0, source.slice.file_size)
    first = next(chunks, b"")
    is_raw = _without_magic(source) and not source.location.lower().endswith(compression.SUFFIXES)
    if not is_raw and (method := compression.compression_of(first)):
        return method, compression.decompressed(source, itertools.chain([first], chunks), method)
    if len(first) < 10 and compression.is_truncated_header(source.location, first):
        raise source.error("the file is truncated to almost nothing; fetch the file again")
    position = 0
    return None, ((chunk, position := position + len(chunk)) for chunk in itertools.chain([first], chunks))


def _content(source: InputFile, chunks: Iterator[tuple[bytes, int]], skipped: int) -> Iterator[bytes]:
    for chunk, position in chunks:
        source.advance(position)
        yield chunk[skipped:]
        skipped = max(0, skipped - len(chunk))


def _without_magic(source: InputFile) -> str | None:
    """A binary format that is known by name alone. Its first bytes can be any other's magic number by chance."""
    indexed, by_name = source.slice.indexed, format_by_name(source.location)
    name = (
        indexed.format
        if indexed
        else by_name
        if by_name in archives.MAGIC
        else source.config.format or by_name
    )
    known = formats().get(name or "")
    return name if known and known.is_binary and not known.magic else None


def _container(source: InputFile, head: bytes, method: str | None) -> str | None:
    """The format or kind of archive, if it has a magic number. Refuses the binary formats that we don't read."""
    if name := _without_magic(source):
        return name
    found, asked = format_by_magic(head), source.config.format
    if found in archives.MAGIC:
        return found
    if not found and (
        refusal := refusals.foreign_binary(source.location, head, is_decompressed=bool(method))
    ):
        raise _refused(source, refusal)
    if method and compression.compression_of(head):
        raise source.error("is compressed twice; decompress it once")
    if found:
        if asked == "text" and not formats()[found].is_binary:
            return None
        if asked not in (None, found):
            raise source.error(f"is {formats()[found].title}, not {asked}; leave out --format")
    elif expected := asked or format_by_name(source.location):
        known = formats().get(expected)
        if not known or (known.magic and (head or known.is_binary)):
            title = known.title if known else f"a {expected} archive"
            raise source.error(f"doesn't begin as {title} does; fetch it again, or give its real --format")
    return found


def _declared_encoding(source: InputFile, head: bytes) -> tuple[str | None, int]:
    """The encoding by a byte order mark, else by the option, else by zero bytes; and the mark's length."""
    asked = source.config.encoding
    asked = None if asked is None or asked == "auto" else charsets.canonical(asked)
    marked, length = charsets.marked_encoding(head)
    if marked:
        if marked != (asked or "utf-8"):
            source.note(f"read as {marked}, as a byte order mark says")
        return marked, length
    if asked is None or asked.startswith(("utf-16", "utf-32")):
        if wide := charsets.unmarked_wide_encoding(head):
            source.note(f"read as {wide}, by its zero bytes")
            return wide, 0
    elif asked != "utf-8" and charsets.looks_like_utf8(head):
        source.note(f"read as {asked} as asked, but looks like UTF-8 (--encoding auto tells them apart)")
    return asked, 0


def _undeclared_encoding(source: InputFile, head: bytes, head_is_all: bool) -> str:
    if source.config.encoding == "auto":
        # Reads on until it finds evidence: a file can be ASCII for a long way before its first accent.
        chunks = iter([head]) if head_is_all else (chunk for chunk, _ in _open(source)[1])
        encoding = charsets.guess_encoding(charsets.telling_sample(_cut_between_characters(chunks)))
        if encoding is None:
            raise source.error("is not UTF-8, and no other encoding fits it well; name one with --encoding")
        if encoding != "utf-8":
            source.note(f"encoding guessed as {encoding}")
        return encoding
    lines = head if head_is_all else head[: head.rfind(b"\n") + 1 or -4].rstrip(bytes(range(0x80, 0x100)))
    if is_utf8(lines) or (invalid := decoding.first_invalid_byte(lines)) is None:
        return "utf-8"
    # Fail early: otherwise a field name in the wrong encoding won't match, or skipping drops half the file.
    sample = charsets.telling_sample([unify_line_ends(lines)])
    is_widespread = sum(not is_utf8(line) for line in sample.split(b"\n")) >= _LINES_THAT_SHOW_AN_ENCODING
    if source.config.on_bad_record != "skip" or (
        is_widespread and charsets.guess_encoding(sample) != "utf-8"
    ):
        raise decoding.not_utf8(source, lines, invalid, 0, unify_line_ends(lines[:invalid]).count(b"\n"))
    return "utf-8"


def _cut_between_characters(chunks: Iterator[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        data = rest + chunk
        cut = data.rfind(b"\n") + 1 or data.rfind(b" ") + 1 or len(data)
        yield data[:cut]
        rest = data[cut:]
    yield rest


def _as_utf8(source: InputFile, head: bytes, encoding: str) -> bytes:
    if encoding != "utf-8":
        try:
            head = codecs.getincrementaldecoder(encoding)("replace").decode(head).encode(errors="replace")
        except UnicodeError:
            raise source.error(f"can't be read as {encoding}; give another --encoding") from None
    return unify_line_ends(head)
