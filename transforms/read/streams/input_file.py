"""A slice of a file, and that file while it is being read."""

import functools
import io
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO, NamedTuple, Self, cast

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.doubts import Doubt
from maskmill.schemas.errors import DataError
from maskmill.schemas.tally import BadRecord, Tally
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import clean, like, stripped, without_entities
from maskmill.transforms.read.streams.token_ids import ConfigForIds, split_rows

_REMOTE_READ_BYTES = 8 << 20  # each read is a request


class FileSlice(NamedTuple):
    """The records of a file that begin in a range of its bytes.

    Of a compressed file or an archive, it is a share of the same size (see files/shares.py).
    """

    location: str
    start: int
    stored_bytes: int
    file_size: int
    modified_ns: int
    indexed: Any = None  # what an index says of the file; its `format` names the format that reads it
    is_validation: bool = False
    #: How many files of the corpus may be plain text, up to `limits.MANY_FILES`. Among several, one can be an article.
    text_files: int = 0

    @property
    def end(self) -> int:
        return self.start + self.stored_bytes

    def whole(self) -> "FileSlice":
        return self._replace(start=0, stored_bytes=self.file_size)


def even_starts(start: int, end: int, count: int) -> list[int]:
    return [start + (end - start) * index // count for index in range(count)]


class InputFile:
    """An open file, with the options for reading it and the tally of what is found in it."""

    def __init__(
        self, file_slice: FileSlice, config: Config, tally: Tally, file: BinaryIO | None = None
    ) -> None:
        self.slice, self.config, self.tally = file_slice, config, tally
        self.location = file_slice.location
        self.is_remote = storage.is_remote(file_slice.location)
        self.depth = 0  # how many archives it lies in
        #: About how far into the stored file the documents so far reach.
        self.position = file_slice.start
        #: Readers count lines from here. It is a function, as finding out can take a pass over the file.
        self.lines_before: Callable[[], int] = lambda: 0
        self.name_line: Callable[[int], str] = lambda index: f"line {self.lines_before() + index + 1}"
        #: Appended to errors about records when the format was guessed from the content.
        self.format_hint = ""
        #: Its texts spell "&" and "<" as "&amp;" and "&lt;".
        self.has_entities = False
        #: If a list, it gets the line (or row) of each document, as readers count them.
        self.places: list[int] | None = None
        #: Called once if the file expands so much that it may pass the limit.
        self.look_ahead: Callable[[], None] | None = None
        self.counted_bytes = 0  # of its own decompressed content
        self._expanded, self._expanded_from = 0, file_slice.file_size  # with that of its members
        self._has_labels = bool(config.sources_by or config.validation_by or config.validation_where)
        self._reported: set[object] = set()
        #: GCS decompresses the file as it sends it, so `chunks` can give only all of it, and `read` nothing.
        self.is_transcoded = False
        try:
            self.file: BinaryIO = file or (
                cast(BinaryIO, storage.open_file(self.location, file_slice.file_size))
                if self.is_remote
                else open(self.location, "rb", buffering=0)  # noqa: SIM115
            )
        except storage.TranscodedError:
            self.file, self.is_transcoded = io.BytesIO(), True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.file.close()

    def read(self, offset: int, size: int) -> bytes:
        if (size := min(size, self.slice.file_size - offset)) <= 0:
            return b""
        self.file.seek(offset)
        data = self.file.read(size)
        while len(data) < size:
            if not (more := self.file.read(size - len(data))):
                raise self._changed()
            data += more
        return data

    def chunks(self, start: int, end: int) -> Iterator[bytes]:
        """The stored bytes of a range, in chunks."""
        step = limits.CHUNK_BYTES
        if self.is_transcoded:
            for chunk in storage.read_chunks(self.location, step):
                self.count_expansion(len(chunk))
                yield chunk
            return
        if not self.is_remote:
            yield from (self.read(at, min(step, end - at)) for at in range(start, end, step))
            return
        while start < end:
            data = (
                self.read(start, min(_REMOTE_READ_BYTES, end - start)) if start else self._remote_head[:end]
            )
            yield from (data[at : at + step] for at in range(0, len(data), step))
            start += len(data)

    @functools.cached_property
    def _remote_head(self) -> bytes:
        """One request for all that `sniff` looks at in an uncompressed file."""
        return self.read(0, limits.HEAD_BYTES + limits.CHUNK_BYTES)

    def check_unchanged(self) -> None:
        if storage.is_on_hub(self.location):  # the listing named a commit
            return
        if self.is_remote:
            entry = storage.stat(self.location)
            # A listing can give the time more finely than a look at one object does.
            same_time = entry and abs(entry.modified_ns - self.slice.modified_ns) < 10**9
            same = same_time and entry and entry.size == self.slice.file_size
        else:
            info = os.fstat(self.file.fileno())
            same = (info.st_size, info.st_mtime_ns) == (self.slice.file_size, self.slice.modified_ns)
        if not same:
            raise self._changed()

    def advance(self, position: int) -> None:
        """Sets `position` for a slice that passes over the whole file, and has reached this stored byte."""
        self.position = self.slice.start + position * self.slice.stored_bytes // max(self.slice.file_size, 1)

    def count_expansion(self, size: int, position: int | None = None) -> None:
        """Counts decompressed bytes, which came from the stored bytes up to `position`, against the limit."""
        self._expanded += size
        self._expanded_from = position or self._expanded_from
        is_over_ratio = self._expanded > limits.MAX_EXPANSION * self._expanded_from
        if is_over_ratio and self._expanded > limits.MAX_EXPANDED_BYTES:
            raise self.error(
                f"expands over {limits.MAX_EXPANSION} times and past {limits.MAX_EXPANDED_BYTES >> 20} MiB, "
                "which is the limit for an archive; if it really is text, decompress it first"
            )
        if is_over_ratio:
            self.check_ahead()

    def check_ahead(self) -> None:
        if self.look_ahead and self._expanded > limits.MAX_EXPANDED_BYTES >> 7:
            look_ahead, self.look_ahead = self.look_ahead, None
            look_ahead()

    def documents(self, texts: list[bytes], lines: Iterable[int]) -> list[bytes]:
        """The documents among some valid UTF-8 texts. `lines` is iterated only if places are wanted."""
        if isinstance(self.config, ConfigForIds):
            return self._id_documents(texts, list(lines), self.config)
        if self.places is not None:
            self.places += [line for text, line in zip(texts, lines, strict=False) if stripped([text])]
        if self.has_entities:
            texts = [like(text, without_entities(text)) for text in texts]
        form = self.config.normalize
        if self._has_labels:
            return [like(text, document) for text in texts for document in clean([text], self.tally, form)]
        return clean(texts, self.tally, form)

    def _id_documents(self, rows: list[bytes], lines: list[int], config: ConfigForIds) -> list[bytes]:
        documents, owners = split_rows(
            rows, config, self.tally, lambda row, cause, remedy: self.reject(lines[row], cause, remedy=remedy)
        )
        if self.places is not None:
            self.places += [lines[row] for row in owners]
        return list(map(like, (rows[row] for row in owners), documents)) if self._has_labels else documents

    def note(self, remark: str) -> None:
        if self._is_new(remark):
            self.tally.note(remark, self.location)

    def doubt(self, problem: str, remedy: str, allow: str = "") -> None:
        if self._is_new(doubt := Doubt(one_line(problem), one_line(remedy), allow)):
            self.tally.doubt(doubt, self.location, self.slice.file_size)

    def find(self, fact: str) -> None:
        if self._is_new(fact):
            self.tally.find(fact, self.location, self.slice.file_size)

    def _is_new(self, remark: object) -> bool:
        """Only a file's first slice reports on the file, so that it counts once."""
        is_new = self.slice.start == 0 and remark not in self._reported
        self._reported.add(remark)
        return is_new

    def error(self, message: str, *, at: int | str | None = None) -> DataError:
        """An error that --on-bad-record can't skip. `at` is a place in words, or the index of a line."""
        place = "" if at is None else f", {self._place(at)}"
        return DataError(one_line(f"{self.location}{place}: {message}"))

    def reject(self, at: int | str, cause: str, *, remedy: str = "fix the record") -> None:
        """Stops at a broken record, or counts and lists it if those are to be skipped."""
        if self.config.on_bad_record != "skip":
            raise self.error(f"{cause}; {remedy}, or pass --on-bad-record skip{self.format_hint}", at=at)
        self.tally.skip(BadRecord(self.location, self._place(at), one_line(cause)))

    def too_large(self, at: int | str | None, *, remedy: str = "cut it into smaller documents") -> DataError:
        return self.error(
            f"a record is over the limit of {limits.MAX_RECORD_BYTES >> 20} MiB; {remedy}", at=at
        )

    def _place(self, at: int | str) -> str:
        return at if isinstance(at, str) else self.name_line(at)

    def _changed(self) -> DataError:
        return self.error("changed while the build ran; run it again once nothing is writing to the file")


class ChunkStream(io.RawIOBase):
    """Chunks of bytes as a file, in which one can only go forward."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")
        self._offset = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        end = offset + (0, self._offset)[whence]
        if end < self._offset:
            raise ValueError("a header points backwards")
        while self._offset < end and self.read(min(end - self._offset, limits.CHUNK_BYTES)):
            pass
        return self._offset

    def tell(self) -> int:
        return self._offset

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(rest), len(buffer))
        buffer[:size], self._rest = rest[:size], rest[size:]
        self._offset += size
        return size


def one_line(message: str) -> str:
    """Escapes line breaks and control codes, which names quoted from the corpus can contain."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in message)
