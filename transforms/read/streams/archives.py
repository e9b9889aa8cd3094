"""The members of tar and zip archives, read as streams. Nothing is ever extracted under a member's name."""

import contextlib
import io
import struct
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, cast

from isal import igzip_lib, isal_zlib

from maskmill.schemas.errors import DataError
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.input_file import ChunkStream, FileSlice, InputFile

KIND_BY_SUFFIX = {**dict.fromkeys(("tar", "tgz", "tbz2", "txz", "tzst"), "tar"), "zip": "zip"}
MAGIC = {"tar": rb"(?s:.{257})ustar(?:\0|  \0)", "zip": rb"PK(?:\x03\x04|\x05\x06)"}
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    struct.error,
    EOFError,
    ValueError,
    OverflowError,
    RuntimeError,
)
#: Word, Excel and EPUB files are zip archives with one of these in them.
_DOCUMENT_PARTS = {"[Content_Types].xml", "mimetype"}
_SPOOLED_IN_MEMORY = 8 << 20
_LOCAL_ZIP_HEADER = struct.Struct("<4s22xHH")  # its magic number, and the lengths of two fields that follow


class Member(NamedTuple):
    path: str
    size: int
    depth: int = 1  # how many archives it lies in
    checksum: int | None = None  # CRC-32, in a zip archive
    is_deflated: bool = False
    text_files: int = 0  # as in `FileSlice`


#: Each with its stored bytes, which can be read until the next is taken. None for a link, a pipe or a device.
Members = Iterator[tuple[Member, Iterator[bytes] | None]]


class MemberFile(InputFile):
    def __init__(self, archive: InputFile, member: Member, chunks: Iterator[bytes]) -> None:
        file_slice = FileSlice(member.path, 0, member.size, member.size, 0, text_files=member.text_files)
        super().__init__(file_slice, archive.config, archive.tally, io.BytesIO())
        self.depth, self.is_remote, self._archive = member.depth, False, archive
        self._chunks = chunks if member.checksum is None else self._unzipped(member, chunks)
        if self.config.encoding == "auto":  # guessing may take a pass of its own
            self.file = cast(BinaryIO, tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY))  # noqa: SIM115
            for chunk in self._chunks:
                self.file.write(chunk)

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        return super().chunks(start, end) if self.config.encoding == "auto" else self._chunks

    def _unzipped(self, member: Member, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Not left to `zipfile`, so that the worker that owns a member does this, and twice as fast."""
        size = checksum = 0
        with contextlib.suppress(igzip_lib.IsalError):  # type: ignore[arg-type]
            for chunk in _inflated(chunks) if member.is_deflated else chunks:
                size, checksum = size + len(chunk), isal_zlib.crc32(chunk, checksum)
                if size > member.size:
                    break
                yield chunk
        if (size, checksum) != (member.size, member.checksum):
            raise self.error("is damaged, as its size or checksum is wrong; fetch the zip archive again")

    def count_expansion(self, size: int, position: int | None = None) -> None:
        self._archive.count_expansion(size)  # the limit is on all that the file on disk holds
        if position and self.counted_bytes > limits.MAX_EXPANSION * position:
            self.check_ahead()

    def check_ahead(self) -> None:
        self._archive.check_ahead()


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    stream = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_DEFLATE)
    for stored in chunks:
        while not stream.eof and (chunk := stream.decompress(stored, limits.CHUNK_BYTES)):
            stored = b""
            yield chunk


@contextlib.contextmanager
def explained(archive: InputFile, kind: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except _DAMAGE as error:
        raise archive.error(
            f"is a {kind} archive that is truncated or damaged ({error}); fetch the file again"
        ) from None


class _StrictHeader(tarfile.TarInfo):
    """`tarfile` takes a damaged or missing header for the end of the archive. Here it is an error."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            kind = type(error).__name__
            if kind == "EOFHeaderError":  # a block of zeros
                archive.end_marker_at = archive.fileobj.tell()
            elif getattr(archive, "end_marker_at", -1) < archive.offset or kind == "InvalidHeaderError":
                raise tarfile.ReadError(str(error)) from None
            raise

    def _proc_member(self, archive: Any) -> Any:  # tarfile's hook for subclasses
        if self.size < 0 or (self.size > limits.HEAD_BYTES and self.type in b"xgXLK"):  # read into memory
            raise tarfile.ReadError("a header has an impossible size")
        return super()._proc_member(archive)  # type: ignore[misc]


def _stored_chunks(archive: InputFile, kind: str, file: Any, size: int) -> Iterator[bytes]:
    with explained(archive, kind):
        for rest in range(size, 0, -limits.CHUNK_BYTES):
            if len(chunk := file.read(wanted := min(rest, limits.CHUNK_BYTES))) < wanted:
                raise EOFError("a member ends early")
            yield chunk


def tar_members(archive: InputFile, content: Iterator[bytes], is_sequential: bool) -> Members:
    stream = io.BufferedReader(ChunkStream(content), 64 << 10)
    # With `ignore_zeros`, joined archives are read to the end, where the compression's checksum is.
    with tarfile.open(
        fileobj=stream, mode="r:", tarinfo=_StrictHeader, ignore_zeros=True, encoding="utf-8"
    ) as tar:
        while header := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            if header.issparse():
                archive.count_expansion(header.size)
            if not header.isdir():
                file = tar.extractfile(header) if header.issparse() else stream
                chunks = _stored_chunks(archive, "tar", file, header.size) if header.isreg() else None
                yield Member(header.name, header.size), chunks


def zip_members(archive: InputFile, content: Iterator[bytes], is_sequential: bool) -> Members:
    def stored(member: zipfile.ZipInfo) -> Iterator[bytes]:
        with explained(archive, "zip"):
            file.seek(member.header_offset)
            magic, *lengths = _LOCAL_ZIP_HEADER.unpack(file.read(_LOCAL_ZIP_HEADER.size))
            if magic != b"PK\x03\x04":
                raise zipfile.BadZipFile("a member has no header")
            file.read(sum(lengths))
        yield from _stored_chunks(archive, "zip", file, member.compress_size)

    with contextlib.ExitStack() as stack:
        file: Any
        if is_sequential:  # the list of members is at the end
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(content)
        else:
            file = io.BufferedReader(cast(Any, archive.file), 4 << 20 if archive.is_remote else 64 << 10)
            stack.callback(file.detach)
        zipped = stack.enter_context(zipfile.ZipFile(file))
        if _DOCUMENT_PARTS.intersection(zipped.namelist()):
            raise archive.error(
                "is a Word, Excel or EPUB file, which maskmill doesn't read; extract its text first"
            )
        members = [member for member in zipped.infolist() if not member.filename.endswith(("/", "\\"))]
        archive.count_expansion(sum(member.file_size for member in members))
        for member in members:
            if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise archive.error(
                    f"{member.filename!r} is encrypted or doesn't use Deflate; unpack the archive first"
                )
            archive.advance(member.header_offset)
            path = member.filename.replace("\\", "/")  # as some Windows programs write paths
            is_link = member.external_attr >> 28 == 0o12
            is_deflated = member.compress_type == zipfile.ZIP_DEFLATED
            found = Member(path, member.file_size, checksum=member.CRC, is_deflated=is_deflated)
            yield found, None if is_link else stored(member)
