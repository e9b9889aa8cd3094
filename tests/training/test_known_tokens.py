import pytest

from maskmill.loader import check_model
from maskmill.schemas import UsageError
from maskmill.training import transfer_vocabulary
from support.building import build_toy
from support.notes import noted
from support.tiny_models import tiny_model, transformers
from support.toy import toy_definition, toy_documents
from support.training import Recording, arguments

TOKENS = list(toy_definition("wordpiece")["model"]["vocab"])
SWAPPED = [*TOKENS[:50], TOKENS[51], TOKENS[50], *TOKENS[52:]]


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return build_toy(tmp_path_factory.mktemp("toy"), toy_documents(30))


def tokenizer_of(tokens):
    return transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})


def pretrained(folder, tokens):
    tiny_model("distilbert", pad_token_id=0, bos_token_id=2, eos_token_id=3).save_pretrained(folder)
    if tokens:
        tokenizer_of(tokens).save_pretrained(folder)
    return transformers.AutoModelForMaskedLM.from_pretrained(folder)


def test_a_pretrained_model_with_other_tokens_is_refused_unless_that_is_meant(shards, tmp_path):
    model = pretrained(tmp_path, SWAPPED)
    model.resize_token_embeddings(512)
    for check in (
        lambda **o: check_model(model, shards, **o),
        lambda **o: Recording(shards, arguments(tmp_path), model, **o),
    ):
        with pytest.raises(UsageError, match=r"2 ids differ.*transfer_vocabulary.*check_vocabulary=False"):
            check()
        assert check(check_vocabulary=False)
    transfer_vocabulary(model, tokenizer_of(SWAPPED), tokenizer_of(TOKENS))
    assert check_model(model, shards)


@pytest.mark.parametrize("tokens", [TOKENS, TOKENS[:-9], [*TOKENS, "more"]], ids=len)
def test_the_same_tokens_pass_with_any_added_at_the_end(shards, tmp_path, tokens, caplog):
    assert check_model(pretrained(tmp_path, tokens), shards)
    assert "note" not in caplog.text


def test_a_new_model_passes_with_a_pretrained_ones_config_and_is_checked_once_trained(shards, tmp_path):
    pretrained(tmp_path, SWAPPED)
    model = transformers.AutoModelForMaskedLM.from_config(transformers.AutoConfig.from_pretrained(tmp_path))
    Recording(shards, arguments(tmp_path, max_steps=1), model).train()
    with pytest.raises(UsageError, match="another vocabulary"):
        check_model(model, build_toy(tmp_path, toy_documents(9), tokenizer=str(tmp_path)))


def test_a_model_that_was_saved_without_a_tokenizer_is_noted(shards, tmp_path):
    with noted("not compared"):
        check_model(pretrained(tmp_path, None), shards)


def test_the_saved_model_has_the_datasets_tokenizer(shards, tmp_path):
    model, args = pretrained(tmp_path / "old", None), arguments(tmp_path / "new")
    Recording(shards, args, model).save_model()
    fill = transformers.pipeline("fill-mask", args.output_dir)
    assert fill.tokenizer.get_vocab() == tokenizer_of(TOKENS).get_vocab()
    assert len(fill("ba [MASK]")) == 5
    for tokens in (SWAPPED, TOKENS[:-1]):
        with pytest.raises(UsageError, match="processing_class is not the dataset's"):
            Recording(shards, args, model, processing_class=tokenizer_of(tokens))
