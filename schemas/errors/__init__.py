"""Errors meant for users. Each message is one line that gives the cause and the remedy."""

import contextlib
import re
from collections.abc import Collection, Iterator

_FLAG = re.compile(r"(?<![\w-])--([a-z]+(?:-[a-z]+)*)(?![\w-])(?: ([\w.-]*\w)(?![\w.-]*/))?")


class MaskmillError(Exception):
    """A job failed. The command line prints `message` alone and exits with `exit_status`."""

    exit_status = 1
    _python_message: str | None = None

    def __init__(self, message: str) -> None:  # torch passes it by name, to raise a worker's error again
        super().__init__(message)

    @property
    def message(self) -> str:
        """The message with options spelled as command-line flags."""
        return super().__str__()

    def __str__(self) -> str:
        return self._python_message or self.message


class DataError(MaskmillError, ValueError):
    """The corpus, a dataset or a saved state is broken, or can't give what was asked for."""


class UsageError(MaskmillError, ValueError):
    """The call is wrong: an impossible option, or a path that names nothing."""

    exit_status = 2


@contextlib.contextmanager
def spelled_as(keywords: Collection[str], words: Collection[str]) -> Iterator[None]:
    """Makes errors say `masking="word"` for `--masking word`. `words` are the values to put in quotes."""

    def respell(found: re.Match[str]) -> str:
        keyword, following = found[1].replace("-", "_"), found[2]
        if keyword not in keywords:
            return found[0]
        keyword = keyword.removesuffix("_input")  # `build` calls --validation-input `validation`
        if following in words:
            return f'allow=["{following}"]' if keyword == "allow" else f'{keyword}="{following}"'
        if following and (following[0].isdigit() or following.title() in ("True", "False")):
            return f"{keyword}={following.capitalize()}"
        value = "True" if keyword in ("overwrite", "dedup", "add_missing_tokens") else ""
        return f"{keyword}={value}" + (f" {following}" if following else "")

    try:
        yield
    except MaskmillError as error:
        error._python_message = _FLAG.sub(respell, error.message)
        raise
