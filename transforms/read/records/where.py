"""The conditions of --where, such as `score >= 3`. They are parsed, never evaluated as code."""

import operator
import re
from typing import Any, NamedTuple

from maskmill.schemas.config import Config, flag
from maskmill.schemas.errors import UsageError
from maskmill.transforms.read.streams.cleaning import BrokenRecord
from maskmill.transforms.read.streams.token_ids import Ids

FILE_FIELDS = ("@file", "@folder")
_OPERATORS: dict[str, Any] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda found, values: not isinstance(found, list | dict) and found in values,
    "not in": lambda found, values: isinstance(found, list | dict) or found not in values,
}
_QUOTED = r""""[^"]*"|'[^']*'"""
_VALUE = rf"{_QUOTED}|[\w.:/@+-]+"
_CONDITION = re.compile(rf"({_QUOTED}|[^=!<>]+?)\s*([=!<>]=|[<>])\s*({_VALUE})")
_VALUES = rf"\s*(?:{_VALUE})(?:\s*,\s*(?:{_VALUE}))*+\s*,?\s*"
_MEMBERSHIP = re.compile(rf"({_QUOTED}|[^=!<>]+?)\s+(not in|in)\b\s*({_VALUES}|\({_VALUES}\)|\[{_VALUES}\])")
_NUMBER = re.compile(rb"(?i)[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?")
_DATE = re.compile(r"\d{4}-\d\d")
_CONSTANTS = {b"true": True, b"false": False, b"null": None}
_CSV_NULLS = (b"", b"nan", b"na", b"n/a", b"\\n")
_KINDS = {
    bytes: "a string",
    int: "a number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    Ids: "a list",
    dict: "an object",
    type(None): "null",
}


class Condition(NamedTuple):
    option: str  # its flag
    text: str
    field: str
    operator: str
    value: bytes | float | bool | None  # strings are UTF-8, which sorts as the characters do
    values: frozenset[Any] = frozenset()  # of `in`, whose `value` is one of them

    def holds(self, found: Any, *, is_csv: bool) -> bool:
        """A CSV cell has no type of its own, so it is read as the type that it is compared with."""
        if is_csv and not isinstance(self.value, bytes):
            found = None if found.strip().lower() in _CSV_NULLS else _literal(found.strip())
        if self.value is not None and kind_of(found) != kind_of(self.value):
            shown = f" ({found[:40].decode(errors='replace')!r})" if isinstance(found, bytes) else ""
            remedy = "fix the record or the condition"
            if found is None:
                remedy = f"add --where '{self.field} != null' to leave such records out"
            cause = (
                f"{self.option} {self.text!r} needs {kind_of(self.value)}, but the field is {kind_of(found)}"
            )
            raise BrokenRecord(cause + shown, remedy)
        return bool(_OPERATORS[self.operator](found, self.values or self.value))


def parse_conditions(config: Config, option: str) -> list[Condition]:
    """Raises `UsageError` for a condition that is not of the form FIELD OP VALUE."""
    return [_condition(flag(option), text) for text in getattr(config, option) or ()]


def parse_where(config: Config) -> list[Condition]:
    return [*parse_conditions(config, "where"), *parse_conditions(config, "validation_where")]


def other_fields(config: Config) -> dict[str, str]:
    """The fields of a record that a build needs besides the text, each with an option that names it."""
    named = {condition.field: condition.option for condition in parse_where(config)}
    named |= {
        field: flag(name) for name in ("sources_by", "validation_by") if (field := getattr(config, name))
    }
    return {field: option for field, option in named.items() if field not in FILE_FIELDS}


def _condition(option: str, text: str) -> Condition:
    if not (match := _CONDITION.fullmatch(text.strip()) or _MEMBERSHIP.fullmatch(text.strip())):
        raise UsageError(
            f"{option} {text!r} is not FIELD OP VALUE, as in 'score >= 3' or 'lang in (en, de)'; use one of "
            f"{', '.join(_OPERATORS)}, quote a value that has spaces, and give each condition on its own"
        )
    field, comparison, word = match.groups()
    field = field[1:-1] if re.fullmatch(_QUOTED, field) else field
    values = [
        w[1:-1].encode(errors="replace") if w[0] in "\"'" else _literal(w.encode())
        for w in re.findall(_VALUE, word)
    ]
    if len(kinds := sorted(set(map(kind_of, values)))) > 1:
        raise UsageError(
            f"{option} {text!r} lists {' and '.join(kinds)}; give values of one type, or quote them all"
        )
    if comparison[0] in "<>" and not (word[0] in "\"'" or kinds == ["a number"] or _DATE.match(word)):
        raise UsageError(f"{option} {text!r} can't order by {word}; give a number, a date or a quoted string")
    return Condition(
        option, text, field, comparison, values[0], frozenset(values if "in" in comparison else ())
    )


def _literal(word: bytes) -> bytes | float | bool | None:
    return number(word) if _NUMBER.fullmatch(word) else _CONSTANTS.get(word.lower(), word)


def number(digits: bytes | str) -> float:
    """Whole numbers stay exact, as ids can be longer than a float holds."""
    try:
        return int(digits)
    except ValueError:
        return float(digits)


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), f"a {type(value).__name__}")
