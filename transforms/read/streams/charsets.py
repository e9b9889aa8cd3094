"""Which encoding a file is in: a byte order mark decides, then --encoding, and else it must be UTF-8."""

import codecs
import functools
import io
import itertools
import re
from collections.abc import Iterable

from maskmill.schemas.errors import DataError
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import count_lines, is_utf8, unify_line_ends
from maskmill.transforms.read.streams.input_file import ChunkStream, InputFile

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
_WIDE = ("utf-16", "utf-32")
#: In these, byte 0x0a is always a line feed and each line decodes alone, so a reader can start at any line.
SPLITTABLE = re.compile(
    r"utf-8|ascii|iso8859|cp125|cp(437|85\d|866|874|932|949|950)$|koi8|mac-|gb|big5|shift_jis|euc"
)
#: Their supersets are the safer guess, as the text after the sample may use the extra characters.
_SUBSETS = ("iso8859-1", "iso8859-9", "tis-620", "shift_jis_2004", "euc_kr")
_WESTERN_SIGNS = re.compile("[‘’“”–—…•€£°©®™\xa0]")
_WESTERN_ACCENTS = re.compile(r"(?<![^\0-\x7f])(?:[ß-ïñ-öø-ü]{1,2}|\b[ÀÄÅÇÉÖØÜ](?=[a-z]))(?![^\0-\x7f])")
_FEW_ACCENTS = 12
_SAMPLED_LINES, _SAMPLED_LINE_BYTES = 1000, 1000
#: With this many lines that aren't UTF-8, it is the encoding that is wrong and not some records.
_MANY_LINES = 5


def encoding_of(source: InputFile, head: bytes) -> tuple[str, int]:
    """The encoding, which may be "auto", and the length of the byte order mark."""
    asked = source.config.encoding or "utf-8"
    asked = asked if asked == "auto" else _canonical(asked)
    for mark, marked in _MARKS:
        if head.startswith(mark):
            if marked != asked.replace("auto", "utf-8"):
                source.note(f"read as {marked}, as a byte order mark says")
            return marked, len(mark)
    may_be_wide = asked.startswith(("auto", *_WIDE)) or not source.config.encoding
    if may_be_wide and 0 in head and (found := _detected(head) or "").startswith(_WIDE):
        source.note(f"read as {found}, by its zero bytes")
        return found, 0
    if not (may_be_wide or asked == "utf-8") and _looks_like_utf8(_sample([head])):
        source.note(f"read as {asked} as asked, but looks like UTF-8 (--encoding auto tells them apart)")
    return asked, 0


def guessed_encoding(source: InputFile, content: Iterable[bytes]) -> str:
    """For --encoding auto. It reads on until it finds evidence, which can come late in an English text."""
    if not (encoding := guess_encoding(content)):
        raise source.error("is not UTF-8, and no other encoding fits it well; name one with --encoding")
    if encoding != "utf-8":
        source.note(f"encoding guessed as {encoding}")
    return encoding


def check_utf8(source: InputFile, head: bytes) -> None:
    """Fails early, as a field's name wouldn't match in another encoding, and skipping would drop half the file."""
    whole_lines = head[: head.rfind(b"\n") + 1] or head
    if is_utf8(whole_lines) or (invalid := first_invalid_byte(head, is_complete=False)) is None:
        return
    lines = _sample([unify_line_ends(head)]).split(b"\n")
    is_widespread = sum(not is_utf8(line) for line in lines) >= _MANY_LINES
    if source.config.on_bad_record != "skip" or (is_widespread and guess_encoding([head]) != "utf-8"):
        raise not_utf8(source, head, invalid, offset=0, line=0)


def first_invalid_byte(data: bytes, *, is_complete: bool = True) -> int | None:
    """Where UTF-8 first fails, encoded surrogates aside."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogatepass")
    for at in range(0, len(data), limits.CHUNK_BYTES):
        end = min(at + limits.CHUNK_BYTES, len(data))
        try:
            decoder.decode(data[at:end], is_complete and end == len(data))
        except UnicodeDecodeError as error:
            return end - len(error.object) + error.start
    return None


def not_utf8(source: InputFile, data: bytes, invalid: int, *, offset: int, line: int) -> DataError:
    """The error for `data[invalid]`. The data begins at that offset and line of the file."""
    guess = guess_encoding([data[max(0, invalid - limits.HEAD_BYTES // 4) : invalid + limits.HEAD_BYTES]])
    if guess == "utf-8":
        advice = "the text around it is valid UTF-8, so fix this record, or pass --on-bad-record skip"
    elif guess:
        advice = (
            f"it looks like {guess}, so pass --encoding {guess}, or --encoding auto to guess for each file"
        )
    else:
        advice = "name its encoding with --encoding"
    return source.error(
        f"byte 0x{data[invalid]:02x} at offset {offset + invalid} is not UTF-8; {advice}",
        at=line + count_lines(unify_line_ends(data[:invalid])),
    )


def guess_encoding(content: Iterable[bytes]) -> str | None:
    sample = _sample(content)
    if is_utf8(sample) or _looks_like_utf8(sample):  # chardet would give damaged UTF-8 another name
        return "utf-8"
    western = sample.decode("cp1252", "replace")
    # A few accents are too little for chardet: it reads "naïve" as "naīve".
    if _WESTERN_ACCENTS.sub("", _WESTERN_SIGNS.sub(" ", western), count=_FEW_ACCENTS).isascii():
        return "cp1252"
    guess = _detected(sample)
    # Among encodings that read the sample alike, chardet's pick changes with its version. We take the commonest.
    return "cp1252" if guess and sample.decode(guess, "replace") == western else guess


def _detected(sample: bytes) -> str | None:
    import chardet

    guess = chardet.detect(sample, exclude_encodings=_SUBSETS, no_match_encoding="ascii")["encoding"]
    return _canonical("cp950" if guess == "Big5" else guess) if guess and guess != "ascii" else None


def _sample(content: Iterable[bytes]) -> bytes:
    """The first lines that aren't ASCII. The others say nothing about the encoding."""
    stream = io.BufferedReader(ChunkStream(content))
    lines = iter(functools.partial(stream.readline, _SAMPLED_LINE_BYTES), b"")
    return b"".join(itertools.islice((line for line in lines if not line.isascii()), _SAMPLED_LINES))


def _looks_like_utf8(sample: bytes) -> bool:
    """Whether most bytes outside ASCII form UTF-8 characters. In other encodings few do, by chance."""
    valid = len(sample.decode(errors="ignore").encode())
    return valid - len(sample.decode("ascii", "ignore")) > 3 * (len(sample) - valid)


def _canonical(encoding: str) -> str:
    name = codecs.lookup(encoding).name
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)
