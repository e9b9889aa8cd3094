"""A file of document ids, one on each line, as `maskmill trace` writes it."""

import codecs
import os
from collections.abc import Set

import numpy as np
from numpy.typing import NDArray

from maskmill.schemas import storage
from maskmill.schemas.errors import MaskmillError, UsageError

# PowerShell's `>` writes UTF-16.
_ENCODINGS = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def read_document_ids(path: str | os.PathLike[str]) -> NDArray[np.int64]:
    """The distinct ids, ascending. Blank lines and anything after a `#` are ignored."""
    location = storage.absolute(path)
    try:
        data = storage.read_bytes(location)
    except OSError as error:
        raise UsageError(f"{location} can't be read ({error}); give a file of document ids") from None
    ids = []
    for number, line in enumerate(_decoded(data).splitlines(), 1):
        if not (word := line.partition("#")[0].strip()):
            continue
        if not (word.isascii() and word.isdecimal() and len(word) < 20 and int(word) < 2**63):
            raise UsageError(
                f"{location}, line {number}: {word[:40]!r} is not a document id; "
                "give one whole number on each line, as `maskmill trace` prints them"
            )
        ids.append(int(word))
    return np.unique(np.array(ids, np.int64))


def add_document_ids(path: str, ids: Set[int]) -> tuple[int, int]:
    """Appends the missing ids, in the file's own encoding and line ends. Counts them, and all that it now lists."""
    location = storage.absolute(path)
    listed = set(read_document_ids(location).tolist()) if os.path.isfile(location) else set()
    try:
        with open(location, "a+b") as file:
            file.seek(0)
            text = _decoded(data := file.read())
            end = "\r\n" if "\r\n" in text else "\n"
            lines = [*[""] * (text[-1:] not in ("", "\n")), *sorted(ids - listed)]
            file.write("".join(f"{line}{end}" for line in lines).encode(_ENCODINGS.get(data[:2], "utf-8")))
    except OSError as error:
        raise MaskmillError(
            f"{path} can't be written ({error.strerror}); choose another --write-ids"
        ) from None
    return len(ids - listed), len(ids | listed)


def _decoded(data: bytes) -> str:
    return data.decode(_ENCODINGS.get(data[:2], "utf-8"), "replace").removeprefix("\ufeff")
