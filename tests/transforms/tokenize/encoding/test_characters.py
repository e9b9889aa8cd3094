import re

import pytest

from maskmill.transforms.tokenize.encoding import characters
from maskmill.transforms.tokenize.encoding.characters import SIMPLE_CHARACTERS, CharacterTable
from maskmill.transforms.tokenize.encoding.library import normal_forms
from support.joined import joined, random_texts, spelled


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
