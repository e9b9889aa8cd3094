import copy
import math
import random

import pytest

from maskmill.schemas import DataError
from maskmill.training import transfer_vocabulary
from maskmill.training.evaluation import Candidate, compare
from maskmill.training.evaluation_stretches import Reader, mask_passage
from support.tiny_models import tiny_model, torch
from support.toy import FAMILIES, toy_definition, toy_documents
from support.toy_tokenizers import permuted, toy_tokenizer

ENGLISH = toy_documents(30, sentences=(1, 4))
UNSPACED = ["".join(random.Random(n).choices("中文字日本語。กขคน", k=40)) for n in range(12)]


def candidate(family, definition=None, kind="bert", **options):
    return Candidate(
        family, tiny_model(kind, "eager", pad_token_id=1, **options), toy_tokenizer(family, definition)
    )


def scores(candidates, texts, seed=0):
    return compare(candidates, {"set": list(enumerate(texts))}, seed=seed)


@torch.no_grad()
def slow_bits(model, tokenizer, text, stretches):
    """One call of the model for each piece."""
    encoded = tokenizer(text, return_offsets_mapping=True)
    ids, spans = encoded["input_ids"], encoded["offset_mapping"]
    pieces = [
        [place for place, (a, b) in enumerate(spans) if text[max(a, start) : min(b, stop)].strip()]
        for start, stop in stretches
    ]
    bits = 0
    for own in pieces:
        for rank, place in enumerate(own):
            hidden = {later for other in pieces for later in other[rank:]}
            shown = [tokenizer.mask_token_id if at in hidden else token for at, token in enumerate(ids)]
            bits -= math.log2(model(torch.tensor([shown])).logits[0, place].softmax(0)[ids[place]])
    return bits


@pytest.mark.parametrize("texts", [ENGLISH[:10], UNSPACED[:3]])
def test_the_score_is_that_of_the_slow_version(texts):
    small = {"embedding_size": 16, "intra_bottleneck_size": 16, "true_hidden_size": 16}
    candidates = [
        candidate("wordpiece", kind="mobilebert", **small),
        candidate("bpe", kind="modernbert"),
        candidate("unigram", kind="roberta"),
    ]
    readers = [Reader(own.tokenizer, 200) for own in candidates]
    passages = [passage for text in texts for passage in mask_passage(text, readers, 0)]
    size = sum(len(p.text[start:stop].encode()) for p in passages for start, stop in p.stretches)
    assert 0.1 < size / len("".join("".join(texts).split()).encode()) < 0.6
    for (_, model, tokenizer), result in zip(candidates, scores(candidates, texts).results, strict=True):
        bits = sum(slow_bits(model, tokenizer, passage.text, passage.stretches) for passage in passages)
        assert result.bits_per_byte == pytest.approx(bits / size, rel=1e-4)


def test_every_model_has_the_same_text_masked_even_where_tokens_cross_the_chosen_ends():
    crossing = toy_definition("unigram")
    crossing["model"]["vocab"] += [
        [token, -1.0] for token in ("中文字", "文字", "本語", "語。", "。中", "日日")
    ]
    tokenizers = [toy_tokenizer("bpe"), toy_tokenizer("unigram", crossing)]
    for text in UNSPACED + ENGLISH:
        for passage in mask_passage(text, [Reader(tokenizer, 60) for tokenizer in tokenizers], 0):
            for tokenizer, row in zip(tokenizers, passage.rows, strict=True):
                hidden = tokenizer.decode(row.ids[row.ranks >= 0]).replace(" ", "")
                assert hidden == "".join(passage.text[start:stop] for start, stop in passage.stretches)
                assert len(row.ids) <= 60


def test_words_are_chosen_by_the_text_and_the_seed_alone():
    def chosen(family, seed):
        return [
            next(mask_passage(text, [Reader(toy_tokenizer(family), 500)], seed)).stretches
            for text in ENGLISH[:5]
        ]

    assert chosen("wordpiece", 0) == chosen("bpe", 0) == chosen("unigram", 0) != chosen("bpe", 1)


@pytest.mark.parametrize("family", ["wordpiece", "bpe"])
def test_a_model_with_its_vocabulary_permuted_scores_the_same(family):
    first = candidate(family, vocab_size=len(toy_tokenizer(family)))
    second = Candidate(
        "permuted", copy.deepcopy(first.model), toy_tokenizer(family, permuted(toy_definition(family)))
    )
    transfer_vocabulary(second.model, first.tokenizer, second.tokenizer)
    result = scores([first, second], ENGLISH + UNSPACED).results[1]
    assert [result.difference, result.difference_low, result.difference_high] == pytest.approx(
        [0] * 3, abs=1e-5
    )


def test_a_model_that_knows_nothing_of_bytes_costs_eight_bits_for_each():
    definition = toy_definition("bpe")
    definition["model"]["merges"] = []
    uniform = candidate("bpe", definition, vocab_size=512, tie_word_embeddings=False)
    uniform.model.get_output_embeddings().weight.data.zero_()
    uniform.model.get_output_embeddings().bias.data = torch.where(
        (torch.arange(512) - 5) // 256 == 0, 0.0, -1e9
    )
    (result,) = scores([uniform], ENGLISH + UNSPACED).results
    assert [result.low, result.bits_per_byte, result.high] == pytest.approx([8] * 3)


@pytest.mark.parametrize("odd", ["жук", "[MASK]", "<mask>"])
def test_what_one_model_cant_spell_is_left_out_for_all_and_counted(odd):
    candidates = [candidate(family) for family in FAMILIES]
    comparison = scores(candidates, [odd, *ENGLISH])
    assert comparison.sets["set"].left_out == (odd != "[MASK]")  # which is ordinary text to all three
    if odd != "[MASK]":
        assert comparison.results == scores(candidates, ENGLISH).results
        with pytest.raises(DataError, match="no stretch of the text that all the models can spell"):
            scores(candidates, [odd])
    assert (
        "mixes cased and uncased models; not having to predict case favours wordpiece" in comparison.notes[0]
    )


def test_intervals_resample_documents_and_differences_are_paired():
    first = candidate("wordpiece")
    second = first._replace(model=copy.deepcopy(first.model))
    second.model.get_output_embeddings().bias.data[400:] += 0.3  # ids that no text has
    texts = toy_documents(40, sentences=(1, 2))
    own, other = scores([first, second], texts).results
    assert own.low < own.bits_per_byte < other.bits_per_byte < own.high
    assert 0 < other.difference_low < other.difference < other.difference_high < (own.high - own.low) / 2
    # Four passages of one document tell no more than one does, if they are alike.
    (repeated,) = compare([first], {"set": list(enumerate(texts)) * 4}, seed=0).results
    assert [repeated.low, repeated.high] == pytest.approx([own.low, own.high])
    book = compare([first], {"book": [(7, text) for text in texts]}, seed=0)
    assert (book.results[0].low, book.notes) == (
        own.low,
        ["book has under 10 documents, so its intervals resample passages"],
    )
