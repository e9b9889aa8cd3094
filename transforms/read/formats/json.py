"""Finds the records of a JSON file: one a line, the items of an array, or indented objects in a row.

A streaming parser can't do this. ijson refuses NaN, turns lone surrogates into other characters without
an error, can't skip a broken item and gives no line numbers. So we only find where each record ends.
"""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

from maskmill.schemas.config import Config
from maskmill.transforms.read.formats.buffering import parse_chunks
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.formats.json_records import TextPicker
from maskmill.transforms.read.records import fields
from maskmill.transforms.read.records.where import other_fields
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.boundaries import LINE_END
from maskmill.transforms.read.streams.decoding import TextChunk
from maskmill.transforms.read.streams.input_file import InputFile

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_FLAT = rb'(?:[^][{}"\\]++|\\.|%b)*+' % _STRING
#: Steps over the innermost lists and objects too, so that most records take a single match.
_TO_BRACKET = re.compile(rb"%b(?:[{[]%b[]}]%b)*+(?:([{[]++)|[]}])" % (_FLAT, _FLAT, _FLAT), re.DOTALL)
_SCALAR = re.compile(rb'(?:[^][{}",\\]++|\\.|%b)++(?=[][{},])' % _STRING, re.DOTALL)
_MEMBER_NAME = re.compile(rb"\s*+[{,]\s*+(%b)\s*+:\s*+" % _STRING)
_NEXT_VALUE = re.compile(rb"[^\s,]")

_JSON_OBJECT = re.compile(rb"""\{\s*+(?:"(?:[^"\\\n]|\\.)*+"\s*:|'\w+'\s*:|\}\s*\{)""")
_JSON_ARRAY = re.compile(
    rb'\[\s*+(?:null\s*,\s*){0,100}(?:%b|"(?:[^"\\\n]++|\\.)*+(?:"\s*,\s*(?:["{]|null)|"\s*\]\s*\Z|\\?\Z)|\]\s*\Z)'
    % _JSON_OBJECT.pattern
)
_OBJECT_LINE = re.compile(rb'^[ \t]*\{ ?".*\}[ \t]*$', re.MULTILINE)
_OBJECT_START = re.compile(rb'^\{ ?"', re.MULTILINE)


def _layout(head: bytes, config: Config, named: str | None) -> str | None:
    """ "jsonl" or "json", if the file is either. Only an option can make JSON be taken for something else."""
    start = head.lstrip()
    if named in ("json", "jsonl"):
        return _lines_or_values(start, config)
    if config.format or (config.document_separator and named == "text"):
        return None
    if _JSON_OBJECT.match(start) or _JSON_ARRAY.match(start):
        return _lines_or_values(start, config)
    sample = start[: limits.SNIFFED_BYTES]
    if named not in (None, "text") or b'{"' not in sample:
        return None
    lines = sample.rstrip().count(b"\n") + 1  # the first may be a broken record
    return "jsonl" if 2 * len(_OBJECT_START.findall(sample)) >= max(2, lines) else None


def _lines_or_values(start: bytes, config: Config) -> str:
    """Names are loose here: many a .json file has a record a line, and some .jsonl files are arrays."""
    first, _, rest = start.partition(b"\n")
    first = first.rstrip()
    if len(first) > limits.HEAD_BYTES // 2 and not rest and "." in (config.text_field or ""):
        return "json"  # {"data": [...]} on one line, which may be longer than a record's limit
    if first.startswith(b"["):
        is_broken_record = first.endswith(b"]") and rest.lstrip().startswith((b"{", b'["'))
        return "jsonl" if is_broken_record else "json"
    if first.startswith(b"{") and not first.endswith(b"}") and rest:
        is_indented = first == b"{" or rest.lstrip().startswith((b'"', b"}"))
        return "json" if is_indented and not _OBJECT_LINE.match(rest, 0, limits.SNIFFED_BYTES) else "jsonl"
    return "jsonl"


