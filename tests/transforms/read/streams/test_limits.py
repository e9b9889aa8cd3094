"""Damaged archives, and inputs of extreme size."""

import subprocess
import sys
import tracemalloc
import zlib

import pyarrow as pa
import pytest

from maskmill.schemas.config import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.read import find_files, plan_slices, read_slice
from maskmill.transforms.read.streams import compression, limits
from support.corpora import COMPRESSORS, DOCUMENTS, WRITERS, as_jsonl, as_parquet, read, refusal

READ_UNDER_A_CAP = """
import os, resource, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its buffers grow with the machine's cores
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.transforms.read import find_files
from maskmill.transforms.read import plan_slices
from maskmill.transforms.read import read_slice

config = Config(tokenizer="unused", on_bad_record="skip")
for path in sys.argv[1:]:
    files, tally = find_files([path])
    try:
        slices = plan_slices(files, config, slice_bytes=16 << 20)
        batches = (batch for file_slice in slices for batch in read_slice(file_slice, config, tally))
        print(sum(len(text) for batch in batches for text in batch.documents))
    except DataError as error:
        print(error)
"""


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_an_archive_cut_at_any_byte_is_an_error(save, extension):
    member = COMPRESSORS[extension](as_jsonl(DOCUMENTS))
    for length in set(range(2 * len(member))) - {len(member)}:
        assert "truncated" in refusal(
            save(f"a.jsonl.{extension}", (member * 2)[:length]), on_bad_record="skip"
        )


@pytest.mark.parametrize("extension", COMPRESSORS)
def test_a_damaged_later_member_is_an_error_but_padding_is_not(save, extension):
    member = COMPRESSORS[extension](as_jsonl(DOCUMENTS))
    assert "damaged" in refusal(save("a", member + b"?" + member[1:]), on_bad_record="skip")
    assert read(save("a", member + bytes(8) + member + bytes(512))).documents == DOCUMENTS * 2


@pytest.mark.parametrize("flags", [2, 4 | 8, 2 | 4 | 8 | 16])
def test_a_gzip_header_may_fall_anywhere(save, monkeypatch, flags):
    member = COMPRESSORS["gz"](as_jsonl(DOCUMENTS))
    fields = {4: b"\6\0ab\2\0cd", 8: b"name.jsonl\0", 16: b"comment\0"}
    header = (
        member[:3] + bytes([flags]) + member[4:10] + b"".join(fields[bit] for bit in fields if flags & bit)
    )
    checksum = zlib.crc32(header).to_bytes(4, "little")[:2] if flags & 2 else b""
    member = header + checksum + member[10:]
    path = save("a.jsonl.gz", member * 3)
    for size in [1, *range(len(member) - 10, len(member) + 60)]:
        monkeypatch.setattr(compression, "_FEED_BYTES", size)
        assert read(path).documents == DOCUMENTS * 3


def test_a_wrong_gzip_checksum_is_an_error(save):
    member = COMPRESSORS["gz"](as_jsonl(DOCUMENTS))
    assert "damaged" in refusal(save("a.gz", member[:-8] + b"????" + member[-4:]))


def test_a_file_that_is_an_archive_only_by_name_is_read(save):
    assert read(save("a.jsonl.gz", as_jsonl(DOCUMENTS))).documents == DOCUMENTS


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_record_limit_holds_in_every_format_even_when_skipping(save, monkeypatch, suffix):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 1 << 20)
    fitting = ["a", "word " * 200_000 + "x", "b"]
    assert read(save(f"a.{suffix}", WRITERS[suffix](fitting))).documents == fitting
    for text in ("word " * 220_000, "word\n" * 600_000):
        path = save(f"a.{suffix}", WRITERS[suffix](["a", text, "b"]))
        assert "over the limit of 1 MiB" in refusal(path, on_bad_record="skip")


def test_a_json_array_on_one_line_may_be_longer_than_a_record(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 1 << 20)
    documents = ["word" * 1000] * 1000
    assert read(save("a.json", WRITERS["json"](documents))).documents == documents


@pytest.mark.skipif(sys.platform != "linux", reason="needs an address space limit")
def test_huge_and_endless_inputs_are_read_or_refused_under_a_two_gigabyte_cap(save):
    compress = COMPRESSORS["zst"]
    words = compress(b"word " * 2_000_000)
    cases = {
        "text8": (words * 10, "99999999"),
        "wide.jsonl": (compress('{"text": "😀'.encode()) + words * 10 + compress(b'"}'), "100000003"),
        "long.txt": (words * 40, "over the limit of 256 MiB"),
        "open.csv": (compress(b'id,text\n1,"') + compress(b"2,word\n" * 10**6) * 50, "never closed"),
        "endless.jsonl": (compress(b"\n" * 10**7) * 5000, "limit for an archive"),
        "endless.gz": (COMPRESSORS["gz"](b"a line\n" * 10**6) * 500, "limit for an archive"),
    }
    paths = [save(name, content) for name, (content, _) in cases.items()]
    command = [sys.executable, "-c", READ_UNDER_A_CAP, *paths]
    lines = subprocess.run(
        command, capture_output=True, text=True, check=True, timeout=300
    ).stdout.splitlines()
    for line, (_, expected) in zip(lines, cases.values(), strict=True):
        assert expected in line


def peak_bytes_while_reading(path):
    config = Config(tokenizer="unused")
    (file_slice,) = plan_slices(find_files([path])[0], config, slice_bytes=1 << 40)
    tracemalloc.start()
    try:
        for _ in read_slice(file_slice, config, Tally()):
            pass
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", ["txt", "jsonl", "json", "csv", "wiki", "wet"])
def test_memory_does_not_grow_with_the_file(save, suffix):
    assert peak_bytes_while_reading(save(f"a.{suffix}", WRITERS[suffix](["word " * 2000] * 2500))) < 15e6


def test_a_parquet_dictionary_is_not_expanded_all_at_once(save):
    texts = pa.DictionaryArray.from_arrays([0] * 500, ["word " * 100_000])
    data = as_parquet(pa.table({"text": texts}), row_group_size=500, store_schema=False)
    assert peak_bytes_while_reading(save("a.parquet", data)) < 15e6
