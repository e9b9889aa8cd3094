import random

import numpy as np
import pytest

from maskmill.transforms.tokenize.encoding import cache
from support.joined import apart, id_lists, joined, random_texts, spelled


def ids_of(word):
    """From none to many more than a slot holds, and for some words far more than they have bytes."""
    rng = random.Random(word)
    return rng.choices(range(2**16), k=300 if word.endswith("\0a\0\0") else rng.randint(0, 9))


def cache_and_asked_words(dtype):
    def encode_words(words):
        asked.extend(spelled(*words))
        return id_lists([ids_of(word) for word in spelled(*words)], dtype)

    asked = []
    return cache.WordCache(encode_words, dtype), asked


def check(subject, words):
    found = subject.encode(joined(words), np.arange(len(words) + 1, dtype=np.uint32))
    assert apart(*found) == [ids_of(word) for word in words]


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32])
def test_each_word_is_tokenized_once_unless_it_is_very_long(dtype):
    stems = random_texts("b", 4000, 100)
    words = [
        stem + ending + "b" * (len(stem) % 9)
        for stem, ending in zip(stems, random_texts("a\0", 4000, 3), strict=True)
    ]
    subject, asked = cache_and_asked_words(dtype)
    check(subject, words)
    assert asked == list(dict.fromkeys(words))
    asked.clear()
    check(subject, words[::-1])
    assert set(asked) == {word for word in words if len(word) > 96}


def test_words_with_very_many_ids_are_not_cut_short():
    subject, _ = cache_and_asked_words(np.uint32)
    for _ in range(2):
        check(subject, ["a", "\0a\0\0", "b"] * 50)


@pytest.mark.parametrize(("limit", "value"), [("MAX_WORDS", 500), ("_OVERFLOW_BYTES", 9000)])
def test_a_full_cache_starts_afresh(monkeypatch, limit, value):
    monkeypatch.setattr(cache, limit, value)
    subject, asked = cache_and_asked_words(np.uint16)
    for seed in range(8):
        check(subject, ["common", *random_texts("abc", 300, 20, seed)])
    assert 1 < asked.count("common") < 8
