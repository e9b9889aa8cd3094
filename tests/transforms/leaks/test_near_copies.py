"""No validation sequence has a near copy in training, and little else is dropped for that."""

import json
import random

import pytest

from maskmill.pipeline import build, build_sources
from maskmill.pipeline.cli import main
from maskmill.schemas import Config, DataError, read_manifest
from maskmill.transforms.leaks.search import index_validation, search_training
from maskmill.transforms.read import TextKind
from maskmill.transforms.read.files import workload
from maskmill.transforms.review import corpus as review
from maskmill.transforms.shuffle import near_copies
from maskmill.transforms.tokenize.pieces import DocumentTokenizer
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer
from support.building import build_toy
from support.decoded import document_id, sequences_of
from support.toy import SYLLABLES, write_jsonl, write_tokenizer

HAN = "中文字日本語"


def words(rng, count):
    """Each is one token."""
    return " ".join(rng.choices(SYLLABLES, k=count))


def texts_of(seed, count, length):
    rng = random.Random(seed)
    return [words(rng, length) for _ in range(count)]


def ngrams(ids):
    return [tuple(ids[at : at + 13]) for at in range(len(ids) - 12)]


def leaked(*datasets):
    """The validation sequences that break the promise, found the slow way."""
    documents, short = {}, set()
    for number, dataset in enumerate(datasets):
        for sequence in sequences_of(dataset):
            documents.setdefault((number, sequence.document), {})[sequence.offset] = sequence.ids[1:-1]
            short.add(tuple(sequence.ids))
    known = {
        gram
        for parts in documents.values()
        for gram in ngrams([t for at in sorted(parts) for t in parts[at]])
    }
    held_out = [sequence.ids for dataset in datasets for sequence in sequences_of(dataset, "validation")]
    assert held_out
    return [
        ids
        for ids in held_out
        if (
            2 * sum(gram in known for gram in own) >= len(own)
            if (own := ngrams(ids[1:-1]))
            else tuple(ids) in short
        )
    ]


def ids_in(dataset, split):
    return {sequence.document for sequence in sequences_of(dataset, split)}


@pytest.fixture
def given(tmp_path):
    def given(train, validation, name="out", **options):
        config = Config(
            tokenizer=write_tokenizer(tmp_path), dupe_factor=1, **{"max_seq_length": 64} | options
        )
        manifest = build(iter(train), tmp_path / name, config, validation=iter(validation), workers=1)
        assert main(["verify", str(tmp_path / name), "--workers=1"]) == 0
        assert ids_in(tmp_path / name, "validation") == set(map(document_id, validation))
        return manifest

    return given


