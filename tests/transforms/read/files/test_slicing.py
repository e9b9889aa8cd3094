"""Any slicing of a file yields the same documents, and a mutated file never crashes or hangs a reader."""

import csv
import os
import pickle
import random

import pytest

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.schemas.storage import Entry
from maskmill.schemas.tally import Tally
from maskmill.transforms.read import FileSlice, find_files, plan_slices, read_slice
from maskmill.transforms.read.files.names import ONE_INPUT
from maskmill.transforms.read.streams import limits
from support.corpora import (
    COMPRESSORS,
    DOCUMENTS,
    WRITERS,
    as_csv,
    as_jsonl,
    as_parquet,
    as_tar,
    as_text,
    as_zip,
    read,
)

CONFIG = Config(tokenizer="unused")
#: A longer search: MASKMILL_TEST_ROUNDS=50 pytest tests/transforms/read/files/test_slicing.py
ROUNDS = int(os.environ.get("MASKMILL_TEST_ROUNDS", "1"))
PIECES = [
    *'\n\n\r \t,;"\\{}[]é語😀\xa0\u2028\x85',
    "\r\n",
    "\n\n",
    "word",
    "some text",
    "\n = Title = \n",
    "<x>",
    "--",
]


def random_text(draw, most=12):
    return "".join(draw.choices(PIECES, k=draw.randrange(most)))


def cleaned(texts):
    texts = (text.replace("\r\n", "\n").replace("\r", "\n").strip() for text in texts)
    return [text for text in texts if text]


def slowly_cut(text, begins_document):
    documents = [""]
    for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n"):
        if begins_document(line):
            documents.append("")
        documents[-1] += line + "\n"
    return cleaned(documents)


def read_cut_anywhere(path, draw, **options):
    """Reads at cuts that no plan would make, whatever the format."""
    info, tally, documents = path.stat(), Tally(), []
    cuts = sorted({0, info.st_size, *(draw.randint(0, info.st_size) for _ in range(draw.randrange(12)))})
    for start, end in zip(cuts, cuts[1:] or [0], strict=False):
        file_slice = FileSlice(
            location=str(path),
            start=start,
            stored_bytes=end - start,
            file_size=info.st_size,
            modified_ns=info.st_mtime_ns,
        )
        for batch in read_slice(file_slice, Config(tokenizer="unused", **options), tally):
            documents += [document.decode() for document in batch.documents]
    return documents, tally


def assert_cuts_change_nothing(path, draw, monkeypatch, **options):
    whole = read(path, **options)
    del whole.tally.counts["in.files"], whole.tally.findings[ONE_INPUT]
    with monkeypatch.context() as patch:
        patch.setattr(limits, "CHUNK_BYTES", draw.randint(16, 80))
        documents, tally = read_cut_anywhere(path, draw, **options)
    assert (documents, tally) == (whole.documents, whole.tally)
    return whole.documents


@pytest.mark.parametrize(
    ("options", "begins_document"),
    [
        ({"documents": "line"}, lambda line: True),
        ({"documents": "blank-line"}, lambda line: not line.strip()),
        ({"documents": "file"}, lambda line: False),
        ({"format": "wikitext"}, lambda line: line == " = Title = "),
    ],
)
def test_plain_text_cut_anywhere_gives_the_obvious_documents(save, monkeypatch, options, begins_document):
    for seed in range(150 * ROUNDS):
        draw = random.Random(seed)
        text = "first\nsecond" * (options.get("format") == "wikitext") + random_text(draw, 120)
        encoding = draw.choice(["utf-8", "utf-8-sig", "utf-16", "gb18030"])
        path = save("a.txt", text.encode(encoding))
        documents = assert_cuts_change_nothing(
            path, draw, monkeypatch, **{"format": "text", **options}, encoding=encoding
        )
        assert documents == slowly_cut(text, begins_document), seed


@pytest.mark.parametrize("suffix", [suffix for suffix in WRITERS if suffix != "txt"])
def test_records_cut_anywhere_give_the_documents_that_were_written(save, monkeypatch, suffix):
    for seed in range(40 * ROUNDS):
        draw = random.Random(seed)
        texts = [random_text(draw) for _ in range(draw.randint(1, 12))]
        data = WRITERS[suffix](texts)
        if suffix in ("csv", "tsv"):  # the writer quotes a carriage return only if its line ends have one
            quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
            data = as_csv(texts, delimiter=draw.choice(",;\t"), lineterminator="\r\n", quoting=quoting)
        path = save(f"a.{suffix}", COMPRESSORS["gz"](data) if seed % 5 == 0 else data)
        assert assert_cuts_change_nothing(path, draw, monkeypatch) == cleaned(texts), seed


