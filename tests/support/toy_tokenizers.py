"""The toy tokenizers as transformers has them."""

import json
import random

import pytest

from support.toy import toy_definition


def toy_tokenizer(family, definition=None):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    names = "[CLS] [PAD] [SEP] [UNK] [MASK]" if family == "wordpiece" else "<s> <pad> </s> <unk> <mask>"
    roles = dict(
        zip(("cls_token", "pad_token", "sep_token", "unk_token", "mask_token"), names.split(), strict=True)
    )
    backend = tokenizers.Tokenizer.from_str(json.dumps(definition or toy_definition(family)))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles)


def permuted(definition):
    """A WordPiece or BPE definition with other ids for all its tokens."""
    vocab = definition["model"]["vocab"]
    ids = dict(zip(vocab, random.Random(0).sample(range(len(vocab)), len(vocab)), strict=True))
    ends = {role: [name := definition["post_processor"][role][0], ids[name]] for role in ("cls", "sep")}
    return definition | {
        "model": definition["model"] | {"vocab": ids},
        "added_tokens": [token | {"id": ids[token["content"]]} for token in definition["added_tokens"]],
        "post_processor": definition["post_processor"] | ends,
    }
