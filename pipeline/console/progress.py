"""Progress bars and remarks, on standard error."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, TextIO, cast

from maskmill.pipeline.console.escaping import printable


class _StandardError:
    """Ignores a standard error that is closed or full: that must not cost a dataset."""

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stderr.write(text)
            sys.stderr.flush()

    def __getattr__(self, name: str) -> Any:  # tqdm asks for the encoding and the terminal's width
        return (lambda: None) if name == "flush" else getattr(sys.stderr, name)


def say(remark: str) -> None:
    _StandardError().write(printable(remark) + "\n")


@contextlib.contextmanager
def progress_bar(title: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
    """Yields a function that advances the bar. A log gets few lines, and none from a job that fails at once."""
    from tqdm import tqdm

    in_notebook = "ipykernel" in sys.modules
    pause = 0.2 if in_notebook or os.isatty(2) else 10
    with tqdm(
        file=cast(TextIO, _StandardError()),
        desc=title,
        total=total,
        unit=unit,
        unit_scale=True,
        mininterval=pause,
        delay=pause,
        dynamic_ncols=True,
    ) as bar:
        yield lambda amount: bar.update(min(amount, total - bar.n))  # the total is an estimate
        bar.update(total - bar.n)
        bar.delay = 0  # a finished bar is always shown
