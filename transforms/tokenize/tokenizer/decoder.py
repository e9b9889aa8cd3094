"""Decodes ids one token at a time, so that single tokens can be marked. A tokenizer's own decoder can't."""

from collections.abc import Iterable

from maskmill.transforms.tokenize.tokenizer.definition import (
    Definition,
    added_tokens,
    byte_level_bytes,
    fallback_byte,
    is_byte_level,
    model_kind,
    token_ids,
)


class TokenDecoder:
    def __init__(self, definition: Definition) -> None:
        model = definition["model"]
        self._tokens = {token_id: token for token, token_id in token_ids(definition).items()}
        self._added = {token["id"] for token in added_tokens(definition)}
        self._prefix, self._suffix = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
        self._is_byte_level = is_byte_level(definition)
        self._is_spaced = bool(self._prefix) or model_kind(definition) == "WordLevel"

    def token(self, token_id: int) -> str:
        """The token as it is written in the vocabulary."""
        return self._tokens.get(token_id, f"<id {token_id}>")

    def text(self, ids: Iterable[int]) -> str:
        """Includes the space before a word. An incomplete character is shown as escaped bytes."""
        return b"".join(map(self.utf8, ids)).decode("utf-8", "backslashreplace")

    def utf8(self, token_id: int) -> bytes:
        token = self.token(token_id)
        if self._prefix and token.startswith(self._prefix) and token != self._prefix:
            token = token.removeprefix(self._prefix)
        elif self._is_spaced:
            token = f" {token}"
        if self._suffix and token.endswith(self._suffix):
            token = f"{token.removesuffix(self._suffix)} "
        if token_id not in self._added:
            if self._is_byte_level:
                return byte_level_bytes(token)
            if byte := fallback_byte(token):
                return byte
        return token.replace("▁", " ").encode(errors="backslashreplace")
