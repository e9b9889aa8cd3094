"""`inspect`: a dataset's summary and examples, for a terminal or a program."""

import shutil
import unicodedata
from collections.abc import Iterator
from typing import Any

from maskmill.pipeline.console.escaping import printable
from maskmill.pipeline.console.summary import summary_json, summary_lines
from maskmill.pipeline.report.examples import LEGEND, Segment, ShownRow, example_json, example_title, passages
from maskmill.pipeline.verify.dataset_reader import DatasetReader
from maskmill.transforms.tokenize.tokenizer.decoder import TokenDecoder

_STYLES = {"masked": "1;36", "replaced": "1;31", "kept": "1;32", "special": "1;35", "gap": "2", "title": "1"}
_MARKS = {"masked": "⟦{}⟧", "replaced": "⟦{}→{}⟧", "kept": "⟦={}⟧"}
_INDENT, _WIDEST = "    ", 120


def inspection_json(dataset: DatasetReader, examples: list[ShownRow]) -> dict[str, Any]:
    decoder = TokenDecoder(dataset.definition())
    described = [example_json(example, decoder) for example in examples]
    return {"dataset": dataset.folder, **summary_json(dataset.manifest), "examples": described}


def inspection_lines(
    dataset: DatasetReader, examples: list[ShownRow], *, colour: bool, in_full: bool
) -> Iterator[str]:
    manifest, decoder = dataset.manifest, TokenDecoder(dataset.definition())
    width = max(20, min(shutil.get_terminal_size((100, 0)).columns, _WIDEST) - len(_INDENT))

    def paint(kind: str, text: str) -> str:
        return f"\x1b[{_STYLES[kind]}m{text}\x1b[0m" if colour and kind in _STYLES else text

    yield paint("title", printable(dataset.folder))
    yield from summary_lines(manifest)
    if examples:
        yield "\n" + "  ".join(paint(segment.kind, _marked(segment)) for segment in LEGEND)
    for example in examples:
        yield "\n" + paint("title", example_title(example, manifest))
        for caption, segments in passages(example, manifest, decoder, in_full=in_full):
            yield "  " + paint("gap", caption)
            for line in _wrapped(segments, width):
                yield _INDENT + "".join(paint(kind, text) for kind, text in line)


def _marked(segment: Segment) -> str:
    return _MARKS.get(segment.kind, "{}").format(printable(segment.text), printable(segment.seen))


def _wrapped(segments: list[Segment], width: int) -> Iterator[list[tuple[str, str]]]:
    """Lines of (kind, text). Lines break at spaces, or inside a word that is too long for one line."""
    words: list[list[tuple[str, str]]] = [[]]
    for segment in segments:
        parts = list(_marked(segment)) if segment.kind == "text" else [_marked(segment)]
        for part in parts:
            if part != " ":
                words[-1].append((segment.kind, part))
            elif words[-1]:
                words.append([])
    line: list[tuple[str, str]] = []
    used = 0
    for word in filter(None, words):
        sizes = [_columns(text) for _, text in word]
        if line and used + 1 + sum(sizes) > width >= sum(sizes):
            yield line
            line, used = [], 0
        for part_of_word, size in zip([("text", " "), *word], [1, *sizes], strict=True):
            if line and used + size > width:
                yield line
                line, used = [], 0
            if line or part_of_word[1] != " ":
                line.append(part_of_word)
                used += size
    if line:
        yield line


def _columns(text: str) -> int:
    return sum(
        0 if unicodedata.category(c) == "Mn" else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )
