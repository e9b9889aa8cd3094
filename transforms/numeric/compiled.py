"""Compiles the loops that NumPy can't express. Numba needs no compiler, and keeps its results on disk."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba.core import cgutils, event
from numba.extending import intrinsic, register_jitable

from maskmill.transforms.numeric.numba_internals import cached_kernel

_Function = TypeVar("_Function", bound=Callable[..., Any])

#: In a kernel, widens an array element for arithmetic. Numba would make a float of a signed and an unsigned one.
signed = cast(Callable[[Any], int], np.int64)


def lean_kernel(function: _Function) -> _Function:
    """A function that Python calls and that runs compiled, without the GIL.

    It allocates nothing: it fills arrays that the caller passes, and returns numbers at most. Give it the same types
    on every call: contiguous arrays of one dtype, always or never writable. Each other set is compiled anew.
    """
    return cast(_Function, cached_kernel(function))


def helper(function: _Function) -> _Function:
    """A function that is compiled into the kernels that call it, and stays plain Python elsewhere."""
    return cast(_Function, register_jitable(function))


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """In a kernel, `prefetch(array, index)` starts to load `array.flat[index]`. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.gep(data, [context.cast(builder, arguments[1], index, numba.intp)])
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_reading, keep_close, is_data = map(cgutils.int32_t, (0, 3, 1))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(
            function, [builder.bitcast(address, cgutils.voidptr_t), for_reading, keep_close, is_data]
        )
        return context.get_dummy_value()

    return numba.void(array, index), generate


@intrinsic  # type: ignore[untyped-decorator]
def lowest_bit(typing_context: Any, bits: Any) -> Any:
    """In a kernel, `lowest_bit(bits)` is the place of the lowest bit that is set in a uint64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return numba.int64(numba.uint64), generate


@intrinsic  # type: ignore[untyped-decorator]
def eight_bytes(typing_context: Any, array: Any, at: Any) -> Any:
    """In a kernel, `eight_bytes(array, at)` is the little-endian uint64 that starts at byte `at`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments, 0, ir.IntType(64)), align=1)

    return numba.uint64(array, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(typing_context: Any, target: Any, to: Any, source: Any, at: Any, size: Any) -> Any:
    """In a kernel, `copy_bytes(target, to, source, at, size)` is C's memcpy. All three numbers count bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        ends = (_address(context, builder, signature, arguments, i, cgutils.int8_t) for i in (0, 2))
        cgutils.raw_memcpy(builder, *ends, arguments[4], 1)
        return context.get_dummy_value()

    return numba.void(target, numba.int64, source, numba.int64, numba.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def bytes_between(typing_context: Any, array: Any, at: Any, low: Any, high: Any) -> Any:
    """In a kernel, bit i of `bytes_between(array, at, low, high)` is `low <= array[at + i] <= high`, for 64 bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(cgutils.int8_t, 64)
        values = builder.load(_address(context, builder, signature, arguments, 0, vector), align=1)
        firsts = (builder.insert_element(vector(None), limit, cgutils.int32_t(0)) for limit in arguments[2:])
        lows, highs = (builder.shuffle_vector(v, v, ir.VectorType(cgutils.int32_t, 64)(None)) for v in firsts)
        inside = builder.icmp_unsigned("<=", builder.sub(values, lows), builder.sub(highs, lows))
        return builder.bitcast(inside, ir.IntType(64))

    return numba.uint64(array, numba.int64, numba.uint8, numba.uint8), generate


def _address(context: Any, builder: Any, signature: Any, arguments: Any, place: int, kind: Any) -> Any:
    """A pointer into the array that is argument `place`, at the byte that the next argument gives."""
    data = context.make_array(signature.args[place])(context, builder, arguments[place]).data
    address = builder.gep(builder.bitcast(data, cgutils.voidptr_t), [arguments[place + 1]])
    return builder.bitcast(address, kind.as_pointer())


@contextlib.contextmanager
def on_first_compile(notify: Callable[[], object]) -> Iterator[None]:
    """Calls `notify` once, if any thread starts to compile a kernel. Loading one from disk doesn't count."""
    with event.install_listener("numba:compile", _FirstCompile(notify)):
        yield


class _FirstCompile(event.Listener):  # type: ignore[misc]
    def __init__(self, notify: Callable[[], object]) -> None:
        self._notify, self._has_notified = notify, False

    def on_start(self, started: Any) -> None:  # Numba holds its compiler lock here
        if not self._has_notified and started.data["dispatcher"].py_func.__module__.startswith("maskmill."):
            self._has_notified = True
            self._notify()

    def on_end(self, ended: Any) -> None:
        pass
