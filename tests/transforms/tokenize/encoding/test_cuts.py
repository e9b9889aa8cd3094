import itertools

import numpy as np
import pytest

from maskmill.transforms.tokenize.encoding.cuts import IS_PLAIN, cut_into_words, find_cuts
from support.joined import apart, joined, random_texts, spelled


@pytest.mark.parametrize("cuts", [" ", " \n", " \n,'"])
def test_texts_are_cut_before_whitespace_after_a_plain_character_and_before_marks_after_a_letter(cuts):
    def places(text):
        def allows(before, at):
            if at in " \n":
                return ord(before) < 2**16 and IS_PLAIN[ord(before)]
            return before.isascii() and before.isalnum()

        return [i for i in range(1, len(text)) if text[i] in cuts and allows(text[i - 1], text[i])]

    texts = ["", *random_texts("aZ7,'. é\u0301中\u3000😀 \n\t", 300, 300), ""]
    words, first_words = cut_into_words(joined(texts), cuts.encode())
    assert apart(np.array(spelled(*words), object), first_words) == [
        [text[start:stop] for start, stop in itertools.pairwise([0, *places(text), len(text)]) if text]
        for text in texts
    ]
    for text in texts:
        search = np.frombuffer(text.encode(), np.uint8), 1, len(text.encode()), cuts.encode()
        expected = [len(text[:i].encode()) for i in places(text)]
        assert list(find_cuts(*search)) == list(find_cuts(*search, step=-1))[::-1] == expected
