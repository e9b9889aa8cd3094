"""Hashes all that Numba compiles into a kernel: its code, and the helpers and constants that it reaches in any file.

It looks at what the process has loaded, not at the files, which an upgrade may have replaced since the import.
"""

import hashlib
import inspect
import sys
import types
from typing import Any

import numba
import numpy as np

_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}


def kernel_hash(function: Any, argument_types: Any) -> str:
    return hashlib.sha256(ascii(_described((function, argument_types))).encode()).hexdigest()


def _described(value: Any, names: tuple[str, ...] = ()) -> Any:
    """Nested tuples and lists of plain values. `names` are the attributes that the code around it may read."""
    value = inspect.unwrap(value) if callable(value) else value  # a kernel or an intrinsic
    match value:
        case types.FunctionType() if _is_ours(value.__module__):
            names = _names_in(value.__code__)
            used = [value.__globals__[name] for name in names if name in value.__globals__]
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return _described((value.__code__, value.__defaults__, *cells, *used), names)
        case types.CodeType():
            return value.co_code, value.co_names, value.co_varnames, _described(value.co_consts)
        case types.ModuleType() if _is_ours(value.__name__):
            return [_described(getattr(value, name), names) for name in names if hasattr(value, name)]
        case tuple():
            return getattr(value, "_fields", ()), [_described(item, names) for item in value]
        case np.ndarray() | np.generic():
            return value.dtype, value.shape, value.tobytes()
        case None | types.EllipsisType() | int() | float() | str() | bytes():
            return value
        case numba.types.Type():
            return value.name, getattr(value, "fields", ()), _described(getattr(value, "types", ()))
        case type() if issubclass(value, tuple):
            return getattr(value, "_fields", ()), _described(value.__new__.__defaults__)
    if not hasattr(value, "__name__") or _is_ours(getattr(value, "__module__", "builtins")):
        raise TypeError(f"a kernel uses {value!r}, in which kernel_hash.py can't see a change")
    return value.__name__  # a library's module, class or function


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] not in _LIBRARIES


def _names_in(code: types.CodeType) -> tuple[str, ...]:
    inner = (name for part in code.co_consts if isinstance(part, types.CodeType) for name in _names_in(part))
    return (*code.co_names, *inner)
