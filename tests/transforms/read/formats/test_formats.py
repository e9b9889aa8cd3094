"""The same documents in any container, under any name."""

import random
import sys
import zlib

import pytest

from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.read import find_files, normalise, plan_slices, read_slice
from support.corpora import (
    COMPRESSORS,
    DOCUMENTS,
    TEXT_SUFFIXES,
    WRITERS,
    as_jsonl,
    as_parquet,
    as_wet,
    as_wikiextractor,
    read,
    refusal,
    warc_record,
)

SPACES = [chr(code) for code in range(sys.maxunicode + 1) if chr(code).isspace()]


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_format_is_read_by_name_or_by_content_and_in_any_compression(save, suffix):
    data = WRITERS[suffix](DOCUMENTS)
    assert read(save(f"a.{suffix}", data)).documents == DOCUMENTS
    assert read(save("unnamed", data)).documents == DOCUMENTS
    assert read(save("misnamed.txt", data)).documents == DOCUMENTS
    for extension, compress in COMPRESSORS.items():
        members = compress(data[:51]) + compress(b"") + compress(data[51:])
        assert read(save(f"a.{suffix}.{extension}", compress(data))).documents == DOCUMENTS
        assert read(save("unnamed", members), slice_bytes=40).documents == DOCUMENTS


@pytest.mark.parametrize("suffix", TEXT_SUFFIXES)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_other_line_ends_and_unicode_encodings_give_the_clean_result(save, suffix, line_end):
    text = WRITERS[suffix](DOCUMENTS).decode().replace("\n", line_end)
    for encoding in ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        for resaved in (text, "\ufeff" + text, text.rstrip(), line_end * 2 + text + line_end * 2):
            assert read(save(f"a.{suffix}", resaved.encode(encoding))).documents == DOCUMENTS


@pytest.mark.parametrize("suffix", WRITERS)
def test_unicode_line_separators_end_no_record(save, suffix):
    documents = ["one\u2028\u2028two\u2029three\x85four\x0c\x0bfive\x1csix", "seven"]
    assert read(save(f"a.{suffix}", WRITERS[suffix](documents))).documents == documents


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "wet", "parquet"])
def test_texts_are_cleaned_alike_in_every_container(save, suffix):
    result = read(save(f"a.{suffix}", WRITERS[suffix](["\u3000 a\r\nb\rc \xa0\n", "", " \u2003\n", "d"])))
    assert result.documents == ["a\nb\nc", "d"]
    assert result.tally.counts["dropped.empty_texts"] == 2


def test_normalise_strips_what_str_strip_does():
    draw = random.Random(1)
    alphabet = [*SPACES, *"aà…\u200b\ufeff。😀"]
    texts = ["".join(draw.choices(alphabet, k=draw.randrange(6))) for _ in range(3000)]
    for text in [*texts, "\u3000" * 5000 + "é" + "\xa0 " * 5000]:
        expected = text.replace("\r\n", "\n").replace("\r", "\n").strip().encode()
        assert normalise(text, Tally()) == (expected or None)


def test_normalise_counts_what_it_drops_and_repairs():
    tally = Tally()
    texts = [None, " ", "a\ud800b", "\ud83d\ude00"]
    assert [normalise(text, tally) for text in texts] == [None, None, "a\ufffdb".encode(), "😀".encode()]
    assert tally.counts == {
        "dropped.null_texts": 1,
        "dropped.empty_texts": 1,
        "in.lone_surrogates_replaced": 1,
    }


def test_only_plain_text_is_marked_plain(save):
    config = Config(tokenizer="unused")
    for suffix, write in WRITERS.items():
        (file_slice,) = plan_slices(
            find_files([save(f"a.{suffix}", write(DOCUMENTS))])[0], config, slice_bytes=10**6
        )
        assert [batch.kind.plain for batch in read_slice(file_slice, config, Tally())] == [suffix == "txt"]


