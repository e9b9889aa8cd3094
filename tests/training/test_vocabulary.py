import copy

import pytest

from maskmill.loader import check_model
from maskmill.pipeline import train_tokenizer
from maskmill.schemas import UsageError
from maskmill.training import transfer_vocabulary
from support.building import build_toy
from support.tiny_models import FAMILIES as MODELS
from support.tiny_models import tiny_model, torch, transformers
from support.toy import FAMILIES, toy_definition, toy_documents
from support.toy_tokenizers import permuted, toy_tokenizer


def model_for(tokenizer, family="bert", **options):
    ids = {"pad_token_id": tokenizer.pad_token_id, "bos_token_id": tokenizer.cls_token_id}
    model = tiny_model(family, "eager", **ids, eos_token_id=tokenizer.sep_token_id, **options)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.data.normal_()
    return model


def logits_of(model, tokenizer, text):
    return model(torch.tensor([tokenizer.encode(text)])).logits[0]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, {}) for family in MODELS),
        ("bert", {"tie_word_embeddings": False}),
        ("bert", {"max_position_embeddings": 500}),  # as long as the vocabulary
        ("deberta-v2", {}),
        ("mobilebert", {"embedding_size": 16, "intra_bottleneck_size": 16, "true_hidden_size": 16}),
    ],
)
def test_a_permuted_vocabulary_gives_the_same_predictions_also_after_saving(family, options, tmp_path):
    old, new = toy_tokenizer("wordpiece"), toy_tokenizer("wordpiece", permuted(toy_definition("wordpiece")))
    model = model_for(old, family, **options)
    text = "Bako [MASK] la, " + "ri " * 190  # to the last positions
    expected = logits_of(model, old, text)[
        :, old.convert_tokens_to_ids(new.convert_ids_to_tokens(range(len(new))))
    ]
    state = torch.get_rng_state()
    transfer_vocabulary(model, old, new)
    assert torch.equal(torch.get_rng_state(), state)
    assert (model.config.vocab_size, model.config.pad_token_id, model.config.bos_token_id) == (
        len(new),
        new.pad_token_id,
        new.cls_token_id,
    )
    assert model.get_input_embeddings().padding_idx in (None, new.pad_token_id)
    model.save_pretrained(tmp_path)
    for moved in (
        model,
        transformers.AutoModelForMaskedLM.from_pretrained(tmp_path, attn_implementation="eager"),
    ):
        torch.testing.assert_close(logits_of(moved, new, text), expected, atol=1e-4, rtol=1e-3)
    inputs = torch.tensor([new.encode("ba ko")])
    model(inputs, labels=inputs).loss.backward()


@pytest.mark.parametrize("new_family", FAMILIES)
@pytest.mark.parametrize("old_family", FAMILIES)
def test_a_new_token_is_the_mean_of_its_old_pieces_and_special_ones_go_by_role(
    old_family, new_family, tmp_path
):
    texts = [f"{text.lower()} bakori {n}lume {n}," for n, text in enumerate(toy_documents(100))]
    old = toy_tokenizer(old_family)
    train_tokenizer(iter(texts), tmp_path, like=toy_tokenizer(new_family), vocab_size=450)
    new = transformers.AutoTokenizer.from_pretrained(tmp_path)
    model = model_for(old, tie_word_embeddings=False)
    before = copy.deepcopy(model)
    transfer_vocabulary(model, old, new)

    def ids(tokenizer, text):
        return tokenizer.encode(text, add_special_tokens=False)

    cases = [(ids(new, " bakori"), ids(old, " bakori")), (ids(new, "ba,")[-1:], ids(old, "ba,")[-1:])]
    cases += [(ids(new, "7lume")[-1:], ids(old, "7lume")[-2:])]  # inside a word
    cases += [
        ([getattr(new, f"{r}_token_id")], [getattr(old, f"{r}_token_id")])
        for r in ("cls", "sep", "mask", "pad")
    ]
    for (token,), pieces in cases:
        for name in (
            "bert.embeddings.word_embeddings.weight",
            *(f"cls.predictions.decoder.{p}" for p in ("weight", "bias")),
        ):
            torch.testing.assert_close(
                model.get_parameter(name)[token], before.get_parameter(name)[pieces].mean(0)
            )
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.parametrize("family", FAMILIES)
def test_an_extension_keeps_every_old_row_and_the_tie(family, tmp_path):
    old = toy_tokenizer(family)
    train_tokenizer(iter(toy_documents(100)), tmp_path, extend=old, add=40)
    model = model_for(old, "roberta").to(torch.bfloat16)
    rows = model.get_input_embeddings().weight.detach().clone()
    transfer_vocabulary(model, old, transformers.AutoTokenizer.from_pretrained(tmp_path))
    weight = model.get_input_embeddings().weight
    assert weight is model.get_output_embeddings().weight
    assert (len(weight), weight.dtype, weight.requires_grad) == (len(old) + 40, torch.bfloat16, True)
    assert torch.equal(weight[: len(old)], rows[: len(old)])


def test_a_pretrained_model_fits_the_new_tokenizers_dataset_only_after_the_transfer(tmp_path):
    old, texts = toy_tokenizer("wordpiece"), toy_documents(50)
    for part in (model_for(old), old):
        part.save_pretrained(tmp_path / "model")
    train_tokenizer(iter(texts), tmp_path / "new", like=old, vocab_size=200)
    shards = build_toy(tmp_path, texts, tokenizer=tmp_path / "new")
    model = transformers.AutoModelForMaskedLM.from_pretrained(tmp_path / "model")
    with pytest.raises(UsageError, match="another vocabulary"):
        check_model(model, shards)
    transfer_vocabulary(model, old, transformers.AutoTokenizer.from_pretrained(tmp_path / "new"))
    assert check_model(model, shards)


def test_a_tokenizer_that_isnt_the_models_is_refused():
    tokenizer = toy_tokenizer("bpe")
    with pytest.raises(UsageError, match="give the tokenizer that the model was trained with"):
        transfer_vocabulary(model_for(tokenizer, vocab_size=100), tokenizer, tokenizer)
    with pytest.raises(UsageError, match="new_tokenizer can't be a str"):
        transfer_vocabulary(model_for(tokenizer), tokenizer, "folder")
