import gzip
import json
import random
import textwrap
from collections import Counter, defaultdict

import numpy as np
import pytest

from maskmill.schemas import DataError
from maskmill.transforms.tokenize.sentences import split_sentences
from support import SHARED, needs_shared
from support.building import build_toy
from support.decoded import document_id, library_ids, manifest_of, sequences_of
from support.toy import toy_definition, toy_documents, write_jsonl

WORDPIECE = toy_definition("wordpiece")


def halves(sequence):
    return sequence.ids[1 : sequence.first_length - 1], sequence.ids[sequence.first_length : -1]


def spelled(ids):
    return "".join(map(chr, ids))


def by_the_book(documents, room, short_seq_prob, is_sop, rng):
    """The recipe step by step, on sentence lengths. Yields the lengths of A and B, and the label."""
    for number, document in enumerate(documents):
        target = rng.randint(2, room) if rng.random() < short_seq_prob else room
        rest = list(document)
        while rest:
            gathered = next((k for k in range(1, len(rest)) if sum(rest[:k]) >= target), len(rest))
            in_a = rng.randint(1, max(1, gathered - 1))
            a, b, heads = sum(rest[:in_a]), sum(rest[in_a:gathered]), rng.random() < 0.5
            if gathered == 1 or (heads and not is_sop):
                other = rng.choice(documents[:number] + documents[number + 1 :])
                other = other[rng.randrange(len(other)) :]
                b = next(
                    (sum(other[:k]) for k in range(1, len(other)) if sum(other[:k]) >= target - a), sum(other)
                )
                rest, heads = rest[in_a:], True
            else:
                rest = rest[gathered:]
                a, b = (b, a) if heads else (a, b)
            while a + b > room:
                a, b = (a - 1, b) if a > b else (a, b - 1)
            yield a, b, heads


@pytest.mark.parametrize("objective", ["nsp", "sop"])
@pytest.mark.parametrize("short_seq_prob", [0, 0.5])
def test_pairs_follow_the_recipe(tmp_path, objective, short_seq_prob):
    documents = toy_documents(300)
    options = {"objective": objective, "short_seq_prob": short_seq_prob, "sentences": "lines"}
    dataset = build_toy(tmp_path, documents, dupe_factor=15, **options)
    ours = np.array([[*map(len, halves(s)), s.label] for s in sequences_of(dataset)])
    lines = iter(library_ids(WORDPIECE, "\n".join(documents).split("\n")))
    lengths = [[len(next(lines)) for _ in document.split("\n")] for document in documents]
    rng = random.Random(0)
    book = np.array(
        [p for _ in range(15) for p in by_the_book(lengths, 61, short_seq_prob, objective == "sop", rng)]
    )
    assert len(ours) == pytest.approx(len(book), rel=0.05)
    assert ours.mean(axis=0) == pytest.approx(book.mean(axis=0), rel=0.03)
    assert ours.std(axis=0) == pytest.approx(book.std(axis=0), rel=0.04)
    assert ours[:, :2].min() >= 1


@pytest.mark.parametrize("layout", [{}, {"shard_tokens": 300}, {"packing": "best-fit", "num_shards": 3}])
def test_a_label_tells_where_b_came_from(tmp_path, layout):
    documents = toy_documents(40, words=(8, 14))
    options = {"objective": "nsp", "sentences": "lines", "dupe_factor": 3, "max_seq_length": 128}
    dataset = build_toy(tmp_path, documents + documents[:5], **options, **layout)
    texts = dict(
        zip(map(document_id, documents), map(spelled, library_ids(WORDPIECE, documents)), strict=True)
    )
    own_tokens = 0
    for sequence in sequences_of(dataset):
        (a, b), own = map(spelled, halves(sequence)), texts[sequence.document]
        assert (sequence.ids[0], sequence.ids[sequence.first_length - 1], sequence.ids[-1]) == (2, 3, 3)
        assert own.startswith(a, sequence.offset)
        if sequence.label == 0:
            assert b in own[sequence.offset + len(a) :]
        else:
            assert any(b in text for text in texts.values() if text is not own)
        own_tokens += len(a) + len(b) * (sequence.label == 0)
    counts = manifest_of(dataset)["counts"]
    assert own_tokens + counts["dropped"]["truncated_tokens"] == 3 * counts["in"]["tokens"]


