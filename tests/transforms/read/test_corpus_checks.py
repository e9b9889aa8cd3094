"""Doubts about a reading that is probably not the one that was meant."""

import pytest

from maskmill.schemas.errors import DataError
from maskmill.schemas.tally import sum_tallies
from maskmill.transforms.read import review
from support import SHARED, needs_shared
from support.corpora import (
    COMPRESSORS,
    DOCUMENTS,
    WRITERS,
    as_jsonl,
    as_parquet,
    as_tar,
    as_zip,
    read,
    refusal,
)

LINES = "".join(f"Sentence number {number}.\n" for number in range(3000))


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_clean_folder_has_no_doubts(save, tmp_path, suffix):
    for number in range(3):
        save(f"part-{number}.{suffix}", WRITERS[suffix](DOCUMENTS))
    for name in ("README.md", "download.sh", "metadata.json"):
        save(name, "other")
    assert read(tmp_path).doubts == ""


@needs_shared
@pytest.mark.parametrize(
    "name",
    [
        "corpus/multilingual",
        "reference/sentences.txt",
        "wild/84-0.txt",
        "wild/wiki.test.raw",
        "wild/wikiextractor_doc",
    ],
)
def test_real_corpora_have_no_doubts(name):
    assert read(SHARED / name).doubts == ""


@pytest.mark.parametrize(
    ("option", "value", "applies_to", "other"),
    [
        ("text_field", "text", "jsonl", "txt"),
        ("header", "yes", "csv", "jsonl"),
        ("csv_escape", "double", "tsv", "parquet"),
        ("documents", "line", "txt", "jsonl"),
        ("document_separator", "rained", "txt", "csv"),
        ("encoding", "utf-8", "txt", "wet"),
    ],
)
def test_an_option_that_applies_to_no_file_is_refused(save, option, value, applies_to, other):
    right, wrong = (save(f"{suffix}.{suffix}", WRITERS[suffix](DOCUMENTS)) for suffix in (applies_to, other))
    assert f"--{option.replace('_', '-')} has no effect" in read(wrong, **{option: value}).doubts
    assert read(wrong, right, **{option: value}).doubts == ""


def test_files_read_by_different_workers_must_agree_on_the_field(save):
    one, other = read(save("a.jsonl", as_jsonl(DOCUMENTS))), read(save("b.jsonl", '{"body": "Some words."}'))
    with pytest.raises(DataError, match="disagree on the text field"):
        review(sum_tallies([one.tally, other.tally]), one.config)


def test_a_filter_on_plain_text_is_an_error(save):
    assert "no fields for --where" in refusal(save("a.txt", "text"), where="score > 1")


def test_several_formats_in_a_folder_or_archive_are_refused(save, tmp_path):
    files = {"a.jsonl": as_jsonl(["x" * 68]), "notes.txt": b"some notes"}
    paths = [save(f"folder/{name}", content) for name, content in files.items()]
    for given in (tmp_path / "folder", save("packed.zip", as_zip(files))):
        assert f"of jsonl files also holds files of another format ({given}/notes.txt)" in read(given).doubts
    assert read(*paths).doubts == read(tmp_path / "folder/*.jsonl").doubts == ""


def test_formats_that_differ_only_by_content_are_listed_too(save, tmp_path):
    paths = save("wiki_00", WRITERS["wiki"](DOCUMENTS)), save("notes", "some notes " * 5)
    assert f"but some files as text ({paths[1]})" in read(tmp_path).doubts
    assert read(*paths).doubts == ""


def test_the_same_name_in_two_formats_is_refused(save, tmp_path):
    pairs = [
        {"a.jsonl": as_jsonl(DOCUMENTS), "a.parquet": as_parquet(DOCUMENTS)},
        {"b.txt": "text", "b.txt.gz": "text"},
        {"c.zip": as_zip({"x/1.txt": "text"}), "c/x/1.txt": "text"},
    ]
    for files in pairs:
        assert "may come twice" in read(*map(save, files, files.values())).doubts
    assert read(save("train.en", "text"), save("train.pl", "tekst")).doubts == ""


@pytest.mark.parametrize("title", ["Title\n\n", "= Title =\n"])
def test_thousands_of_lines_in_a_few_documents_are_refused(save, title):
    path = save("a.txt", title + LINES)
    assert "only a few documents" in read(path, slice_bytes=9000).doubts
    assert read(path, documents="blank-line").doubts == read(save("b.txt", LINES)).doubts == ""


def numbered(count, text, name="{}.txt"):
    return {name.format(number): text for number in range(count)}


