"""FASTA: a record is a line that starts with ">", and then its sequence on any number of lines."""

import re
import string
from collections.abc import Iterator

from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.formats.buffering import marked_records
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.boundaries import boundary_before
from maskmill.transforms.read.streams.cleaning import BrokenRecord
from maskmill.transforms.read.streams.input_file import InputFile

# Lower case marks repeats, and is the same residue.
_UPPER = bytes.maketrans(string.ascii_lowercase.encode(), string.ascii_uppercase.encode())
_SPACES = string.whitespace.encode()
_GAPS, _STOP = b"-.", b"*"
_RESIDUES = string.ascii_uppercase.encode() + _GAPS + _STOP
_BOM = b"\xef\xbb\xbf"  # left by joining files
_BEFORE_HEADER = re.compile(rb"\n(?=[ \t]*(?:%b)?>)" % _BOM)
_COMMENT = re.compile(rb"^[;#].*\n?", re.MULTILINE)
_START = re.compile(rb"(?:\s|[;#].*\n)*+>")
_RECORDS = re.compile(rb"(?:>.*\n(?:[A-Za-z*.-]*[ \t]*\n)++)++(?:>.*\n?|[A-Za-z*.-]*)")
_LONG_SEQUENCE = re.compile(rb"^[A-Za-z*.-]{20}", re.MULTILINE)


def _claims(head: bytes, config: Config, named: str | None, location: str) -> bool:
    """`.fa` is no suffix of the format, as it also means Persian. Quoted mail starts with ">" too."""
    if config.format or named not in (None, "text") or not (start := _START.match(head)):
        return False
    if re.search(r"\.fa(\.\w+)?$", location, re.IGNORECASE):
        return True
    sample = head[start.end() - 1 :][: limits.SNIFFED_BYTES]
    is_asked_for_text = config.documents or config.document_separator
    return not is_asked_for_text and bool(_RECORDS.fullmatch(sample) and _LONG_SEQUENCE.search(sample))


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    source.note("read as FASTA, a document for each record, in upper case")
    remedy = "cut long sequences into windows first, as `seqkit sliding` does"
    return marked_records(
        source,
        sniffed.text(source),
        _BEFORE_HEADER,
        lambda record, _: _sequence(record, source.tally),
        remedy=remedy,
    )


def _sequence(record: bytes, tally: Tally) -> bytes | None:
    header, _, body = record.partition(b"\n")
    if not header.lstrip().removeprefix(_BOM).startswith(b">"):
        if _COMMENT.sub(b"", record).strip():
            raise BrokenRecord("a FASTA record should begin here, with '>'")
        return None
    aligned = (_COMMENT.sub(b"", body) if b";" in body or b"#" in body else body).translate(_UPPER, _SPACES)
    if others := aligned.translate(None, _RESIDUES):
        shown = others[:4].decode(errors="replace")[0]
        raise BrokenRecord(f"the record's sequence has {shown!r}, which is no residue")
    residues = aligned.translate(None, _GAPS)
    tally.counts["dropped.alignment_gaps"] += len(aligned) - len(residues)
    tally.counts["dropped.stop_marks"] += residues.endswith(_STOP)
    return residues.removesuffix(_STOP)


FASTA = Format(
    title="FASTA",
    read=_read,
    suffixes=("fasta", "faa", "fna", "ffn", "frn", "mpfa"),
    claims=_claims,
    boundary=lambda source, sniffed: boundary_before(b">"),
)
