"""Sharing a text file among slices, so that each record belongs to exactly one.

A boundary is a place that is sure to lie between records. A range of bytes stands for the text from the
first boundary at or after its start to the first at or after its end, which is where the next range begins.
"""

import functools
import itertools
import operator
import re
from collections.abc import Iterator
from typing import NamedTuple

from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import count_lines, unify_line_ends
from maskmill.transforms.read.streams.input_file import InputFile

LOOKAHEAD_BYTES = 2048  # no boundary's pattern looks further
#: Past this offset, counting the lines before a slice would delay an error message too long.
_MAX_COUNTED_BYTES = 4 << 30


class Stripe(NamedTuple):
    """Where some whole records of a file begin."""

    offset: int  # in the decompressed file
    line: int  # how many lines come before them


def boundary_before(next_line: bytes) -> re.Pattern[bytes]:
    """Matches the last byte of a line end, if the pattern `next_line` follows."""
    return re.compile(rb"[\r\n](?!(?<=\r)\n)(?=%b)" % next_line)


LINE_END = boundary_before(b"")


def owned_range(
    source: InputFile, boundary: re.Pattern[bytes], first_byte: int
) -> tuple[int, Iterator[bytes]]:
    """The offset and bytes of the slice's records in an uncompressed file, whose text begins at `first_byte`."""
    start, end = max(source.slice.start, first_byte), max(source.slice.end, first_byte)
    if source.slice.start > 0:
        for chunk in _up_to_boundary(source, boundary, start):
            start += len(chunk)
            if start > end + LOOKAHEAD_BYTES:
                return start, iter(())
        source.lines_before = functools.partial(_lines_before, source, start)
        if start > _MAX_COUNTED_BYTES:
            source.name_line = lambda index: f"line {index + 1} counting from byte {start}"
    source.position = start
    return start, _from_start(source, boundary, start, end)


def stripes(
    content: Iterator[bytes], boundary: re.Pattern[bytes] | None, first_byte: int
) -> Iterator[tuple[Stripe, Iterator[bytes]]]:
    """Cuts a file that can only be read from its start into stripes of about `STRIPE_BYTES`."""
    if not boundary:
        yield Stripe(first_byte, 0), content
        return
    offset, line, previous = first_byte, 0, b""

    def counted(labelled: Iterator[tuple[int, bytes]]) -> Iterator[bytes]:
        nonlocal offset, line, previous
        for _, chunk in labelled:
            offset, line, previous = offset + len(chunk), line + _line_ends(chunk, previous), chunk
            yield chunk

    for _, labelled in itertools.groupby(_with_stripe_numbers(content, boundary), operator.itemgetter(0)):
        yield Stripe(offset, line), (chunks := counted(labelled))
        for _ in chunks:
            pass


def _with_stripe_numbers(
    content: Iterator[bytes], boundary: re.Pattern[bytes]
) -> Iterator[tuple[int, bytes]]:
    """The result depends on the content alone, not on the chunks that a decompressor gives it in."""
    number, offset, held = 0, 0, b""  # `held` begins at `offset`
    for chunk in itertools.chain(filter(None, content), [b""]):
        data, at = held + chunk, 0
        end = len(data) - LOOKAHEAD_BYTES if chunk else len(data)
        while (target := max((number + 1) * limits.STRIPE_BYTES - offset, at)) < end:
            if not (match := boundary.search(data, target)) or match.start() >= end:
                break
            yield number, data[at : match.end()]
            number, at = (offset + match.start()) // limits.STRIPE_BYTES, match.end()
        if at < end:
            yield number, data[at:end]
        offset, held = offset + max(at, end), data[max(at, end) :]


def _from_start(source: InputFile, boundary: re.Pattern[bytes], start: int, end: int) -> Iterator[bytes]:
    """The bytes from the boundary `start` to the first boundary from `end` on, which may be `start` itself."""
    skipped = max(0, start - end)
    for chunk in itertools.chain(source.chunks(start, end), _up_to_boundary(source, boundary, end)):
        source.position += len(chunk)
        yield chunk[skipped:]
        skipped = max(0, skipped - len(chunk))


def _up_to_boundary(source: InputFile, boundary: re.Pattern[bytes], offset: int) -> Iterator[bytes]:
    size = limits.CHUNK_BYTES // 4
    while window := source.read(offset, size + LOOKAHEAD_BYTES):
        needs_line_end = boundary.pattern.startswith(rb"[\r\n]")  # looking for one is faster than the pattern
        match = None if needs_line_end and 10 not in window and 13 not in window else boundary.search(window)
        if match and match.start() < size:
            yield window[: match.end()]
            return
        yield window[:size]
        offset, size = offset + size, min(2 * size, 4 * limits.CHUNK_BYTES)


def _line_ends(chunk: bytes, previous: bytes) -> int:
    return count_lines(unify_line_ends(chunk)) - (previous.endswith(b"\r") and chunk.startswith(b"\n"))


def _lines_before(source: InputFile, start: int) -> int:
    counted = _counted_lines(source.location, source.slice.file_size, source.slice.modified_ns)
    if start not in counted:
        known = max(offset for offset in list(counted) if offset < start)
        chunks = itertools.pairwise(itertools.chain([b""], source.chunks(known, start)))
        counted[start] = counted[known] + sum(_line_ends(chunk, previous) for previous, chunk in chunks)
    return counted[start]


@functools.lru_cache(maxsize=16)
def _counted_lines(_location: str, _size: int, _modified_ns: int) -> dict[int, int]:
    """The number of lines before some offsets of a file, so that a worker counts each stretch once."""
    return {0: 0}
