"""Warnings about a reading that is probably not the one that was meant."""

import pytest

from maskmill.schemas.errors import DataError
from maskmill.schemas.tally import sum_tallies
from maskmill.transforms.read import review
from support import SHARED, needs_shared
from support.corpora import DOCUMENTS, WRITERS, as_jsonl, as_parquet, as_text, as_zip, read, refusal

LINES = "".join(f"Sentence number {number}.\n" for number in range(3000))


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_clean_folder_has_no_warnings(save, tmp_path, suffix):
    for number in range(3):
        save(f"part-{number}.{suffix}", WRITERS[suffix](DOCUMENTS))
    for name in ("README.md", "download.sh", "metadata.json"):
        save(name, "other")
    assert read(tmp_path).warnings == ""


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
def test_real_corpora_have_no_warnings(name):
    assert read(SHARED / name).warnings == ""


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
def test_an_option_that_applies_to_no_file_is_reported(save, option, value, applies_to, other):
    right, wrong = (save(f"{suffix}.{suffix}", WRITERS[suffix](DOCUMENTS)) for suffix in (applies_to, other))
    assert f"--{option.replace('_', '-')} had no effect" in read(wrong, **{option: value}).warnings
    assert read(wrong, right, **{option: value}).warnings == ""


def test_files_read_by_different_workers_must_agree_on_the_field(save):
    one, other = read(save("a.jsonl", as_jsonl(DOCUMENTS))), read(save("b.jsonl", '{"body": "Some words."}'))
    with pytest.raises(DataError, match="disagree on the text field"):
        review(sum_tallies([one.tally, other.tally]), one.config)


def test_a_filter_on_plain_text_is_an_error(save):
    assert "no fields for --where" in refusal(save("a.txt", "text"), where="score > 1")


def test_several_formats_in_a_folder_or_archive_are_listed_with_their_shares(save, tmp_path):
    files = {"a.jsonl": as_jsonl(["x" * 68]), "notes.txt": b"some notes"}
    paths = [save(f"folder/{name}", content) for name, content in files.items()]
    for given in (tmp_path / "folder", save("packed.zip", as_zip(files))):
        shares = (
            f"jsonl is 90.0% of the bytes ({given}/a.jsonl); text is 10.0% of the bytes ({given}/notes.txt)"
        )
        assert shares in read(given).warnings
    assert read(*paths).warnings == read(tmp_path / "folder/*.jsonl").warnings == ""


def test_formats_that_differ_only_by_content_are_listed_too(save, tmp_path):
    paths = save("wiki_00", WRITERS["wiki"](DOCUMENTS)), save("notes", "some notes")
    assert f"text is 50.0% of the files ({paths[1]})" in read(tmp_path).warnings
    assert read(*paths).warnings == ""


def test_the_same_name_in_two_formats_is_reported(save, tmp_path):
    pairs = [
        {"a.jsonl": as_jsonl(DOCUMENTS), "a.parquet": as_parquet(DOCUMENTS)},
        {"b.txt": "text", "b.txt.gz": "text"},
        {"c.zip": as_zip({"x/1.txt": "text"}), "c/x/1.txt": "text"},
    ]
    for files in pairs:
        assert "may come twice" in read(*map(save, files, files.values())).warnings
    assert read(save("train.en", "text"), save("train.pl", "tekst")).warnings == ""


@pytest.mark.parametrize("title", ["Title\n\n", "= Title =\n"])
def test_thousands_of_lines_in_a_few_documents_are_reported(save, title):
    path = save("a.txt", title + LINES)
    assert "only a few documents" in read(path, slice_bytes=9000).warnings
    assert read(path, documents="blank-line").warnings == read(save("b.txt", LINES)).warnings == ""


def test_a_long_member_is_reported_unless_it_is_an_exception(save):
    assert "became one document" in read(save("a.zip", as_zip({"a.txt": LINES}))).warnings
    assert read(save("a.zip", as_zip({"a.txt": LINES, "b.txt": "short", "c.txt": "short"}))).warnings == ""


@pytest.mark.parametrize("article", [as_text(DOCUMENTS), "Title\nFirst paragraph.\nSecond."])
def test_many_short_files_that_are_each_cut_up_are_reported(save, tmp_path, article):
    for number in range(25):
        save(f"{number}.txt", article)
    assert "25 short files were each cut" in read(tmp_path).warnings
    assert read(tmp_path, documents="file").warnings == ""


@pytest.mark.parametrize("marker", ["<|endoftext|>", "<|end_of_text|>", "<|startoftext|>", "</s>", "<EOD>"])
def test_a_marker_that_may_end_documents_is_reported(save, marker):
    path = save("a.txt", f"One.\n{marker}\nTwo.\n")
    assert f"--document-separator '{marker}'" in read(path).warnings
    assert read(path, document_separator=marker).warnings == ""


def test_a_tag_within_a_line_is_no_marker(save):
    assert read(save("a.txt", "Write <s>this</s>\nor </s> that.")).warnings == ""


def test_a_separator_that_is_never_found_or_overrides_an_option_is_reported(save):
    path = save("a.txt", "One.\n---\nTwo.\n")
    assert "never found" in read(path, document_separator=r"\n---\n").warnings
    assert "--documents had no effect" in read(path, document_separator="---", documents="line").warnings


def test_markup_and_columns_in_plain_text_are_reported(save):
    markup = save("a", '<DOC id="1">\n<P>\nWords.\n</P>\n</DOC>\n')
    columns = save("b.txt", "1\tOne.\n2\tTwo.\n3\tThree.\n")
    assert "markup was read as text" in read(markup).warnings
    assert "--text-field 2" in read(columns).warnings
    assert read(markup, columns, format="text").warnings == read(columns, text_field="2").warnings == ""
    assert read(save("c.txt", "\tOne.\n\tTwo.\n\tThree.\n")).warnings == ""


def test_files_of_unknown_kinds_beside_text_files_are_listed(save, tmp_path):
    save("train.txt", "x" * 90)
    script = save("export.sql", "select 42;")
    for name in ("README_en.txt", "README.pdf", "LICENSE-CC", "_spark_metadata/0"):
        save(name, "skipped")
    assert f"other is 10.0% of the bytes ({script})" in read(tmp_path).warnings
