import contextlib
import gzip
import random
import tempfile
import textwrap
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maskmill.schemas import DataError
from maskmill.transforms.read.streams import limits
from support.corpora import read, refusal

TWO = ">one > two\nMKTAYIAKQRQISFVKSHFSRQ\nleerlg*\n\n>two\nACGT\n"
SEQUENCES = ["MKTAYIAKQRQISFVKSHFSRQLEERLG", "ACGT"]


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.text("ab >;é|", max_size=9), st.text("ACGTNacgt.", max_size=200)), min_size=1),
    st.integers(1, 80),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.integers(20, 500),
)
def test_a_record_is_a_document_however_it_is_wrapped_and_sliced(records, width, line_end, slice_bytes):
    lines = [line for header, sequence in records for line in [f">{header}", *textwrap.wrap(sequence, width)]]
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "a.fasta")).write_bytes(line_end.join(lines).encode())
        result = read(path, slice_bytes=slice_bytes)
    assert result.documents == [s.upper().replace(".", "") for _, s in records if s.strip(".")]
    assert result.tally.counts["dropped.alignment_gaps"] == sum(s.count(".") for _, s in records)
    assert result.tally.counts["dropped.empty_texts"] == len(records) - len(result.documents)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.faa", TWO),
        ("a.fa", f"; a comment\n{TWO}"),
        ("a.fa.gz", gzip.compress(TWO.encode(), mtime=0)),
        ("a", TWO),
        ("a.txt", TWO.encode("utf-16")),
        ("a.fna", TWO.replace(">two", "\ufeff>two").replace("ACGT", "AC GT\n;end")),
    ],
)
def test_it_is_detected(save, name, content):
    assert read(save(name, content)).documents == SEQUENCES


@pytest.mark.parametrize(
    ("name", "content"), [("train.fa", "سلام\nدنیا"), ("mail.txt", "> Shall we meet?\nYes")]
)
def test_persian_and_quoted_mail_are_text(save, name, content):
    assert read(save(name, content)).documents == content.split("\n")


def test_what_is_no_sequence_is_named_with_its_line(save, monkeypatch):
    assert "line 1: a FASTA record should begin here" in refusal(save("a.fasta", f"ACGT\n{TWO}"))
    path = save("a.fasta", f"{TWO}>three\nAC>four\nGT\n")
    assert "line 7: the record's sequence has '>'" in refusal(path)
    assert read(path, on_bad_record="skip").documents == SEQUENCES
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 1000)
    assert "seqkit sliding" in refusal(save("a.fasta", ">chr1\n" + "ACGT\n" * 1000))


def test_damage_gives_residues_or_a_refusal(save):
    draw = random.Random(0)
    for _ in range(300):
        data = bytearray(TWO.encode() * 3)
        data[draw.randrange(len(data))] = draw.randrange(256)
        with contextlib.suppress(DataError):
            assert set("".join(read(save("a.fasta", data)).documents)) <= set("ABCDEFGHIJKLMNOPQRSTUVWXYZ*")


def test_gaps_and_a_final_stop_are_dropped_and_counted(save):
    result = read(save("a.fasta", ">one\nMK--T*A.Y*-\n"))
    assert result.documents == ["MKT*AY"]
    assert [result.tally.counts[f"dropped.{name}"] for name in ("alignment_gaps", "stop_marks")] == [4, 1]