def planted(rng):
    """Texts of several lengths, some in Chinese, each with copies that differ in case, spacing, header or ending."""
    texts = []
    for _ in range(120):
        length = rng.choice([4, 12, 13, 30, 61, 63, 200])
        text = "".join(rng.choices(HAN, k=length)) if rng.random() < 0.2 else words(rng, length)
        changed = [
            text.upper() + " ",
            text.replace(" ", "  \n"),
            f"{words(rng, rng.randint(1, 40))}: {text}",
            f"{text} {words(rng, rng.randint(1, 40))}",
            text[: len(text) * 3 // 4],
        ]
        texts += [text, *rng.sample(changed, rng.randint(0, 3))]
    return texts


@pytest.mark.parametrize(("seed", "length"), [(0, 32), (1, 64), (2, 64), (3, 512)])
def test_planted_copies_never_lie_across_the_splits(tmp_path, seed, length):
    dataset = build_toy(
        tmp_path, planted(random.Random(seed)), max_seq_length=length, validation_fraction=0.2
    )
    assert leaked(dataset) == []
    assert read_manifest(dataset).counts["dropped"]["in_validation"] > 10
    assert main(["verify", str(dataset), "--workers=1"]) == 0


def test_the_result_is_that_of_the_kept_documents_however_the_work_is_cut(tmp_path, monkeypatch, capsys):
    texts, options = planted(random.Random(4)), {"validation_fraction": 0.2, "shard_tokens": 3000}
    texts += texts[:50]
    whole = build_toy(tmp_path, texts, **options)
    monkeypatch.setattr(workload, "_SMALLEST", 3000)
    assert read_manifest(build_toy(tmp_path, texts[::-1], workers=2, **options)) == read_manifest(whole)
    kept = ids_in(whole, "train") | ids_in(whole, "validation")
    alone = build_toy(tmp_path, [text for text in texts if document_id(text.strip()) in kept], **options)
    assert read_manifest(alone).fingerprint == read_manifest(whole).fingerprint

    flags = ["--validation-fraction=0.2", "--max-seq-length=64", "--tokenizer", write_tokenizer(tmp_path)]
    capsys.readouterr()
    assert main(["plan", str(write_jsonl(tmp_path / "all.jsonl", texts)), *flags, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["dropped"] == read_manifest(whole).counts["dropped"]


def test_a_sequence_that_is_spread_over_several_documents_counts_too(given, tmp_path):
    (held_out,), others = texts_of(0, 1, 60), texts_of(1, 30, 50)
    parts = [" ".join(held_out.split()[at : at + 28]) for at in (0, 16, 32)]
    manifest = given(
        [*others, *(f"{other} {part}" for other, part in zip(others, parts, strict=False))], [held_out]
    )
    assert leaked(tmp_path / "out") == []
    assert 2 <= manifest.counts["dropped"]["in_validation"] <= 3


def test_a_document_that_shares_only_a_phrase_with_a_copied_one_stays(given):
    held_out, others = texts_of(0, 5, 60), texts_of(1, 30, 50)
    copies = [f"{others[n]} {text}" for n, text in enumerate(held_out)]
    quoting = [f"{others[n]} {text[:45]}" for n, text in enumerate(held_out)]
    assert given([*others, *copies, *quoting], held_out).counts["dropped"] == {"in_validation": 5}


def test_an_equal_ending_costs_only_that_ending(given, tmp_path):
    held_out, trained = (f"{text} ." for text in texts_of(0, 2, 62))
    manifest = given([trained, *texts_of(1, 5, 30)], [held_out])
    assert manifest.counts["dropped"] == {"endings_in_validation": 1}
    assert (leaked(tmp_path / "out"), manifest.counts["train"]["documents"]) == ([], 6)


@pytest.mark.parametrize(("header", "common"), [(25, 0), (70, 20)])
def test_a_shared_header_costs_only_the_real_copies(given, tmp_path, header, common):
    (licence,) = texts_of(0, 1, header)
    texts = [f"{licence} {text}" for text in texts_of(1, 220, 110 - header)]
    manifest = given([*texts[20:], f"{texts[0]} ba", f"ko {texts[1]}"], texts[:20])
    assert manifest.counts["dropped"] == {"in_validation": 2}
    assert (
        len(leaked(tmp_path / "out")) == manifest.counts["in"].get("common_validation_sequences", 0) == common
    )
    assert any("such as a licence" in note for note in manifest.notes) == bool(common)


def test_a_drawn_split_gives_up_the_documents_that_end_in_a_common_signature(tmp_path):
    rng, (signature,) = random.Random(0), texts_of(0, 1, 25)
    texts = [f"{words(rng, rng.randint(40, 160))} {signature}" for _ in range(400)]
    dataset = build_toy(tmp_path, texts, max_seq_length=128, validation_fraction=0.1)
    counts = read_manifest(dataset).counts
    assert leaked(dataset) == []
    assert 0 < counts["dropped"]["common_in_validation"] < counts["validation"]["documents"]
    assert counts["dropped"].get("in_validation", 0) < 20
    assert main(["verify", str(dataset), "--workers=1"]) == 0


def test_a_template_with_many_copies_is_dropped_from_training(given, tmp_path):
    (template,) = texts_of(0, 1, 58)
    copies = [f"{template} {a} {b}" for a in SYLLABLES[:6] for b in SYLLABLES[:10]]
    manifest = given([*copies[1:], *texts_of(1, 100, 40)], copies[:1])
    assert (manifest.counts["dropped"], leaked(tmp_path / "out")) == ({"in_validation": 59}, [])


def test_pairs_lose_the_copies_too(given, tmp_path):
    texts = ["\n\n".join(texts_of(seed, 8, 9)) for seed in range(60)]
    copies = [text.upper() for text in texts[:10]]
    assert given([*texts[10:], *copies], texts[:10], objective="nsp").counts["dropped"]["in_validation"] == 10
    assert ids_in(tmp_path / "out", "train") == set(map(document_id, texts[10:]))


def test_no_source_trains_on_anothers_validation(tmp_path):
    texts = texts_of(0, 100, 50)
    records = [{"text": f"{text} {lang}", "lang": lang} for text in texts for lang in ("de", "ko")]
    config = Config(tokenizer=write_tokenizer(tmp_path), validation_fraction=0.2, dupe_factor=1)
    manifests = build_sources(iter(records), tmp_path / "out", config, by="lang", workers=1)
    assert leaked(tmp_path / "out/de", tmp_path / "out/ko") == []
    for name, manifest in manifests.items():
        assert manifest.counts["in"]["documents"] + manifest.counts["dropped"]["in_validation"] == 100
        assert main(["verify", str(tmp_path / "out" / name), "--workers=1"]) == 0


def test_verify_and_report_measure_the_overlap_themselves(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(near_copies, "MOST_VALIDATION_TOKENS", 0)  # as a build that finds nothing
    dataset = build_toy(tmp_path, planted(random.Random(5)), max_seq_length=512, validation_fraction=0.2)
    expected = (
        f"{len(leaked(dataset))} of {len(list(sequences_of(dataset, 'validation')))} validation sequences"
    )
    assert main(["verify", str(dataset), "--workers=1"]) == 1
    assert f"FAULT        validation shards: {expected}" in capsys.readouterr().out
    assert main(["report", str(dataset), f"--output={tmp_path}/report.html"]) == 0
    assert expected in (tmp_path / "report.html").read_text()


def test_a_split_past_the_limit_is_refused(tmp_path, monkeypatch):
    for module in (near_copies, review):
        monkeypatch.setattr(module, "MOST_VALIDATION_TOKENS", 100)
    with pytest.raises(DataError, match="near copies of at most 100"):
        build_toy(tmp_path, texts_of(0, 50, 50), validation_fraction=0.2)
    assert build_toy(tmp_path, texts_of(0, 50, 50), validation_fraction=0.2, allow="near-copies").exists()


def test_the_search_finds_every_shared_ngram_wherever_it_lies(tmp_path):
    rng, config = random.Random(0), Config(tokenizer=write_tokenizer(tmp_path))
    (held_out,), tokenizer = texts_of(0, 1, 80), load_tokenizer(config)
    texts = [
        f"{'. ' * before}{' '.join(held_out.split()[start : start + length])}{' ,' * rng.randrange(8)}"
        for before in range(8)
        for start, length in ((0, 13), (5, 12), (20, 14), (60, 20))
    ]
    tokenize = DocumentTokenizer(tokenizer, config).tokenize
    index = index_validation(tokenize([held_out.encode()], TextKind())[0], tokenizer.vocabulary, config)
    block, _ = tokenize([text.encode() for text in texts], TextKind())
    found = search_training(block, index.known, index.probes, tokenizer.vocabulary)
    assert found.hit_ngrams.tolist() == [0, 20, 21, *range(60, 68)] * 8
