"""From a record to its texts: applies --where, joins fields and lists, and opens lists of records.

A record is nested dicts and lists, as in JSON, with its strings as UTF-8 bytes. Each reader has a faster
way for the usual case of one string field and no condition.
"""

import os
from collections.abc import Iterator
from typing import Any

from maskmill.schemas.tally import REVIEWED
from maskmill.transforms.read.records.fields import MASK_FIELD, Fields, Path, find_field, listed
from maskmill.transforms.read.records.where import Condition, kind_of, parse_conditions
from maskmill.transforms.read.streams.cleaning import BrokenRecord, labelled, stripped
from maskmill.transforms.read.streams.input_file import InputFile
from maskmill.transforms.read.streams.token_ids import Ids, ids_from_bytes, without_padding

#: Counts the records whose text is a list of single words.
WORD_LISTS = REVIEWED + "word_lists"
_MANY_WORDS, _LONGEST_WORD = 5, 40
PANDAS_HINT = 'if pandas wrote the file, save it with to_json(orient="records", lines=True)'


class Selection:
    def __init__(self, source: InputFile, fields: Fields, text_paths: list[Path], *, is_csv: bool = False):
        self._source, self._is_csv, self.text_paths = source, is_csv, text_paths

        def path_of(name: str, option: str) -> Path:
            if not (path := find_field(source, fields, name)):
                names = listed(map(".".join, fields.paths)) or "none"
                raise source.error(f"has no {fields.kind} {name!r} for {option} (it has {names})")
            return path

        config = source.config
        self._conditions, self._held_out = (
            [(path_of(test.field, test.option), test) for test in parse_conditions(config, option)]
            for option in ("where", "validation_where")
        )
        self.source_path = path_of(config.sources_by, "--sources-by") if config.sources_by else None
        self._group_path = path_of(config.validation_by, "--validation-by") if config.validation_by else None
        mask = (*text_paths[0][:-1], MASK_FIELD)
        self._mask_path = (
            mask if source.config.ids_field and mask in fields.paths and mask not in text_paths else None
        )
        others = filter(None, [self.source_path, self._group_path, self._mask_path])
        self.paths = [*text_paths, *(path for path, _ in [*self._conditions, *self._held_out]), *others]
        #: Whether each record gives one field as it is, so that a reader may take its faster way.
        self.is_simple = len(self.paths) == 1 + bool(self.source_path) and not config.ids_dtype
        self._parent = tuple(os.path.commonprefix([path[:-1] for path in text_paths]))  # noqa: RUF071

    def texts(self, record: Any, at: int | str) -> list[bytes]:
        """Counts what it leaves out. `at` is the record's place, for errors."""
        texts: list[bytes] = []
        for item in _unnested(record, self._parent):
            try:
                if self._conditions and not self._passes(item, self._conditions):
                    self._source.tally.counts["dropped.filtered"] += 1
                elif found := self._ids(item) if self._source.config.ids_field else self._joined(item):
                    labels = self._labels(item)
                    texts += [labelled(text, **labels) for text in found] if labels else found
                else:
                    self._source.tally.counts["dropped.null_texts"] += 1
            except BrokenRecord as broken:
                cause, remedy, *_ = *broken.args, "fix the record"
                self._source.reject(at, cause, remedy=remedy)
        return texts

    def _labels(self, record: Any) -> dict[str, object]:
        labels: dict[str, object] = {}
        if self.source_path:
            labels["value"] = _source_value(record, self.source_path)
        if self._group_path:
            labels["group"] = _source_value(record, self._group_path)
        if self._held_out:
            labels["is_held_out"] = self._passes(record, self._held_out)
        return labels

    def _ids(self, record: Any) -> list[bytes]:
        """A list of lists is several rows."""
        value = _value_at(record, path := self.text_paths[0])
        rows = [row for row in _flattened(value) if row is not None]
        if dtype := self._source.config.ids_dtype:
            rows = [ids_from_bytes(row, dtype) if type(row) is bytes else row for row in rows]
        if not all(isinstance(row, Ids) for row in rows):
            raise BrokenRecord(
                f"--ids-field needs a list of integers, but {'.'.join(path)!r} holds something else"
            )
        if self._mask_path and not _lacks(record, self._mask_path):
            masks = [mask for mask in _flattened(_value_at(record, self._mask_path)) if mask is not None]
            return without_padding(rows, masks, self._source.tally) if masks else rows
        return rows

    def _joined(self, record: Any) -> list[bytes]:
        by_field = [_strings(record, path) for path in self._present(record)]
        if len(parts := [part for own in by_field for part in own]) <= 1:
            return parts
        if any(
            len(own) >= _MANY_WORDS and all(len(part) <= _LONGEST_WORD and b" " not in part for part in own)
            for own in by_field
        ):
            self._source.tally.counts[WORD_LISTS] += 1
        return [b"\n\n".join(stripped(parts))]

    def _present(self, record: Any) -> list[Path]:
        """A record may lack some of the fields to join, but not all."""
        if len(self.text_paths) == 1:
            return self.text_paths
        return [path for path in self.text_paths if not _lacks(record, path)] or self.text_paths

    def _passes(self, record: Any, conditions: list[tuple[Path, Condition]]) -> bool:
        """Tests for null come first, since they guard the others. The rest all run, to find every wrong type."""
        values = [(condition, _value_at(record, path)) for path, condition in conditions]
        if not all(test.holds(value, is_csv=self._is_csv) for test, value in values if test.value is None):
            return False
        return False not in [test.holds(value, is_csv=self._is_csv) for test, value in values]