def test_sop_swaps_neighbours_half_the_time(tmp_path):
    documents = toy_documents(300, sentences=(2, 2), words=(5, 8))
    options = {"sentences": "lines", "short_seq_prob": 0, "dupe_factor": 2, "max_seq_length": 128}
    lines = {document_id(text): tuple(library_ids(WORDPIECE, text.split("\n"))) for text in documents}
    sequences = list(sequences_of(build_toy(tmp_path, documents, objective="sop", **options)))
    assert all(halves(s) == lines[s.document][:: -1 if s.label else 1] for s in sequences)
    assert np.mean([s.label for s in sequences]) == pytest.approx(0.5, abs=0.07)


def test_truncation_takes_from_both_ends_alike(tmp_path):
    documents = toy_documents(50, sentences=(1, 1), words=(200, 200))
    dataset = build_toy(
        tmp_path, documents, objective="nsp", sentences="lines", allow=["truncation", "skewed-labels"]
    )
    lengths = dict(zip(map(document_id, documents), map(len, library_ids(WORDPIECE, documents)), strict=True))
    shares = [s.offset / (lengths[s.document] - len(halves(s)[0])) for s in sequences_of(dataset)]
    assert np.mean(shares) == pytest.approx(0.5, abs=0.01)
    assert np.std(shares) == pytest.approx(0.5 / 340**0.5, rel=0.2)


def test_each_dupe_and_each_copy_is_drawn_afresh(tmp_path):
    long, other = toy_documents(2, sentences=(60, 60))
    by_dupe = defaultdict(Counter)
    for s in sequences_of(build_toy(tmp_path, [long, long, other], objective="nsp", dupe_factor=3)):
        if s.document == document_id(long):
            by_dupe[s.dupe][tuple(s.ids)] += 1
    assert sorted(by_dupe) == [0, 1, 2]
    everything = sum(by_dupe.values(), Counter())
    assert len(everything) > 0.9 * everything.total()


def test_prose_is_split_unless_it_is_plain_text(tmp_path):
    documents = [text.replace("\n", " ") for text in toy_documents(20, sentences=(5, 5))]
    (tmp_path / "plain.txt").write_text("\n\n".join(documents))
    for corpus, options, sentences in [
        (documents, {}, 100),
        (tmp_path / "plain.txt", {"allow": ["truncation", "skewed-labels"]}, 20),
        (tmp_path / "plain.txt", {"sentences": "split"}, 100),
    ]:
        counts = manifest_of(build_toy(tmp_path, corpus, objective="nsp", **options))["counts"]
        assert counts["in"]["sentences"] == pytest.approx(sentences, rel=0.1)


def test_one_text_in_two_formats_is_one_duplicate(tmp_path):
    documents = toy_documents(10)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/plain.txt").write_text("\n\n".join(documents))
    write_jsonl(tmp_path / "in/records.jsonl", documents)
    counts = manifest_of(
        build_toy(tmp_path, tmp_path / "in", objective="nsp", dedup=True, allow="mixed-formats")
    )["counts"]
    assert (counts["train"]["documents"], counts["dropped"]["duplicate_documents"]) == (10, 10)


def test_roberta_pairs_have_its_frame_and_one_token_type(tmp_path):
    for sequence in sequences_of(build_toy(tmp_path, toy_documents(10), "bpe", objective="nsp")):
        middle = sequence.ids.index(2)
        assert (sequence.ids[0], sequence.ids[middle + 1], sequence.ids[-1]) == (0, 2, 2)
        assert sequence.first_length == len(sequence.ids) <= 64


