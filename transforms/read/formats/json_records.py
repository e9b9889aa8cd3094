"""From JSON records to their texts: chooses the text field, and parses each record with msgspec."""

import contextlib
import functools
import itertools
import json
import math
import operator
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
from msgspec import Raw

from maskmill.schemas.tally import Tally
from maskmill.transforms.read.formats.json_strings import unescaped
from maskmill.transforms.read.records import fields
from maskmill.transforms.read.records.fields import Fields, Path
from maskmill.transforms.read.records.selection import PANDAS_HINT, Selection
from maskmill.transforms.read.records.where import number, other_fields
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import BrokenRecord, as_utf8, sourced
from maskmill.transforms.read.streams.decoding import flaw
from maskmill.transforms.read.streams.input_file import InputFile
from maskmill.transforms.read.streams.token_ids import Ids, as_ids

_FAILURES = (msgspec.DecodeError, RecursionError, UnicodeError)
#: What Python's json module reads and msgspec refuses: these words, a lone surrogate, and a byte order mark.
_PYTHONS_JSON = re.compile(rb"NaN|Infinity|\\u[dD]|\xef\xbb\xbf")
_CONSTANTS = {"NaN": None, "Infinity": math.inf, "-Infinity": -math.inf}
_members = msgspec.json.Decoder(dict[str, Raw]).decode

_SAMPLED_RECORDS = 100
_SAMPLED_FIELDS = 10_000
_SAMPLED_DEPTH = 8
_KERNEL_BYTES = 16 << 10  # less is not worth a kernel's call
#: Its --json output. It has escaped the text for HTML since the version that added "revid".
_WIKIEXTRACTOR = re.compile(rb'\{"id": "\d+", "revid": "\d+", "url": "[^"]*\?curid=\d+", "title": ')


class TextPicker:
    """Takes the text out of records, from the fields that a file's first records show."""

    def __init__(self, source: InputFile, first_records: Sequence[bytes], *, may_fall_back: bool) -> None:
        self._source = source
        self._fields = None if _is_usual(source, first_records) else describe(_sample(source, first_records))
        known = self._fields or Fields("field", [], [], lambda _: ())
        others = None
        if known.paths == [()]:
            paths: list[Path] = [()]
            known = known._replace(paths=[])
            if source.config.text_field:
                problem = "--text-field has no effect, as the records are plain strings"
                source.doubt(problem, "leave it out", "unused-options")
        elif known.paths:
            paths = fields.choose_text(
                source, known, may_fall_back=may_fall_back and not _text_is_object(known.paths)
            )
            is_named = source.config.text_field or source.config.ids_field
            if not is_named and fields.loosely(".".join(paths[0])) != fields.DEFAULT_FIELD:
                others = tuple(sorted({path[0] for path in known.paths} - {paths[0][0]}))
            is_one_record = len(first_records) == 1 and source.slice.file_size < 2 * len(first_records[0])
            if is_one_record and len(paths) == len(paths[0]) == 1 and len([*known.samples(paths[0])]) > 1:
                source.find(fields.FILE_IS_ONE_LIST)
        else:  # the usual case, or else no record is readable and each will say why
            paths = [tuple(name.split(".")) for name in fields.wanted_field(source.config).split(",")]
        if paths[0] and (self._fields is None or known.paths):
            fields.record_field(source, paths[0])
        source.has_entities = bool(first_records and _WIKIEXTRACTOR.match(first_records[0]))
        self._is_fallback = others is not None
        self._selection = Selection(source, known, paths)
        source_path = self._selection.source_path
        self._value_parser = text_parser(source_path) if source_path else None
        is_simple = self._selection.is_simple and bool(self._value_parser or not source_path)
        is_simple &= not source.config.ids_field
        self._parser = text_parser(paths[0], others) if is_simple else None
        self._raw_parser = self._parser and text_parser(paths[0], others, Raw)

    def documents(
        self,
        records: list[bytes],
        lines: Sequence[int],
        place_of: Callable[[int], int | str],
        *,
        is_sound: bool,
    ) -> list[bytes]:
        """`lines` has the line where each record begins, and `place_of` names a record's place in errors."""
        source = self._source
        if (
            self._raw_parser
            and is_sound
            and _KERNEL_BYTES <= sum(map(len, records)) <= limits.MAX_RECORD_BYTES
        ):
            with contextlib.suppress(*_FAILURES):
                if strings := unescaped(self._raw_parser(records)):
                    values = self._value_parser(records) if self._value_parser else None
                    return source.documents(list(map(sourced, strings, values)) if values else strings, lines)
        texts: list[bytes] = []
        text_lines: list[int] = []
        for index, record in enumerate(records):
            if len(record) > limits.MAX_RECORD_BYTES:
                raise source.too_large(place_of(index))
            try:
                if not is_sound and (cause := flaw(record)):
                    raise BrokenRecord(cause)
                texts += self._texts(record, place_of(index))
            except (BrokenRecord, UnicodeError) as broken:
                source.reject(place_of(index), str(broken))
            except RecursionError:
                cause = f"the record is nested deeper than the limit of {limits.SAFE_JSON_DEPTH} levels"
                source.reject(place_of(index), cause)
            text_lines += [lines[index]] * (len(texts) - len(text_lines))
        return source.documents(texts, text_lines)

    def _texts(self, record: bytes, at: int | str) -> list[bytes]:
        if not record or record.isspace():
            return []
        if self._parser and len(record) < _KERNEL_BYTES:
            with contextlib.suppress(*_FAILURES):
                text = self._parser([record])[0].encode()
                return [sourced(text, self._value_parser([record])[0]) if self._value_parser else text]
        if self._is_fallback:
            self._refuse_new_text_fields(record, at)
        return self._selection.texts(load(record, self._selection.paths, self._source.tally), at)

    def _refuse_new_text_fields(self, record: bytes, at: int | str) -> None:
        """The field was chosen for being the only one with text, which a later record can disprove."""
        first, later = self._fields, describe([parsed(record)])
        assert first
        names = {fields.loosely(".".join(path)) for path in first.paths}
        unknown = [path for path in later.candidates if path and fields.loosely(".".join(path)) not in names]
        if new := [path for path in unknown if any(later.samples(path))]:
            both = first._replace(
                candidates=first.candidates + new,
                samples=lambda path: (later if path in new else first).samples(path),
            )
            advice = f"{fields.choices(both)}; a named field must first appear within the file's first MiB"
            raise self._source.error(f"a second field with text appears; {advice}", at=at)


