"""Escapes control codes, so that corpus text and file names are safe to print on a terminal."""

import json
import re
import sys
from collections.abc import Iterable

# Control codes, line and paragraph separators, overrides of direction, and surrogates from undecodable names.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """The text on one line, with each control code written as an escape such as \\x1b."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def print_lines(lines: Iterable[str]) -> None:
    """Escapes what the output's encoding lacks, as corpus text may be in any script."""
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))


def print_json(result: object) -> None:
    print(json.dumps(result, indent=1))


def print_result(result: object, lines: Iterable[str], *, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_lines(lines)
