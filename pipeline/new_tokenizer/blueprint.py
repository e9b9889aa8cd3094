"""What a new tokenizer takes from the model's: all but the vocabulary."""

import copy
import json
from collections.abc import Sequence
from typing import Any

from maskmill.schemas.errors import UsageError
from maskmill.transforms.tokenize.tokenizer.definition import (
    Definition,
    added_token,
    added_tokens,
    is_byte_level,
    model_kind,
    steps,
    token_ids,
)
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer
from maskmill.transforms.tokenize.tokenizer.special_tokens import UNKNOWN_SPELLINGS, template_ids


class Blueprint:
    """Keeps the special tokens that have a role, in their order, as the first ids. `kept` are --keep-tokens."""

    def __init__(self, like: Tokenizer, kept: Sequence[str]) -> None:
        self._like = definition = json.loads(like.definition)
        old_ids, special = token_ids(definition), like.vocabulary.special_ids
        names = {token_id: token for token, token_id in old_ids.items() if token_id in special.all}
        roles = {role: token for role, token in like.roles if token in names.values()}
        if unknown := [token for token in names.values() if token in UNKNOWN_SPELLINGS]:
            roles.setdefault("unk", unknown[0])
        self.settings = {f"{role}_token": token for role, token in roles.items()} | json.loads(like.settings)
        named = {token for key, token in self.settings.items() if key.endswith("_token")}
        wanted = {*map(old_ids.__getitem__, named), *template_ids(definition)}
        self._special = sorted(
            (token for token in old_ids if old_ids[token] in wanted), key=old_ids.__getitem__
        )
        self._kept, self._kind = list(dict.fromkeys(kept)), model_kind(definition)
        if self._kind == "WordLevel":
            raise UsageError(
                "--like is a fixed list of words or letters, as ESM's is, and has no subwords to learn; "
                "build with it as it is, or name a WordPiece, BPE or Unigram tokenizer"
            )
        self._model = {
            key: value for key, value in definition["model"].items() if key not in ("vocab", "merges")
        }
        self._model["type"] = self._kind
        fallback = [f"<0x{byte:02X}>" for byte in range(256) if self._model.get("byte_fallback")]
        #: The first tokens of the vocabulary, which are not learnt.
        self.reserved = [*self._special, *self._kept, *fallback]
        self.smallest_size = len(self.reserved) + (256 if is_byte_level(definition) else 8)

    def for_training(self) -> Definition:
        empty: dict[str, Any] = {"vocab": {}, "merges": []}
        if self._kind == "Unigram":
            unknown = self.settings.get("unk_token")
            empty = {"vocab": [[unknown or "", 0]], "unk_id": 0, "unk_token": unknown}
        parts = {part: self._like.get(part) for part in ("normalizer", "pre_tokenizer")}
        return {"version": "1.0", **parts, "model": self._model | empty}

    def filled(self, trained: dict[str, Any]) -> Definition:
        """The tokenizer.json, given the vocabulary and the merges."""
        definition: Definition = self._like | {"added_tokens": [], "model": self._model | trained}
        ids = token_ids(definition)
        old = {token["content"]: token for token in added_tokens(self._like)}
        tokens = [added_token(token, ids[token]) for token in self._special]
        tokens += [old[token] | {"id": ids[token]} for token in self._kept]
        for token in tokens:
            # Where a space is part of the next token, "a [MASK]" would have a token for the space alone.
            if token["content"] == self.settings["mask_token"]:
                token["lstrip"] = self._kind != "WordPiece"
        processor = copy.deepcopy(definition["post_processor"])
        for step in steps(processor):
            step.update(
                {role: [step[role][0], ids[step[role][0]]] for role in ("cls", "sep") if role in step}
            )
            for name, entry in list(step.get("special_tokens", {}).items()):
                if set(entry["tokens"]) <= set(self._special):
                    entry["ids"] = [ids[token] for token in entry["tokens"]]
                else:  # the template doesn't use it
                    del step["special_tokens"][name]
        return definition | {"added_tokens": tokens, "post_processor": processor}