@pytest.mark.parametrize("objective", ["nsp", "sop"])
def test_copies_of_one_document_cannot_give_a_random_b(tmp_path, objective):
    with pytest.raises(DataError, match="only one distinct document"):
        build_toy(tmp_path, toy_documents(1) * 5, objective=objective)


def test_a_huge_document_is_no_random_b_for_itself(tmp_path):
    dataset = build_toy(
        tmp_path,
        ["ba ba ba ba\n" * 40_000, "ko ko"],
        objective="nsp",
        sentences="lines",
        dupe_factor=1,
        num_shards=4,
    )
    pairs = [halves(s) for s in sequences_of(dataset) if s.label]
    assert len(pairs) > 1000
    assert all(a[0] != b[0] for a, b in pairs)


@pytest.mark.parametrize("layout", [{"num_shards": 60}, {"shard_tokens": 8000}])
def test_random_bs_are_spread_as_with_one_shard(tmp_path, layout):
    documents = toy_documents(70, sentences=(50, 50))

    def spread(**options):
        options |= {"objective": "nsp", "sentences": "lines", "max_seq_length": 32, "dupe_factor": 4}
        pairs = [s for s in sequences_of(build_toy(tmp_path, documents, **options)) if s.label]
        grams = Counter(tuple(b[i : i + 8]) for _, b in map(halves, pairs) for i in range(len(b) - 7))
        return len(grams), sum(count for _, count in grams.most_common(2000)) / grams.total()

    assert spread(**layout) == pytest.approx(spread(num_shards=1), rel=0.1)


def test_one_newline_between_paragraphs_gives_the_sentences_of_a_blank_line():
    paragraphs = [f'"Go on, {"and on " * n}said he. It ended (or did it?' for n in (1, 40, 3, 60, 50, 0)] * 9
    with_blank_lines = split_sentences("\n\n".join(paragraphs).encode())
    assert split_sentences("\n".join(paragraphs).encode()) == with_blank_lines
    assert len(with_blank_lines) >= len(paragraphs)


@pytest.mark.parametrize("between", ["\n", "\n\n"])
def test_wrapped_lines_do_not_end_sentences(between):
    sentences = [
        f"This is sentence {n}, which {'goes on and ' * (n % 9)}ends with Mr. Smith." for n in range(60)
    ]
    text = between.join(textwrap.fill(" ".join(sentences[i : i + 6]), 70) for i in range(0, 60, 6))
    found = split_sentences(text.encode())
    assert [" ".join(sentence.decode().split()) for sentence in found] == sentences


def test_a_long_paragraph_is_split_a_window_at_a_time(monkeypatch):
    import sentencex

    sizes, segment = [], sentencex.segment
    monkeypatch.setattr(
        sentencex, "segment", lambda code, text: sizes.append(len(text)) or segment(code, text)
    )
    sentences = [f"这是第{n}个句子。" for n in range(3000)] + ["长" * 9000 + "。", "完。"]
    assert split_sentences("".join(sentences).encode()) == [s.encode() for s in sentences]
    assert max(sizes) <= 4096
    assert sum(sizes) < 1.1 * len("".join(sentences))


@needs_shared
def test_real_books_have_the_same_sentences_with_either_spelling():
    with gzip.open(SHARED / "corpus/english/books-01.jsonl.gz") as file:
        books = [json.loads(line)["text"].encode() for line in file][:12]
    for text in (b"\n\n".join(books), (SHARED / "wild/84-0.txt").read_bytes().replace(b"\r", b"")):
        blank, single = (split_sentences(t) for t in (text, text.replace(b"\n\n", b"\n")))
        assert len(single) == pytest.approx(len(blank), rel=0.03)
        assert max(map(len, single)) < 2 * max(map(len, blank))
    assert len(blank) < 0.6 * text.count(b"\n")
