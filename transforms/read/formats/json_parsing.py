"""Parses the wanted fields of a JSON record. The parser steps over the others without building them."""

import codecs
import contextlib
import functools
import io
import operator
import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from maskmill.schemas.tally import Tally
from maskmill.transforms.read.records import fields
from maskmill.transforms.read.records.fields import Path
from maskmill.transforms.read.records.where import number
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import SURROGATES_REPLACED, BrokenRecord
from maskmill.transforms.read.streams.token_ids import Ids, as_ids

FAILURES = (msgspec.DecodeError, RecursionError, UnicodeError)
#: A longer string is decoded in pieces: as a str it can take four times its size.
PIECE_BYTES = 4 << 20
_MAX_FIELDS, _MAX_ITEMS = 1_000_000, 10_000_000  # more would fill the memory
_INNER_LIST = re.compile(rb"\[(?<=[\[,\s]\[)(?=\s*[-\d\[\]])")

_members = msgspec.json.Decoder(dict[str, Raw]).decode
_items = msgspec.json.Decoder(list[Raw]).decode
_integers = msgspec.json.Decoder(list[int]).decode
_string = msgspec.json.Decoder(str).decode
_raw = msgspec.json.Decoder(Raw).decode

# Python's json module writes NaN and lone surrogates, and msgspec refuses both.
_NOT_A_NUMBER = re.compile(rb'[^"NI]*+(?:"[^"\\]*+(?:\\.[^"\\]*+)*+"[^"NI]*+)*+(NaN|Infinity)')
_NAN = b"0e0"  # stands for NaN, which pandas writes for a missing text
_CONSTANTS = {b"true": True, b"false": False, b"null": None, _NAN: None}
_SURROGATE = re.compile(
    rb"\\(?:\\|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|(u[dD][89a-fA-F][0-9a-fA-F]{2}))"
)
_REPLACEMENT = rb"\uFfFd"  # no program writes this mix of cases, so our own replacements can be counted
#: A place where a string can be cut: not inside a character, an escape or a surrogate pair.
_SAFE_CUT = re.compile(rb"(?<=[^\\]{6})[^\x80-\xbf]|(?<!\\)\\(?!u[dD][c-fC-F])")


def load(value: Raw, paths: list[Path], tally: Tally) -> Any:
    """The value as a record for `Selection`, with only the fields along `paths` parsed."""
    first = first_byte(value)
    if first == b'"':
        text = io.BytesIO()
        for piece in _string_pieces(memoryview(value)[1:-1]):
            if replaced := piece.count(_REPLACEMENT):
                tally.counts[SURROGATES_REPLACED] += replaced
            text.write(_string(piece).encode())
        return text.getvalue()
    if first == b"[":
        if (ids := integers(value)) is not None:
            return ids
        return [load(item, paths, tally) for item in items(value)]
    if first != b"{":
        word = bytes(value)
        return _CONSTANTS[word] if word in _CONSTANTS else number(word)
    names = tuple(dict.fromkeys(path[0] for path in paths if path))
    record = _named_members(value, names) if names else {}
    for name in record.keys() & names:
        record[name] = load(record[name], [path[1:] for path in paths if path[:1] == (name,)], tally)
    return record


def _named_members(value: Raw, names: tuple[str, ...]) -> dict[str, Any]:
    """If some name is missing, then all members, so that an error can list them."""
    with contextlib.suppress(*FAILURES, ValueError):
        return dict(zip(names, msgspec.structs.astuple(_parser_of(names)(value)), strict=True))
    found = members(value)
    keys = list(found)
    for name in names:
        if len(indices := fields.matching(keys, name)) == 1:
            found[name] = found[keys[indices[0]]]
    return found


@functools.lru_cache(maxsize=64)
def _parser_of(names: tuple[str, ...]) -> Callable[[Raw], Any]:
    return msgspec.json.Decoder(_struct([(name, Raw) for name in names])).decode


