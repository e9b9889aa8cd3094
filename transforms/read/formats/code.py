"""Source code: a file is one document, with its blank lines and indentation."""

import re
from collections.abc import Iterator

from maskmill.schemas.config import Config
from maskmill.transforms.read.formats.buffering import plain_documents
from maskmill.transforms.read.formats.format import Format, Sniffed
from maskmill.transforms.read.streams import compression, limits
from maskmill.transforms.read.streams.input_file import InputFile

_SUFFIXES = re.compile(
    r"""asm|bash|c|cc|cjs|clj|cljs|cmake|cpp|css|cu|cuh|cxx|dart|erl|ex|exs|f03|f90|f95|fish|go|groovy|h|hh|hpp|hs
    |java|jl|js|jsx|kt|kts|lean|lisp|lua|mjs|nim|pas|php|pm|proto|ps1|py|pyi|pyx|r|rb|rkt|rs|scala|scm|scss|sol
    |sql|svelte|swift|tcl|tsx|vb|vhd|vhdl|vue|zig|zsh""",
    re.VERBOSE,
)
#: Also the codes of languages, as in a parallel corpus's train.cs, or of other data. Their content decides.
_AMBIGUOUS = frozenset(["cs", "d", "el", "fs", "m", "ml", "mm", "pl", "s", "sh", "sv", "ts", "v"])
_CODE_LINE = re.compile(
    rb"(?m)[{}]\s*?$|[)\]];$|[=$].*;$|^\s*(?:import|export|using|use|open|let|module|function|fi|done|echo|end)\b"
    rb"|^\s*(?://|#[!i]|\(def)|^\w+="
)


def is_named_as_code(location: str) -> bool:
    return bool(_SUFFIXES.fullmatch(location.rpartition(".")[2].lower()))


def _claims(head: bytes, config: Config, named: str | None, location: str) -> bool:
    if config.format or config.documents or config.document_separator:
        return config.format == "code"
    name = location.rpartition("/")[2].lower()
    stem, _, suffix = (name.rpartition(".")[0] if name.endswith(compression.SUFFIXES) else name).rpartition(
        "."
    )
    if not stem or suffix not in _AMBIGUOUS:
        return bool(stem) and is_named_as_code(suffix)
    start = head[: limits.SNIFFED_BYTES]
    return start.startswith(b"#!") or 10 * len(_CODE_LINE.findall(start)) > start.count(b"\n") + 1


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    source.note("read as source code, one document a file (--format text cuts it at blank lines)")
    remedy = "leave the file out, or pass --documents blank-line"
    return plain_documents(source, sniffed.text(source), lambda data: [data], remedy=remedy)


CODE = Format(title="source code", read=_read, claims=_claims, is_plain=True, may_hold_markup=True)
