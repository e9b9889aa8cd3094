"""What the loader needs from a dataset's tokenizer.json, which it reads as plain JSON."""

import hashlib
import json
from typing import Any

from maskmill.schemas import storage
from maskmill.schemas.errors import DataError
from maskmill.schemas.manifest import Manifest, StoredFile

_hashes: dict[str, str] = {}  # by the file's checksum: a mixture's sources mostly share one


def vocabulary_hash(folder: str, manifest: Manifest) -> str:
    """The first release didn't store it, so for its datasets it comes from the tokenizer."""
    if manifest.vocabulary_hash or (file := _tokenizer_file(manifest)) is None:
        return manifest.vocabulary_hash or f"size {manifest.vocab_size}"
    if file.checksum not in _hashes:
        tokens = json.dumps(tokens_by_id(folder, manifest))
        _hashes[file.checksum] = hashlib.sha256(tokens.encode()).hexdigest()
    return _hashes[file.checksum]


def tokens_by_id(folder: str, manifest: Manifest) -> list[str]:
    """An unused id has an empty token, and a dataset without a tokenizer an empty list."""
    if (definition := tokenizer_definition(folder, manifest)) is None:
        return []
    vocab = definition["model"]["vocab"]
    ids = vocab if isinstance(vocab, dict) else {entry[0]: at for at, entry in enumerate(vocab)}
    ids |= {token["content"]: token["id"] for token in definition.get("added_tokens") or ()}
    by_id = {token_id: token for token, token_id in ids.items()}
    return [by_id.get(token_id, "") for token_id in range(manifest.vocab_size)]


def tokenizer_definition(folder: str, manifest: Manifest) -> Any:
    """The parsed file, or None if another tool wrote the dataset without one."""
    if (file := _tokenizer_file(manifest)) is None:
        return None
    location = storage.join(folder, file.path)
    try:
        data = storage.read_bytes(location)
    except OSError as error:
        raise DataError(f"{location} can't be read ({error}); copy the whole dataset") from None
    if hashlib.sha256(data).hexdigest() != file.checksum:
        raise DataError(f"{location} is damaged; copy or build the dataset again")
    return json.loads(data)


def _tokenizer_file(manifest: Manifest) -> StoredFile | None:
    return next((f for f in manifest.files if f.path == f"{manifest.tokenizer}/tokenizer.json"), None)
