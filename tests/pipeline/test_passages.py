import random

from maskmill.pipeline.passages import draw_passages
from maskmill.schemas import Config
from support.toy import toy_documents, write_jsonl

CONFIG = Config(tokenizer="unused")


def drawn(path, texts, size):
    return draw_passages([str(write_jsonl(path, texts))], CONFIG, size=size, passage_bytes=200)[0][""]


def test_passages_cover_a_document_once_and_end_at_spaces_or_characters(tmp_path):
    words = [f"w{number}" for number in range(2000)]
    passages = drawn(tmp_path / "a.jsonl", [" ".join(words)], 10**6)
    assert sorted(word for passage in passages for word in passage.text.split()) == sorted(words)
    chinese = "".join(map(chr, range(0x4E00, 0x5000)))
    assert (
        "".join(sorted(passage.text for passage in drawn(tmp_path / "b.jsonl", [chinese], 10**6))) == chinese
    )


def test_the_sample_spreads_over_documents_whatever_their_order_and_copies(tmp_path):
    texts = [f"{number} " * 10_000 for number in range(100, 400)] + toy_documents(50)  # several batches
    sample = drawn(tmp_path / "a.jsonl", texts, 20_000)
    assert 19_700 < sum(len(passage.text) for passage in sample) <= 20_000
    assert len({passage.document for passage in sample}) > 70
    assert drawn(tmp_path / "b.jsonl", random.Random(0).sample(texts + texts[:100], 450), 20_000) == sample