def _unnested(value: Any, path: Path) -> list[Any]:
    """Makes a record of each item in the lists along `path`.

    {"id": 1, "data": [x, y]} gives {"id": 1, "data": x} and {"id": 1, "data": y}.
    """
    if not path or not isinstance(value, dict) or path[0] not in value:
        return [value]
    items = list(_flattened(value[path[0]])) or [None]
    return [{**value, path[0]: record} for item in items for record in _unnested(item, path[1:])]


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _flattened(item)
    else:
        yield value


def _lacks(value: Any, path: Path) -> bool:
    return (
        bool(path) and isinstance(value, dict) and (path[0] not in value or _lacks(value[path[0]], path[1:]))
    )


def _value_at(value: Any, path: Path, depth: int = 0) -> Any:
    if depth == len(path) or value is None:
        return value
    if isinstance(value, list) and depth:
        return [_value_at(item, path, depth) for item in value]
    if not isinstance(value, dict):
        raise BrokenRecord(f"expected an object with the field {path[depth]!r}, but found {kind_of(value)}")
    if path[depth] not in value:
        raise BrokenRecord(f"the record has no field {path[depth]!r} (it has {listed(value) or 'none'})")
    return _value_at(value[path[depth]], path, depth + 1)


def _source_value(record: Any, path: Path) -> str:
    return as_value(None if _lacks(record, path) else _value_at(record, path))


def as_value(value: Any) -> str:
    """For --sources-by, 2019, 2019.0 and "2019" are one value, as formats differ in types. So are null and ""."""
    if value is None or type(value) is bytes:
        return (value or b"").decode(errors="surrogateescape")
    if isinstance(value, int | float):
        return str(int(value) if isinstance(value, float) and value.is_integer() else value).lower()
    raise BrokenRecord(
        f"--sources-by and --validation-by need one value, but its field is {kind_of(value)}",
        "name another field",
    )


def _strings(record: Any, path: Path) -> list[bytes]:
    value = _value_at(record, path)
    if type(value) is bytes:
        return [value]
    if not path and value is not None:
        raise BrokenRecord(f"the record is {kind_of(value)}, not a string like the first ones")
    parts = [part for part in _flattened(value) if part is not None]
    for part in parts:
        if isinstance(part, Ids):
            raise BrokenRecord(
                f"the field {'.'.join(path)!r} holds integers, not a string",
                "if they are token ids, pass --ids-field",
            )
        if not isinstance(part, bytes):
            cause = f"the field {'.'.join(path)!r} {'is' if part is value else 'holds'} {kind_of(part)}, not a string"
            if isinstance(part, dict):
                raise BrokenRecord(cause, f"name a field inside it with --text-field ({PANDAS_HINT})")
            raise BrokenRecord(cause)
    return parts


def sample_values(record: Any, path: Path) -> list[str]:
    """The start of each string at `path`, for messages."""
    values = _flattened(_value_at(record, path))
    return [value[:200].decode(errors="replace") for value in values if type(value) is bytes]
