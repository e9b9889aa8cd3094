"""Every build compares a sample of its ids with the library's."""

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from maskmill.schemas import Config, read_manifest
from maskmill.schemas.errors import MaskmillError
from maskmill.schemas.tally import Tally
from maskmill.transforms import Tokenize
from maskmill.transforms.tokenize.encoding import comparison, encoder
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer
from support.building import build_toy
from support.decoded import library_ids
from support.toy import FAMILIES, toy_documents, write_jsonl, write_tokenizer


@pytest.fixture(autouse=True)
def fast_and_often_compared(monkeypatch):
    monkeypatch.setattr(encoder, "SMALL_CORPUS_BYTES", 0)
    monkeypatch.setattr(comparison, "BYTES_PER_COMPARISON", 4096)


@pytest.fixture
def wrong_word(monkeypatch):
    """A word for which the kernels give the ids of another."""

    def faulty(_, library):
        def encode_words(words):
            utf8 = np.frombuffer(words.utf8.tobytes().replace(b"zzzz", b"baba"), np.uint8)
            return library.encode_words(words._replace(utf8=utf8))

        return encode_words

    monkeypatch.setattr(encoder, "native_encoder", faulty)
    return "zzzz"


@pytest.mark.parametrize("options", [{}, *({"objective": "nsp", "sentences": s} for s in ("lines", "split"))])
def test_a_difference_late_in_the_corpus_stops_the_build_and_names_the_document(
    tmp_path, wrong_word, options
):
    documents = toy_documents(60)
    documents[56] += "".join(f"Ba {wrong_word} ko {n}.\n" for n in range(2000))
    corpus = write_jsonl(tmp_path / "late.jsonl", documents)
    with pytest.raises(MaskmillError, match="fast_path=False") as raised:
        build_toy(tmp_path, corpus, "bpe", **options)
    assert raised.value.message.startswith(f"{corpus}, the document at line or row 57: ")
    assert "--fast-path false" in raised.value.message
    assert not list(tmp_path.glob("*/manifest.json"))
    assert (
        "compared" not in read_manifest(build_toy(tmp_path, corpus, "bpe", fast_path=False, **options)).counts
    )


def test_a_document_of_ones_own_pipeline_is_named_by_its_start(tmp_path, wrong_word):
    documents = ["ba ko", "Title " + f"{wrong_word} " * 2000]
    with (
        pytest.raises(Exception, match="the document that starts with 'Title zzzz"),
        beam.Pipeline(FnApiRunner()) as pipeline,
    ):
        _ = pipeline | beam.Create(documents) | Tokenize(Config(tokenizer=write_tokenizer(tmp_path, "bpe")))


@pytest.mark.parametrize("options", [{}, {"objective": "nsp", "sentences": "lines"}])
def test_the_count_depends_on_the_text_alone_and_the_fingerprint_not_on_the_fast_path(
    tmp_path, monkeypatch, options
):
    documents = toy_documents(300)
    fast = read_manifest(build_toy(tmp_path, documents, **options))
    assert set(fast.counts["compared"]) == {"passages", "bytes", "tokens"}
    monkeypatch.setattr(encoder, "_BYTES_AT_ONCE", 20_000)
    assert read_manifest(build_toy(tmp_path, documents[::-1], workers=2, **options)).counts == fast.counts
    for name in ("WordCache", "native_encoder", "cut_into_words"):
        monkeypatch.setattr(encoder, name, None)
    assert (
        read_manifest(build_toy(tmp_path, documents, fast_path=False, **options)).fingerprint
        == fast.fingerprint
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_a_long_text_is_sampled_evenly_and_keeps_its_ids(tmp_path, family):
    path, tally = write_tokenizer(tmp_path, family), Tally()
    texts = ["", " ".join(toy_documents(400)), "", "中" * 5000]
    ids, lengths = Encoder(load_tokenizer(Config(tokenizer=path))).encode([t.encode() for t in texts], tally)
    assert [part.tolist() for part in np.split(ids, np.cumsum(lengths))[:-1]] == library_ids(path, texts)
    assert tally.counts["compared.passages"] == pytest.approx(len(texts[1].encode()) / 4096, abs=2)
