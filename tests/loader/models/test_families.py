import sys

import pytest
import torch

from maskmill.schemas import UsageError
from support.plain import Collator, Loader
from support.synthetic import CLS, SEP, write_dataset
from support.tiny_models import (
    FAMILIES,
    tiny_config,
    tiny_model,
    transformers,
    use_stand_in_flash,
    use_uncompiled_flex,
)

families = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def long_rows(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("long"), [12], max_seq_length=200).path


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("unpacked"), [12], packing="none").path


def first_batch(path, **options):
    return next(iter(Loader(path, batch_size=6, **options)))


@torch.no_grad()
def worst_difference(logits, reference, plain):
    """Between packed rows' logits and those of each sequence alone, given nothing but its tokens."""
    assert plain["sequence_ids"].min() == 0
    assert logits.isfinite().all()
    differences = []
    for row, ids in enumerate(plain["sequence_ids"]):
        for sequence in range(1, ids.max() + 1):
            alone = reference(input_ids=plain["input_ids"][row, ids == sequence][None]).logits[0]
            differences.append((logits[row, ids == sequence] - alone).abs().max())
    return max(differences)


@pytest.mark.parametrize(
    ("family", "attention"), [*((f, "eager") for f in [*FAMILIES, "mpnet"]), *((f, "sdpa") for f in FAMILIES)]
)
def test_a_packed_row_gives_the_logits_of_its_sequences_alone(long_rows, family, attention):
    model, plain = tiny_model(family, attention), first_batch(long_rows)
    batch = first_batch(long_rows, model_config=model.config)
    assert set(batch) == {"input_ids", "labels", "position_ids", "attention_mask"}
    assert plain["sequence_ids"].max() > 1
    output = model(**batch)
    assert worst_difference(output.logits, model, plain) < 1e-4
    output.loss.backward()
    assert all(weight.grad.isfinite().all() for weight in model.base_model.parameters())

    leaking = model(**batch | {"attention_mask": (plain["sequence_ids"] > 0).long()})
    assert worst_difference(leaking.logits, model, plain) > 1e-2


@families
def test_flash_arguments_keep_sequences_apart_in_a_stand_in_kernel(long_rows, family, monkeypatch):
    model = tiny_model(family)
    use_stand_in_flash(model, monkeypatch)
    batch = first_batch(long_rows, model_config=model.config)
    assert "attention_mask" not in batch
    run = torch.autocast("cpu", torch.float16)(model.to("cpu"))
    assert worst_difference(run(**batch).logits, tiny_model(family), first_batch(long_rows)) < 0.05
    whole_rows = torch.arange(0, 1201, 200, dtype=torch.int32)
    leaking = batch | dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], whole_rows)
    leaking |= dict.fromkeys(["max_length_q", "max_length_k"], 200)
    assert worst_difference(run(**leaking).logits, tiny_model(family), first_batch(long_rows)) > 0.2


@families
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_masks_keep_sequences_apart(long_rows, family, monkeypatch):
    use_uncompiled_flex(monkeypatch)
    model = tiny_model(family, "flex_attention")
    with torch.no_grad():
        logits = model(**first_batch(long_rows, model_config=model.config)).logits
    assert worst_difference(logits, tiny_model(family), first_batch(long_rows)) < 1e-4


def test_bert_for_pretraining_takes_an_unpacked_pair_batch_as_it_is(nsp):
    model = transformers.BertForPreTraining(tiny_config("bert")).eval()
    batch, plain = first_batch(nsp.path, model_config=model.config), first_batch(nsp.path)
    output = model(**batch)
    usual = {name: plain[name] for name in ("input_ids", "token_type_ids", "labels", "next_sentence_label")}
    torch.testing.assert_close(output.loss, model(**usual, attention_mask=plain["sequence_ids"]).loss)
    output.loss.backward()
    assert model.cls.seq_relationship.weight.grad.any()


def test_albert_for_pretraining_learns_sentence_order(nsp):
    model = transformers.AlbertForPreTraining(tiny_config("albert"))
    batch = first_batch(nsp.path, model_config=model.config)
    assert torch.equal(batch["sentence_order_label"], first_batch(nsp.path)["next_sentence_label"])
    model(**batch).loss.backward()
    assert model.sop_classifier.classifier.weight.grad.any()


@pytest.mark.parametrize(
    "family", ["deberta-v2", "deberta", "roformer", "longformer", "esm", "roberta", "modernbert"]
)
def test_unpacked_rows_give_any_model_the_usual_mask(unpacked, family):
    options = {"longformer": {"attention_window": 8}, "esm": {"position_embedding_type": "rotary"}}.get(
        family, {}
    )
    model, plain = tiny_model(family, "eager", **options), first_batch(unpacked)
    batch = first_batch(unpacked, model_config=model.config)
    assert torch.equal(batch["attention_mask"], plain["sequence_ids"])
    output = model(**batch)
    assert output.loss.isfinite()
    assert worst_difference(output.logits, model, plain) < 1e-4
    unmasked = model(**batch | {"attention_mask": torch.ones_like(plain["sequence_ids"])})
    assert worst_difference(unmasked.logits, model, plain) > 1e-2


def test_unpacked_rows_keep_flash_arguments_and_a_mask_that_was_asked_for(unpacked):
    flash = tiny_config("bert", attn_implementation="flash_attention_2")
    assert "cu_seq_lens_q" in first_batch(unpacked, model_config=flash)
    assert (
        first_batch(unpacked, model_config=tiny_config("bert"), attention="sdpa")["attention_mask"].ndim == 4
    )


