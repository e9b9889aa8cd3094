"""Finding the records of a JSON file: one a line, the items of an array, or indented objects in a row."""

import io
from collections.abc import Iterable, Iterator

from maskmill.transforms.reading.decoding import Block
from maskmill.transforms.reading.json_records import TextPicker
from maskmill.transforms.reading.source import Source

_SAMPLED_LINES = 100


def read_json_lines(source: Source, blocks: Iterable[Block], head_lines: bytes) -> Iterator[list[bytes]]:
    picker = TextPicker(source, head_lines.lstrip().split(b"\n", _SAMPLED_LINES)[:_SAMPLED_LINES])
    for block in blocks:
        lines = io.BytesIO(block.data).readlines()  # several times faster than split
        yield picker.documents(lines, block.line.__add__, is_sound=block.is_sound)
