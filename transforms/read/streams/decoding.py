"""From a file's bytes to chunks of whole records, in UTF-8 with line feeds."""

import codecs
import dataclasses
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from maskmill.transforms.read.streams import charsets, limits
from maskmill.transforms.read.streams.cleaning import count_lines, is_utf8, repair_surrogates, unify_line_ends
from maskmill.transforms.read.streams.input_file import InputFile

#: Never found in text. It is left by an interrupted download, a crash or an appended binary file.
_HOLE = bytes(8)
_HOLE_CAUSE = "holds a run of zero bytes, so it is damaged or not text"

# Undecodable bytes become this code unit, and then a byte that is never UTF-8, for the reader to find.
_UNDECODABLE = "\udfff\udfff\udfff"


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
                _stop_at_flaw(source, data, line, offset)
            data = repair_surrogates(data, source.tally)
        data = unify_line_ends(data)
        yield (text := TextChunk(data, line, is_sound))
        line += text.line_feeds or count_lines(data)
        del text  # or a huge record would be held beside the next
        offset += size


def _stop_at_flaw(source: InputFile, data: bytes, line: int, offset: int) -> None:
    invalid, hole = charsets.first_invalid_byte(data), data.find(_HOLE)
    if hole >= 0 and (invalid is None or hole < invalid):
        source.reject(line + count_lines(unify_line_ends(data[:hole])), _HOLE_CAUSE)
    if invalid is not None:
        raise charsets.not_utf8(source, data, invalid, offset=offset, line=line)


def _transcoded(source: InputFile, chunks: Iterable[bytes], encoding: str, offset: int) -> Iterator[bytes]:
    is_skipping = source.config.on_bad_record == "skip"
    decoder = codecs.getincrementaldecoder(encoding)("maskmill.mark" if is_skipping else "surrogatepass")
    for chunk in itertools.chain(filter(None, chunks), [b""]):
        offset += len(chunk)
        try:
            data = decoder.decode(chunk, not chunk).encode(errors="surrogatepass")
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                offset += error.start - len(error.object)
            raise source.error(
                f"the bytes at offset {offset} are not {encoding}; "
                "give another --encoding, or pass --on-bad-record skip if the file is damaged"
            ) from None
        yield data.replace(_UNDECODABLE.encode(errors="surrogatepass"), b"\xff") if is_skipping else data


def _mark_undecodable(error: Any) -> tuple[str | bytes, int]:
    try:
        return codecs.lookup_error("surrogatepass")(error)
    except UnicodeDecodeError as failure:
        return _UNDECODABLE, failure.end


codecs.register_error("maskmill.mark", _mark_undecodable)
