import sys
import types
from collections import namedtuple

import numba
import pytest

from maskmill.transforms.numeric.kernel_hash import kernel_hash

ELSEWHERE = """
import collections, numpy as np
LIMIT, SCALE, TABLE, LIMITS = 10, np.uint64(3), np.arange(5000), (1, (2, 3))
Pair = collections.namedtuple("Pair", "low high")
def inner(x, step=4): return np.minimum(x + step, LIMIT)
def outer(x): return [inner(y) * SCALE for y in LIMITS], Pair(x, 7).low
UNUSED = 8
"""
KERNEL = "import elsewhere\nfrom elsewhere import outer\ndef kernel(x): return outer(elsewhere.TABLE[x])"


def hash_with(source, monkeypatch, argument=0):
    monkeypatch.setitem(sys.modules, "elsewhere", module := types.ModuleType("elsewhere"))
    exec(source, vars(module))
    exec(KERNEL, scope := {"__name__": "kernels"})
    return kernel_hash(scope["kernel"], (numba.typeof(argument),))


def test_it_changes_with_all_that_a_kernel_reaches_and_with_nothing_else(monkeypatch):
    changes = {
        "10": "11",
        "uint64(3)": "int64(3)",
        "arange(5000)": "arange(5000) * (np.arange(5000) != 2500)",
        "(2, 3)": "(2, 3.0)",
        "low high": "high low",
        "step=4": "step=5",
        "minimum": "maximum",
        "x + step": "x - step",
        "* SCALE": "+ SCALE",
        "x, 7": "x, 6",
    }
    sources = [ELSEWHERE, *(ELSEWHERE.replace(*change) for change in changes.items())]
    hashes = [hash_with(source, monkeypatch) for source in sources]
    assert len(set(hashes)) == len(sources)
    assert hash_with("# moved\n" + ELSEWHERE.replace("= 8", "= 9"), monkeypatch) == hashes[0]


def test_it_changes_with_the_order_of_an_arguments_fields(monkeypatch):
    one, other = (namedtuple("Pair", fields)(1, 2) for fields in ("low high", "high low"))
    assert hash_with(ELSEWHERE, monkeypatch, (one, 1)) != hash_with(ELSEWHERE, monkeypatch, (other, 1))


def test_a_value_that_it_cannot_see_into_is_refused(monkeypatch):
    with pytest.raises(TypeError, match="can't see a change"):
        hash_with(ELSEWHERE + "LIMIT = object()", monkeypatch)
