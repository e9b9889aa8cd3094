"""What encoding a file is in."""

import codecs
import re
from collections.abc import Iterable

from maskmill.transforms.read.streams.cleaning import is_utf8

_MARKS = (
    (codecs.BOM_UTF8, "utf-8"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)
#: In these, byte 0x0a is always a line feed and each line decodes alone, so a reader can start at any line.
_SPLITTABLE = re.compile(
    r"utf-8|ascii|iso8859|cp125|cp(437|85\d|866|874|932|949|950)$|koi8|mac-|gb|big5|shift_jis|euc"
)
#: Their supersets are the safer guess, as the text after the sample may use the extra characters.
_SUBSETS = ("iso8859-1", "iso8859-9", "tis-620", "shift_jis_2004", "euc_kr")
_WESTERN_SIGNS = re.compile("[‘’“”–—…•€£°©®™\xa0]")
_WESTERN_ACCENTS = re.compile(r"(?<![^\0-\x7f])(?:[ß-ïñ-öø-ü]{1,2}|\b[ÀÄÅÇÉÖØÜ](?=[a-z]))(?![^\0-\x7f])")
_FEW_ACCENTS = 12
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
    """UTF-16 or UTF-32 without a mark, by the zero bytes in its spaces. chardet misses it in short files."""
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


def looks_like_utf8(data: bytes) -> bool:
    """Whether most non-ASCII bytes form UTF-8 characters. In other encodings few do, by chance."""
    sample = telling_sample([data])
    rest = _UTF8_CHARACTER.sub(b"", sample)
    return len(sample) - len(rest) > 3 * (len(rest) - len(rest.decode("ascii", "ignore")))


def telling_sample(chunks: Iterable[bytes]) -> bytes:
    """The first 64 KiB of lines that hold non-ASCII bytes. Other lines say nothing about the encoding."""
    sample = bytearray()
    for chunk in chunks:
        at = 0
        while not chunk.isascii() and (match := _NOT_ASCII.search(chunk, at)):
            near = max(at, match.start() - 200)
            start = max(near, chunk.rfind(b"\n", near, match.start()) + 1)
            limit = match.start() + _SAMPLE_BYTES
            at = chunk.find(b"\n", match.start(), limit) + 1 or min(limit, len(chunk))
            sample += chunk[start:at]
            if len(sample) >= _SAMPLE_BYTES:
                return bytes(sample)
    return bytes(sample)


def guess_encoding(sample: bytes) -> str | None:
    """The likely encoding of a `telling_sample`."""
    if is_utf8(sample) or looks_like_utf8(sample):  # chardet would give damaged UTF-8 another name
        return "utf-8"
    # A few accents are too little for chardet: it reads "café noir" as Greek.
    western = _WESTERN_SIGNS.sub(" ", sample.decode("cp1252", "replace"))
    if _WESTERN_ACCENTS.sub("", western, count=_FEW_ACCENTS).isascii():
        return "cp1252"
    import chardet

    guess = chardet.detect(sample, exclude_encodings=_SUBSETS, no_match_encoding="ascii")["encoding"]
    if guess is None or guess == "ascii":
        return None
    # Among encodings that read the sample alike, chardet's pick changes with its version. We take the commonest.
    if sample.decode(guess, "replace") == sample.decode("cp1252", "replace"):
        return "cp1252"
    return "cp950" if guess == "Big5" else canonical(guess)
