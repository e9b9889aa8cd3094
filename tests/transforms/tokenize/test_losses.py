import pytest

from maskmill.schemas.tally import Tally
from maskmill.transforms.review.corpus import token_doubts
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.losses import RESERVED, LossCounter
from support.tokenizer_folders import load, tokens_of, word_pieces, write_folder
from support.toy import FAMILIES, added, toy_definition, toy_documents, write_tokenizer


def doubts_about(tokenizer, *texts):
    documents = [text.encode() for text in texts]
    counter, together, apart = LossCounter(tokenizer), Tally(), Tally()
    counter.count(documents, together)
    for document in documents:
        counter.count([document], apart)
    per_batch = {name for name in apart.counts if name.startswith(RESERVED)}
    assert not together.counts - apart.counts
    assert (apart.counts - together.counts).keys() <= per_batch
    together.counts.update({"in.documents": len(texts), "in.tokens": len(texts)})
    return list(map(str, token_doubts(together)))


def small_bpe(folder, *tokens, **options):
    vocab = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *tokens]
    model = {"type": "BPE", "vocab": {token: i for i, token in enumerate(vocab)}, "merges": [], **options}
    return load(write_tokenizer(folder, "bpe", model=model, pre_tokenizer={"type": "Whitespace"}))


@pytest.mark.parametrize("family", FAMILIES)
def test_ordinary_tokenizers_get_no_doubt(tmp_path, family):
    assert doubts_about(load(write_tokenizer(tmp_path, family)), *toy_documents(5), "é ☃ [mask] <b>") == []


def test_bpe_without_an_unknown_token_has_its_dropped_characters_counted(tmp_path):
    assert doubts_about(small_bpe(tmp_path, *"ab"), "ab ba\n") == []
    (doubt,) = doubts_about(small_bpe(tmp_path, *"ab"), "abc 40", "ab", "é")
    assert "drops what it doesn't know: 4 characters" in doubt
    fixed = small_bpe(tmp_path, *"ab", unk_token="<unk>")
    assert (doubts_about(fixed, "abc"), tokens_of(fixed, "ac")[1:-1]) == ([], ["a", "<unk>"])


def test_a_character_that_is_known_only_at_the_start_of_a_word_is_counted_elsewhere(tmp_path):
    tokenizer = small_bpe(tmp_path, "a", "b", "##a", continuing_subword_prefix="##")
    assert doubts_about(tokenizer, "ba") == []
    assert ": 1 characters" in doubts_about(tokenizer, "ab")[0]


def test_byte_level_bpe_that_lacks_a_byte_has_it_counted(tmp_path):
    model = toy_definition("bpe")["model"]
    model["vocab"]["unused"] = model["vocab"].pop("Ã")
    tokenizer = load(write_tokenizer(tmp_path, "bpe", model=model))
    assert doubts_about(tokenizer, "ba ☃") == []
    assert ": 2 characters or bytes" in doubts_about(tokenizer, "ba é", "ko", "ü")[0]


@pytest.mark.parametrize("word", ["が", "है", "é", "한"])
def test_marks_that_the_vocabulary_holds_are_not_stripped_silently(tmp_path, word):
    folder = write_folder(tmp_path, vocab_txt=word_pieces(word))
    assert doubts_about(load(folder), "ba ñ") == []
    (doubt,) = doubts_about(load(folder), f"ba {word}", word)
    assert "from 2 characters" in doubt
    assert "--strip-accents false" in doubt
    fixed = load(folder, strip_accents=False)
    assert (doubts_about(fixed, word), tokens_of(fixed, f"Ba {word}")[1:-1]) == ([], ["ba", word])
    assert doubts_about(load(folder, strip_accents=True), word) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_a_users_special_token_is_kept_whole_or_named_in_a_refusal(tmp_path, family):
    definition = toy_definition(family)
    size = len(definition["model"]["vocab"])
    tokens = [*definition["added_tokens"], added("[URL]", size), added("<user>", size + 1)]
    path = write_tokenizer(tmp_path, family, added_tokens=tokens)
    assert doubts_about(load(path), "ba [url] <") == []
    (doubt,) = doubts_about(load(path), "ba [URL][URL]", "<user>")
    assert "<user> (1), [URL] (2) would be split" in doubt
    assert "--keep-tokens '<user>,[URL]'" in doubt

    kept = load(path, keep_tokens="[URL]")
    assert doubts_about(kept, "ba [URL]") == []
    ids = Encoder(kept).encode([b"ba [URL] ko[URL] <user>"], Tally())[0].tolist()
    assert (ids.count(size), ids.count(size + 1)) == (2, 0)
    assert size not in kept.vocabulary.special_ids.all


def test_a_special_token_that_only_the_settings_name_is_watched_too(tmp_path):
    settings = {"additional_special_tokens": ["[URL]", "[USER]"]}
    folder = write_folder(tmp_path, vocab_txt=word_pieces("[URL]"), tokenizer_config_json=settings)
    assert "'[URL],[USER]'" in doubts_about(load(folder), "[URL] [USER]")[0]
    assert tokens_of(load(folder, keep_tokens="[URL],[USER]"), "[URL] [USER]")[1:-1] == ["[URL]", "[USER]"]


@pytest.mark.parametrize(("family", "token"), [("wordpiece", "[SEP]"), ("unigram", "</s>")])
@pytest.mark.parametrize("filler", ["ba " * 5000, "[<" * 5000], ids=["rare", "dense"])
def test_a_literal_separator_is_counted_and_refused(tmp_path, family, token, filler):
    (doubt,) = doubts_about(
        load(write_tokenizer(tmp_path, family)), *[f"{token}ba {token}"] * 9, filler + token
    )
    assert f"the special tokens {token} (19), which would be split like text" in doubt
