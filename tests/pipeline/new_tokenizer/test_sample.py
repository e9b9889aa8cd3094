import json
import types
from collections import Counter

import pytest
import xxhash

from maskmill.pipeline.new_tokenizer.sample import draw_sample
from maskmill.schemas import Config
from support.toy import write_jsonl

LIKE = types.SimpleNamespace(doubts=())


def test_the_sample_is_the_lowest_hashes_of_all_tasks(tmp_path):
    texts = [
        f"{number // 3000} {number} " + "word " * 200 + "end" for number in range(12_000)
    ]  # several tasks
    config = Config(tokenizer="unused")
    path = str(write_jsonl(tmp_path / "sorted.jsonl", texts))
    sample = draw_sample([path], config, LIKE, size=400_000, workers=1, exclude=str(tmp_path / "out"))

    tally, (sample,) = sample.tally, sample.groups.values()
    drawn = sample.held_out + sample.training
    ordered = sorted(
        (text.encode() for text in texts), key=lambda t: xxhash.xxh3_64_intdigest(t, config.seed)
    )
    assert drawn == ordered[: len(drawn)]
    assert 399_000 < sum(map(len, drawn)) <= 400_000
    assert min(Counter(text[0] for text in drawn).values()) > len(drawn) / 6  # each quarter of the file
    assert (len(sample.held_out), sample.is_partial) == (len(drawn) // 20, True)
    assert tally.counts["in.documents"] == 12_000


def test_a_huge_document_is_sampled_in_passages(tmp_path):
    path = write_jsonl(tmp_path / "one.jsonl", [" ".join(map(str, range(500_000)))])
    sample = draw_sample(
        [str(path)], Config(tokenizer="unused"), LIKE, size=10**6, workers=1, exclude="/none"
    ).groups[""]
    assert 850_000 < sum(map(len, sample.training + sample.held_out)) <= 10**6
    assert len(sample.held_out) == 1


def test_each_value_gets_its_share_by_less_text_or_by_a_weight(tmp_path):
    sizes = {"large": 8100, "middle": 900, "small": 100}
    records = [
        {"text": f"{value} {n}".ljust(99) + ".", "lang": value}
        for value in sizes
        for n in range(sizes[value])
    ]
    (path := tmp_path / "corpus.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    config = Config(tokenizer="unused", sources_by="lang")
    sample = draw_sample(
        [str(path)], config, LIKE, size=260_000, size_exponent=0.5, workers=1, exclude="/none"
    )
    assert sample.tally.counts["in.documents"] == len(records)
    assert [len(group.training + group.held_out) for group in sample.groups.values()] == pytest.approx(
        [1800, 600, 100], abs=1
    )
    learnt = [len(group.training) * group.weight for group in sample.groups.values()]
    assert [part / learnt[2] for part in learnt] == pytest.approx([9, 3, 1])
