"""The ids are those of `tokenizers`, with or without the word cache."""

import copy
import gc
import random
import unicodedata
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from maskmill.schemas import Config
from maskmill.schemas.tally import Tally
from maskmill.transforms.tokenize.encoding import cache, encoder, library
from maskmill.transforms.tokenize.encoding.cuts import IS_PLAIN
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer
from support.decoded import library_ids
from support.toy import FAMILIES, added, toy_definition, toy_documents, write_tokenizer

METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": True, "trim_offsets": True, "use_regex": True}

LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
GPT_4O = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
ALBERT = [
    {"type": "Replace", "pattern": {"String": "''"}, "content": '"'},
    *({"type": name} for name in ("NFKD", "StripAccents", "Lowercase")),
]


@pytest.fixture(autouse=True)
def cache_from_the_first_byte(monkeypatch):
    monkeypatch.setattr(encoder, "SMALL_CORPUS_BYTES", 0)


def before_byte_level(first, **switches):
    steps = [first, BYTE_LEVEL | {"add_prefix_space": False} | switches]
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def split_by(pattern, behavior="Isolated"):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": False}
    return before_byte_level(split, use_regex=False)


def replacing(old, new):
    return {"normalizer": {"type": "Replace", "pattern": {"String": old}, "content": new}}


def with_added(family, content, **switches):
    definition = toy_definition(family)
    token = added(content, len(definition["model"]["vocab"]), special=False, **switches)
    return {"added_tokens": [*definition["added_tokens"], token]}


CACHED = {
    **{family: (family, {}) for family in FAMILIES},
    "prefix space": ("bpe", {"pre_tokenizer": BYTE_LEVEL}),
    "composing": ("bpe", {"normalizer": {"type": "NFKC"}}),
    "lowercasing": ("bpe", {"normalizer": {"type": "Lowercase"}}),
    "metaspace alone": ("unigram", {"pre_tokenizer": METASPACE}),
    "added spaces": ("bpe", with_added("bpe", "   ", normalized=True)),
    "added word": ("bpe", with_added("bpe", "ab", lstrip=True)),
    "added letter": ("wordpiece", with_added("wordpiece", "B", normalized=True)),
    "added word with a mark": ("bpe", with_added("bpe", "a_b")),
    "added word with a mark, lowercased": ("wordpiece", with_added("wordpiece", "A_B", normalized=True)),
    "composing before BERT's splits": ("wordpiece", {"normalizer": {"type": "NFC"}}),
    "added spaces, matched before normalizing": ("wordpiece", with_added("wordpiece", "  ")),
    "added word, unigram": ("unigram", with_added("unigram", "as")),
    "albert": ("unigram", {"normalizer": {"type": "Sequence", "normalizers": ALBERT}}),
    "llama 3": ("bpe", split_by(LLAMA_3)),
    "gpt-4o": ("bpe", split_by(GPT_4O)),
    "digits first": ("bpe", before_byte_level({"type": "Digits", "individual_digits": True}, use_regex=True)),
}
UNCACHED = {
    "added spaces that BERT's own complete": ("wordpiece", with_added("wordpiece", "  ", normalized=True)),
    "added tab that becomes a space": ("wordpiece", with_added("wordpiece", " \t", normalized=True)),
    "added spaces that a removal joins": (
        "wordpiece",
        with_added("wordpiece", "  ", normalized=True) | replacing("s", ""),
    ),
    "added word that gets a space": (
        "wordpiece",
        with_added("wordpiece", "a_b", normalized=True) | replacing("_", " "),
    ),
    "pattern across words": ("bpe", split_by(r"a b|" + LLAMA_3)),
    "joined splits": ("bpe", split_by(LLAMA_3, "Contiguous")),
    "added phrase": ("wordpiece", with_added("wordpiece", "a b")),
    "stripping right": ("bpe", with_added("bpe", "ab", rstrip=True)),
    "no pattern": ("bpe", {"pre_tokenizer": BYTE_LEVEL | {"use_regex": False}}),
    "first only": ("unigram", {"pre_tokenizer": METASPACE | {"prepend_scheme": "first"}}),
    "replacing": ("bpe", replacing("a b", "x")),
}
TRICKY = [
    *" \n\t\r\u00a0\u2028\u3000\u200b\u200d\u0301\u0e33\u0600\x00\x1c\x85\u0338<_,-'sab1.Σİß中é▁😀",
    "  ",
    "\n\n",
    "a b",
    "a_b",
]
TEXTS = st.lists(st.lists(st.sampled_from(TRICKY) | st.characters(codec="utf-8")).map("".join), max_size=6)


