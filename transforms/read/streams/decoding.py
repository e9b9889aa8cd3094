"""From a file's bytes to chunks of whole records, in UTF-8 with line feeds."""

import codecs
import dataclasses
import io
import itertools
from collections.abc import Iterable, Iterator

from maskmill.schemas.errors import DataError
from maskmill.transforms.read.streams import charsets, limits
from maskmill.transforms.read.streams.cleaning import count_lines, is_utf8, repair_surrogates, unify_line_ends
from maskmill.transforms.read.streams.input_file import InputFile

#: Never found in text. It is left by an interrupted download, a crash or an appended binary file.
_HOLE = bytes(8)
_HOLE_CAUSE = "holds a run of zero bytes, so it is damaged or not text"

# Undecodable bytes become this code unit, and then a byte that is never UTF-8, for the reader to find.
_UNDECODABLE = "\udfff\udfff\udfff"
codecs.register_error("maskmill.mark", lambda error: (_UNDECODABLE, getattr(error, "end", 0)))


@dataclasses.dataclass
class TextChunk:
    data: bytes
    line: int  # how many lines come before it, besides `InputFile.lines_before`
    is_sound: bool  # False only under --on-bad-record skip, when some of these records have a `flaw`
    line_feeds: int | None = None  # once `lines` has counted them

    def lines(self) -> list[bytes]:
        """The lines, each with its line feed."""
        if self.data.find(b"\n") in (-1, len(self.data) - 1):
            return [self.data]
        lines = io.BytesIO(self.data).readlines()  # faster than split
        self.line_feeds = len(lines) - (not self.data.endswith(b"\n"))
        return lines


def flaw(record: bytes) -> str | None:
    if not is_utf8(record):
        return "is not valid in the file's encoding"
    return _HOLE_CAUSE if _HOLE in record else None


def text_chunks(
    source: InputFile, chunks: Iterable[bytes], encoding: str, offset: int, *, cut_within_lines: bool
) -> Iterator[TextChunk]:
    """The part of a file that begins at `offset`, decoded, in chunks of whole lines.

    With `cut_within_lines` a chunk may end after a comma or space, for records that are all on one line.
    """
    line = 0
    if encoding != "utf-8":
        chunks = _transcoded(source, chunks, encoding, offset)
    pending = io.BytesIO()
    for chunk in itertools.chain(filter(None, chunks), [b""]):
        # A carriage return at the very end may be half of a CRLF.
        cut = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
        if cut and pending.tell() > limits.BATCH_BYTES:  # alone in its chunk, a long line needs no copy
            cut = chunk.find(b"\n") + 1 or cut
        if cut_within_lines and not cut:
            cut = chunk.rfind(b",") + 1 or chunk.rfind(b" ") + 1
        if chunk and not cut:
            pending.write(chunk)
            if pending.tell() > limits.MAX_RECORD_BYTES + 1:
                raise source.too_large(line, remedy="break the line into smaller documents")
            continue
        if not chunk and not pending.tell():
            return
        pending.write(memoryview(chunk)[:cut])
        data, pending = pending.getvalue(), io.BytesIO()
        pending.write(memoryview(chunk)[cut:])
        size = len(data)
        is_sound = is_utf8(data) and not (0 in data and _HOLE in data)
        if not is_sound:
            if source.config.on_bad_record != "skip":
                _stop_at_flaw(source, data, line, offset if encoding == "utf-8" else None)
            data = repair_surrogates(data, source.tally)
        data = unify_line_ends(data)
        yield (text := TextChunk(data, line, is_sound))
        line += text.line_feeds or count_lines(data)
        del text  # or a huge record would be held beside the next
        offset += size


def first_invalid_byte(data: bytes) -> int | None:
    """Where UTF-8 first fails, encoded surrogates aside."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogatepass")
    for at in range(0, len(data), limits.CHUNK_BYTES):
        end = min(at + limits.CHUNK_BYTES, len(data))
        try:
            decoder.decode(data[at:end], end == len(data))
        except UnicodeDecodeError as error:
            return end - len(error.object) + error.start
    return None


def not_utf8(source: InputFile, data: bytes, invalid: int, offset: int | None, at: int) -> DataError:
    """The error for `data[invalid]`. `offset` is that of the data in the file, unless it was transcoded."""
    start = max(0, invalid - limits.HEAD_BYTES // 4)
    guess = charsets.guess_encoding(charsets.telling_sample([data[start : invalid + limits.HEAD_BYTES]]))
    advice = {
        "utf-8": "the text around it is valid UTF-8, so fix this record, or pass --on-bad-record skip",
        None: "name its encoding with --encoding",
    }.get(
        guess, f"it looks like {guess}, so pass --encoding {guess}, or --encoding auto to guess for each file"
    )
    where = "" if offset is None else f" at offset {offset + invalid}"
    return source.error(f"byte 0x{data[invalid]:02x}{where} is not UTF-8; {advice}", at=at)


def _stop_at_flaw(source: InputFile, data: bytes, line: int, offset: int | None) -> None:
    invalid, hole = first_invalid_byte(data), data.find(_HOLE)
    if hole >= 0 and (invalid is None or hole < invalid):
        source.reject(line + count_lines(unify_line_ends(data[:hole])), _HOLE_CAUSE)
    if invalid is not None:
        raise not_utf8(source, data, invalid, offset, line + count_lines(unify_line_ends(data[:invalid])))


def _transcoded(source: InputFile, chunks: Iterable[bytes], encoding: str, offset: int) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)()
    for chunk in itertools.chain(filter(None, chunks), [b""]):
        offset += len(chunk)
        state = decoder.getstate()
        decoder.errors = "surrogatepass" if encoding.startswith("utf") else "strict"
        try:
            yield decoder.decode(chunk, not chunk).encode(errors="surrogatepass")
        except UnicodeError as error:
            is_placed = isinstance(error, UnicodeDecodeError)
            if source.config.on_bad_record != "skip" or not is_placed:
                if isinstance(error, UnicodeDecodeError):
                    offset += error.start - len(error.object)
                raise source.error(
                    f"the bytes at offset {offset} are not {encoding}; "
                    "give another --encoding, or pass --on-bad-record skip if the file is damaged"
                ) from None
            decoder.setstate(state)
            decoder.errors = "maskmill.mark"
            text = decoder.decode(chunk, not chunk).encode(errors="surrogatepass")
            yield text.replace(_UNDECODABLE.encode(errors="surrogatepass"), b"\xff")
