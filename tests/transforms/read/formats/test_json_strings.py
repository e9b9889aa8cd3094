"""The kernel that unescapes JSON strings, against Python's json module."""

import json
import random
import re

import pytest
from msgspec import Raw

from maskmill.transforms.read.formats import json_records
from maskmill.transforms.read.formats.json_records import text_parser
from maskmill.transforms.read.formats.json_strings import unescaped
from support.corpora import read

values_of = text_parser(("text",), None, Raw)


def test_every_code_point_is_unescaped():
    texts = [
        "".join(map(chr, range(at, at + 256))) for at in range(0, 0x110000, 256) if not 0xD800 <= at < 0xE000
    ]
    assert unescaped(values_of([json.dumps({"text": text}).encode() for text in texts])) == [
        text.encode() for text in texts
    ]


def test_escapes_at_any_offset_give_what_json_does():
    draw = random.Random(0)
    pieces = [
        *re.findall(r"\\.", r"\"\\\/\b\f\n\r\t"),
        r"\u0022",
        r"\u005C",
        r"\uD83d\uDe00",
        "é",
        "u0041",
        "😀",
    ]
    for _ in range(300):
        strings = [
            "".join(
                "x" * draw.choice([0, 0, 1, 63, 64, draw.randrange(140)]) + draw.choice([*pieces, ""])
                for _ in range(draw.randrange(6))
            )
            for _ in range(draw.randint(1, 5))
        ]
        records = [f'{{"a": "\\"", "text": "{string}" }}'.encode() for string in strings]
        assert unescaped(values_of(records)) == [json.loads(record)["text"].encode() for record in records]


@pytest.mark.parametrize(
    "value",
    [
        "null",
        "7",
        '["a", "b"]',
        '{"a": "b"}',
        '""',
        '"a\\r\\nb "',
        r'"\ud83d"',
        r'"\ude00\ud83d"',
        r'"\ud83dabcdef"',
        r'"\ud83d\u0041"',
        r'"\ud83d\n"',
        r'"\u12"',
        r'"\uzzzz"',
        r'"\x41"',
        '"a\tb"',
        '"open',
        '"a\\"',
    ],
)
def test_an_odd_value_is_read_as_without_the_kernel(save, monkeypatch, value):
    path = save("a.jsonl", f'{{"text": "One."}}\n{{"text": {value}}}\n{{"text": "Two."}}\n')
    expected = read(path, on_bad_record="skip")
    monkeypatch.setattr(json_records, "_KERNEL_BYTES", 0)
    assert read(path, on_bad_record="skip") == expected
