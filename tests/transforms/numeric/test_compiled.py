"""A build can tell its user when it has to compile."""

from concurrent.futures import ThreadPoolExecutor

import numba

from maskmill.transforms.numeric.compiled import on_first_compile


def uncompiled(module):
    def double(number):
        return 2 * number

    double.__module__ = module
    return numba.njit(double)


def test_compiling_is_announced_once_and_only_for_our_own_kernels():
    announced, ours = [], [uncompiled(on_first_compile.__module__) for _ in range(2)]
    with on_first_compile(lambda: announced.append("first")), ThreadPoolExecutor(4) as threads:
        uncompiled("numba")(1)
        assert not announced
        assert list(threads.map(lambda kernel: kernel(2), ours * 2)) == [4] * 4
    with on_first_compile(lambda: announced.append("second")):
        ours[0](3)
    assert announced == ["first"]
