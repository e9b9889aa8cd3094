"""Puts texts in a document's standard form: valid UTF-8, with line feeds, and stripped."""

import re
import unicodedata
from array import array
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pyarrow as pa

from maskmill.schemas.tally import Tally
from maskmill.transforms.read.streams import limits

SURROGATES_REPLACED = "in.lone_surrogates_replaced"

#: What `str.strip` removes and `bytes.strip` leaves.
_RARE_SPACES = tuple(c.encode() for c in map(chr, range(0x3001)) if c.isspace() and not c.encode().isspace())
_FIRST_BYTES = frozenset(space[0] for space in _RARE_SPACES)
_LAST_BYTES = frozenset(space[-1] for space in _RARE_SPACES)
#: A pattern for any run of whitespace within a line.
SPACES = rb"(?:[ \t\v\f]++|%b)*+" % b"|".join(map(re.escape, _RARE_SPACES))

_EDGE_BYTES = 4096
_HIGH, _LOW = rb"\xed[\xa0-\xaf][\x80-\xbf]", rb"\xed[\xb0-\xbf][\x80-\xbf]"
_ENCODED_SURROGATES = re.compile(rb"(?=\xed)(?:%b%b|%b|%b){1,4096}" % (_HIGH, _LOW, _HIGH, _LOW))


class BrokenRecord(Exception):
    """Holds the cause and, if fixing the record is not the only remedy, the remedy."""


class LabelledText(bytes):
    """A text with what its record says of it. As one object, the two can't get out of step."""

    value: str  # of --sources-by
    group: str  # the value of --validation-by
    is_held_out: bool  # by --validation-where


def labelled(text: bytes, **labels: object) -> LabelledText:
    document = text if type(text) is LabelledText else LabelledText(text)
    vars(document).update(labels)
    return document


def sourced(text: bytes, value: str) -> LabelledText:
    document = LabelledText(text)
    document.value = value
    return document


def like(original: bytes, changed: bytes) -> bytes:
    """The changed text, with the original's labels if it has any."""
    is_lost = type(original) is LabelledText and changed is not original
    return labelled(changed, **vars(original)) if is_lost else changed


def normalise(text: str | None, tally: Tally, form: str | None = None) -> bytes | None:
    """One text as a document, or None, counted in `tally`, if nothing is left of it."""
    if text is None:
        tally.counts["dropped.null_texts"] += 1
        return None
    documents = clean([as_utf8(text, tally)], tally, form)
    return documents[0] if documents else None


def as_utf8(text: str, tally: Tally) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        return repair_surrogates(text.encode(errors="surrogatepass"), tally)


def clean(texts: list[bytes], tally: Tally, form: str | None = None) -> list[bytes]:
    """The documents among some valid UTF-8 texts. Empty ones are counted. `form` is that of --normalize."""
    if form:
        name: Literal["NFC", "NFKC"] = "NFC" if form == "nfc" else "NFKC"
        texts = [t if t.isascii() else unicodedata.normalize(name, t.decode()).encode() for t in texts]
    documents = stripped([unify_line_ends(text) if 13 in text else text for text in texts])
    if len(documents) < len(texts):
        tally.counts["dropped.empty_texts"] += len(texts) - len(documents)
    return documents


def without_entities(text: bytes) -> bytes:
    """Undoes what WikiExtractor does to three characters."""
    return text.replace(b"&lt;", b"<").replace(b"&gt;", b">").replace(b"&amp;", b"&") if 38 in text else text


def unify_line_ends(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def count_lines(data: bytes) -> int:
    if 16384 < len(data) < limits.HEAD_BYTES:  # where NumPy is faster, and its temporary is small
        return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
    return data.count(b"\n")


def stripped(texts: Iterable[bytes]) -> list[bytes]:
    """Strips UTF-8 texts as `str.strip` would, without decoding them, and leaves out the empty ones."""
    documents = [
        _strip_rare(text) if text[0] in _FIRST_BYTES or text[-1] in _LAST_BYTES else text
        for text in map(bytes.strip, texts)
        if text
    ]
    return documents if all(documents) else list(filter(None, documents))


def _strip_rare(text: bytes) -> bytes:
    if not (text.startswith(_RARE_SPACES) or text.endswith(_RARE_SPACES)):
        return text
    # Only the edges are decoded: as a str, a large document can take four times its size.
    start, end = 0, len(text)
    while start < end:
        edge = text[start : start + _EDGE_BYTES].decode(errors="surrogateescape")
        if not (spaces := edge[: len(edge) - len(edge.lstrip())]):
            break
        start += len(spaces.encode())
    while start < end:
        edge = text[max(start, end - _EDGE_BYTES) : end].decode(errors="surrogateescape")
        if not (spaces := edge[len(edge.rstrip()) :]):
            break
        end -= len(spaces.encode())
    return text[start:end]


def is_utf8(data: bytes) -> bool:
    if data.isascii():
        return True
    try:
        if len(data) < 4096:
            data.decode()
        else:  # Arrow's check builds no string, and is many times faster
            buffers = [None, pa.py_buffer(array("q", [0, len(data)])), pa.py_buffer(data)]
            pa.Array.from_buffers(pa.large_string(), 1, buffers).validate(full=True)
    except (UnicodeDecodeError, pa.ArrowInvalid):
        return False
    return True


def repair_surrogates(data: bytes, tally: Tally) -> bytes:
    """Joins surrogates that were encoded as if they were characters, and puts U+FFFD for lone ones."""

    def repaired(match: re.Match[bytes]) -> bytes:
        halves = match[0].decode(errors="surrogatepass")
        text = halves.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
        if lone := text.count("\ufffd"):
            tally.counts[SURROGATES_REPLACED] += lone
        return text.encode()

    return _ENCODED_SURROGATES.sub(repaired, data) if 0xED in data else data
