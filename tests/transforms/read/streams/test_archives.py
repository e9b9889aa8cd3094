"""Tar and zip archives are read as folders."""

import io
import itertools
import tarfile
import zipfile

import pytest

from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.transforms.read import find_files, plan_slices, read_slice
from maskmill.transforms.read.streams import limits
from support.corpora import COMPRESSORS, DOCUMENTS, WRITERS, as_jsonl, as_tar, as_zip, read, refusal

PACKERS = {"tar": as_tar, "zip": as_zip}
ARTICLES = {f"news/{number}.txt": f"Title {number}\n\nBody." for number in range(30)}
each_kind = pytest.mark.parametrize("kind", PACKERS)


@each_kind
@pytest.mark.parametrize("extension", [None, *COMPRESSORS])
def test_a_text_member_is_one_document_unless_an_option_says_otherwise(save, kind, extension):
    path = save("unnamed", COMPRESSORS.get(extension, bytes)(PACKERS[kind](ARTICLES)))
    result = read(path)
    assert (result.documents, result.doubts) == (list(ARTICLES.values()), "")
    assert result.tally.counts["in.archive_members"] == 30
    assert read(path, documents="line").documents[:3] == ["Title 0", "Body.", "Title 1"]


@each_kind
@pytest.mark.parametrize("suffix", [suffix for suffix in WRITERS if suffix != "txt"])
def test_members_may_be_in_any_format_and_compressed(save, kind, suffix):
    data = WRITERS[suffix](DOCUMENTS)
    path = save(f"a.{kind}", PACKERS[kind]({f"a.{suffix}": data, f"b.{suffix}.gz": COMPRESSORS["gz"](data)}))
    assert read(path).documents == DOCUMENTS * 2


@each_kind
def test_side_files_are_skipped_and_listed(save, kind):
    others = ["README.md", "__MACOSX/._a.txt", "./.git/config", "get.sh", "SHA256SUMS"]
    result = read(save("a", PACKERS[kind]({"./a.txt": "text", **dict.fromkeys(others, "other")})))
    assert (result.documents, result.tally.counts["in.files_passed_over"]) == (["text"], len(others))
    assert "holds no files" in read(save("a", PACKERS[kind]({"README": "other"}))).notes


def test_links_in_an_archive_are_not_followed(save):
    link, file = tarfile.TarInfo("b.txt"), io.BytesIO()
    link.type, link.linkname = tarfile.SYMTYPE, str(save("outside.txt", "outside"))
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(link)
    result = read(save("a.tar", file.getvalue() + as_tar({"a.txt": "text"})))
    assert result.documents == ["text"]
    assert "skipped as a link" in result.notes


@each_kind
def test_archives_may_be_nested_up_to_a_limit(save, kind):
    data = PACKERS[kind]({"inner.xz": COMPRESSORS["xz"](as_tar({"b.zip": as_zip({"a.txt": "text"})}))})
    assert read(save("a", data)).documents == ["text"]
    assert "nested deeper" in refusal(save("a", as_tar({"outer": data})))


@each_kind
def test_an_error_names_the_member_and_its_line(save, kind):
    path = save("a", PACKERS[kind]({"sub/b.jsonl": as_jsonl(["one"]) + b"{\n"}))
    assert refusal(path).startswith(f"{path}/sub/b.jsonl, line 2: ")


@each_kind
def test_the_encoding_is_guessed_from_all_of_a_member(save, kind):
    text = "plain words\n" * 100_000 + "The café served crème brûlée, and “nobody” came."
    path = save("a", PACKERS[kind]({"a.txt": text.encode("cp1252")}))
    assert read(path, encoding="auto", documents="file").documents == [text]


@each_kind
def test_a_truncated_archive_is_an_error(save, kind):
    data = PACKERS[kind]({"a.txt": "one " * 200, "b.txt": "two"})
    for length in range(0, min(len(data), 6 * 512), 16):
        assert "fetch" in refusal(save(f"a.{kind}", data[:length]), on_bad_record="skip"), length


def test_damage_within_an_archive_is_an_error(save):
    members = {"a.txt": "one", "b.txt": "two"}
    assert "damaged" in refusal(save("a", as_tar(members).replace(b"b.txt", b"c.txt")))
    assert "damaged" in refusal(save("a", as_zip(members, zipfile.ZIP_STORED).replace(b"two", b"owt")))
    packed = COMPRESSORS["gz"](as_tar(members))
    assert "damaged" in refusal(save("a", packed[:-8] + b"????" + packed[-4:]))


def test_zip_files_that_are_no_corpus_are_refused(save):
    assert "Word, Excel or EPUB" in refusal(save("a.docx", as_zip({"[Content_Types].xml": "<a/>"})))
    assert "unpack the archive" in refusal(save("a.zip", as_zip({"a.txt": "text"}, zipfile.ZIP_BZIP2)))
    assert "Delta" in refusal(save("a.zip", as_zip({"t/_delta_log/0.json": "{}"})))


@each_kind
def test_the_expansion_limit_is_on_all_members_together(save, monkeypatch, kind):
    monkeypatch.setattr(limits, "MAX_EXPANDED_BYTES", 8 << 20)
    text = b"a line\n" * 150_000
    plain = PACKERS[kind]({f"{number}.txt": text for number in range(10)})
    packed = as_zip(
        {f"{number}.txt.bz2": member for number, member in enumerate([COMPRESSORS["zst"](text)] * 10)}
    )
    for data in (COMPRESSORS["gz"](plain) if kind == "tar" else plain, packed):
        assert "limit for an archive" in refusal(save("a", data))


def test_an_endless_member_is_refused_long_before_the_limit_is_read(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_EXPANDED_BYTES", 64 << 20)
    path = save("a.tar", as_tar({"a.zst": COMPRESSORS["zst"](b"a line\n" * 10**6) * 200}))
    config = Config(tokenizer="unused", documents="line")
    files, tally = find_files([path])
    with pytest.raises(DataError, match="limit for an archive"):
        list(
            itertools.islice(
                read_slice(plan_slices(files, config, slice_bytes=1 << 30)[0], config, tally), 15
            )
        )


@each_kind
def test_an_archive_on_s3_is_read(s3_bucket, kind):
    storage.write_bytes(f"{s3_bucket}/a.{kind}", PACKERS[kind](ARTICLES))
    assert read(f"{s3_bucket}/a.{kind}").documents == list(ARTICLES.values())


def test_a_zip_with_backslashes_in_its_paths_is_a_folder_too(save):
    members = {"news\\": "", "news\\1.txt": "One.", "news\\README.txt": "About."}
    assert read(save("a.zip", as_zip(members))).documents == ["One."]
