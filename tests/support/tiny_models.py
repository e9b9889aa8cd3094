"""Tiny Hugging Face models that fit `support.synthetic`'s tokens."""

import pytest

from support.synthetic import CLS, PAD, SEP

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

FAMILIES = ["bert", "roberta", "xlm-roberta", "modernbert"]


def tiny_config(family, **options):
    # At the default initialisation a leak changes the logits by only 1e-3.
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    sizes |= {"vocab_size": 500, "max_position_embeddings": 202, "initializer_range": 0.2}
    ids = {"pad_token_id": PAD, "bos_token_id": CLS, "eos_token_id": SEP}
    if family == "modernbert":
        ids |= {"cls_token_id": CLS, "sep_token_id": SEP, "local_attention": 8}
    return transformers.AutoConfig.for_model(family, **sizes | ids | options)


def tiny_model(family, attention="sdpa", **options):
    torch.manual_seed(0)
    config = tiny_config(family, **options)
    return transformers.AutoModelForMaskedLM.from_config(config, attn_implementation=attention).eval()
