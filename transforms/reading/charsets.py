"""What encoding a file is in."""

import codecs
import re
from collections.abc import Iterable

from maskmill.transforms.reading.cleaning import is_utf8

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
#: In these, a line end's byte is always a line end and no state passes it, so a reader can start at any line.
_SPLITTABLE = re.compile(
    r"utf-8|ascii|iso8859|cp125|cp(437|85\d|866|874|932|949|950)$|koi8|mac-|gb|big5|shift_jis|euc"
)
_SAMPLE_BYTES = 64 << 10
_NOT_ASCII = re.compile(rb"[\x80-\xff]")
_UTF8_CHARACTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}")


def canonical(encoding: str) -> str:
    name = codecs.lookup(encoding).name
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name, name)


def is_splittable(encoding: str) -> bool:
    return bool(_SPLITTABLE.match(encoding))


def marked_encoding(head: bytes) -> tuple[str | None, int]:
    """The encoding that a byte order mark gives, and the mark's length."""
    return next(((name, len(mark)) for mark, name in _MARKS if head.startswith(mark)), (None, 0))


def unmarked_wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32 without a mark, told by the zero bytes of its spaces and line ends."""
    if b"\0" not in head:
        return None
    sample = head[:_SAMPLE_BYTES]
    best, most = None, sum(map(sample.count, b" \n\r")) // 2
    for name in ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be"):
        try:
            text = codecs.getincrementaldecoder(name)().decode(sample)
        except UnicodeDecodeError:
            continue
        spaces = sum(map(text.count, " \n\r"))
        if "\0" not in text and (spaces > most or (text.isascii() and len(text) > 1 and not best)):
            best, most = name, spaces
    return best


def utf8_evidence(data: bytes) -> tuple[int, int]:
    """How many bytes beyond ASCII form UTF-8 characters, and how many don't."""
    rest = _UTF8_CHARACTER.sub(b"", data)
    return len(data) - len(rest), len(rest) - len(rest.decode("ascii", "ignore"))


def telling_sample(blocks: Iterable[bytes]) -> bytes:
    """The first stretches of some lines that hold bytes beyond ASCII; the rest say nothing."""
    sample = bytearray()
    for block in blocks:
        at = 0
        while not block.isascii() and (match := _NOT_ASCII.search(block, at)):
            near = max(at, match.start() - 200)
            start = max(near, block.rfind(b"\n", near, match.start()) + 1)
            limit = match.start() + _SAMPLE_BYTES
            at = block.find(b"\n", match.start(), limit) + 1 or block.rfind(b" ", match.start(), limit) + 1
            at = len(block) if limit >= len(block) and block[at - 1] != 10 else at or limit
            sample += block[start:at]
            if len(sample) >= _SAMPLE_BYTES:
                return bytes(sample)
    return bytes(sample)


def guess_encoding(sample: bytes) -> str | None:
    """The likely encoding of a `telling_sample`. It is "utf-8" for damaged UTF-8 too."""
    if is_utf8(sample):
        return "utf-8"
    fitting, stray = utf8_evidence(sample)
    if fitting > 3 * stray:
        return "utf-8"
    return _guess_legacy(sample)


def _guess_legacy(sample: bytes) -> str | None:
    return "cp1252"
