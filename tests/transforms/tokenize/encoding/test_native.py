"""Each kernel of the word cache against a slow, obvious version. For the models, that is `tokenizers` itself."""

import itertools
import json
import random
import re

import numpy as np
import pytest

from maskmill.schemas import Config
from maskmill.transforms.tokenize.encoding import characters, splitting
from maskmill.transforms.tokenize.encoding.characters import SIMPLE_CHARACTERS, CharacterTable
from maskmill.transforms.tokenize.encoding.cuts import IS_PLAIN, cut_into_words
from maskmill.transforms.tokenize.encoding.joined import IdLists, JoinedTexts, gather
from maskmill.transforms.tokenize.encoding.library import Library, hide_special_tokens, normal_forms
from maskmill.transforms.tokenize.encoding.native import native_encoder
from maskmill.transforms.tokenize.encoding.word_table import WordTable
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer
from support.decoded import library_ids
from support.toy import FAMILIES, toy_definition, write_tokenizer


def random_texts(alphabet, count, longest, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(alphabet, k=rng.randint(1, longest))) for _ in range(count)]


def joined(texts):
    return JoinedTexts.join([text.encode() for text in texts])


def apart(values, bounds):
    return [values[start:stop].tolist() for start, stop in itertools.pairwise(bounds)]


def spelled(utf8, bounds):
    return [bytes(text).decode() for text in apart(utf8, bounds)]


@pytest.mark.parametrize("cuts", [" ", " \n"])
def test_texts_are_cut_before_whitespace_that_follows_a_plain_character(cuts):
    def slow(text):
        plain = [ord(character) < 2**16 and IS_PLAIN[ord(character)] for character in text]
        places = [i for i in range(1, len(text)) if text[i] in cuts and plain[i - 1]]
        return [text[start:stop] for start, stop in itertools.pairwise([0, *places, len(text)]) if text]

    texts = ["", *random_texts("a é\u0301中\u3000😀 \n\t", 500, 12), ""]
    words, first_words = cut_into_words(joined(texts), cuts.encode())
    assert apart(np.array(spelled(*words), object), first_words) == [slow(text) for text in texts]


def test_the_word_table_numbers_words_like_a_dict_and_hides_those_past_a_count():
    endings = random_texts("a\0", 3000, 12)
    words = ["b" * (i % 3 * 8) + ending for i, ending in enumerate(endings)]
    numbers = {word: number for number, word in enumerate(dict.fromkeys(words[:2000]), 1)}
    table = WordTable(len(numbers), len("".join(numbers)))
    assert table.add(joined(words), np.arange(2000)).tolist() == [numbers[word] for word in words[:2000]]
    assert spelled(*table.words) == list(numbers)
    for count in (0, 100, table.count):
        expected = [numbers[word] if numbers.get(word, np.inf) <= count else 0 for word in words]
        assert table.find(joined(words), count).tolist() == expected


@pytest.mark.parametrize("longest", [3, 30])
def test_lists_are_gathered_from_two_sources(longest):
    rng = random.Random(0)
    lists = [rng.choices(range(99), k=rng.randint(0, longest)) for _ in range(40)]
    sources = [
        IdLists(
            np.array([*itertools.chain(*part)], np.uint32), np.cumsum([0, *map(len, part)], dtype=np.uint32)
        )
        for part in (lists[:30], lists[30:])
    ]
    numbers = rng.choices(range(40), k=500)
    assert apart(*gather(np.array(numbers, np.uint32), *sources)) == [lists[number] for number in numbers]


@pytest.mark.parametrize("adds_space", [False, True])
def test_simple_words_are_normalised_and_the_others_left_empty(adds_space):
    def slow(word):
        normal = " " * (adds_space and word[0] != " ") + word.lower()
        return "" if re.search("[\u0301😀]|Ab|bb|!", f"{word}|{normal}") else normal

    forms = normal_forms({"type": "Lowercase"}, list(SIMPLE_CHARACTERS))
    table = CharacterTable(forms, characters.bert_class, ["Ab", "bb", "!"], adds_space=adds_space)
    words = random_texts("aAbB É中İ.\u0301😀!", 2000, 5)
    utf8, _, bounds = table.normalise(joined(words))
    assert spelled(utf8, bounds) == [slow(word) for word in words]


@pytest.mark.parametrize(
    ("style", "class_of", "drops_spaces", "pattern"),
    [
        (splitting.BERT, characters.bert_class, True, r"[\w©]+|\S"),
        (
            splitting.BYTE_LEVEL,
            characters.byte_level_class,
            False,
            r"'s|'t|'re|'ve|'m|'ll|'d| ?[^\W\d]+| ?\d+| ?[^\s\w]+|\s+(?!\S)|\s+",
        ),
        (splitting.METASPACE, characters.metaspace_class, False, "▁[^▁]*|[^▁]+"),
        (splitting.METASPACE, characters.metaspace_class, True, "▁?[^▁]+"),
    ],
)
def test_words_are_split_as_the_pre_tokenizers_pattern_says(style, class_of, drops_spaces, pattern):
    space = "▁" if style == splitting.METASPACE else " "
    table = CharacterTable(list(SIMPLE_CHARACTERS.replace(" ", space)), class_of, [], adds_space=False)
    words = random_texts([*"stmdrevl'''é中1.—©   \n\t", "'re", "'ll", "'ve"], 5000, 8)
    (utf8, starts, stops), first_parts = splitting.split(
        table.normalise(joined(words)), style, drops_spaces=drops_spaces
    )
    parts = [utf8[start:stop].tobytes().decode() for start, stop in zip(starts, stops, strict=True)]
    expected = [re.findall(pattern, word.replace(" ", space)) for word in words]
    assert apart(np.array(parts, object), first_parts) == expected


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
    library, left = Library(definition, separator, tokenizer.vocabulary.special_ids.mask), []
    encode_words, by_library = native_encoder(definition, library), library.encode_words
    library.encode_words = lambda words: (left.append(len(words.bounds) - 1), by_library(words))[1]
    return apart(*encode_words(joined(words))), left[0] / len(words)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_model_gives_the_librarys_ids_and_seldom_gives_up(tmp_path, family):
    path = write_tokenizer(tmp_path, family, model=tangled_model(family))
    words = [*random_texts([*"xxxyyy 中", "ba"], 5000, 14), *random_texts("xyé", 200, 4)]
    words += ["xy" * n + ending for n in (50, 254, 255, 256) for ending in ("", "x")]
    ids, share_left = encode_natively(path, words)
    assert ids == library_ids(path, words)
    assert 0 < share_left < 0.3


@pytest.mark.parametrize(
    ("family", "normalizer"), [("wordpiece", None), ("bpe", None), ("bpe", "NFKC"), ("bpe", "NFD")]
)
def test_every_simple_character_gets_the_librarys_ids_beside_any_other(tmp_path, family, normalizer):
    path = write_tokenizer(tmp_path, family, **{"normalizer": {"type": normalizer}} if normalizer else {})
    others = random.Random(0).choices(SIMPLE_CHARACTERS[:2000], k=len(SIMPLE_CHARACTERS))
    words = [f"{one}{other}{one}" for one, other in zip(SIMPLE_CHARACTERS, others, strict=True)]
    ids, share_left = encode_natively(path, words)
    assert ids == library_ids(path, words)
    assert share_left < 0.001