WRAPPED = "It was a dark night and the\nrain fell on the roofs of\nthe town.\n\n" * 300
#: Each with the documents that a file gives.
COLLECTIONS = {
    "articles": (numbered(4, "Title\n\nOne.\n\nTwo."), 1),
    "many articles without blank lines": (numbered(25, "Title\nOne.\nTwo."), 1),
    "books": (numbered(3, WRAPPED), 1),
    "one small corpus": (numbered(1, "One.\n\nTwo."), 2),
    "shards by name": (numbered(25, "One.\n\nTwo.", "part-{}.txt"), 2),
    "a sentence on each line": (numbered(4, "One.\nTwo.\nThree.\n\n" * 5), 5),
    "a few files of lines": (numbered(4, "One.\nTwo.\nThree."), 3),
    "large files": (numbered(3, f"{'word ' * 200}\n\n" * 1100), 1100),
}


@pytest.mark.parametrize("kind", COLLECTIONS)
def test_a_folder_its_files_and_its_archives_give_the_same_documents(save, tmp_path, kind):
    files, documents = COLLECTIONS[kind]
    paths = [save(f"folder/{name}", text) for name, text in files.items()]
    archives = [save("a.zip", as_zip(files))], [save("a.tgz", COMPRESSORS["gz"](as_tar(files)))]
    for inputs in ([tmp_path / "folder"], paths, *archives):
        result = read(*inputs)
        assert (len(result.documents), result.doubts) == (documents * len(files), ""), inputs


@pytest.mark.parametrize(
    "files",
    [numbered(25, "Some words.\n\n" * 300), numbered(3, "One.\n\nTwo.") | {"long.txt": "Words.\n\n" * 50}],
)
def test_files_that_may_be_one_document_or_many_are_refused(save, tmp_path, files):
    for name, text in files.items():
        save(name, text)
    assert "pass --documents file if each is one" in read(tmp_path).doubts
    assert read(tmp_path, documents="file").doubts == read(tmp_path, documents="blank-line").doubts == ""


@pytest.mark.parametrize(
    "odd",
    [
        {"odd.txt": "<p>Words.</p>"},
        {"odd.txt": "One.<|endoftext|>Two."},
        {"odd.txt": "1\ta\n2\tb\n3\tc\n"},
        {"odd.csv": "text\nWords."},
        {"Aa.md": "Words."},
        {"Test.txt": "Words."},
        {"License.txt": "Words."},
    ],
)
def test_one_odd_file_among_many_stops_nothing(save, tmp_path, odd):
    articles = {f"{a}{b}.txt": "Title\n\n" + "Some words. " * 50 for a in "ABCDEFGHIJ" for b in "aeiou"}
    for name, text in (articles | odd).items():
        save(f"folder/{name}", text)
    assert read(tmp_path / "folder").doubts == read(save("a.zip", as_zip(articles | odd))).doubts == ""


def test_one_mention_of_a_marker_in_a_large_file_stops_nothing(save):
    assert read(save("a.txt", LINES + "GPT-2 ends a text with <|endoftext|>.\n" + LINES)).doubts == ""


@pytest.mark.parametrize("marker", ["<|endoftext|>", "<|end_of_text|>", "<|startoftext|>", "</s>", "<EOD>"])
def test_a_marker_that_may_end_documents_is_refused(save, marker):
    path = save("a.txt", f"One.\n{marker}\nTwo.\n")
    assert f"--document-separator '{marker}'" in read(path).doubts
    assert read(path, document_separator=marker).doubts == ""


def test_a_tag_within_a_line_is_no_marker(save):
    assert read(save("a.txt", "Write <s>this</s>\nor </s> that.")).doubts == ""


def test_a_separator_that_is_never_found_is_refused(save):
    path = save("a.txt", "One.\n---\nTwo.\n")
    assert "never found" in read(path, document_separator=r"\n---\n").doubts


def test_markup_and_columns_in_plain_text_are_refused(save):
    markup = save("a", '<DOC id="1">\n<P>\nWords.\n</P>\n</DOC>\n')
    columns = save("b.txt", "1\tOne.\n2\tTwo.\n3\tThree.\n")
    assert "markup would be read as text" in read(markup).doubts
    assert "--text-field 2" in read(columns).doubts
    assert read(markup, columns, format="text").doubts == read(columns, text_field="2").doubts == ""
    assert read(save("c.txt", "\tOne.\n\tTwo.\n\tThree.\n")).doubts == ""


def test_files_of_unknown_kinds_beside_text_files_are_listed(save, tmp_path):
    save("train.txt", "x" * 90)
    script = save("export.sql", "select 42;")
    for name in ("README_en.txt", "README.pdf", "LICENSE-CC", "_spark_metadata/0"):
        save(name, "skipped")
    assert f"holds files of another format ({script})" in read(tmp_path).doubts


def test_wikiextractors_entities_become_characters(save):
    escaped, text = "R&amp;D &lt; 2 &amp;lt;", "R&D < 2 &lt;"
    record = '{"id": "1", "revid": "2", "url": "https://w/wiki?curid=1", "title": "A", "text": "%s"}'
    assert read(save("wiki_00", f'<doc id="1">\n{escaped}\n</doc>\n')).documents == [text]
    assert read(save("wiki_01", record % escaped)).documents == [text]
    assert read(save("a.jsonl", as_jsonl([escaped]))).documents == [escaped]
