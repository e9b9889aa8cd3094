"""Token ids as text for people to read, one token at a time, which a tokenizer's own decoder can't give."""

import re
from collections.abc import Iterable

from maskmill.transforms.tokenizer.definition import (
    Definition,
    added_tokens,
    is_byte_level,
    model_kind,
    token_ids,
)

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>").fullmatch
# Byte-level BPE spells these bytes, in order, with the characters from U+0100 on.
_MOVED_BYTES = dict(enumerate([*range(0x21), *range(0x7F, 0xA1), 0xAD], 0x100))


class Speller:
    def __init__(self, definition: Definition) -> None:
        model = definition["model"]
        self._tokens = {token_id: token for token, token_id in token_ids(definition).items()}
        self._added = {token["id"] for token in added_tokens(definition)}
        self._prefix, self._suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
        self._is_byte_level = is_byte_level(definition)
        self._is_spaced = bool(self._prefix) or model_kind(definition) == "WordLevel"

    def token(self, token_id: int) -> str:
        """As the vocabulary has it."""
        return self._tokens.get(token_id, f"<id {token_id}>")

    def text(self, ids: Iterable[int]) -> str:
        """With the space before a word. A part of a character is shown as escaped bytes."""
        return b"".join(map(self._bytes, ids)).decode("utf-8", "backslashreplace")

    def _bytes(self, token_id: int) -> bytes:
        token = self.token(token_id)
        if self._prefix and token.startswith(self._prefix) and token != self._prefix:
            token = token.removeprefix(self._prefix)
        elif self._is_spaced:
            token = f" {token}"
        if self._suffix and token.endswith(self._suffix):
            token = f"{token.removesuffix(self._suffix)} "
        if token_id not in self._added:
            if self._is_byte_level:
                return token.translate(_MOVED_BYTES).encode("latin-1", "replace")
            if byte := _BYTE_TOKEN(token):
                return bytes.fromhex(byte[1])
        return token.replace("▁", " ").encode(errors="backslashreplace")
