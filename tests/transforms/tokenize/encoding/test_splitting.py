import re

import numpy as np
import pytest

from maskmill.transforms.tokenize.encoding import characters, splitting
from maskmill.transforms.tokenize.encoding.characters import CharacterTable, simple_characters
from support.joined import apart, joined, random_texts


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
    table = CharacterTable(list(simple_characters().replace(" ", space)), class_of, [], adds_space=False)
    words = random_texts([*"stmdrevl'''é中1.—©   \n\t", "'re", "'ll", "'ve"], 5000, 8)
    (codes, starts, stops), first_parts = splitting.split(
        table.normalise(joined(words)), style, drops_spaces=drops_spaces
    )
    parts = ["".join(map(chr, codes[start:stop])) for start, stop in zip(starts, stops, strict=True)]
    expected = [re.findall(pattern, word.replace(" ", space)) for word in words]
    assert apart(np.array(parts, object), first_parts) == expected
