"""Recognises files that hold no text of a corpus, to say what they are."""

import re

from maskmill.transforms.read.formats.wikiextractor import FIRST_TAG
from maskmill.transforms.read.streams import limits

_EXTRACT = "extract its text first"
_UNPACK = "unpack it first"
_DECOMPRESS = "decompress it first (for Hadoop's output, with `hadoop fs -text`)"
#: Some of these have no magic number, and leave enough of the text as it was to pass for text.
_FOREIGN_COMPRESSION = ("deflate", "zlib", "zz", "snappy", "sz", "lzo", "lzo_deflate", "lz4")
_EXPORT = "export it as JSON Lines, CSV or Parquet"
_FOREIGN_BINARY = (
    (rb"%PDF-\d", "a PDF", _EXTRACT),
    (rb"7z\xbc\xaf", "a 7z archive", _UNPACK),
    (rb"Rar!\x1a", "a rar archive", _UNPACK),
    (rb"\x04\x22\x4d\x18", "an lz4 archive", _UNPACK),
    (rb"\x1f\x9d|\x5d\0\0|LZIP\x01", "a .Z, lzma or lzip archive", _UNPACK),
    (rb"\x78[\x01\x9c\xda](?!.?\0.\0)", "compressed with zlib (Hadoop's .deflate)", _DECOMPRESS),
    (rb"\xff\x06\0\0sNaPpY|\x82SNAPPY\0|\x89LZO\0", "compressed with Snappy or LZO", _DECOMPRESS),
    (rb"SEQ[\x04-\x06]", "a Hadoop SequenceFile", _EXPORT),
    (rb"\xd0\xcf\x11\xe0", "a Word or Excel file", _EXTRACT),
    (rb"\x89PNG|\xff\xd8\xff|GIF8[79]a", "an image", "leave it out of the inputs"),
    (rb"SQLite format 3\0", "an SQLite database", _EXPORT),
    (rb"Obj\x01", "an Avro file", _EXPORT),
    (rb"ORC[\x00-\x08\x0a\x11]", "an ORC file", _EXPORT),
    (rb"\x93NUMPY|\x89HDF|\x80[\x02-\x05]", "a NumPy, HDF5 or pickle file", _EXPORT),
    (rb"PARE[\x00-\x08\x15]", "an encrypted Parquet file", "decrypt it first"),
    (
        rb"version https://git-lfs\.github\.com/spec/",
        "a Git LFS pointer",
        "fetch the data with `git lfs pull`",
    ),
)
_AS_TEXT = "or pass --format text to keep the markup"
_LEAVE_OUT = "leave it out of the inputs, or pass --format text if it is part of the corpus"
_FOREIGN_TEXT = (
    (rb"(?:<\?xml[^>]*>\s*)?<mediawiki[\s>]", "a raw MediaWiki dump", f"run WikiExtractor on it, {_AS_TEXT}"),
    (
        rb"(?i:<!doctype html|<(?:html|head|body|\?php)[\s>]|HTTP/[\d.]+ 200(?:.*\n){1,60}?\s*<(?:!doctype )?html)",
        "an HTML page",
        f"{_EXTRACT}, {_AS_TEXT}",
    ),
    (rb"<\?xml\s|<!DOCTYPE \w", "an XML file", f"{_EXTRACT}, {_AS_TEXT}"),
    (rb"\{\\rtf\d", "an RTF file", f"{_EXTRACT}, {_AS_TEXT}"),
    (rb"%!PS", "a PostScript file", f"{_EXTRACT}, {_AS_TEXT}"),
    (rb"#! ?/(?:usr|bin|opt)/", "a script", _LEAVE_OUT),
    (
        rb"(?:[0-9a-f]{32,128} [ *]\S+|(?:MD5|SHA\d+) ?\(.+\) ?= [0-9a-f]{32,128})(?:\n|\Z)",
        "a list of checksums",
        _LEAVE_OUT,
    ),
)
_COMMENTS = re.compile(rb"(?:\s++|<!--.*?-->)*+", re.DOTALL)
_TAG = re.compile(rb"\A<|</\w+>")
_MARKUP_NAME = re.compile(r"\.(x?html?|xml)(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)
#: .pl and .ts are missing because parallel corpora use them for languages.
_SCRIPT_OR_LOG = re.compile(
    r""".*\.(sh|bash|zsh|bat|cmd|ps1|py|ipynb|r|rb|js|perl|sbatch|slurm|ya?ml|toml|cfg|ini|conf)
    | makefile | dockerfile | requirements\.txt
    | .*\.(log|err)(\.\d+)?(\.gz|\.txt)? | log\.txt | wget-log(\.\d+)? | nohup\.out | slurm-.*\.out | std(out|err)""",
    re.VERBOSE | re.IGNORECASE,
)
_ANY_BINARY = re.compile(b"|".join(b"(%b)" % row[0] for row in _FOREIGN_BINARY), re.DOTALL)
_ANY_TEXT = re.compile(b"|".join(b"(%b)" % row[0] for row in _FOREIGN_TEXT))

#: Control codes, except whitespace, the separators 1C to 1F, and the bell, backspace and escape of logs.
_NOT_IN_TEXT = bytes([*range(0x00, 0x07), *range(0x0E, 0x1A)])


def is_script_or_log(location: str) -> bool:
    return bool(_SCRIPT_OR_LOG.fullmatch(location.rpartition("/")[2]))


def foreign_binary(location: str, head: bytes, *, is_decompressed: bool) -> str | None:
    """Why a file is refused, if its first bytes or its name show a binary format that we don't read."""
    suffix = location.rpartition(".")[2].lower()
    if suffix in _FOREIGN_COMPRESSION and head and not is_decompressed:
        return f"is compressed as .{suffix}, which maskmill doesn't read; {_DECOMPRESS}"
    return _refusal(_ANY_BINARY.match(head), _FOREIGN_BINARY)


def foreign_text(location: str, text: bytes) -> str | None:
    """Why a file is refused, if it is markup, a script or a list of checksums."""
    if is_script_or_log(location):  # read only where the user asked for such files
        return None
    prolog = _COMMENTS.match(text)
    start = text[prolog.end() if prolog else 0 :][: limits.SNIFFED_BYTES]
    if refusal := _refusal(_ANY_TEXT.match(start), _FOREIGN_TEXT):
        return refusal
    if _MARKUP_NAME.search(location) and _TAG.search(start) and not FIRST_TAG.match(start):
        return f"is an HTML or XML file, which maskmill doesn't read; {_EXTRACT}, {_AS_TEXT}"
    return None


def _refusal(match: re.Match[bytes] | None, table: tuple[tuple[bytes, str, str], ...]) -> str | None:
    if not match or not match.lastindex:
        return None
    _, kind, remedy = table[match.lastindex - 1]
    return f"is {kind}, which maskmill doesn't read; {remedy}"


def is_binary(text: bytes) -> bool:
    """Random bytes are 7% control codes, and text has a stray one at most."""
    sample = text[: limits.SNIFFED_BYTES]
    controls = len(sample) - len(sample.translate(None, _NOT_IN_TEXT))
    return controls > max(2, len(sample) // 50) or 4 * controls > len(sample)
