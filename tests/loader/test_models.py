import itertools
import sys

import pytest
import torch
from torch.nn.attention.flex_attention import flex_attention
from torch.nn.functional import scaled_dot_product_attention

from maskmill.loader import Collator, Loader
from maskmill.schemas import UsageError
from support.synthetic import write_dataset
from support.tiny_models import FAMILIES, tiny_config, tiny_model, transformers

families = pytest.mark.parametrize("family", FAMILIES)


@pytest.fixture(scope="module")
def long_rows(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("long"), [12], max_seq_length=200).path


def first_batch(path, **options):
    return next(iter(Loader(path, batch_size=6, **options)))


@torch.no_grad()
def worst_difference(logits, reference, plain):
    """Between packed rows' logits and those of each sequence alone, given nothing but its tokens."""
    assert plain["sequence_ids"].max() > 1
    assert plain["sequence_ids"].min() == 0
    assert logits.isfinite().all()
    differences = []
    for row, ids in enumerate(plain["sequence_ids"]):
        for sequence in range(1, ids.max() + 1):
            alone = reference(input_ids=plain["input_ids"][row, ids == sequence][None]).logits[0]
            differences.append((logits[row, ids == sequence] - alone).abs().max())
    return max(differences)


@families
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_a_packed_row_gives_the_logits_of_its_sequences_alone(long_rows, family, attention):
    model, plain = tiny_model(family, attention), first_batch(long_rows)
    batch = first_batch(long_rows, model_config=model.config)
    assert set(batch) == {"input_ids", "labels", "position_ids", "attention_mask"}
    output = model(**batch)
    assert worst_difference(output.logits, model, plain) < 1e-4
    output.loss.backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())

    leaking = model(**batch | {"attention_mask": (plain["sequence_ids"] > 0).long()})
    assert worst_difference(leaking.logits, model, plain) > 1e-2


def varlen_stand_in(
    q,
    k,
    v,
    cu_seqlens_q,
    cu_seqlens_k,
    max_seqlen_q,
    max_seqlen_k,
    softmax_scale=None,
    causal=False,
    window_size=(-1, -1),
):
    """What `flash_attn_varlen_func` computes, one sequence at a time."""
    assert cu_seqlens_q.dtype == torch.int32
    assert torch.equal(cu_seqlens_q, cu_seqlens_k)
    assert max_seqlen_q == max_seqlen_k == cu_seqlens_q.diff().max()
    assert not causal
    output = torch.full_like(q, torch.nan)
    for start, end in itertools.pairwise(cu_seqlens_q.tolist()):
        at = torch.arange(end - start)
        near = None if window_size[0] < 0 else (at[:, None] - at).abs() <= window_size[0]
        heads = (tensor[start:end].transpose(0, 1) for tensor in (q, k, v))
        output[start:end] = scaled_dot_product_attention(*heads, near, scale=softmax_scale).transpose(0, 1)
    return output


@families
def test_flash_arguments_keep_sequences_apart_in_a_stand_in_kernel(long_rows, family, monkeypatch):
    from transformers import modeling_flash_attention_utils as flash

    def kernels(*_, **__):  # transformers' own list of them has grown
        return None, varlen_stand_in, *[None] * (3 if hasattr(flash, "_flash_with_kvcache_fn") else 2)

    monkeypatch.setattr(flash, "_lazy_imports", kernels)
    monkeypatch.setattr(flash, "_loaded_implementation", None)
    model = tiny_model(family)
    model.config._attn_implementation = "flash_attention_2"  # the public way looks for the package and a GPU
    batch = first_batch(long_rows, model_config=model.config)
    assert "attention_mask" not in batch
    assert worst_difference(model(**batch).logits, tiny_model(family), first_batch(long_rows)) < 1e-4


@families
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_flex_masks_keep_sequences_apart(long_rows, family, monkeypatch):
    def uncompiled(*tensors, training, **options):
        return flex_attention(*tensors, **options)

    monkeypatch.setattr(
        "transformers.integrations.flex_attention.compile_friendly_flex_attention", uncompiled
    )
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


@families
def test_a_masked_lm_takes_pairs_without_what_it_has_no_use_for(nsp, family):
    model = tiny_model(family)
    batch = first_batch(nsp.path, model_config=model.config)
    assert ("token_type_ids" in batch, "next_sentence_label" in batch) == (
        family != "modernbert",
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


def test_overriding_the_mask_away_from_a_model_that_needs_it_warns(mlm):
    with pytest.warns(UserWarning, match="may see each other"):
        assert "cu_seq_lens_q" in first_batch(
            mlm.path, model_config=tiny_model("bert").config, attention="flash"
        )


@pytest.mark.parametrize("make", [Loader, Collator])
@pytest.mark.parametrize(
    ("family", "options", "complaint"),
    [
        ("bert", {"vocab_size": 499}, "vocabulary is 499"),
        ("bert", {"pad_token_id": 0}, "pad_token_id is 0"),
        ("bert", {"mask_token_id": 103}, "mask_token_id is 103"),
        ("roberta", {"bos_token_id": 3}, "bos_token_id is 3"),
        ("modernbert", {"sep_token_id": 3}, "sep_token_id is 3"),
        ("bert", {"max_position_embeddings": 23}, "max_position_embeddings to 24"),
        ("xlm-roberta", {"max_position_embeddings": 25}, "max_position_embeddings to 26"),
        ("bert", {"is_decoder": True}, "decoder"),
        ("bert", {"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ("bert", {"attn_implementation": "my_kernel"}, "'my_kernel'"),
        ("deberta-v2", {}, "not served"),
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


def test_what_is_not_a_config_of_transformers_own_is_refused(mlm):
    class OwnConfig(transformers.BertConfig):
        pass

    with pytest.raises(UsageError, match="code of its own"):
        Loader(mlm.path, model_config=OwnConfig())
    with pytest.raises(UsageError, match=r"give model\.config"):
        Loader(mlm.path, model_config=tiny_model("bert"))


@pytest.mark.parametrize(
    ("family", "version"), [("bert", "4.57.1"), ("bert", "6.0.0.dev0"), ("modernbert", "5.1.0")]
)
def test_a_transformers_that_may_leak_is_refused(mlm, monkeypatch, family, version):
    config = tiny_config(family)
    monkeypatch.setattr(sys.modules["transformers"], "__version__", version)
    with pytest.raises(UsageError, match=f"transformers {version}"):
        Loader(mlm.path, model_config=config)
