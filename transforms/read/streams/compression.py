"""gz, bz2, xz and zst, recognised by their first bytes.

A file may be several compressed streams in a row. We loop over them ourselves because the usual wrappers
mistake a truncated or damaged later stream for the end of the file.
"""

import re
import sys
import zlib
from collections.abc import Iterator
from typing import Protocol

from isal import igzip_lib

from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.input_file import InputFile

SUFFIXES = (".gz", ".gzip", ".bgz", ".bz2", ".xz", ".zst", ".zstd")

_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bzip2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\0)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_MAGIC_STARTS = (b"\x1f\x8b", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", *(b"BZh%d1AY&SY" % n for n in range(1, 10)))
#: Small, so that the position in the stored file is known closely.
_FEED_BYTES = 32 << 10


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


def compression_of(start: bytes) -> str | None:
    match = _MAGIC.match(start)
    return match.lastgroup if match else None


def is_truncated_header(location: str, content: bytes) -> bool:
    """Whether a file has a compressed file's name, but ends within the magic number."""
    return location.lower().endswith(SUFFIXES) and any(magic.startswith(content) for magic in _MAGIC_STARTS)


def decompressed(source: InputFile, chunks: Iterator[bytes], compression: str) -> Iterator[tuple[bytes, int]]:
    """The content, in chunks, each with the stored position that it reaches."""
    total = 0
    for chunk, position in _decompressed(source, chunks, compression):
        total += len(chunk)
        source.count_expansion(max(0, total - source.counted_bytes), position)
        source.counted_bytes = max(total, source.counted_bytes)  # a second pass doesn't count again
        yield chunk, position


def is_cheap_to_repeat(start: bytes) -> bool:
    """Whether a pass over this file takes little time and memory."""
    if compression_of(start) != "zstd":
        return compression_of(start) in (None, "gzip")  # bzip2 and xz are no faster than tokenizing
    try:
        _decompressor("zstd", window_log=25).decompress(start, 1)
    except Exception:
        return False
    return True


def _decompressed(
    source: InputFile, chunks: Iterator[bytes], compression: str
) -> Iterator[tuple[bytes, int]]:
    stream: _Decompressor | None = None
    position, header = 0, b""
    for stored in chunks:
        for at in range(0, len(stored), _FEED_BYTES):
            fed = stored[at : at + _FEED_BYTES]
            data, header, position = header + fed, b"", position + len(fed)
            while True:
                if stream is None:
                    if not (data := data.lstrip(b"\0")):  # padding may follow a stream
                        break
                    if compression == "gzip" and _ends_within_gzip_header(data):
                        header = data
                        break
                    stream = _decompressor(compression)
                try:
                    chunk = stream.decompress(data, limits.CHUNK_BYTES)
                except MemoryError:
                    raise
                except Exception as error:  # each library has errors of its own
                    raise source.error(
                        f"the {compression} data is damaged before byte {position} ({error}); "
                        "fetch the file again"
                    ) from None
                if chunk:
                    yield chunk, position
                if stream.eof:
                    data, stream = stream.unused_data, None
                elif stream.needs_input and len(chunk) < limits.CHUNK_BYTES:
                    break
                else:
                    data = b""
    if stream is not None or header:
        raise source.error(f"the {compression} data is truncated; fetch the file again")


def _ends_within_gzip_header(data: bytes) -> bool:
    """ISA-L can call a header damaged if it arrives in two parts, so zlib is asked first."""
    probe = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        return len(data) < limits.HEAD_BYTES and not probe.decompress(data, 1) and not probe.eof
    except zlib.error:
        return False


def _decompressor(compression: str, window_log: int = 31) -> _Decompressor:
    if compression == "gzip":
        return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)  # twice as fast as zlib
    if compression == "bzip2":
        import bz2

        return bz2.BZ2Decompressor()
    if compression == "xz":
        import lzma

        return lzma.LZMADecompressor(lzma.FORMAT_XZ)
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    # Some public dumps are made with `zstd --long=31`.
    return zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: window_log})