@pytest.mark.parametrize(
    ("text", "mode", "documents"),
    [
        ("a\nb\n \t\xa0\n\nc\n", None, ["a\nb", "c"]),
        ("\n\na\nb\n\n\n", None, ["a", "b"]),
        ("a\nb\n\nc", "line", ["a", "b", "c"]),
        ("a\nb\n", "blank-line", ["a\nb"]),
        ("a\n\nb\n", "file", ["a\n\nb"]),
    ],
)
def test_plain_text_is_cut_at_blank_lines_or_else_at_lines(save, text, mode, documents):
    result = read(save("a.txt", text), documents=mode)
    assert result.documents == documents
    assert ("--documents" in result.notes) == (mode is None)


def test_a_blank_line_after_the_first_mebibyte_does_not_change_the_mode(save):
    result = read(save("a.txt", ("x" * 1023 + "\n") * 1030 + "\ny\nz\n"), slice_bytes=600_000)
    assert len(result.documents) == 1032
    assert [note.count for note in result.tally.notes.values()] == [1]


@pytest.mark.parametrize(
    "text",
    [
        "[1] A footnote.\nMore.",
        '["quoted"] words\nMore.',
        "{curly} words\nMore.",
        "Dear John,\nwell, no\nyes, sir",
        "This is the\ntext, and more\nof it, too\nand so, on",
        "<b>Bold</b> words\nMore.",
        "<!-- a comment -->\n# Markdown",
        "x^2 is a square.\nMore.",
        "PAR1 is a protein.\nBZh is not.",
    ],
)
def test_prose_is_not_taken_for_another_format(save, text):
    assert read(save("unnamed", text)).documents == text.split("\n")


def test_format_text_reads_any_text_as_it_is(save):
    path = save("a.txt", '{"a": 1}\nis an object\n')
    assert "--format text" in refusal(path)
    assert read(path, format="text").documents == ['{"a": 1}', "is an object"]


def test_wikitext_is_cut_at_titles_and_not_at_sections(save):
    text = " \n = One = \n \n Text . \n = = Part = = \n More . \n = Two = \n End . \n"
    assert read(save("a", text)).documents == [
        "= One = \n \n Text . \n = = Part = = \n More .",
        "= Two = \n End .",
    ]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(b'<doc id="9">\nlost\n', "line 5: <doc> has no </doc>"), (b"stray\n", "line 1: text follows")],
)
def test_broken_wikiextractor_records_are_named(save, fault, cause):
    path = save("wiki_00", as_wikiextractor(["a"]) + fault + as_wikiextractor(["b"]))
    assert cause in refusal(path)
    result = read(path, on_bad_record="skip")
    assert (result.documents[-1], len(result.tally.bad_records)) == ("b", 1)


def test_wet_bodies_are_measured_and_not_searched(save):
    documents = ["a\n\nWARC/1.0\nWARC-Type: conversion\n\nb", "c"]
    assert read(save("a.wet", as_wet(documents))).documents == documents


def test_damaged_wet_files_are_named(save):
    data = as_wet(["one", "two"])
    assert "truncated" in refusal(save("a.wet", data[:-6]), on_bad_record="skip")
    path = save("a.wet", data.replace(b"one", b"longer"))
    assert "offset 75: the record's Content-Length is wrong" in refusal(path)
    assert read(path, on_bad_record="skip").documents == ["two"]


FOREIGN = {
    "a PDF": b"%PDF-1.7\n1 0 obj\n",
    "compressed with zlib": zlib.compress(b"words " * 5000),
    "a script": b"#!/bin/sh\nwget -c $URL\n",
    "a list of checksums": b"d41d8cd98f00b204e9800998ecf8427e  a.jsonl\n",
    "a zip archive": b"PK\x03\x04\x14\0",
    "an image": b"\x89PNG\r\n\x1a\n",
    "a raw MediaWiki dump": b'<mediawiki xmlns="x">\n<page>',
    "an HTML page": b"\n<!DOCTYPE html>\n<html>",
    "an XML file": '<?xml version="1.0"?><a/>'.encode("utf-16"),
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "a raw WARC": warc_record(b"response", b"HTTP/1.1 200 OK"),
    "a binary file": random.Random(0).randbytes(5000),
}


