"""The model that `maskmill train` starts from: a pretrained one, or a new one that fits the data."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM
from transformers.utils import is_flash_attn_2_available, logging

from maskmill.loader.models.families import DECODERS, check_is_encoder, longest_row, obstacle_to_packing
from maskmill.schemas.config import Config
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.training.known_tokens import dataset_tokenizer, pretrained_tokenizer, token_difference
from maskmill.training.recipe import SIZES
from maskmill.training.vocabulary import transfer_vocabulary


def row_options(name: str) -> dict[str, Any]:
    """The options of `build` that give rows which a pretrained model takes."""
    config = _config_of(name)
    options: dict[str, Any] = {"tokenizer": name} | (
        {"packing": "none"} if obstacle_to_packing(config) else {}
    )
    if config.model_type in DECODERS:
        options["add_missing_tokens"] = True
        # Tokens that the model knows are a better frame than new ones, which start at random.
        tokenizer = pretrained_tokenizer(*_located(name).values())
        if tokenizer is not None and tokenizer.eos_token and not tokenizer("").input_ids:
            options |= {
                "cls_token": tokenizer.bos_token or tokenizer.eos_token,
                "sep_token": tokenizer.eos_token,
            }
    if (longest := longest_row(config, config.pad_token_id or 0)) and longest < Config.max_seq_length:
        options["max_seq_length"] = longest
    return options


def _config_of(name: str) -> Any:
    try:
        config = AutoConfig.from_pretrained(**_located(name), trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise _unloadable(name, error) from None
    if config.model_type in DECODERS:
        config.is_causal = False
    check_is_encoder(config)
    return config


@contextlib.contextmanager
def hidden_progress_bars() -> Iterator[None]:
    """transformers shows one for each model that it loads or saves."""
    was_shown = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if was_shown:
            logging.enable_progress_bar()


def pretrained_model(name: str, folder: str, manifest: Manifest, *, transfer: bool | None) -> Any:
    """With the dataset's vocabulary. `transfer` says how to get there from another, and None refuses that."""
    config = _config_of(name)
    kind = AutoModelForCausalLM if config.model_type in DECODERS else AutoModelForMaskedLM
    try:
        # In float32 whatever was stored, as small updates would be lost in half precision.
        model = kind.from_pretrained(
            **_located(name), config=config, dtype=torch.float32, trust_remote_code=False
        )
    except (OSError, ValueError) as error:
        raise _unloadable(name, error) from None
    if transfer:
        old, new = pretrained_tokenizer(*_located(name).values()), dataset_tokenizer(folder, manifest)
        if old is None or new is None:
            raise UsageError(f"--transfer-vocabulary needs the tokenizers of both {name} and the dataset")
        transfer_vocabulary(model, old, new)
    elif transfer is None:
        difference = token_difference(model, folder, manifest)
        if manifest.config.add_missing_tokens and model.config.vocab_size < manifest.vocab_size:
            model.resize_token_embeddings(manifest.vocab_size)
        if difference or model.config.vocab_size < manifest.vocab_size:
            detail = difference or f"{model.config.vocab_size:,} tokens, not {manifest.vocab_size:,}"
            raise UsageError(
                f"{name} has learnt another vocabulary than the data's ({detail}); add --transfer-vocabulary, "
                "or use the model's own tokenizer (--transfer-vocabulary false keeps the embeddings as they are)"
            )
    else:
        model.resize_token_embeddings(manifest.vocab_size)
        for key, value in _special_ids(manifest).items():
            if getattr(model.config, key, None) is not None:
                setattr(model.config, key, value)
    return _with_fastest_attention(model)


def new_model(kind: str, size: str, manifest: Manifest, length: int) -> Any:
    layers, hidden = SIZES[size].layers, SIZES[size].hidden
    # Dropout only slows a model that sees its text a few times.
    particular = {
        "intermediate_size": hidden * 4,
        "hidden_dropout_prob": 0.0,
        "attention_probs_dropout_prob": 0.0,
    }
    if kind == "modernbert":  # its two published sizes are deep and narrow
        layers, inner = {"base": (22, 1152), "large": (28, 2624)}.get(size, (layers, hidden * 5 // 2))
        particular = {"intermediate_size": inner}
    config = AutoConfig.for_model(
        kind,
        vocab_size=manifest.vocab_size,
        max_position_embeddings=length,
        num_hidden_layers=layers,
        hidden_size=hidden,
        num_attention_heads=hidden // 64,
        **_special_ids(manifest),
        **particular,
    )
    return _with_fastest_attention(AutoModelForMaskedLM.from_config(config))


def _special_ids(manifest: Manifest) -> dict[str, int | None]:
    ids = manifest.special_ids
    by_role = {
        "pad": ids.pad,
        "mask": ids.mask,
        "bos": ids.cls,
        "cls": ids.cls,
        "eos": ids.sep,
        "sep": ids.sep,
    }
    return {f"{role}_token_id": value for role, value in by_role.items()}


def _with_fastest_attention(model: Any) -> Any:
    """Flash attention needs a GPU with bfloat16. transformers has chosen sdpa wherever the model has it."""
    if is_flash_attn_2_available() and torch.cuda.is_bf16_supported(including_emulation=False):
        with contextlib.suppress(ValueError):  # a model without it
            model.set_attn_implementation("flash_attention_2")
    return model


def _located(name: str) -> dict[str, Any]:
    """A hub name may end in @REVISION, as for --tokenizer."""
    path, _, revision = (name, "", "") if os.path.exists(name) else name.partition("@")
    return {"pretrained_model_name_or_path": path, "revision": revision or None}


def _unloadable(name: str, error: Exception) -> UsageError:
    cause = str(error).strip().partition("\n")[0]
    return UsageError(
        f"--from {name} can't be loaded ({cause}); give a masked language model's hub name or folder"
    )