def _is_usual(source: InputFile, records: Sequence[bytes]) -> bool:
    """Whether the first record has the wanted string at its top level, and no other field matters."""
    config, wanted = source.config, fields.wanted_field(source.config)
    if records and not (config.ids_field or other_fields(config) or set(wanted) & {".", ","}):
        with contextlib.suppress(*_FAILURES):
            parser = text_parser((wanted,), None, Raw)
            return bool(parser and memoryview(parser(records[:1])[0])[0] == ord('"'))
    return False


def _sample(source: InputFile, records: Sequence[bytes]) -> Iterator[Any]:
    """The first records, and the first to have each named field: Spark, for one, leaves out null fields."""
    sample, config = list(records[:_SAMPLED_RECORDS]), source.config
    text_fields = (config.ids_field or config.text_field or "").split(",")
    for name in filter(None, [*text_fields, config.sources_by, config.validation_by]):
        key = b'"%b"' % name.rpartition(".")[2].strip().encode(errors="replace")
        if not any(key in record for record in sample):
            sample += itertools.islice((record for record in records if key in record), 1)
    for record in sample:
        with contextlib.suppress(BrokenRecord, *_FAILURES):  # reading it will say why
            yield parsed(record)


def describe(records: Iterable[Any]) -> Fields:
    """The fields of some parsed records. The only path is () where the records are themselves strings."""
    values: dict[Path, list[str]] = {}
    id_lists: dict[Path, None] = {}
    for record in records:
        if isinstance(record, dict | str):
            _collect(record, (), values, id_lists)
    # A field that is null in one record and an object in another is only a way to the fields inside.
    parents = {path[:depth] for path in values for depth in range(len(path))}
    paths = [
        path for path in values if path not in parents or (path and any(map(fields.is_text, values[path])))
    ]
    candidates = [path for path in paths if fields.could_be_text(values[path])]
    is_by_column = any(name.isdigit() for path in paths for name in path)
    is_pandas = is_by_column or {("columns",), ("data",)} <= {*paths} or _text_is_object(paths)
    hint = f"; {PANDAS_HINT}" if is_pandas else ""
    return Fields(
        "field", paths, candidates, lambda path: filter(fields.is_text, values[path]), hint, list(id_lists)
    )