@pytest.mark.parametrize("kind", FOREIGN)
def test_formats_that_we_do_not_read_are_refused_by_name(save, kind):
    for content in (FOREIGN[kind], COMPRESSORS["bz2"](FOREIGN[kind])):
        assert f"a.txt: is {kind}" in refusal(save("a.txt", content), on_bad_record="skip", encoding="auto")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a", "<!-- saved\nfrom -->\n<!--" + "licence " * 5000 + "--><!doctype html><p>", "an HTML page"),
        ("a", "<head><title>T</title></head>", "an HTML page"),
        ("a.html", "<div>Words</div>", "an HTML or XML file"),
        ("a.htm", "Saved page\n<p>Words</p>", "an HTML or XML file"),
        ("a", "HTTP/1.1 200 OK\r\nServer: x\r\n\r\n<html><p>", "an HTML page"),
        ("a.sgm", '<!DOCTYPE news SYSTEM "news.dtd">\n<NEWS>', "an XML file"),
        ("a.jsonl.br", bytes(range(256)), "decompress it"),
        ("part-0.snappy", "\0\0\0(mostly text that was too short to compress)", "decompress it first"),
    ],
    ids=range(8),
)
def test_markup_and_other_compression_are_recognised_without_a_magic_number(save, name, content, cause):
    assert cause in refusal(save(name, content))


@pytest.mark.parametrize(
    "false_title",
    [
        "Note : W \n = Wins ; L = \n Losses",
        "if x \n = Y and so = \n z",
        "Pos . \n = Position ; GP = \n Games",
    ],
)
def test_a_broken_line_is_no_wikitext_title(save, false_title):
    articles = [f"= One = \n \n {false_title}", "= Malcolm X = \n \n Text ."]
    assert read(save("a", " \n " + " \n \n ".join(articles)), slice_bytes=20).documents == articles


def test_a_separator_ends_documents_there_and_only_there(save):
    path = save("a.txt", "= One =\r\n\r\nid,text<|x|>Two\r\n<|x|>\r\n<|x|>Three <|x|>")
    assert read(path, document_separator="<|x|>").documents == ["= One =\n\nid,text", "Two", "Three"]


def test_a_wrong_format_option_or_name_is_refused(save):
    assert "is Parquet, not text" in refusal(save("a", as_parquet(DOCUMENTS)), format="text")
    assert "doesn't begin as Parquet" in refusal(save("a.parquet", as_jsonl(DOCUMENTS)))


def test_an_empty_file_is_counted_and_named(save):
    for name in ("a.txt", "a.jsonl", "a.csv", "a.json"):
        result = read(save(name, "\ufeff\n"))
        assert (result.documents, result.notes, result.tally.counts["in.empty_files"]) == (
            [],
            "holds no text",
            1,
        )


def test_markdown_may_begin_with_a_tag(save):
    text = '<link rel="stylesheet" href="a.css">\n# Mill'
    assert read(save("a.md", text), documents="file").documents == [text]


def test_a_separator_wins_over_text_that_begins_like_json(save):
    path = save("a.txt", '{"a": 1} is JSON.<|x|>Two')
    assert read(path, document_separator="<|x|>").documents == ['{"a": 1} is JSON.', "Two"]


@pytest.mark.parametrize("gap", [" \n ", " \n \n "])
def test_a_wikitext_title_may_look_like_a_formula(save, gap):
    articles = [f"= {title} ={gap}Text ." for title in ("One", "2010 Serie A", "iPhone X")]
    articles[0] += " If L \n = 1 henry and C = \n 1 farad ."
    path = save("a", " " + gap.join(articles))
    assert read(path).documents == read(path, slice_bytes=20).documents == articles
