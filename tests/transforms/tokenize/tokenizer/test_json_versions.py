import json

import pytest
import tokenizers

from maskmill.schemas import UsageError
from support.tokenizer_folders import ids_of, load, write_folder
from support.toy import toy_definition, write_tokenizer

METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
WORDS = {"type": "Split", "pattern": {"Regex": r"^\w+|\d"}, "behavior": "Isolated", "invert": False}
DIGITS = {"type": "Digits", "individual_digits": True}


def sequence(*parts):
    return {"pre_tokenizer": {"type": "Sequence", "pretokenizers": list(parts)}}


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("wordpiece", {}),
        ("bpe", {}),
        ("bpe", {"post_processor": None, "pre_tokenizer": BYTES | {"add_prefix_space": True}}),
        ("bpe", sequence(WORDS, BYTES | {"use_regex": False})),
        ("bpe", sequence(DIGITS, BYTES)),
        ("bpe", sequence(BYTES, DIGITS)),
        ("unigram", {"normalizer": {"type": "Replace", "pattern": {"Regex": "a+"}, "content": "o"}}),
        ("unigram", {"pre_tokenizer": METASPACE | {"prepend_scheme": "first", "split": False}}),
        ("unigram", sequence(METASPACE, DIGITS)),
    ],
)
def test_a_tokenizer_is_the_same_after_this_version_of_the_library_saved_it(tmp_path, family, changes):
    path = write_tokenizer(tmp_path, family, **changes)
    tokenizers.Tokenizer.from_file(path).save(str(tmp_path / "again.json"))
    before, after = (load(file, objective="nsp") for file in (path, tmp_path / "again.json"))
    assert after.vocabulary == before.vocabulary
    assert json.loads(after.definition)["version"] == "1.0"
    texts = ("Bako  di 123ba\n\nlaa, é", " ko 4")
    assert ids_of(after, *texts) == ids_of(before, *texts)


@pytest.mark.parametrize(
    "changes",
    [
        {"piece_normalizer": {"type": "PrefixSpace"}},
        {"pre_tokenizer": WORDS | {"pattern": {"Regex": {"pattern": "a$", "syntax": "fancy_regex"}}}},
    ],
)
def test_what_version_1_cannot_say_is_refused(tmp_path, changes):
    definition = toy_definition("wordpiece") | {"version": "2.0", "post_processor": None} | changes
    with pytest.raises(UsageError, match=r"only tokenizers 1\.x can run"):
        load(write_folder(tmp_path, tokenizer_json=definition))