def _text_is_object(paths: list[Path]) -> bool:
    return any(len(path) > 1 and path[0] == fields.DEFAULT_FIELD for path in paths)


def _collect(
    value: Any, path: Path, values: dict[Path, list[str]], id_lists: dict[Path, None], depth: int = 0
) -> None:
    """Adds the record's values to those of their fields. The items of a list count as the list's field."""
    if not isinstance(value, dict | list):
        values.setdefault(path, []).append(str(value)[:200])
    elif depth >= _SAMPLED_DEPTH:
        values.setdefault(path, [])
    elif isinstance(value, dict):
        for name, member in itertools.islice(value.items(), _SAMPLED_FIELDS):
            _collect(member, (*path, name), values, id_lists, depth + 1)
    elif _integers(value):
        values.setdefault(path, []).append("0")
        id_lists[path] = None
    else:
        seen = values.setdefault(path, [])
        for item in value[:_SAMPLED_RECORDS]:
            _collect(item, path, values, id_lists, depth + 1)
            if len(seen) > _SAMPLED_RECORDS:
                break


@functools.lru_cache(maxsize=64)
def text_parser(
    path: Path, others: tuple[str, ...] | None = None, shape: Any = str
) -> Callable[[Iterable[bytes]], list[Any]] | None:
    """A function from records to their values at `path`, which fails unless each has one of this `shape`.

    It steps over other fields without building them. With `others`, it fails on any but those.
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


def load(record: bytes, paths: list[Path], tally: Tally) -> Any:
    """The record as `Selection` takes it. Only the fields along `paths` are parsed."""
    try:
        value = _members(_within_limit(record, b":"))
    except _FAILURES:
        value = parsed(record)
    return _converted(value, paths, tally)


def parsed(record: bytes) -> Any:
    """The record as Python's values. NaN, which pandas writes for a missing text, becomes None."""
    try:
        return msgspec.json.decode(_within_limit(record, b",[{"))
    except msgspec.DecodeError as error:
        if _PYTHONS_JSON.search(record) or isinstance(error, msgspec.ValidationError):  # a huge number
            with contextlib.suppress(json.JSONDecodeError):
                return json.loads(record.decode("utf-8-sig"), parse_int=number, parse_constant=_CONSTANTS.get)
        raise BrokenRecord(f"not valid JSON: {str(error).removeprefix('JSON is malformed: ')}") from None


def _within_limit(record: bytes, marks: bytes) -> bytes:
    """Each of the marks may stand for a value that the parser would build."""
    if len(record) > limits.MAX_JSON_VALUES and sum(map(record.count, marks)) > limits.MAX_JSON_VALUES:
        raise BrokenRecord(f"the record is over the limit of {limits.MAX_JSON_VALUES:,} values")
    return record


def _converted(value: Any, paths: list[Path], tally: Tally) -> Any:
    """Strings become UTF-8, and lists of integers `Ids`."""
    if type(value) is Raw:
        if len(value) >= _KERNEL_BYTES and (texts := unescaped([value])):
            return texts[0]
        value = parsed(bytes(value))
    if type(value) is str:
        return as_utf8(value, tally)
    if type(value) is list:
        if len(value) > limits.MAX_ROWS_OF_IDS and type(value[0]) is list:
            raise BrokenRecord(limits.TOO_MANY_ROWS)
        return _integers(value) or [_converted(item, paths, tally) for item in value]
    if type(value) is dict:
        for name in dict.fromkeys(path[0] for path in paths if path):
            keys = (
                [name]
                if name in value
                else [key for key in value if fields.loosely(key) == fields.loosely(name)]
            )
            if len(keys) == 1:
                inner = [path[1:] for path in paths if path[:1] == (name,)]
                value[name] = _converted(value[keys[0]], inner, tally)
    return value


def _integers(items: list[Any]) -> Ids | None:
    try:
        return as_ids(np.frombuffer(array("q", msgspec.convert(items, list[int])), np.int64))
    except (*_FAILURES, OverflowError):
        return None