@functools.lru_cache(maxsize=64)
def text_parser(
    path: Path, others: tuple[str, ...] | None = None, shape: Any = str
) -> Callable[[Iterable[bytes]], list[Any]] | None:
    """A function from records to their values at `path`, which fails unless each has one of this `shape`.

    With `others`, it also fails on a record that has further fields than those.
    """
    try:
        for name in reversed(path[1:]):
            shape = _struct([(name, shape)])
        if path:
            optional = [(name, Raw, Raw()) for name in others or ()]
            shape = _struct([(path[0], shape), *optional], is_closed=others is not None)
    except ValueError:  # a name with a quote or a control code in it
        return None
    decode, value_of = msgspec.json.Decoder(shape).decode, operator.attrgetter(".".join(["f0"] * len(path)))
    return lambda records: list(map(value_of, map(decode, records)) if path else map(decode, records))


def _struct(specs: list[Any], *, is_closed: bool = False) -> Any:
    rename = {f"f{index}": spec[0] for index, spec in enumerate(specs)}
    renamed: list[Any] = [(name, *spec[1:]) for name, spec in zip(rename, specs, strict=True)]
    return msgspec.defstruct("Record", renamed, rename=rename, forbid_unknown_fields=is_closed, gc=False)


def members(value: Raw) -> dict[str, Raw]:
    if len(value) > PIECE_BYTES and bytes(value).count(b":") > _MAX_FIELDS:
        raise BrokenRecord("the record lacks a wanted field, and has too many others to list")
    return _members(value)


def items(value: Raw) -> list[Raw]:
    return _items(_within_limit(value))


def integers(value: Raw) -> Ids | None:
    """None unless it is a list of one integer or more."""
    try:
        numbers = array("q", _integers(_within_limit(value)))
    except (*FAILURES, OverflowError):
        return None
    return as_ids(np.frombuffer(numbers, np.int64)) if numbers else None


def _within_limit(value: Raw) -> Raw:
    if len(value) > _MAX_ITEMS and bytes(value).count(b",") > _MAX_ITEMS:
        raise BrokenRecord(f"a list is over the limit of {_MAX_ITEMS:,} items")
    most = limits.MAX_ROWS_OF_IDS
    if len(value) > most and next(islice(_INNER_LIST.finditer(value), most, None), None):
        raise BrokenRecord(limits.TOO_MANY_ROWS)
    return value


def preview(value: Raw) -> str:
    """The start of a string, or a number or constant as it is written."""
    if first_byte(value) == b'"' and len(value) <= PIECE_BYTES:
        return _string(value)[:200]
    return "null" if memoryview(value) == _NAN else bytes(memoryview(value)[:200]).decode(errors="replace")


def parsed(record: bytes) -> Raw:
    """The record as valid JSON. NaN, Infinity, lone surrogates and a byte order mark are repaired."""
    try:
        try:
            return _raw(record)
        except msgspec.DecodeError:
            return _raw(_repaired(record))
    except msgspec.DecodeError as error:
        raise BrokenRecord(f"not valid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None


def _repaired(record: bytes) -> bytearray:
    """Each replacement has the length of the original, so that errors give the right offset."""
    repaired = bytearray(record)
    if record.startswith(codecs.BOM_UTF8):  # left by joining files
        repaired[:3] = b"   "
    if b"\\ud" in record or b"\\uD" in record:
        for match in _SURROGATE.finditer(record):
            if match[1]:
                repaired[match.start() : match.end()] = _REPLACEMENT
    at, count = 0, 0
    while count < _MAX_FIELDS and (found := _NOT_A_NUMBER.match(record, at)):
        at, count = found.end(), count + 1
        repaired[found.start(1) : at] = _NAN if found[1] == b"NaN" else b"1e999".ljust(len(found[1]))
    return repaired


def _string_pieces(content: memoryview) -> Iterator[bytes]:
    """The content of a JSON string, as several shorter JSON strings."""
    start = 0
    while start < len(content):
        cut = _SAFE_CUT.search(content, start + PIECE_BYTES)
        end = cut.start() if cut else len(content)
        yield b"".join((b'"', content[start:end], b'"'))
        start = end


def first_byte(value: Raw) -> bytes:
    return bytes(memoryview(value)[:1])
