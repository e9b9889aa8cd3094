"""What a Hugging Face model needs in a batch, and whether it fits a dataset. Only its config is read."""

import dataclasses
import importlib
import re
import sys
from collections.abc import Mapping
from typing import Any

from maskmill.schemas.config import makes_pairs, packs_rows
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest

UNPACKED_REMEDY = 'build with packing="none" (--packing none) and keep model_config='

# An additive mask is right for both eager and sdpa, while a boolean one leaks in eager without an error.
_MASK_KINDS = {
    "eager|sdpa": "additive",
    "flex(_attention)?": "flex",
    r"flash(_attention_\d)?|kernels-community/(vllm-)?flash-attn\d?(@.+)?": "flash",
}
#: The model types that take packed rows, each with the first transformers version tested to keep their
#: sequences apart. Other types and versions may leak without an error.
_FIRST_VERSIONS = {
    "albert": (5, 0),
    "bert": (5, 0),
    "camembert": (5, 0),
    "distilbert": (5, 0),
    "electra": (5, 0),
    "eurobert": (5, 5),
    "modernbert": (5, 2),
    "mpnet": (5, 10),
    "nomic_bert": (5, 5),
    "roberta": (5, 0),
    "xlm-roberta": (5, 0),
    "xlm-roberta-xl": (5, 0),
}
#: With `is_causal=False` they attend both ways. Their loss predicts each token from the position before it.
DECODERS = ("gemma", "gemma2", "gemma3_text", "gpt_neox", "llama", "qwen2", "qwen3")
_FIRST_VERSIONS |= dict.fromkeys(DECODERS, (5, 27))
_UNTESTED_VERSION = (6, 0)
_POSITIONS_FOLLOW_PAD_ID = ("camembert", "roberta", "xlm-roberta", "xlm-roberta-xl")
_PAIR_LABEL_KEYWORDS = {"bert": "next_sentence_label", "albert": "sentence_order_label"}
#: These were published with code of their own before transformers had them, so their checkpoints have an
#: `auto_map` either way. That code comes with its own config class, which tells the two apart.
_ONCE_REMOTE_CODE = ("eurobert", "nomic_bert")


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelInputs:
    """How to turn collated arrays into the keyword arguments of a model's `forward`."""

    keywords: Mapping[str, str]  # for each array that the model takes, its keyword
    mask_kind: str  # "additive", "flex", "flash", or "padding" for the usual 2D mask
    first_position: int = 0
    window: int | None = None  # of its sliding-window layers, if it has any
    is_decoder: bool = False


def inputs_for(config: Any, manifest: Manifest, attention: str | None = None) -> ModelInputs:
    """Raises `UsageError` unless the model can be trained correctly on the dataset."""
    check_is_encoder(config)
    obstacle = obstacle_to_packing(config)
    if obstacle and packs_rows(manifest.config):
        raise UsageError(f"{obstacle}; {UNPACKED_REMEDY}")
    _check_tokens(config, manifest)
    _check_attention(config, attention)
    length, pad = manifest.config.max_seq_length, manifest.special_ids.pad
    first_position = _first_position(config, pad)
    if (longest := longest_row(config, pad)) and length > longest:
        raise UsageError(
            f"rows of {length} tokens are too long for the model; build with max_seq_length={longest} "
            f"or, for a new model, set max_position_embeddings to {length + first_position}"
        )
    keywords = {"input_ids": "input_ids", "labels": "labels"} | _pair_keywords(config, manifest)
    if obstacle:
        return ModelInputs(keywords=keywords, mask_kind="padding")
    return ModelInputs(
        keywords=keywords | {"position_ids": "position_ids"},
        mask_kind=_models_mask_kind(config, attention, packed=packs_rows(manifest.config)),
        first_position=first_position,
        window=_window(config),
        is_decoder=config.model_type in DECODERS,
    )


