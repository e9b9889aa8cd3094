from collections import Counter

import xxhash

from maskmill.pipeline.new_tokenizer.sample import draw_sample
from maskmill.schemas import Config
from support.toy import write_jsonl


def test_the_sample_is_the_lowest_hashes_of_all_tasks(tmp_path):
    texts = [
        f"{number // 3000} {number} " + "word " * 200 + "end" for number in range(12_000)
    ]  # several tasks
    config = Config(tokenizer="unused")
    path = str(write_jsonl(tmp_path / "sorted.jsonl", texts))
    sample = draw_sample([path], config, None, size=400_000, workers=1, exclude=str(tmp_path / "out"))

    drawn = sample.held_out + sample.training
    ordered = sorted(
        (text.encode() for text in texts), key=lambda t: xxhash.xxh3_64_intdigest(t, config.seed)
    )
    assert drawn == ordered[: len(drawn)]
    assert 399_000 < sum(map(len, drawn)) <= 400_000
    assert min(Counter(text[0] for text in drawn).values()) > len(drawn) / 6  # each quarter of the file
    assert (len(sample.held_out), sample.is_partial) == (len(drawn) // 20, True)
    assert sample.tally.counts["in.documents"] == 12_000


def test_a_huge_document_is_sampled_in_passages(tmp_path):
    path = write_jsonl(tmp_path / "one.jsonl", [" ".join(map(str, range(500_000)))])
    sample = draw_sample(
        [str(path)], Config(tokenizer="unused"), None, size=10**6, workers=1, exclude="/none"
    )
    assert 850_000 < sum(map(len, sample.training + sample.held_out)) <= 10**6
    assert len(sample.held_out) == 1