@pytest.mark.parametrize("separator", ["<x>", "---", "\n\n\n", ", ", "語"])
def test_separated_text_cut_anywhere_gives_what_str_split_does(save, monkeypatch, separator):
    for seed in range(60 * ROUNDS):
        draw = random.Random(seed)
        text = separator.join(random_text(draw, 30) for _ in range(5))
        options = {"format": "text", "document_separator": separator}
        documents = assert_cuts_change_nothing(save("a.txt", text), draw, monkeypatch, **options)
        assert documents == cleaned(text.replace("\r\n", "\n").replace("\r", "\n").split(separator)), seed


@pytest.mark.parametrize("layout", ["jsonl", "wiki", "line", "blank-line", "wikitext", "<x>", "---"])
def test_slices_of_a_compressed_file_or_archive_share_out_its_records_exactly(save, monkeypatch, layout):
    options = {"on_bad_record": "skip", "encoding": "utf-8"}
    if layout not in WRITERS:
        key = "documents" if "line" in layout else "format" if layout == "wikitext" else "document_separator"
        options |= {"format": "text", key: layout}
    monkeypatch.setattr(limits, "CHUNK_BYTES", 300)
    for seed in range(24 * ROUNDS):
        draw = random.Random(seed)
        texts = [random_text(draw, 40) for _ in range(40)]
        data = WRITERS.get(layout, as_text)([" = Title = \n" * (seed % 2), *texts])
        data = data[:900] + data[900:].replace(b"some", b"s\xffme", 4)
        pack = [COMPRESSORS["gz"], COMPRESSORS["zst"], as_tar, as_zip][seed // 2 % 4]
        members = {"a": data, **{f"{number}": data[:0] for number in range(5)}, "b": data}
        path = save("a", pack(members if pack in (as_tar, as_zip) else data))
        monkeypatch.setattr(limits, "STRIPE_BYTES", draw.randint(20, 900))
        whole, (documents, tally) = read(path, **options), read_cut_anywhere(path, draw, **options)
        del whole.tally.counts["in.files"], whole.tally.findings[ONE_INPUT]
        for records in (documents, tally.bad_records, whole.documents, whole.tally.bad_records):
            records.sort()
        assert (documents, tally) == (whole.documents, whole.tally), seed
        assert tally.bad_records


@pytest.mark.parametrize("container", ["gz", "zst", "tar", "zip"])
def test_one_large_compressed_file_or_archive_keeps_every_worker_busy(save, monkeypatch, container):
    monkeypatch.setattr(limits, "STRIPE_BYTES", 500)
    texts = [f"text {number}" for number in range(2000)]
    members = {f"{at}.jsonl": as_jsonl(texts[at : at + 20]) for at in range(0, 2000, 20)}
    pack = {"tar": as_tar, "zip": as_zip}.get(container)
    path = save("a", pack(members) if pack else COMPRESSORS[container](as_jsonl(texts)))
    slices = plan_slices(find_files([path])[0], CONFIG, slice_bytes=100, workers=4)
    counts = [sum(len(batch.documents) for batch in read_slice(one, CONFIG, Tally())) for one in slices]
    assert counts == pytest.approx([500] * 4, rel=0.1)
    assert sorted(read(path, slice_bytes=100, workers=4).documents) == sorted(texts)


def test_a_compressed_file_is_not_shared_where_that_costs_more_than_it_saves(save, tmp_path):
    data = as_jsonl(DOCUMENTS * 20)
    for number in range(8):
        save(f"many/{number}.jsonl.gz", COMPRESSORS["gz"](data))
    long_window = b"\x28\xb5\x2f\xfd\x00\xa8" + (len(data) << 3 | 1).to_bytes(3, "little") + data
    inputs = {tmp_path / "many": 8, save("a.xz", COMPRESSORS["xz"](data)): 1, save("a.zst", long_window): 1}
    for path, count in inputs.items():
        assert len(plan_slices(find_files([path])[0], CONFIG, slice_bytes=50, workers=4)) == count
    relayed = plan_slices(
        find_files([tmp_path / "a.xz"])[0], CONFIG, slice_bytes=50, workers=4, has_relay=True
    )
    assert len(relayed) == 4
    assert read(tmp_path / "a.zst").documents == DOCUMENTS * 20


def mutated(data, draw):
    data = bytearray(data)
    for _ in range(draw.randint(1, 4)):
        at = draw.randrange(len(data) + 1)
        piece = draw.choice(
            [b"", draw.randbytes(1), draw.choice(PIECES).encode(), b"\xff" * 4, data[at // 2 : at]]
        )
        data[at : at + draw.choice([0, len(piece), len(piece), len(piece), 7, len(data)])] = piece
    return bytes(data)


@pytest.mark.parametrize("suffix", [*WRITERS, "tar", "zip"])
def test_a_mutated_file_gives_clean_documents_or_a_one_line_error(save, suffix):
    members = {"é.txt": DOCUMENTS[0], "b.jsonl": as_jsonl(DOCUMENTS)}
    original = {"tar": as_tar(members)[:4096], "zip": as_zip(members)}.get(suffix) or WRITERS[suffix](
        DOCUMENTS * 2
    )
    for seed in range(150 * ROUNDS):
        draw = random.Random(seed)
        compress = draw.choice(list(COMPRESSORS.values())) if seed % 10 == 0 else bytes
        path = save(draw.choice([f"a.{suffix}", "a"]), mutated(compress(original), draw))
        options = {
            "on_bad_record": draw.choice(["fail", "skip"]),
            "encoding": draw.choice([None] * 6 + ["utf-8", "auto", "cp1252", "utf-16", "shift_jis"]),
        }
        try:
            documents = read(path, slice_bytes=draw.choice([200, 10**6]), **options).documents
        except DataError as error:
            assert str(error).startswith(str(path)), seed  # noqa: PT017
            assert str(error).isprintable(), seed  # noqa: PT017
        else:
            assert documents == cleaned(documents), seed


@pytest.mark.parametrize("suffix", ["txt", "jsonl", "json", "wiki", "csv"])
def test_the_same_records_are_skipped_wherever_a_damaged_file_is_cut(save, monkeypatch, suffix):
    compared = 0
    for seed in range(60 * ROUNDS):
        draw = random.Random(seed)
        path = save(f"a.{suffix}", mutated(WRITERS[suffix](DOCUMENTS * 3), draw))
        options = {"on_bad_record": "skip", "encoding": "utf-8"}
        try:
            read(path, **options)
        except DataError:
            continue
        assert_cuts_change_nothing(path, draw, monkeypatch, **options)
        compared += 1
    assert compared > 10


def slices_of(path, slice_bytes, config=CONFIG):
    return plan_slices(find_files([path])[0], config, slice_bytes=slice_bytes)


@pytest.mark.parametrize("suffix", ["txt", "jsonl", "wiki", "parquet", "arrow"])
def test_a_large_file_is_shared_out(save, suffix):
    path = save(f"a.{suffix}", WRITERS[suffix](DOCUMENTS * 50))
    slices = slices_of(path, path.stat().st_size // 4)
    counts = [
        sum(len(batch.documents) for batch in read_slice(file_slice, CONFIG, Tally()))
        for file_slice in slices
    ]
    assert sum(file_slice.stored_bytes for file_slice in slices) == path.stat().st_size
    assert (sum(counts), max(counts) < 70) == (200, True)
    assert pickle.loads(pickle.dumps(slices)) == slices


def test_one_large_row_group_is_shared_out(save):
    documents = [f"document {number}" for number in range(20_000)]
    path = save("a.parquet", as_parquet(documents, row_group_size=10**6))
    assert len(slices_of(path, 1000)) == 4
    assert read(path, slice_bytes=1000).documents == documents


def test_what_cannot_be_cut_is_planned_whole(save):
    data = as_jsonl(DOCUMENTS)
    for content in (
        COMPRESSORS["gz"](data),
        data.decode().encode("utf-16"),
        WRITERS["json"](DOCUMENTS),
        as_csv(DOCUMENTS),
    ):
        assert len(slices_of(save("a", content), 50)) == 1


def test_small_files_are_planned_without_being_opened():
    files = [Entry(f"s3://nowhere/{number}.txt", False, 100, 7) for number in range(1000)]
    assert [file_slice.stored_bytes for file_slice in plan_slices(files, CONFIG, slice_bytes=100)] == [
        100
    ] * 1000


@pytest.mark.parametrize("suffix", ["jsonl", "jsonl.gz", "parquet"])
def test_batches_are_small_and_account_for_the_stored_bytes(save, suffix):
    draw = random.Random(0)
    documents = [draw.randbytes(2000).hex() for _ in range(1500)]
    data = as_parquet(documents, row_group_size=10**6) if suffix == "parquet" else as_jsonl(documents)
    (file_slice,) = slices_of(save(f"a.{suffix}", COMPRESSORS["gz"](data) if "gz" in suffix else data), 10**9)
    first, *others = read_slice(file_slice, CONFIG, Tally())
    assert all(sum(map(len, batch.documents)) < 4e6 for batch in [first, *others])
    assert first.stored_bytes / file_slice.stored_bytes == pytest.approx(len(first.documents) / 1500, rel=0.1)


def test_a_file_that_changes_after_planning_is_an_error(save):
    path = save("a.txt", "one\ntwo\n")
    (file_slice,) = slices_of(path, 100)
    os.utime(path, ns=(1, 1))
    assert repr(slices_of(path, 100)[0]) != repr(file_slice)
    with pytest.raises(DataError, match="changed while the build ran"):
        list(read_slice(file_slice, CONFIG, Tally()))
    path.unlink()
    with pytest.raises(DataError, match="can't be read"):
        list(read_slice(file_slice, CONFIG, Tally()))
