import re

import pytest

from maskmill.schemas import DataError, read_manifest
from support.building import build_toy
from support.decoded import documents_of
from support.tokenizer_folders import word_pieces, write_folder
from support.toy import added, toy_documents, write_tokenizer


def refusal_of(tmp_path, texts, **options):
    with pytest.raises(DataError, match="unknown-tokens") as caught:
        build_toy(tmp_path, texts, **options)
    return caught.value.message


def test_a_few_unknown_tokens_that_hold_much_text_are_refused(tmp_path):
    texts = [f"{'☃' * len(text.replace(' ', ''))} {text}" for text in toy_documents(9, sentences=(12, 12))]
    counts = read_manifest(build_toy(tmp_path, texts, allow="unknown-tokens")).counts["in"]
    assert counts["unknown_tokens"] < 0.01 * counts["tokens"]
    found = re.match(
        r"([\d.]+)% of the text becomes the unknown token, such as '☃+'; use a --tok",
        refusal_of(tmp_path, texts),
    )
    assert float(found[1]) == pytest.approx(50, abs=2)


def test_a_little_unknown_text_is_noted_without_quoting_it(tmp_path):
    texts = [f"{text} {'☃' * (len(text) // 20)}" for text in toy_documents(9, sentences=(12, 12))]
    (note,) = read_manifest(build_toy(tmp_path, texts)).notes
    assert re.fullmatch(r"[3-9]\.\d% of the text becomes the unknown token", note)


@pytest.mark.parametrize(
    ("text", "lowercases", "remedy"),
    [
        ("QQZ QQZ", True, "pass --do-lower-case false"),
        ("ÞÞ ÞÞ", True, "covers the corpus"),
        ("qqz qqz", False, "in upper case"),
        ("E\u0301 E\u0301", False, "--normalize nfc"),
        ("ＱＱＺ", False, "--normalize nfkc"),
        ("ÞÞÞÞ", False, "a space between its letters"),
    ],
)
def test_the_remedy_is_one_that_works(tmp_path, text, lowercases, remedy):
    tokens = [token for token in word_pieces("QQZ", *["Þ", "É"] * (not lowercases)) if token != "##q"]
    folder = write_folder(
        tmp_path / "tokenizer", vocab_txt=tokens, tokenizer_config_json={"do_lower_case": lowercases}
    )
    assert remedy in refusal_of(tmp_path, [text], tokenizer=folder)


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
        build_toy(
            tmp_path,
            ["AAC\né ☃A"],
            tokenizer=path,
            cls_token="<cls>",
            sep_token="<eos>",
            allow="unknown-tokens",
        )
    ).values()
    assert list(ids) == [5, 5, 6, 3, 7, 3, 3, 5]
