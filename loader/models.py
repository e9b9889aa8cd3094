"""Which Hugging Face models we serve, and whether one fits a dataset. transformers is never imported."""

import dataclasses
import re
import sys
from typing import Any

from maskmill.schemas.config import makes_pairs, packs_rows
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest

_OWN_MODEL = "leave out model_config and keep the sequences apart yourself (docs/attention.md)"
#: By model type, the first transformers that takes our masks. Others may leak without an error.
_FIRST_VERSIONS = {"bert": (5, 0), "roberta": (5, 0), "xlm-roberta": (5, 0), "modernbert": (5, 2)}
_UNTRIED_VERSION = (6, 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model:
    """What a model's `forward` wants besides `input_ids`, `labels` and `position_ids`."""

    pair_keys: tuple[str, ...] = ()
    first_position: int = 0
    window: int | None = None  # of its sliding layers, if it has such


def model_for(config: Any, manifest: Manifest) -> Model:
    """`UsageError` unless the model can be trained correctly on the dataset."""
    kind = _served_type(config)
    if kind == "modernbert":
        model = Model(window=config.local_attention // 2)
    elif kind == "bert":
        model = Model(pair_keys=("token_type_ids", "next_sentence_label"))
    else:
        model = Model(pair_keys=("token_type_ids",), first_position=manifest.special_ids.pad + 1)
    _check_tokens(config, manifest)

    length = manifest.config.max_seq_length
    if length + model.first_position > config.max_position_embeddings:
        raise UsageError(
            f"rows of {length} tokens are longer than the model's positions; set max_position_embeddings to "
            f"{length + model.first_position}, not {config.max_position_embeddings}, or build shorter rows"
        )
    if makes_pairs(manifest.config):
        if packs_rows(manifest.config):
            raise UsageError(
                "the dataset has packed pairs, but a Hugging Face model judges one pair a row; "
                "build with --packing none, or leave out model_config and use pair_labels in your own head"
            )
        if model.pair_keys and manifest.frame.type_0_between is not None and config.type_vocab_size < 2:
            raise UsageError("the pairs have two token types and the model has one; set type_vocab_size to 2")
    return model


def _served_type(config: Any) -> str:
    kind = getattr(config, "model_type", None)
    if not isinstance(kind, str):
        raise UsageError(f"model_config can't be a {type(config).__name__}; give model.config")
    if kind not in _FIRST_VERSIONS:
        raise UsageError(f"{kind!r} models are not served, only {', '.join(_FIRST_VERSIONS)}; {_OWN_MODEL}")
    # Models with code of their own often call themselves "bert" and treat masks in their own way.
    if not type(config).__module__.startswith("transformers.models.") or getattr(config, "auto_map", None):
        raise UsageError(f"this {kind} model has code of its own, which may ignore our masks; {_OWN_MODEL}")
    if getattr(config, "is_decoder", False):
        raise UsageError(
            "the model is a decoder, which can't be a masked language model; set is_decoder=False"
        )
    version, first = sys.modules["transformers"].__version__, _FIRST_VERSIONS[kind]
    if not first <= tuple(map(int, re.findall(r"\d+", version)[:2])) < _UNTRIED_VERSION:
        raise UsageError(
            f"with transformers {version}, {kind} may let packed sequences see each other; "
            f"install 'transformers>={first[0]}.{first[1]},<{_UNTRIED_VERSION[0]}'"
        )
    return kind


def _check_tokens(config: Any, manifest: Manifest) -> None:
    tokenizer = f"the dataset's tokenizer ({manifest.config.tokenizer})"
    if config.vocab_size < manifest.vocab_size:
        raise UsageError(
            f"the model's vocabulary is {config.vocab_size} and {tokenizer} has {manifest.vocab_size}; "
            "raise vocab_size, or build with the model's tokenizer"
        )
    special = manifest.special_ids
    for stored, names in (
        (special.pad, ["pad_token_id"]),
        (special.mask, ["mask_token_id"]),
        (special.cls, ["cls_token_id", "bos_token_id"]),
        (special.sep, ["sep_token_id", "eos_token_id"]),
    ):
        name = next((name for name in names if getattr(config, name, None) is not None), None)
        if name is not None and stored is not None and getattr(config, name) not in (stored, [stored]):
            raise UsageError(
                f"the model's {name} is {getattr(config, name)} and {tokenizer} has {stored} there; "
                "set it so, or build with the model's tokenizer"
            )
