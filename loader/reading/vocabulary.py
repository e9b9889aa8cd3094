"""What the loader needs from a dataset's tokenizer.json, which it reads as plain JSON."""

import hashlib
import json
from typing import NamedTuple

from maskmill.schemas import storage
from maskmill.schemas.errors import DataError
from maskmill.schemas.manifest import Manifest


class _Summary(NamedTuple):
    tokens_hash: str
    unused_ids: tuple[int, ...]


_summaries: dict[str, _Summary] = {}  # by the file's checksum: a mixture's sources mostly share one


def vocabulary_hash(folder: str, manifest: Manifest) -> str:
    """The first release didn't store it, so for its datasets it comes from the tokenizer."""
    return manifest.vocabulary_hash or _summary(folder, manifest).tokens_hash


def unused_ids(folder: str, manifest: Manifest) -> tuple[int, ...]:
    """The gaps in the vocabulary."""
    return _summary(folder, manifest).unused_ids


def _summary(folder: str, manifest: Manifest) -> _Summary:
    file = next(
        (file for file in manifest.files if file.path == f"{manifest.tokenizer}/tokenizer.json"), None
    )
    if file is None:  # written by another tool
        return _Summary(f"size {manifest.vocab_size}", ())
    if file.checksum not in _summaries:
        location = storage.join(folder, file.path)
        try:
            data = storage.read_bytes(location)
        except OSError as error:
            raise DataError(f"{location} can't be read ({error}); copy the whole dataset") from None
        if hashlib.sha256(data).hexdigest() != file.checksum:
            raise DataError(f"{location} is damaged; copy or build the dataset again")
        definition = json.loads(data)
        vocab = definition["model"]["vocab"]
        ids = vocab if isinstance(vocab, dict) else {entry[0]: at for at, entry in enumerate(vocab)}
        ids |= {token["content"]: token["id"] for token in definition.get("added_tokens") or ()}
        by_id = {token_id: token for token, token_id in ids.items()}
        tokens = [by_id.get(token_id, "") for token_id in range(manifest.vocab_size)]
        gaps = tuple(token_id for token_id, token in enumerate(tokens) if not token)
        _summaries[file.checksum] = _Summary(hashlib.sha256(json.dumps(tokens).encode()).hexdigest(), gaps)
    return _summaries[file.checksum]