def _window(config: Any) -> int | None:
    if config.model_type == "modernbert":
        return int(config.local_attention // 2)
    slides = config.model_type in DECODERS and "sliding_attention" in (
        getattr(config, "layer_types", None) or ()
    )
    return config.sliding_window if slides else None


def mask_kind_of(attention: str) -> str:
    """The kind of mask that keeps packed sequences apart in an attention implementation."""
    for names, kind in _MASK_KINDS.items():
        if re.fullmatch(names, str(attention)):
            return kind
    raise UsageError(
        f"maskmill doesn't know what mask the attention implementation {attention!r} needs; "
        "give attention= as 'eager', 'sdpa', 'flash' or 'flex' or, without model_config=, 'own'"
    )


def _models_mask_kind(config: Any, attention: str | None, *, packed: bool) -> str:
    # A config that no model has used yet names no implementation; transformers then picks sdpa or eager.
    configured = config._attn_implementation
    if attention is None:
        # Flash attention would find the lengths from a 2D mask, and wait for the GPU to do so.
        return mask_kind_of(configured or "sdpa") if packed or "flash" in (configured or "") else "padding"
    return mask_kind_of(attention)


def _check_attention(config: Any, attention: str | None) -> None:
    """`attention=` is believed only where the config names no implementation that we know."""
    used = str(getattr(config, "_attn_implementation", None))
    is_known = any(re.fullmatch(names, used) for names in _MASK_KINDS)
    if attention is not None and is_known and mask_kind_of(attention) != mask_kind_of(used):
        raise UsageError(
            f"attention={attention!r} is not what the model uses ({used}), so its mask would be wrong; "
            "leave out attention=, or load the model with that attn_implementation="
        )


def check_is_encoder(config: Any) -> None:
    kind = getattr(config, "model_type", None)
    if not isinstance(kind, str):
        raise UsageError(f"model_config can't be a {type(config).__name__}; give model.config")
    if kind in DECODERS:
        if getattr(config, "is_causal", True):
            raise UsageError(
                f"this {kind!r} decoder is causal, so it can't be a masked language model; load it with is_causal=False"
            )
        if obstacle := obstacle_to_packing(config):  # it may ignore that setting, even for unpacked rows
            raise UsageError(f"{obstacle}; a decoder needs transformers' own code, in a tested version")
        return
    if getattr(config, "is_decoder", False):
        raise UsageError(
            "the model is a decoder, which can't be a masked language model; set is_decoder=False"
        )
    if kind in _FIRST_VERSIONS or _has_own_code(config):
        return
    # GPT-2 and BART would take the batch without an error, and shift its labels by one token.
    auto = importlib.import_module("transformers.models.auto.modeling_auto")
    if kind not in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES or getattr(config, "is_encoder_decoder", False):
        raise UsageError(
            f"{kind!r} models are not masked language models; give an encoder, such as BERT or ModernBERT, "
            f"or one of these decoders with is_causal=False: {', '.join(DECODERS)}"
        )


def _has_own_code(config: Any) -> bool:
    """Such models often call themselves "bert", and treat masks in their own way."""
    names_code = bool(getattr(config, "auto_map", None)) and config.model_type not in _ONCE_REMOTE_CODE
    return names_code or not type(config).__module__.startswith("transformers.models.")


def obstacle_to_packing(config: Any) -> str | None:
    kind = config.model_type
    if _has_own_code(config):
        return "this model has code of its own, which may let the sequences of a packed row see each other"
    if kind not in _FIRST_VERSIONS:
        return f"{kind!r} models can't take packed rows (only {', '.join(_FIRST_VERSIONS)} can)"
    version, first = sys.modules["transformers"].__version__, _FIRST_VERSIONS[kind]
    if not first <= tuple(map(int, re.findall(r"\d+", version)[:2])) < _UNTESTED_VERSION:
        return (
            f"with transformers {version}, {kind} may let the sequences of a packed row see each other "
            f"(packed rows need 'transformers>={first[0]}.{first[1]},<{_UNTESTED_VERSION[0]}')"
        )
    return None


def longest_row(config: Any, pad: int) -> int | None:
    """For which the model has positions, if it has a limit."""
    positions = getattr(config, "max_position_embeddings", None)
    return positions - _first_position(config, pad) if positions else None


def _first_position(config: Any, pad: int) -> int:
    if config.model_type == "mpnet":
        return 2  # its code takes the pad id to be 1, whatever the config says
    return pad + 1 if config.model_type in _POSITIONS_FOLLOW_PAD_ID else 0


def _pair_keywords(config: Any, manifest: Manifest) -> dict[str, str]:
    if not makes_pairs(manifest.config):
        return {}
    if packs_rows(manifest.config):
        raise UsageError(
            f"the dataset has packed pairs, but a Hugging Face model classifies one pair a row; {UNPACKED_REMEDY}"
        )
    keywords = {}
    if token_types := getattr(config, "type_vocab_size", 0):
        if token_types < 2 and manifest.frame.type_0_between is not None:
            raise UsageError("the pairs have two token types and the model has one; set type_vocab_size to 2")
        keywords["token_type_ids"] = "token_type_ids"
    if config.model_type in _PAIR_LABEL_KEYWORDS:
        keywords["next_sentence_label"] = _PAIR_LABEL_KEYWORDS[config.model_type]
    return keywords


def _check_tokens(config: Any, manifest: Manifest) -> None:
    tokenizer = f"the dataset's tokenizer ({manifest.config.tokenizer})"
    if (getattr(config, "vocab_size", None) or manifest.vocab_size) < manifest.vocab_size:
        raise UsageError(
            f"the model's vocabulary is {config.vocab_size} and {tokenizer} has {manifest.vocab_size}; build "
            f"with the model's tokenizer, or call model.resize_token_embeddings({manifest.vocab_size})"
        )
    if config.model_type in DECODERS:  # its ids are for generating text
        return
    special = manifest.special_ids
    for stored, names in (
        (special.pad, ["pad_token_id"]),
        (special.mask, ["mask_token_id"]),
        # One match is enough: a config may name a cls token although its sequences start with bos.
        (special.cls, ["cls_token_id", "bos_token_id"]),
        (special.sep, ["sep_token_id", "eos_token_id"]),
    ):
        named = {name: value for name in names if (value := getattr(config, name, None)) is not None}
        if named and stored is not None and not any(ids in (stored, [stored]) for ids in named.values()):
            name, value = next(iter(named.items()))
            raise UsageError(
                f"the model's {name} is {value} and {tokenizer} has {stored} there; "
                f"build with the model's tokenizer, or set {name} to {stored}"
            )