def encoder_for(path):
    return Encoder(load_tokenizer(Config(tokenizer=path)))


def encode(subject, texts, tally=None):
    ids, lengths = subject.encode([text.encode() for text in texts], tally or Tally())
    return [part.tolist() for part in np.split(ids, np.cumsum(lengths))[:-1]]


@pytest.mark.parametrize("name", [*CACHED, *UNCACHED])
def test_any_unicode_gets_the_librarys_ids(tmp_path, name):
    family, changes = (CACHED | UNCACHED)[name]
    path = write_tokenizer(tmp_path, family, **changes)
    subject = encoder_for(path)

    @settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @given(TEXTS)
    def check(texts):
        assert encode(subject, texts) == library_ids(path, texts)

    check()
    rng = random.Random(0)
    dense = ["".join(rng.choices(TRICKY, k=30)) for _ in range(500)]
    assert encode(subject, dense) == library_ids(path, dense)
    assert subject.caches_words == (name in CACHED)


@pytest.mark.parametrize("name", ["wordpiece", "composing", "metaspace alone"])
def test_a_cut_after_every_plain_character_is_exact(tmp_path, name):
    family, changes = CACHED[name]
    path = write_tokenizer(tmp_path, family, **changes)
    texts = [f"{chr(code)} \u0301{chr(code)}\na" for code in np.flatnonzero(IS_PLAIN)]
    assert encode(encoder_for(path), texts) == library_ids(path, texts)


def test_no_plain_character_normalises_to_space_or_nothing():
    for code in np.flatnonzero(IS_PLAIN):
        decomposed = unicodedata.normalize("NFKD", chr(code))
        assert not any(character.isspace() for character in decomposed)
        assert unicodedata.category(decomposed[0])[0] in "LNPS"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_literal_special_token_stays_text(tmp_path, family):
    tokenizer = load_tokenizer(Config(tokenizer=write_tokenizer(tmp_path, family)))
    literals = [token["content"] for token in toy_definition(family)["added_tokens"]]
    found = encode(Encoder(tokenizer), [*literals, " ba ".join(literals), "".join(literals)])
    assert all(len(ids) > 1 and not set(ids) & set(tokenizer.vocabulary.special_ids.all) for ids in found)


def test_truncation_and_padding_in_the_file_are_ignored(tmp_path):
    truncation = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {
        "strategy": {"Fixed": 900},
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "[PAD]",
    }
    path = write_tokenizer(tmp_path, truncation=truncation, padding=padding)
    texts = toy_documents(5)
    assert encode(encoder_for(path), texts) == library_ids(toy_definition("wordpiece"), texts)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_long_text_is_cut_where_that_changes_nothing(tmp_path, monkeypatch, family):
    monkeypatch.setattr(encoder, "STRETCH_BYTES", 200)
    path, tally = write_tokenizer(tmp_path, family), Tally()
    texts = ["ba", "  \n".join(toy_documents(20)), "", "中文字。\n" * 200]
    assert encode(encoder_for(path), texts, tally) == library_ids(path, texts)
    assert not tally.counts


def test_a_cut_that_may_change_tokens_is_counted_and_loses_no_text(tmp_path, monkeypatch):
    monkeypatch.setattr(encoder, "STRETCH_BYTES", 200)
    path, tally, texts = write_tokenizer(tmp_path, "bpe"), Tally(), ["中" * 200]
    assert encode(encoder_for(path), texts, tally) == library_ids(path, texts)
    assert tally.counts["in.forced_cuts"] == 3


