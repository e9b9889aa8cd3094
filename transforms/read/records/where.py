"""The conditions of --where, such as `score >= 3`. They are parsed, never evaluated as code."""

import operator
import re
from typing import Any, NamedTuple

from maskmill.schemas.config import Config
from maskmill.schemas.errors import UsageError

_OPERATORS: dict[str, Any] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_QUOTED = r""""[^"]*"|'[^']*'"""
_CONDITION = re.compile(rf"({_QUOTED}|[^=!<>]+?)\s*([=!<>]=|[<>])\s*({_QUOTED}|[\w.:/@+-]+)")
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
    dict: "an object",
    type(None): "null",
}


class BrokenRecord(Exception):
    """Holds the cause and, if fixing the record is not the only remedy, the remedy."""


class Condition(NamedTuple):
    text: str
    field: str
    operator: str
    value: bytes | float | bool | None  # strings are UTF-8, which sorts as the characters do

    def holds(self, found: Any, *, is_csv: bool) -> bool:
        """A CSV cell has no type of its own, so it is read as the type that it is compared with."""
        if is_csv and not isinstance(self.value, bytes):
            found = None if found.strip().lower() in _CSV_NULLS else _literal(found.strip())
        if self.value is not None and kind_of(found) != kind_of(self.value):
            shown = f" ({found[:40].decode(errors='replace')!r})" if isinstance(found, bytes) else ""
            remedy = "fix the record or the condition"
            if found is None:
                remedy = f"add --where '{self.field} != null' to leave such records out"
            cause = f"--where {self.text!r} needs {kind_of(self.value)}, but the field is {kind_of(found)}"
            raise BrokenRecord(cause + shown, remedy)
        return bool(_OPERATORS[self.operator](found, self.value))


def parse_where(config: Config) -> list[Condition]:
    """Raises `UsageError` for a condition that is not of the form FIELD OP VALUE."""
    return [_condition(text) for text in config.where or ()]


def _condition(text: str) -> Condition:
    if not (match := _CONDITION.fullmatch(text.strip())):
        raise UsageError(
            f"--where {text!r} is not FIELD OP VALUE, as in 'score >= 3' or 'lang == en'; use one of "
            f"{' '.join(_OPERATORS)}, quote a value that has spaces, and give each condition on its own"
        )
    field, comparison, word = match.groups()
    is_quoted = word[0] in "\"'"
    value = word[1:-1].encode(errors="replace") if is_quoted else _literal(word.encode())
    if comparison not in ("==", "!=") and not (
        is_quoted or kind_of(value) == "a number" or _DATE.match(word)
    ):
        raise UsageError(f"--where {text!r} can't order by {word}; give a number, a date or a quoted string")
    return Condition(text, field[1:-1] if re.fullmatch(_QUOTED, field) else field, comparison, value)


def _literal(word: bytes) -> bytes | float | bool | None:
    return number(word) if _NUMBER.fullmatch(word) else _CONSTANTS.get(word.lower(), word)


def number(digits: bytes) -> float:
    """Whole numbers stay exact, as ids can be longer than a float holds."""
    try:
        return int(digits)
    except ValueError:
        return float(digits)


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), f"a {type(value).__name__}")