@families
def test_a_masked_lm_takes_pairs_without_what_it_has_no_use_for(nsp, family):
    model = tiny_model(family)
    batch = first_batch(nsp.path, model_config=model.config)
    assert ("token_type_ids" in batch, "next_sentence_label" in batch) == (
        family not in ("modernbert", "distilbert", "eurobert"),
        family == "bert",
    )
    assert model(**batch).loss.isfinite()


def test_the_masks_dtype_is_the_configs_unless_given(mlm):
    model = tiny_model("bert", dtype=torch.bfloat16)
    batch = first_batch(mlm.path, model_config=model.config)
    assert batch["attention_mask"].dtype == torch.bfloat16
    assert model(**batch).loss.isfinite()
    assert (
        first_batch(mlm.path, model_config=model.config, dtype=torch.half)["attention_mask"].dtype
        == torch.half
    )


def test_a_later_change_of_attention_is_followed(mlm):
    config = tiny_config("modernbert", attn_implementation="flash_attention_2")
    loader = Loader(mlm.path, model_config=config)
    assert "cu_seq_lens_q" in next(iter(loader))
    config._attn_implementation = "sdpa"
    assert set(next(iter(loader))["attention_mask"]) == {"full_attention", "sliding_attention"}


@pytest.mark.parametrize(
    ("used", "given"), [("sdpa", "flash"), ("eager", "flex"), ("flash_attention_2", "sdpa"), ("sdpa", "own")]
)
def test_an_attention_that_the_model_does_not_use_is_refused(mlm, used, given):
    with pytest.raises(UsageError, match=f"attention='{given}'.*leave out"):
        Loader(mlm.path, model_config=tiny_config("bert", attn_implementation=used), attention=given)


@pytest.mark.parametrize("make", [Loader, Collator])
@pytest.mark.parametrize(
    ("family", "options", "complaint"),
    [
        ("bert", {"vocab_size": 499}, "vocabulary is 499"),
        ("bert", {"pad_token_id": 0}, "pad_token_id is 0"),
        ("bert", {"mask_token_id": 103}, "mask_token_id is 103"),
        ("roberta", {"bos_token_id": 3}, "bos_token_id is 3"),
        ("modernbert", {"sep_token_id": 3, "eos_token_id": 3}, "sep_token_id is 3"),
        ("bert", {"max_position_embeddings": 23}, "max_position_embeddings to 24"),
        ("xlm-roberta", {"max_position_embeddings": 25}, "max_position_embeddings to 26"),
        ("bert", {"is_decoder": True}, "decoder"),
        ("bert", {"attn_implementation": "my_kernel"}, "'my_kernel'"),
        ("gpt2", {}, "not masked language models"),
        ("bart", {}, "not masked language models"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(mlm, make, family, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        make(mlm.path, model_config=tiny_config(family, **options))


def test_a_padded_vocabulary_and_just_enough_positions_are_fine(mlm):
    model = tiny_model("roberta", vocab_size=512, max_position_embeddings=26)
    assert all(model(**batch).loss.isfinite() for batch in Loader(mlm.path, model_config=model.config))


def test_pairs_that_the_model_cannot_take_are_refused(nsp, packed_nsp):
    with pytest.raises(UsageError, match="packed pairs"):
        Loader(packed_nsp.path, model_config=tiny_config("bert"))
    with pytest.raises(UsageError, match="type_vocab_size"):
        Loader(nsp.path, model_config=tiny_config("roberta", type_vocab_size=1))


def test_a_model_in_place_of_its_config_is_refused(mlm):
    with pytest.raises(UsageError, match=r"give model\.config"):
        Loader(mlm.path, model_config=tiny_model("bert"))


def test_a_config_like_mmberts_is_accepted(mlm):
    """Its cls token is the end-of-sequence token, while sequences start with bos."""
    config = tiny_config("modernbert", bos_token_id=CLS, cls_token_id=SEP, position_embedding_type="sans_pos")
    assert set(first_batch(mlm.path, model_config=config)["attention_mask"]) == {
        "full_attention",
        "sliding_attention",
    }


@pytest.mark.parametrize("family", ["eurobert", "nomic_bert"])
def test_a_checkpoint_that_names_remote_code_is_packed_when_transformers_own_class_loads_it(mlm, family):
    config = tiny_config(family, auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    assert first_batch(mlm.path, model_config=config)["attention_mask"].ndim == 4


class OwnBertConfig(transformers.BertConfig):
    pass


class BareConfig:
    model_type = "eurobert"


@pytest.mark.parametrize(
    ("config", "version", "complaint"),
    [
        (tiny_config("deberta-v2"), None, "'deberta-v2' models can't take packed rows"),
        (tiny_config("bert", auto_map={"AutoModel": "own.Model"}), None, "code of its own"),
        (OwnBertConfig(pad_token_id=1), None, "code of its own"),
        (BareConfig(), None, "code of its own"),
        (tiny_config("bert"), "4.57.1", "transformers 4.57.1"),
        (tiny_config("bert"), "6.0.0.dev0", "transformers 6.0.0.dev0"),
        (tiny_config("modernbert"), "5.1.0", "transformers>=5.2"),
    ],
)
def test_a_model_that_may_leak_is_refused_with_a_remedy_that_works(
    mlm, unpacked, monkeypatch, config, version, complaint
):
    if version:
        monkeypatch.setattr(sys.modules["transformers"], "__version__", version)
    with pytest.raises(UsageError, match=f"{complaint}.*--packing none.* keep model_config"):
        Loader(mlm.path, model_config=config)
    batch = first_batch(unpacked, model_config=config)
    assert set(batch) == {"input_ids", "labels", "attention_mask"}
    assert torch.equal(batch["attention_mask"], first_batch(unpacked)["sequence_ids"])
