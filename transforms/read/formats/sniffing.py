"""Every choice about how to read a file, made from its name, its first MiB and the options."""

import codecs
import itertools
from collections.abc import Iterator

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.transforms.read.formats import refusals
from maskmill.transforms.read.formats.format import (
    Sniffed,
    format_by_magic,
    format_by_name,
    formats,
)
from maskmill.transforms.read.streams import archives, charsets, compression, limits
from maskmill.transforms.read.streams.cleaning import unify_line_ends
from maskmill.transforms.read.streams.input_file import InputFile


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
    encoding, first_byte = charsets.encoding_of(source, head)
    text = _as_utf8(source, head[first_byte:], encoding.replace("auto", "utf-8"))
    if refusals.is_binary(text):
        raise _refused(
            source, "is a binary file, not text; decompress it if it is compressed, or else leave it out"
        )
    if encoding == "auto":
        whole = [head] if head_is_all else (chunk for chunk, _ in _open(source)[1])
        text = _as_utf8(source, head, encoding := charsets.guessed_encoding(source, whole))
    elif encoding == "utf-8" and not (first_byte or source.config.encoding):
        charsets.check_utf8(source, head)
    name = _format_of_text(source.location, text, source.config)
    keeps_markup = source.config.format == "text" or formats()[name].may_hold_markup
    if not keeps_markup and (refusal := refusals.foreign_text(source.location, text)):
        raise _refused(source, refusal)
    if name != "text" and not source.config.format and format_by_name(source.location) in (None, "text"):
        source.format_hint = f" (taken for {name} by its content; --format text reads it as it is)"
    content = _content(source, chunks, first_byte)
    return Sniffed(name, is_sequential, content, encoding, first_byte, text, head_is_all)


def _format_of_text(location: str, head: bytes, config: Config) -> str:
    named = config.format or format_by_name(location)
    for name, known in formats().items():
        if known.claims(head, config, named, location):
            return name
    if named not in (None, "text") or config.format or config.document_separator:
        return named or "text"
    return next((name for name, known in formats().items() if known.recognises(head, config)), "text")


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
    name = format_by_name(source.location)
    if source.slice.indexed:
        name = source.slice.indexed.format
    elif name not in archives.MAGIC:
        name = source.config.format or name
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


def _as_utf8(source: InputFile, head: bytes, encoding: str) -> bytes:
    if encoding != "utf-8":
        try:
            head = codecs.getincrementaldecoder(encoding)("replace").decode(head).encode(errors="replace")
        except UnicodeError:
            raise source.error(f"can't be read as {encoding}; give another --encoding") from None
    return unify_line_ends(head)
