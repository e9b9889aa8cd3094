"""Each filter gives the dataset that the kept documents alone would give."""

import random
import re

import pytest

from maskmill.schemas import Config, DataError, MaskmillError
from maskmill.transforms.read.files.workload import plan_workload
from maskmill.transforms.tokenize import overlap
from support.building import build_toy
from support.decoded import document_id, library_ids, manifest_of
from support.toy import toy_definition, toy_documents, write_jsonl

DOCUMENTS = toy_documents(120)


def assert_keeps(tmp_path, kept, dropped, objective, **filters):
    options = {"objective": objective, "dupe_factor": 1, "validation_fraction": 0.2}
    filtered = manifest_of(build_toy(tmp_path, DOCUMENTS, **options, **filters))
    alone = manifest_of(build_toy(tmp_path, kept, **options))
    assert filtered["fingerprint"] == alone["fingerprint"]
    assert filtered["counts"] == alone["counts"] | {"dropped": alone["counts"]["dropped"] | dropped}


@pytest.mark.parametrize("objective", ["mlm", "nsp"])
def test_limits_on_tokens_include_their_ends(tmp_path, objective):
    lengths = list(map(len, library_ids(toy_definition("wordpiece"), DOCUMENTS)))
    low, high = sorted(lengths)[20], sorted(lengths)[90]
    kept = [text for text, length in zip(DOCUMENTS, lengths, strict=True) if low <= length <= high]
    dropped = {"too_short": sum(n < low for n in lengths), "too_long": sum(n > high for n in lengths)}
    assert_keeps(tmp_path, kept, dropped, objective, min_tokens=low, max_tokens=high)


@pytest.mark.parametrize("objective", ["mlm", "nsp"])
def test_listed_and_overlapping_documents_are_left_out(tmp_path, objective):
    (tmp_path / "ids.txt").write_text(
        "".join(f"{document_id(text)}\n" for text in [*DOCUMENTS[:5], "absent"])
    )
    both, thirteen, twelve = (next(t for t in DOCUMENTS[n:] if len(t.split()) > 20) for n in (0, 40, 80))
    quoted = [
        ", ".join(text.upper().split()[3 : 3 + n]) for text, n in ((both, 13), (thirteen, 13), (twelve, 12))
    ]
    benchmark = write_jsonl(tmp_path / "benchmark.jsonl", [f"Question: {text}? Answer!" for text in quoted])
    kept = [text for text in DOCUMENTS[5:] if text is not thirteen]
    filters = {"exclude": tmp_path / "ids.txt", "exclude_overlap": benchmark}
    assert_keeps(tmp_path, kept, {"excluded": 5, "overlapping": 1}, objective, **filters)


def test_filters_that_leave_nothing_say_what_they_dropped(tmp_path):
    with pytest.raises(DataError, match="120 too short"):
        build_toy(tmp_path, DOCUMENTS, min_tokens=10**6)


def test_overlap_agrees_with_sets_of_words(tmp_path):
    rng = random.Random(0)
    spellings = [["éa", "ÉA", "é-a,", "«éa»"], ["ж𐐀", "ж𐐀。", "(ж𐐀)", "Ж𐐨 —"]]

    def texts(count):
        words = (rng.choices(spellings, k=rng.randint(1, 25)) for _ in range(count))
        return ["".join(rng.choice(w) + rng.choice([" ", "\n", "\u00a0 "]) for w in t).strip() for t in words]

    def runs(text, lengths=(13,)):
        words = re.sub(r"[^\w\s]", "", text.lower()).split()
        whole = [tuple(words)] * (len(words) < 13)
        return {*whole, *(tuple(words[i : i + n]) for n in lengths for i in range(len(words) - n + 1))}

    benchmark, corpus = [text for text in texts(300) if not 5 <= len(text.split()) < 12], texts(500)
    files = [str(write_jsonl(tmp_path / f"{n}.jsonl", benchmark[n::3])) for n in range(3)]
    (task,) = plan_workload(files, Config(tokenizer="none")).tasks
    known = set().union(*map(runs, benchmark))
    expected = [bool(runs(text, range(5, 14)) & known) for text in corpus]
    assert overlap.Overlap(task).matches([text.encode() for text in corpus]).tolist() == expected
    assert 50 < sum(expected) < 450


def test_overlap_finds_short_items_and_text_without_spaces(tmp_path):
    chinese, thai = "磨坊建在河流与道路交汇的地方，面包师每天清晨都会推着小车来取面粉。", "โรงสีตั้งอยู่ริมแม่น้ำ" * 3
    items = ["Who built the old mill, and when?", "None of these", "谁建造了这座古老的磨坊？", chinese, thai]
    (task,) = plan_workload(
        [str(write_jsonl(tmp_path / "items.jsonl", items))], Config(tokenizer="none")
    ).tasks
    matches = {
        "We asked: who built the old mill and when. Nobody knew.": True,
        "We asked who built the old mill and why.": False,
        "None of these!": True,
        "None of these mills still turns.": False,
        "请问谁建造了这座古老的磨坊呢": True,
        f"据说{chinese[3:-2]}": True,
        f"据说{chinese[:20]}": False,
        f"ก {thai[2:]}": True,
        thai[:40]: False,
    }
    assert overlap.Overlap(task).matches([text.encode() for text in matches]).tolist() == list(
        matches.values()
    )


@pytest.mark.parametrize(
    ("text", "limit", "message"), [("?!", 99, "has a word"), ("a " * 40, 9, "more than 9")]
)
def test_unusable_overlap_text_is_refused(tmp_path, monkeypatch, text, limit, message):
    monkeypatch.setattr(overlap, "MAX_WORDS", limit)
    with pytest.raises(MaskmillError, match=f"exclude_overlap.*{message}"):
        build_toy(tmp_path, DOCUMENTS, exclude_overlap=write_jsonl(tmp_path / "b.jsonl", [text]))
