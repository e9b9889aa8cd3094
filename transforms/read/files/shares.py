"""The slices of a file that can only be read from its start: a compressed file or an archive.

A pass over the file cuts it into members, and large text into stripes of whole records. Each goes to one slice.
"""

import collections
import contextlib
import io
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import Any, NamedTuple

from maskmill.schemas.tally import Tally
from maskmill.transforms.read.files.members import Files, corpus_members, files_in
from maskmill.transforms.read.files.relay import Delivery, Relay, own_items
from maskmill.transforms.read.formats.format import Sniffed, boundary_of, format_by_magic
from maskmill.transforms.read.formats.sniffing import sniff
from maskmill.transforms.read.streams import archives, boundaries, compression, limits
from maskmill.transforms.read.streams.input_file import FileSlice, InputFile

_GOLDEN_RATIO = 0x9E3779B97F4A7C15  # its fraction, times 2**64
#: A larger one is cut, or it could overflow its owner's inbox, who would then decompress the archive again.
_LARGEST_COMPRESSED_MEMBER = 16 << 20


class _StripedFile(NamedTuple):
    """Tells all slices about the file that the next stripes are from."""

    whole: FileSlice
    depth: int
    format_hint: str
    sniffed: Sniffed


def needs_a_pass(start: bytes) -> bool:
    return bool(compression.compression_of(start)) or format_by_magic(start) in archives.MAGIC


def shared_files(source: InputFile, relay: Relay | None) -> Files:
    """The members and stripes that the slice owns, each as a file of its own."""
    with (
        contextlib.closing(_deliveries(source)) as deliveries,
        contextlib.closing(own_items(source.slice, deliveries, relay)) as items,
    ):
        for item in items:
            if isinstance(item, Tally):
                source.tally.add(item)
            elif isinstance(item, _StripedFile):
                striped = item
            else:
                (position, header), chunks = item, iter(items.__next__, b"")
                source.advance(position)
                if isinstance(header, archives.Member):
                    with archives.MemberFile(source, header, chunks) as file:
                        yield from files_in(file)
                else:
                    yield _stripe_file(source, striped, header, chunks)
                collections.deque(chunks, maxlen=0)


def _stripe_file(
    source: InputFile, striped: _StripedFile, stripe: boundaries.Stripe, chunks: Iterator[bytes]
) -> tuple[InputFile, Sniffed]:
    # Only the first stripe starts at 0, so only it reports on the file.
    file_slice = striped.whole._replace(start=stripe.offset - striped.sniffed.first_byte)
    file = InputFile(file_slice, source.config, source.tally, io.BytesIO())
    file.depth, file.format_hint, file.lines_before = striped.depth, striped.format_hint, lambda: stripe.line
    return file, striped.sniffed._replace(content=chunks, first_byte=stripe.offset)


def _deliveries(source: InputFile) -> Generator[Delivery, None, None]:
    """A member or a stripe is its header, its chunks and b"". What the pass itself finds comes last."""
    size, numbers = source.slice.file_size, itertools.count()

    def delivery(header: Any, chunks: Iterable[bytes]) -> Delivery:
        # Multiples of the golden ratio spread evenly over the slices, however many there are.
        byte = (next(numbers) * _GOLDEN_RATIO % 2**64 * size) >> 64
        return byte, itertools.chain([(whole.position, header)], filter(None, chunks), [b""])

    def cut(file: InputFile) -> Iterator[Delivery]:
        sniffed = sniff(file)
        if sniffed.format not in archives.MAGIC:
            yield (
                None,
                [_StripedFile(file.slice, file.depth, file.format_hint, sniffed._replace(content=iter(())))],
            )
            stripes = boundaries.stripes(sniffed.content, boundary_of(file, sniffed), sniffed.first_byte)
            yield from itertools.starmap(delivery, stripes)
            return
        largest = min(size // 4, _LARGEST_COMPRESSED_MEMBER) if sniffed.is_sequential else size // 4
        for member, chunks in corpus_members(file, sniffed):
            if member.size <= max(limits.STRIPE_BYTES, largest):
                yield delivery(member, chunks)
            else:
                with archives.MemberFile(file, member, chunks) as large:
                    yield from cut(large)

    whole = InputFile(source.slice.whole(), source.config, Tally(), source.file)
    whole.look_ahead, whole.is_transcoded = source.look_ahead, source.is_transcoded
    yield from cut(whole)
    yield 0, [whole.tally]