def test_words_that_differ_only_late_or_in_length_are_kept_apart(tmp_path):
    path = write_tokenizer(tmp_path, "bpe")
    stems = ("a" * 6, "a" * 14, "a" * 30)
    texts = [" ".join(f"{stem}{n}" + "\0" * (n % 3) + "x" for n in range(20_000)) for stem in stems]
    texts += ["a" + "\0" * n for n in range(40)]
    subject, expected = encoder_for(path), library_ids(path, texts)
    assert encode(subject, texts) == expected
    assert encode(subject, texts[::-1]) == expected[::-1]


@pytest.mark.parametrize("max_words", [cache.MAX_WORDS, 2000])
def test_threads_that_share_a_cache_get_the_librarys_ids(tmp_path, monkeypatch, max_words):
    monkeypatch.setattr(cache, "MAX_WORDS", max_words)
    path = write_tokenizer(tmp_path, "bpe")
    tokenizer = load_tokenizer(Config(tokenizer=path))
    batches = [[*toy_documents(20, seed=seed // 2), f"😀{seed}"] for seed in range(100)]
    with ThreadPoolExecutor(8) as threads:
        encoders = list(threads.map(lambda _: Encoder(tokenizer), batches))
        found = list(threads.map(encode, encoders, batches))
    assert found == [library_ids(path, texts) for texts in batches]


def test_encoders_share_what_they_learn_until_the_last_one_goes(tmp_path, monkeypatch):
    asked, encode_words = [], library.Library.encode_words

    def spy(self, words):
        asked.append(words.utf8.tobytes())
        return encode_words(self, words)

    def asks_library(subject):
        asked.clear()
        encode(subject, ["😀"])
        return "😀".encode() in b"".join(asked)

    monkeypatch.setattr(library.Library, "encode_words", spy)
    tokenizer = load_tokenizer(Config(tokenizer=write_tokenizer(tmp_path, "bpe", padding=None)))
    gc.collect()
    first, second = Encoder(tokenizer), Encoder(copy.deepcopy(tokenizer))
    assert asks_library(first)
    assert not asks_library(second)
    del first, second
    assert asks_library(Encoder(tokenizer))


def test_a_small_corpus_needs_no_kernel_and_a_larger_one_gets_the_same_ids(tmp_path, monkeypatch):
    path, texts, started = write_tokenizer(tmp_path, padding=None), toy_documents(5), []
    monkeypatch.setattr(encoder, "SMALL_CORPUS_BYTES", len("".join(texts)))
    monkeypatch.setattr(encoder, "native_encoder", lambda *_: started.append(True))
    subject = encoder_for(path)
    assert encode(subject, texts) == library_ids(path, texts)
    assert not started
    assert encode(subject, texts) == library_ids(path, texts)
    assert started


def test_a_failure_before_storing_leaves_no_word_without_ids(tmp_path, monkeypatch):
    path, texts = write_tokenizer(tmp_path, "bpe"), toy_documents(5)
    subject = encoder_for(path)
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_store", None)
        with pytest.raises(TypeError):
            encode(subject, texts)
    for _ in range(3):
        assert encode(subject, texts[::-1]) == library_ids(path, texts[::-1])


@pytest.mark.parametrize("stretch_bytes", [encoder.STRETCH_BYTES, 90])
@pytest.mark.parametrize(("family", "space"), [("wordpiece", ""), ("bpe", " ")])
def test_lines_are_stripped_and_tokenized_one_by_one(tmp_path, monkeypatch, family, space, stretch_bytes):
    monkeypatch.setattr(encoder, "STRETCH_BYTES", stretch_bytes)
    monkeypatch.setattr(encoder, "_BYTES_AT_ONCE", 1000)
    path, rng = write_tokenizer(tmp_path, family), random.Random(0)
    texts = ["".join(rng.choices("ab中\u00a0\x1c \t\r\v\f\n\n", k=rng.randint(0, 20))) for _ in range(500)]
    texts += ["a\n" * 50, "a", "b"]
    lines = [[space + s for line in text.split("\n") if (s := line.strip(" \t\r\v\f"))] for text in texts]
    expected = library_ids(path, [line for own in lines for line in own])
    ids, lengths, counts = encoder_for(path).encode_lines([text.encode() for text in texts], Tally())
    assert [part.tolist() for part in np.split(ids, np.cumsum(lengths))[:-1]] == expected
    assert counts.tolist() == [len(own) for own in lines]
