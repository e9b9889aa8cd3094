"""The kernels for new words against `tokenizers` itself."""

import json
import random

import numpy as np
import pytest

from maskmill.schemas import Config
from maskmill.transforms.tokenize.encoding.characters import simple_characters
from maskmill.transforms.tokenize.encoding.library import Library, hide_special_tokens, is_version_0
from maskmill.transforms.tokenize.encoding.native import native_encoder
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer
from support.decoded import library_ids
from support.joined import apart, joined, random_texts
from support.toy import FAMILIES, toy_definition, write_tokenizer


def tangled_model(family):
    """Tokens over few letters, so that they overlap in every way, and Unigram scores that often tie."""
    model, rng = toy_definition(family)["model"], random.Random(1)
    if family == "bpe":
        tokens = ["x", "y", "Ġ"]
        for _ in range(300):
            pair = rng.choices(tokens[: len(tokens) // 2 + 2], k=2)
            if pair not in model["merges"]:
                model["merges"].append(pair)
                model["vocab"].setdefault("".join(pair), len(model["vocab"]))
                tokens.append("".join(pair))
    for token in dict.fromkeys(random_texts("xy中", 60, 4)):
        if family == "unigram" and len(token) > 1:
            model["vocab"].append([rng.choice(["", "▁"]) + token, -rng.randint(20, 120) / 7])
        elif family == "wordpiece":
            model["vocab"].setdefault(rng.choice(["", "##"]) + token, len(model["vocab"]))
    return model


def encode_natively(path, words):
    """The words' ids, and the share of the words that was left to the library."""
    tokenizer = load_tokenizer(Config(tokenizer=path))
    definition, separator = hide_special_tokens(json.loads(tokenizer.definition), tokenizer.vocabulary)
    library, left = Library(definition, separator, tokenizer.vocabulary.special_ids.mask, np.uint16), []
    encode_words, by_library = native_encoder(definition, library), library.encode_words
    if not is_version_0() and definition["model"]["type"] == "BPE":
        assert encode_words is None
        pytest.skip("tokenizers 1.x is about as fast as this kernel, which then isn't used")
    library.encode_words = lambda words: (left.append(len(words.bounds) - 1), by_library(words))[1]
    return apart(*encode_words(joined(words))), left[0] / len(words)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_gives_the_librarys_ids_and_seldom_gives_up(tmp_path, family):
    path = write_tokenizer(tmp_path, family, model=tangled_model(family))
    words = [*random_texts([*"xxxyyy 中", "ba"], 5000, 14), *random_texts("xyé", 200, 4)]
    words += ["xy" * n + ending for n in (50, 254, 255, 256) for ending in ("", "x")]
    ids, share_left = encode_natively(path, words)
    assert ids == library_ids(path, words)
    assert share_left < 0.3


@pytest.mark.parametrize("family", FAMILIES)
def test_long_words_and_unknown_characters_get_the_librarys_ids(tmp_path, family):
    path = write_tokenizer(tmp_path, family)
    words = [
        *random_texts([*"ab中文ж", "ka", "mo"], 300, 8),
        *random_texts([*"ab中文ж ", "ka", "mo"], 100, 900),
    ]
    words += ["ka" * n for n in (49, 50, 51, 400)]
    ids, share_left = encode_natively(path, words)
    assert ids == library_ids(path, words)
    assert share_left < 0.1


def mixed_words():
    """Each simple character beside others, and the scripts with marks in any order."""
    simple, rng = simple_characters(), random.Random(0)
    others = rng.choices(simple[:7000], k=len(simple))
    words = [f"{one}{other}{one}" for one, other in zip(simple, others, strict=True)]
    for first in range(0x900, 0xF00, 128):
        words += random_texts(
            [" ", "\u3000", "ª", *filter(simple.__contains__, map(chr, range(first, first + 128)))], 500, 5
        )
    return words


@pytest.mark.parametrize(
    ("family", "normalizer"), [("wordpiece", None), ("bpe", None), ("bpe", "NFKC"), ("bpe", "NFD")]
)
def test_every_simple_character_gets_the_librarys_ids_beside_any_other(tmp_path, family, normalizer):
    path = write_tokenizer(tmp_path, family, **{"normalizer": {"type": normalizer}} if normalizer else {})
    ids, share_left = encode_natively(path, words := mixed_words())
    assert ids == library_ids(path, words)
    assert share_left < 0.1
