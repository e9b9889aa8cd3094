"""The members of tar and zip archives, read as streams. Nothing is ever extracted under a member's name."""

import contextlib
import dataclasses
import io
import shutil
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import IO, Any, BinaryIO, NamedTuple, cast

from maskmill.schemas.errors import DataError
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.input_file import ChunkStream, InputFile

KIND_BY_SUFFIX = {**dict.fromkeys(("tar", "tgz", "tbz2", "txz", "tzst"), "tar"), "zip": "zip"}
MAGIC = {"tar": rb"(?s:.{257})ustar(?:\0|  \0)", "zip": rb"PK(?:\x03\x04|\x05\x06)"}
_DAMAGE = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
    ValueError,
    OverflowError,
    RuntimeError,
)
#: Word, Excel and EPUB files are zip archives with one of these in them.
_DOCUMENT_PARTS = {"[Content_Types].xml", "mimetype"}
_SPOOLED_IN_MEMORY = 8 << 20


class Listed(NamedTuple):
    name: str
    size: int
    open: Callable[[], IO[bytes] | None] | None  # None for a link, a pipe or a device


class Member(InputFile):
    def __init__(self, archive: InputFile, kind: str, listed: Listed, is_shared: bool) -> None:
        self._archive, self._kind, self._offset = archive, kind, 0
        start, end = 0, listed.size
        if is_shared:  # rounded up, so that only the first slice starts at 0
            start, end = (
                -(-at * listed.size // archive.slice.file_size)
                for at in (archive.slice.start, archive.slice.end)
            )
        location = f"{archive.location}/{listed.name}"
        file_slice = dataclasses.replace(
            archive.slice, location=location, start=start, stored_bytes=end - start, file_size=listed.size
        )
        with explained(archive, kind):
            file = cast(BinaryIO, listed.open and listed.open())
            if archive.config.encoding == "auto":  # guessing may take a pass of its own
                stream, file = file, cast(BinaryIO, tempfile.SpooledTemporaryFile(_SPOOLED_IN_MEMORY))  # noqa: SIM115
                shutil.copyfileobj(stream, file)
                file.seek(0)
        super().__init__(file_slice, archive.config, archive.tally, file)
        self.is_member, self.is_remote = True, False

    def read(self, offset: int, size: int) -> bytes:
        with explained(self._archive, self._kind):
            if offset != self._offset:
                self.file.seek(offset)
            data = self.file.read(size)
            if len(data) < size:
                raise EOFError("a member ends early")
        self._offset = offset + size
        return data

    def count_expansion(self, size: int, position: int | None = None) -> None:
        self._archive.count_expansion(size)  # the limit is on all that the file on disk holds
        if position and self.counted_bytes > limits.MAX_EXPANSION * position:
            self.check_ahead()

    def check_ahead(self) -> None:
        self._archive.check_ahead()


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


def tar_members(
    archive: InputFile, content: Iterator[bytes], is_sequential: bool
) -> Generator[Listed, None, None]:
    stream = cast(BinaryIO, ChunkStream(content))
    # With `ignore_zeros`, joined archives are read to the end, where the compression's checksum is.
    with tarfile.open(
        fileobj=stream, mode="r|", tarinfo=_StrictHeader, ignore_zeros=True, encoding="utf-8"
    ) as tar:
        while header := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            if header.issparse():
                archive.count_expansion(header.size)
            if not header.isdir():
                yield Listed(
                    header.name, header.size, partial(tar.extractfile, header) if header.isreg() else None
                )


def zip_members(
    archive: InputFile, content: Iterator[bytes], is_sequential: bool
) -> Generator[Listed, None, None]:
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
            # `zipfile` puts no bound on the output of its other methods.
            if member.flag_bits & 1 or member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise archive.error(
                    f"{member.filename!r} is encrypted or doesn't use Deflate; unpack the archive first"
                )
            archive.advance(member.header_offset)
            is_link = member.external_attr >> 28 == 0o12
            yield Listed(
                member.filename.replace("\\", "/"),  # as some Windows programs write paths
                member.file_size,
                None if is_link else partial(zipped.open, member),
            )
