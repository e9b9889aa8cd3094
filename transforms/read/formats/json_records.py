"""Chooses the text field of a JSON file, and takes the text out of its records."""

import contextlib
import itertools
import re
from collections.abc import Callable, Sequence

from msgspec import Raw

from maskmill.transforms.read.formats import json_parsing
from maskmill.transforms.read.formats.json_parsing import FAILURES, PIECE_BYTES, first_byte, text_parser
from maskmill.transforms.read.formats.json_strings import unescaped
from maskmill.transforms.read.records import fields
from maskmill.transforms.read.records.fields import Fields, Path
from maskmill.transforms.read.records.selection import PANDAS_HINT, Selection
from maskmill.transforms.read.records.where import other_fields
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import BrokenRecord, sourced
from maskmill.transforms.read.streams.decoding import flaw
from maskmill.transforms.read.streams.input_file import InputFile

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
        if self._raw_parser and is_sound and _KERNEL_BYTES <= sum(map(len, records)) <= PIECE_BYTES:
            with contextlib.suppress(*FAILURES):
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
        if self._parser and len(record) <= PIECE_BYTES:
            with contextlib.suppress(*FAILURES):
                text = self._parser([record])[0].encode()
                return [sourced(text, self._value_parser([record])[0]) if self._value_parser else text]
        value = json_parsing.parsed(record)
        if self._is_fallback:
            self._refuse_new_text_fields(record, at)
        return self._selection.texts(json_parsing.load(value, self._selection.paths, self._source.tally), at)

    def _refuse_new_text_fields(self, record: bytes, at: int | str) -> None:
        """The field was chosen for being the only one with text, which a later record can disprove."""
        first, later = self._fields, describe([record])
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
    wanted = fields.wanted_field(source.config)
    is_one_field = (
        not source.config.ids_field and not other_fields(source.config) and not set(wanted) & {".", ","}
    )
    if is_one_field and records and len(records[0]) <= PIECE_BYTES:
        with contextlib.suppress(*FAILURES):
            return bool((parser := text_parser((wanted,))) and parser(records[:1]))
    return False


def _sample(source: InputFile, records: Sequence[bytes]) -> list[bytes]:
    """The first records, and the first to have each named field: Spark, for one, leaves out null fields."""
    sample = list(records[:_SAMPLED_RECORDS])
    config = source.config
    named = [
        *(config.ids_field or config.text_field or "").split(","),
        config.sources_by,
        config.validation_by,
    ]
    for name in filter(None, named):
        key = b'"%b"' % name.rpartition(".")[2].strip().encode(errors="replace")
        if not any(key in record for record in sample):
            sample += itertools.islice((record for record in records if key in record), 1)
    return sample


def describe(records: Sequence[bytes]) -> Fields:
    """The only path is () where the records are themselves strings."""
    values: dict[Path, list[str]] = {}
    id_lists: dict[Path, None] = {}
    for record in records:
        with contextlib.suppress(BrokenRecord, *FAILURES):
            if first_byte(value := json_parsing.parsed(record)) in b'{"':
                _collect(value, (), values, id_lists)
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
    value: Raw, path: Path, values: dict[Path, list[str]], id_lists: dict[Path, None], depth: int = 0
) -> None:
    """Adds the record's values to those of their fields. The items of a list count as the list's field."""
    if first_byte(value) not in b"[{":
        values.setdefault(path, []).append(json_parsing.preview(value))
    elif depth >= _SAMPLED_DEPTH:
        values.setdefault(path, [])
    elif first_byte(value) == b"{":
        for name, member in itertools.islice(json_parsing.members(value).items(), _SAMPLED_FIELDS):
            _collect(member, (*path, name), values, id_lists, depth + 1)
    elif _holds_ids(value):
        values.setdefault(path, []).append("0")
        id_lists[path] = None
    else:
        seen = values.setdefault(path, [])
        for item in json_parsing.items(value)[:_SAMPLED_RECORDS]:
            _collect(item, path, values, id_lists, depth + 1)
            if len(seen) > _SAMPLED_RECORDS:
                break


def _holds_ids(value: Raw) -> bool:
    """A list that is past a limit is taken for ids, so that reading it names the limit."""
    try:
        return bool(json_parsing.integers(value))
    except BrokenRecord:
        return b'"' not in bytes(memoryview(value)[:100])