def _read_lines(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    first_records = io.BytesIO(sniffed.head_lines().strip()).readlines()  # faster than split
    picker = TextPicker(source, first_records, may_fall_back=True) if first_records else None
    for chunk in sniffed.text(source):
        records = chunk.lines()
        # Where the first line is longer than the head, each slice sees other records, so none may guess.
        picker = picker or TextPicker(source, records, may_fall_back=False)
        lines = range(chunk.line, chunk.line + len(records))
        yield picker.documents(records, lines, lines.__getitem__, is_sound=chunk.is_sound)


def _read_values(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    """Reads arrays and objects that follow each other, without ever holding a whole array."""
    first_records = _Values(source).parse(TextChunk(sniffed.head, 0, True), False)[0].records
    picker, chunks = None, sniffed.text(source, cut_within_lines=True)
    remedy = "make each document an item of an array, and name an array inside an object as in --text-field data.text"
    for found in parse_chunks(source, chunks, _Values(source).parse, remedy=remedy):
        if found.records:
            picker = picker or TextPicker(source, first_records or found.records[:1], may_fall_back=True)
            yield picker.documents(found.records, found.lines, found.place, is_sound=found.is_sound)


class _Split(NamedTuple):
    records: list[bytes]
    lines: list[int]
    records_before: int
    is_sound: bool

    def place(self, index: int) -> str:
        return f"line {self.lines[index] + 1}, record {self.records_before + index + 1}"


class _Values:
    """In {"data": [x, y]}, with --text-field data.text, the records are {"data": x} and {"data": y}."""

    def __init__(self, source: InputFile) -> None:
        self._source, self._in_array, self._count = source, False, 0
        self._wrapper = b""  # `{"data":` while inside its array
        names = fields.wanted_field(source.config).split(",") + list(other_fields(source.config))
        keys = {name.strip().partition(".")[0] if "." in name else None for name in names}
        self._key = keys.pop() if len(keys) == 1 else None  # if every wanted field is below the same key

    def parse(self, chunk: TextChunk, is_last: bool) -> tuple[_Split, int]:
        data, line, start, end = chunk.data, chunk.line, 0, 0
        found = _Split([], [], self._count, chunk.is_sound)
        while mark := _NEXT_VALUE.search(data, end):
            line, start = line + data.count(b"\n", start, mark.start()), mark.start()
            if self._wrapper and mark[0] == b"]":
                if not (wrapper_end := _end_of_brackets(data, start + 1)):
                    break
                self._wrapper, self._in_array, end = b"", False, wrapper_end
            elif mark[0] == (b"]" if self._in_array else b"["):
                self._in_array, end = not self._in_array, mark.end()
            elif mark[0] == b"}" or not (self._in_array or mark[0] == b"{"):
                cause = "quotes or brackets don't pair up, or there is text outside them"
                raise self._source.error(f"not valid JSON: {cause}; fix the file", at=line)
            elif self._key and not self._in_array and (member := _array_member(data, start, self._key)):
                self._wrapper, self._in_array, end = b"{%b:" % member[1], True, member.end() + 1
            elif value_end := _end_of_value(data, start):
                end, self._count = value_end, self._count + 1
                found.records.append(
                    b"%b%b}" % (self._wrapper, data[start:end]) if self._wrapper else data[start:end]
                )
                found.lines.append(line)
            else:
                break
        if is_last and (mark or self._in_array):
            cause = "it ends inside a value, so it is truncated or a quote is missing"
            raise self._source.error(f"not valid JSON: {cause}; fix the file", at=line)
        return found, start if mark else len(data)


def _array_member(data: bytes, at: int | None, key: str) -> re.Match[bytes] | None:
    """In the object at `at`, the name of the member `key`, if its value is an array."""
    while at is not None and (member := _MEMBER_NAME.match(data, at)):
        if member[1][1:-1].decode(errors="replace") == key and data.startswith(b"[", member.end()):
            return member
        at = _end_of_value(data, member.end())
    return None


def _end_of_value(data: bytes, at: int) -> int | None:
    """None if the data ends first."""
    if data.startswith((b"[", b"{"), at):
        return _end_of_brackets(data, at + 1)
    return scalar.end() if (scalar := _SCALAR.match(data, at)) else None


def _end_of_brackets(data: bytes, at: int) -> int | None:
    """Where the list or object that is open at `at` ends."""
    depth = 1
    while depth and (bracket := _TO_BRACKET.match(data, at)):
        at, depth = bracket.end(), depth + (len(bracket[1]) if bracket[1] else -1)
    return None if depth else at


JSON_LINES = Format(
    title="JSON",
    read=_read_lines,
    options=("text_field", "ids_field", "encoding"),
    suffixes=("jsonl", "ndjson", "jsonlines"),
    claims=lambda head, config, named, _: _layout(head, config, named) == "jsonl",
    boundary=lambda source, sniffed: LINE_END,
)
JSON = Format(
    title="JSON",
    read=_read_values,
    options=JSON_LINES.options,
    suffixes=("json",),
    claims=lambda head, config, named, _: _layout(head, config, named) == "json",
)
