"""Tiny Hugging Face models that fit `support.synthetic`'s tokens."""

import functools
import itertools

import pytest

from support.synthetic import CLS, MASK, PAD, SEP

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

#: The model types that take packed rows. MPNet does too, but has only eager attention.
FAMILIES = ["bert", "roberta", "xlm-roberta", "modernbert", "distilbert", "electra", "albert", "camembert"]
FAMILIES += ["xlm-roberta-xl", "nomic_bert", "eurobert"]
DECODERS = ["llama", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "gpt_neox"]


def tiny_config(family, **options):
    # At the default initialisation a leak changes the logits by only 1e-3.
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    sizes |= {"vocab_size": 500, "max_position_embeddings": 202, "initializer_range": 0.2}
    ids = {"pad_token_id": PAD, "bos_token_id": CLS, "eos_token_id": SEP}
    particular = {
        "modernbert": {"cls_token_id": CLS, "sep_token_id": SEP, "local_attention": 8},
        "distilbert": {"hidden_dim": 32},
        "xlm-roberta-xl": {"type_vocab_size": 2},
        "eurobert": {"mask_token_id": MASK},
    }
    if family in DECODERS:
        sliding = {
            "layer_types": ["sliding_attention", "full_attention"],
            "sliding_window": 4,
            "use_sliding_window": True,
        }
        particular[family] = {"is_causal": False, "num_key_value_heads": 1, "head_dim": 16}
        particular[family] |= sliding if family[-1] in "23" or family == "gemma3_text" else {}
    return transformers.AutoConfig.for_model(family, **sizes | ids | particular.get(family, {}) | options)


def tiny_model(family, attention="sdpa", **options):
    torch.manual_seed(0)
    config = tiny_config(family, **options)
    kind = transformers.AutoModelForCausalLM if family in DECODERS else transformers.AutoModelForMaskedLM
    return kind.from_config(config, attn_implementation=attention).eval()


def use_stand_in_flash(model, monkeypatch):
    """Runs transformers' own flash code with `_varlen_stand_in` for the kernel.

    flash-attn takes only tensors on a GPU. Here the CPU stands for one, but only once `model.to` has moved the
    model to a device.
    """
    from transformers import modeling_flash_attention_utils as flash

    moved, to = [], model.to

    def move(*places, **named):
        moved.extend(place for place in [*places, *named.values()] if isinstance(place, str | torch.device))
        return to(*places, **named)

    @functools.wraps(_varlen_stand_in)  # transformers reads its signature
    def varlen(q, k, v, cu_seqlens_q, cu_seqlens_k, **options):
        if not moved or len({tensor.device for tensor in (q, k, v, cu_seqlens_q, cu_seqlens_k)}) > 1:
            raise RuntimeError("all tensors must be on CUDA")
        if not q.dtype == k.dtype == v.dtype in (torch.float16, torch.bfloat16):
            raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
        return _varlen_stand_in(q, k, v, cu_seqlens_q, cu_seqlens_k, **options)

    monkeypatch.setattr(model, "to", move)

    def kernels(*_, **__):  # transformers' own list of them has grown
        return None, varlen, *[None] * (3 if hasattr(flash, "_flash_with_kvcache_fn") else 2)

    monkeypatch.setattr(flash, "_lazy_imports", kernels)
    monkeypatch.setattr(flash, "_loaded_implementation", None)
    model.config._attn_implementation = "flash_attention_2"  # the public way looks for the package and a GPU


def use_uncompiled_flex(monkeypatch):
    from torch.nn.attention.flex_attention import flex_attention

    def uncompiled(*tensors, training, **options):
        return flex_attention(*tensors, **options)

    monkeypatch.setattr(
        "transformers.integrations.flex_attention.compile_friendly_flex_attention", uncompiled
    )


def _varlen_stand_in(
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
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            *heads, near, scale=softmax_scale
        ).transpose(0, 1)
    return output
