import re

import pytest

from maskmill.transforms.tokenize.encoding import characters
from maskmill.transforms.tokenize.encoding.characters import CharacterTable, simple_characters
from maskmill.transforms.tokenize.encoding.library import normal_forms
from support.joined import apart, joined, random_texts


@pytest.mark.parametrize("adds_space", [False, True])
def test_simple_words_are_normalised_and_the_others_left_empty(adds_space):
    def slow(word):
        normal = " " * (adds_space and word[0] != " ") + word.lower()
        return "" if re.search("[\u0301😀]|Ab|bb|!", f"{word}|{normal}") else normal

    forms = normal_forms({"type": "Lowercase"}, list(simple_characters()))
    table = CharacterTable(forms, characters.bert_class, ["Ab", "bb", "!"], adds_space=adds_space)
    words = random_texts("aAbB É中İ.\u0301😀!", 2000, 5)
    assert normalised(table, words) == [slow(word) for word in words]


def test_a_mark_is_simple_only_after_its_own_script_and_in_canonical_order():
    table = CharacterTable(list(simple_characters()), characters.bert_class, [], adds_space=False)
    simple = ["น้ำ", "\u0e01\u0e38\u0e48", "\u0e01\u0e48\u0e34", "हिन्दी"]
    others = ["\u0e48", " \u0e48", "a\u0e33", "क\u0e48", "\u0e01\u0e48\u0e38", "\u0928\u093c", "ｶﾞ", "ㄱㅏ"]
    assert normalised(table, simple + others) == simple + [""] * len(others)


def normalised(table, words):
    codes, _, bounds = table.normalise(joined(words))
    return ["".join(map(chr, word)) for word in apart(codes, bounds)]
