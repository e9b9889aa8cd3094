import re

import pytest

from maskmill.schemas import read_manifest
from support.building import build_toy
from support.decoded import documents_of
from support.tokenizer_folders import word_pieces, write_folder
from support.toy import added, toy_documents, write_tokenizer


def warning_of(tmp_path, texts, **options):
    warnings = read_manifest(build_toy(tmp_path, texts, **options)).warnings
    return next((warning for warning in warnings if "unknown token" in warning), None)


def test_a_few_unknown_tokens_that_hold_much_text_are_warned_of(tmp_path):
    texts = [f"{'☃' * len(text.replace(' ', ''))} {text}" for text in toy_documents(9, sentences=(12, 12))]
    counts = read_manifest(build_toy(tmp_path, texts)).counts["in"]
    assert counts["unknown_tokens"] < 0.01 * counts["tokens"]
    found = re.match(
        r"([\d.]+)% of the text becomes the unknown token, such as '☃+'; use a --tok",
        warning_of(tmp_path, texts),
    )
    assert float(found[1]) == pytest.approx(50, abs=2)


def test_a_rare_unknown_character_is_not(tmp_path):
    assert warning_of(tmp_path, [f"{text} ☃" for text in toy_documents(9, sentences=(12, 12))]) is None


@pytest.mark.parametrize(
    ("text", "lowercases", "remedy"),
    [
        ("QQZ QQZ", True, "use --do-lower-case false"),
        ("ÞÞ ÞÞ", True, "covers the corpus"),
        ("qqz qqz", False, "in upper case"),
        ("ÞÞÞÞ", False, "a space between its letters"),
    ],
)
def test_the_remedy_is_one_that_works(tmp_path, text, lowercases, remedy):
    tokens = [token for token in word_pieces("QQZ", *["Þ"] * (not lowercases)) if token != "##q"]
    folder = write_folder(
        tmp_path / "tokenizer", vocab_txt=tokens, tokenizer_config_json={"do_lower_case": lowercases}
    )
    assert remedy in warning_of(tmp_path, [text], tokenizer=folder)


@pytest.mark.parametrize("behavior", ["Isolated", "Removed", "MergedWithNext", "MergedWithPrevious"])
def test_a_tokenizer_that_splits_at_the_empty_string_gives_an_id_a_character(tmp_path, behavior):
    specials = ["<cls>", "<pad>", "<eos>", "<unk>", "<mask>"]
    path = write_tokenizer(
        tmp_path / "esm",
        added_tokens=[added(token, i) for i, token in enumerate(specials)],
        normalizer=None,
        post_processor=None,
        pre_tokenizer={"type": "Split", "pattern": {"String": ""}, "behavior": behavior, "invert": False},
        model={
            "type": "WordLevel",
            "unk_token": "<unk>",
            "vocab": {t: i for i, t in enumerate([*specials, *"ACé"])},
        },
    )
    (ids,) = documents_of(
        build_toy(tmp_path, ["AAC\né ☃A"], tokenizer=path, cls_token="<cls>", sep_token="<eos>")
    ).values()
    assert list(ids) == [5, 5, 6, 3, 7, 3, 3, 5]
