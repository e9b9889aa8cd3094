"""Checks of the numbers that Python callers and mixtures give."""

import contextlib
import math
import numbers
import operator
from typing import Any

from maskmill.schemas.errors import UsageError


def whole_number(name: str, value: Any, *, low: int, high: int = 2**63 - 1) -> int:
    with contextlib.suppress(TypeError):
        if not isinstance(value, bool) and low <= (number := operator.index(value)) <= high:
            return number
    limits = f"from {low} to {high}" if high < 2**63 - 1 else f"of {low} or more, within 64 bits"
    raise UsageError(f"{name} can't be {value!r}; give a whole number {limits}")


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def real_number(name: str, value: Any, *, may_be_zero: bool = True, high: float = math.inf) -> float:
    if is_number(value) and 0 <= value <= min(high, 1e300) and (value > 0 or may_be_zero):
        return float(value)
    limits = ("of 0 or more" if may_be_zero else "above 0") + (f", up to {high}" if high < math.inf else "")
    raise UsageError(f"{name} can't be {value!r}; give a number {limits}")


def mask_rate(value: Any) -> float:
    return real_number("masked_lm_prob", value, may_be_zero=False, high=1)
