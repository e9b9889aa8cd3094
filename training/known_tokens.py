"""Which tokens a model has learnt, and whether a dataset's ids mean the same (docs/attention.md)."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers

from maskmill.loader.reading.vocabulary import tokenizer_definition, tokens_by_id
from maskmill.schemas import storage
from maskmill.schemas.errors import UsageError
from maskmill.schemas.errors.notes import note
from maskmill.schemas.manifest import Manifest

#: Since transformers 5, only `from_pretrained` sets this. Nothing public tells such a model from a new one whose
#: config was loaded by name. tests/training/test_known_tokens.py fails if it goes.
_LOADED = "_weight_conversions"


def record_tokenizer(model: Any, tokenizer: Any) -> None:
    """Says that the model's ids are now this tokenizer's, whatever it was loaded with."""
    model.maskmill_tokens = _tokens_of(tokenizer)


def token_difference(model: Any, folder: str, manifest: Manifest) -> str | None:
    return _difference(_known_tokens(model) or (), folder, manifest)


def check_same_tokens(model: Any, folder: str, manifest: Manifest) -> None:
    """Raises `UsageError` if an id that both have stands for another token. A new model fits any dataset."""
    if difference := token_difference(model, folder, manifest):
        raise UsageError(
            f"the model has learnt another vocabulary than the dataset's ({difference}); build with the model's "
            "tokenizer or, to change it, call transfer_vocabulary(model, old_tokenizer, new_tokenizer) first "
            "(check_vocabulary=False keeps the embeddings as they are)"
        )


def tokenizer_to_save(given: Any, folder: str, manifest: Manifest) -> Any:
    """The dataset's own, if it has one, unless the user's has the same tokens."""
    if given is None:
        return dataset_tokenizer(folder, manifest)
    difference = _difference(tokens := _tokens_of(given), folder, manifest)
    if difference or (tokenizer_definition(folder, manifest) and len(tokens) < manifest.vocab_size):
        detail = difference or f"{len(tokens)} tokens, not {manifest.vocab_size}"
        raise UsageError(f"processing_class is not the dataset's tokenizer ({detail}); leave it out")
    return given


def dataset_tokenizer(folder: str, manifest: Manifest) -> Any:
    """None if another tool wrote the dataset without one."""
    if tokenizer_definition(folder, manifest) is None:
        return None
    with tempfile.TemporaryDirectory() as local:  # transformers reads no buckets
        for file in (file for file in manifest.files if file.path.startswith(f"{manifest.tokenizer}/")):
            Path(local, Path(file.path).name).write_bytes(storage.read_bytes(storage.join(folder, file.path)))
        return transformers.AutoTokenizer.from_pretrained(local, trust_remote_code=False)


def pretrained_tokenizer(name: str, revision: str | None = None) -> Any:
    """The one that is stored with a model, or None. The cache is asked first, as it answers without a network."""
    for offline in (True, False):
        try:
            tokenizer = transformers.AutoTokenizer.from_pretrained(
                name, revision=revision, local_files_only=offline, trust_remote_code=False
            )
        except Exception:  # which kind depends on the tokenizer's class
            continue
        if (
            len(tokenizer) > len(tokenizer.all_special_ids) + 1
        ):  # without files, transformers makes an empty one
            return tokenizer
    return None


def _known_tokens(model: Any) -> Sequence[str] | None:
    if tokens := getattr(model, "maskmill_tokens", None):
        return list(tokens)
    name = getattr(model.config, "name_or_path", "")
    if not name or not (hasattr(model, _LOADED) or transformers.__version__.startswith("4.")):
        return None
    if (tokenizer := pretrained_tokenizer(name, getattr(model.config, "_commit_hash", None))) is None:
        note(f"no tokenizer loads from {name}, so the model's vocabulary was not compared with the dataset's")
        return None
    return _tokens_of(tokenizer)


def _tokens_of(tokenizer: Any) -> list[str]:
    by_id = {number: token for token, number in tokenizer.get_vocab().items()}
    return [by_id.get(number, "") for number in range(max(by_id) + 1)]


def _difference(tokens: Sequence[str], folder: str, manifest: Manifest) -> str | None:
    both = enumerate(zip(tokens, tokens_by_id(folder, manifest), strict=False))
    differing = [
        (number, ours, theirs) for number, (ours, theirs) in both if ours and theirs and ours != theirs
    ]
    if not differing:
        return None
    number, ours, theirs = differing[len(differing) // 2]
    return f"{len(differing):,} ids differ: {number} is {ours!r}, and in the dataset {theirs!r}"
