"""All that reaches into Numba's private parts, each with its reason. The tests of this file fail if one changes."""

import contextlib
import hashlib
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.serialize import dumps

from maskmill.transforms.numeric.kernel_hash import kernel_hash

# This file holds the compiler's options and the cache's format.
_VERSIONS = hashlib.sha256(Path(__file__).read_bytes()).hexdigest(), numba.__version__, np.__version__


def cached_kernel(function: Any) -> Any:
    """A kernel goes without Numba's runtime, so that it loads without the compiler: 0.4 s and 33 MB in each worker."""
    options = {"nogil": True, "_nrt": False}
    try:
        kernel = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # nowhere to write: not in the package, nor in the user's cache folder
        return numba.njit(**options)(function)
    if not numba.config.DISABLE_JIT:
        kernel._cache = _KernelCache(kernel)
        kernel.compile = kernel._cache.compile_once
    return kernel


class _KernelCache(NullCache):  # type: ignore[misc]
    """Takes the place of Numba's disk cache, in the folder that Numba chose.

    Numba's own notices changes in a kernel's own file only, so after an upgrade it can run the old version's code.
    It also lets all workers compile at once, and its index can then name the wrong code. Here a kernel has one file
    for each set of types and kind of processor, which the next version replaces.
    """

    def __init__(self, kernel: Any) -> None:
        self._function, self._compile = kernel.py_func, kernel.compile
        self._folder, self._target = Path(kernel.stats.cache_path), kernel.targetctx

    def compile_once(self, signature: Any) -> Any:
        """One process compiles a missing kernel. The others wait, and then load it."""
        with global_compiler_lock:  # taken first, or two threads could each hold one of the locks
            if not self._read(signature):
                with _locked(self._path(signature, ".lock")):
                    if not self._read(signature):
                        return self._compile(signature)
            return self._compile(signature)

    def load_overload(self, signature: Any, target: Any) -> Any:
        code = self._read(signature)
        return CompileResult._rebuild(target, *pickle.loads(code)) if code else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:  # addresses in this process
            return
        code = dumps(result._reduce())
        with contextlib.suppress(OSError):  # a full disk costs only time
            self._path(signature, ".kernel").write_bytes(self._seal(signature, code) + code)
            for outdated in self._folder.glob("*.nb[ic]"):  # from versions that used Numba's cache
                outdated.unlink()

    def _read(self, signature: Any) -> bytes | None:
        try:
            stored = self._path(signature, ".kernel").read_bytes()
        except OSError:
            return None
        return stored[32:] if stored[:32] == self._seal(signature, stored[32:]) else None

    def _seal(self, signature: Any, code: bytes) -> bytes:
        """Differs for a file that is another version's, damaged, or still being written."""
        source = ascii((_VERSIONS, kernel_hash(self._function, signature)))
        return hashlib.sha256(source.encode() + code).digest()

    def _path(self, signature: Any, suffix: str) -> Path:
        variant = signature, self._target.codegen().magic_tuple(), sys.implementation.cache_tag
        name = f"{self._function.__module__.rpartition('.')[2]}.{self._function.__name__}"
        return self._folder / f"{name}-{hashlib.sha256(ascii(variant).encode()).hexdigest()[:16]}{suffix}"


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, OSError):  # on Windows or without locks, each process compiles
            import fcntl

            fcntl.flock(stack.enter_context(path.open("ab")), fcntl.LOCK_EX)
        yield
