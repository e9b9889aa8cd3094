"""What the result takes from the model's tokenizer: all but the vocabulary, or with --extend all."""

import copy
import json
from collections.abc import Sequence

from maskmill.pipeline.new_tokenizer.alphabet import forms_of
from maskmill.pipeline.new_tokenizer.growth import Model, ids_of, with_tokens
from maskmill.schemas.errors import UsageError
from maskmill.transforms.tokenize.tokenizer.definition import (
    BYTE_ALPHABET,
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
    """Keeps every token and its id."""

    def __init__(self, like: Tokenizer) -> None:
        self._like = definition = json.loads(like.definition)
        ids, special = token_ids(definition), like.vocabulary.special_ids
        names = {token for token, token_id in ids.items() if token_id in special.all}
        roles = {role: token for role, token in like.roles if token in names}
        if unknown := [token for token in UNKNOWN_SPELLINGS if token in names]:
            roles.setdefault("unk", unknown[0])
        #: The tokenizer_config.json.
        self.settings = {f"{role}_token": token for role, token in roles.items()} | json.loads(like.settings)
        model: Model = definition["model"] | {"type": model_kind(definition)}
        if model["type"] == "WordLevel":
            raise UsageError(
                "--tokenizer is a fixed list of words or letters, as ESM's is, and has no subwords to learn; "
                "build with it as it is, or name a WordPiece, BPE or Unigram tokenizer"
            )
        #: The tokens that are found in the text before it is cut into words.
        self.whole = [token["content"] for token in added_tokens(definition)]
        self._fallback = [f"<0x{byte:02X}>" for byte in range(256) if model.get("byte_fallback")]
        #: The tokens that no new one is made from.
        self.reserved = {*self.whole, *names, *self._fallback} & ids.keys()
        # The library numbers added tokens on from the model's, so they keep their ids only as a part of the model.
        own = ids_of(model)
        outside = {token: ids[token] for token in self.whole if token not in own}
        if model["type"] == "Unigram":
            model = with_tokens(model, sorted(outside, key=ids.__getitem__))
        else:
            model["vocab"] = own | outside
        #: The tokenizer.json before any token is learnt.
        self.start: Definition = definition | {"model": model}

    def finished(self, definition: Definition) -> Definition:
        return definition


class EmptyBlueprint(Blueprint):
    """Keeps the special tokens that have a role, in their order, as the first ids. `kept` are --keep-tokens."""

    def __init__(self, like: Tokenizer, kept: Sequence[str]) -> None:
        super().__init__(like)
        old_ids = token_ids(self._like)
        named = {token for key, token in self.settings.items() if key.endswith("_token")}
        wanted = {*map(old_ids.__getitem__, named), *template_ids(self._like)}
        self._special = sorted(
            (token for token in old_ids if old_ids[token] in wanted), key=old_ids.__getitem__
        )
        self._kept = list(dict.fromkeys(kept))
        self.whole = [*self._special, *self._kept]
        first = [*self.whole, *self._fallback]
        self.reserved = set(first)
        model = self.start["model"] | {"vocab": {}}
        if model["type"] == "BPE":
            model["merges"] = []
        if model["type"] == "Unigram":
            unknown = self.settings.get("unk_token")
            model |= {"vocab": [], "unk_id": first.index(unknown) if unknown else None}
        if is_byte_level(self._like):
            first += [form for byte in sorted(BYTE_ALPHABET.values()) for form in forms_of(byte, model)]
        self.start = self.start | {"added_tokens": [], "model": with_tokens(model, dict.fromkeys(first))}

    def finished(self, definition: Definition) -> Definition:
        """With the added tokens and the template under their new ids."""
        ids = token_ids(definition)
        old = {token["content"]: token for token in added_tokens(self._like)}
        tokens = [added_token(token, ids[token]) for token in self._special]
        tokens += [old[token] | {"id": ids[token]} for token in self._kept]
        for token in tokens:
            # Where a space is part of the next token, "a [MASK]" would have a token for the space alone.
            if token["content"] == self.settings["mask_token"]:
                token["lstrip"] = definition["model"]["type"] != "WordPiece"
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
