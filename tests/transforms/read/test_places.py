"""Each document's file, line and member, for tracing."""

import pytest

from maskmill.schemas.config import Config
from maskmill.transforms.read import find_files, plan_slices, read_with_places
from maskmill.transforms.read.streams import limits
from support.corpora import COMPRESSORS, WRITERS, as_tar, as_zip

TEXTS = [f"text{number}. " + "More.\nAnd more." * (number % 3) if number % 7 else " " for number in range(60)]
#: How many lines above its text a record begins.
LINES_ABOVE = {"indented.json": 4, "objects.json": 2, "wiki": 1, "wet": 4}


def places(path, **options):
    config, found = Config(tokenizer="unused", **options), {}
    for file_slice in plan_slices(find_files([path])[0], config, slice_bytes=100, workers=3):
        for documents, place_of in read_with_places(file_slice, config):
            found |= {text.decode(): place_of(index) for index, text in enumerate(documents)}
    return found


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("container", ["plain", "gz", "tar", "zip"])
def test_every_document_is_placed_from_any_slice(save, monkeypatch, suffix, container):
    monkeypatch.setattr(limits, "STRIPE_BYTES", 200)
    data, name = WRITERS[suffix](TEXTS), f"sub/a.{suffix}"
    packed = {
        "plain": data,
        "gz": COMPRESSORS["gz"](data),
        "tar": as_tar({name: data}),
        "zip": as_zip({name: data}),
    }
    is_archive = container in ("tar", "zip")
    path = save("archive" if is_archive else name, packed[container])

    def line_of(text):
        if suffix in ("parquet", "arrow", "feather"):
            return TEXTS.index(text) + 1
        return data.count(b"\n", 0, data.index(text.split()[0].encode())) + 1 - LINES_ABOVE.get(suffix, 0)

    expected = {
        text.strip(): (str(path), line_of(text), name if is_archive else None)
        for text in TEXTS
        if text.strip()
    }
    assert places(path, documents="blank-line") == expected


@pytest.mark.parametrize(
    ("options", "lines"),
    [
        ({"documents": "line"}, [2, 3, 5, 6]),
        ({"documents": "file"}, [2]),
        ({"document_separator": "###"}, [2, 5]),
        ({"format": "wikitext"}, [2, 6]),
    ],
)
def test_plain_text_is_placed_at_its_first_line_of_text(save, options, lines):
    path = save("a.txt", "\r\none\r\ntwo###\r\n\u3000\r\nthree\r\n = Four = \r\n".replace("one", "one" * 50))
    assert [place.line for place in places(path, **options).values()] == lines
