"""Moves a pretrained model to another vocabulary, by fast vocabulary transfer."""

import copy
import itertools
import json
import re
from typing import Any

import torch
from transformers.convert_slow_tokenizer import bytes_to_unicode

from maskmill.schemas.errors import UsageError
from maskmill.training.known_tokens import record_tokenizer

#: For each role of a special token, the one that does its job in a tokenizer without it.
_ROLES = {"mask": "", "pad": "", "unk": "", "cls": "bos", "sep": "eos", "bos": "cls", "eos": "sep"}
#: What modules copy from the config when they are made.
_ATTRIBUTES = ("num_embeddings", "out_features", "padding_idx", "vocab_size", "mask_token_id")
_CHARACTER_OF_BYTE = bytes_to_unicode()
_BYTE_OF_CHARACTER = {character: byte for byte, character in _CHARACTER_OF_BYTE.items()}


def transfer_vocabulary(model: Any, old_tokenizer: Any, new_tokenizer: Any) -> None:
    """Changes a transformers model in place, so that it takes the new tokenizer's ids.

    A token that both tokenizers have keeps its embedding, and a new one gets the mean of its old pieces'. Special
    tokens go by role. The output layer and its bias move likewise, and the config gets the new size and ids.
    """
    old, new = _Spelling(old_tokenizer, "old_tokenizer"), _Spelling(new_tokenizer, "new_tokenizer")
    if old.size > (rows := model.config.vocab_size):
        raise UsageError(
            f"old_tokenizer has {old.size:,} tokens and the model has {rows:,}; "
            "give the tokenizer that the model was trained with, and don't resize the model first"
        )
    if model.config.model_type == "mpnet" and new.roles.get("pad") != 1:
        raise UsageError(
            "MPNet takes the pad id to be 1; train the new tokenizer with --like the model's own"
        )
    pieces = _old_pieces(old, new)
    changes = {"vocab_size": new.size}
    for role in _ROLES:
        if isinstance(value := getattr(model.config, f"{role}_token_id", None), int):
            changes[f"{role}_token_id"] = next(
                (i for i in sorted(new.special) if pieces[i] == [value]), new.roles.get(role, value)
            )

    # The weights that follow the vocabulary are those whose shape does. No list of names would cover all models.
    larger = _skeleton(model, vocab_size=rows + 1).state_dict()
    moved: dict[torch.Tensor, torch.Tensor] = {}  # so that tied weights stay tied
    for name, weight in model.state_dict(keep_vars=True).items():
        if name in larger and larger[name].shape != weight.shape:
            if weight not in moved:
                axis = list(map(int.__ne__, larger[name].shape, weight.shape)).index(True)
                means = _means(weight.detach().movedim(axis, 0), pieces, old.size).movedim(0, axis)
                moved[weight] = torch.nn.Parameter(means.contiguous(), weight.requires_grad)
            owner, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(owner), attribute, moved[weight])
    _shift_positions(model, changes)
    model.config.update(changes)
    modules = dict(model.named_modules())
    for name, module in _skeleton(model).named_modules():
        for attribute in (a for a in _ATTRIBUTES if a in vars(module) and name in modules):
            setattr(modules[name], attribute, getattr(module, attribute))
    record_tokenizer(model, new_tokenizer)


class _Spelling:
    """Converts between a tokenizer's tokens and text, in which a space stands before a word."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise UsageError(
                f"{name} can't be a {type(tokenizer).__name__}; give a tokenizer from AutoTokenizer.from_pretrained "
                "that has a backend_tokenizer"
            )
        self._backend = tokenizer.backend_tokenizer
        self.ids: dict[str, int] = tokenizer.get_vocab()
        self.size = max(self.ids.values()) + 1
        self.added = {token.content for token in tokenizer.added_tokens_decoder.values()}
        own = {role: getattr(tokenizer, f"{role}_token_id") for role in _ROLES}
        named = {role: own.get(_ROLES[role]) if own[role] is None else own[role] for role in _ROLES}
        self.roles: dict[str, int] = {role: i for role, i in named.items() if i is not None}
        self.special = set(tokenizer.all_special_ids)
        definition = json.loads(self._backend.to_str())
        self._prefix = definition["model"].get("continuing_subword_prefix") or ""
        self._suffix = definition["model"].get("end_of_word_suffix") or ""
        self._is_byte_level = '"ByteLevel"' in json.dumps(
            [definition["normalizer"], definition["pre_tokenizer"]]
        )
        self._uses_metaspace = not self._is_byte_level and any(token.startswith("▁") for token in self.ids)
        #: Where these are equal, equal tokens mean the same.
        self.style = self._prefix, self._suffix, self._is_byte_level

    def text_of(self, token: str) -> bytes:
        if token in self.added:
            return token.encode()
        if self._is_byte_level:
            return bytes(_BYTE_OF_CHARACTER.get(character, 0x20) for character in token)
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", token):
            return bytes.fromhex(byte[1])
        if self._prefix and token.startswith(self._prefix) and token != self._prefix:
            return token.removeprefix(self._prefix).encode()
        if self._prefix or self._suffix:  # no space stands before a comma or a Chinese character
            token = " " * (self._words(f"a{token}")[0] != "a") + token.removesuffix(self._suffix)
        return token.replace("▁", " ").encode()

    def pieces_of(self, text: bytes) -> list[int]:
        """Without what the tokenizer can't spell."""
        readable = text.decode(errors="ignore")
        if self._is_byte_level:
            whole = self._normalized(readable).encode() if readable.encode() == text else text
            ids = self._tokenized("".join(map(_CHARACTER_OF_BYTE.__getitem__, whole)))
        elif self._uses_metaspace and not self._prefix:
            word = self._normalized(readable).strip(" ▁").replace(" ", "▁")
            ids = self._tokenized("▁" * text.startswith(b" ") + word)
        else:
            first, *others = self._words("a" + readable)  # the first is the part that goes on with a word
            ids = [*self._continuation(first[1:]), *itertools.chain(*map(self._tokenized, others))]
        return [i for i in ids if i not in self.special]

    def _continuation(self, text: str) -> list[int]:
        if not self._prefix:
            return self._tokenized(text)
        ids = []
        while text:
            size = next((n for n in range(len(text), 0, -1) if self._prefix + text[:n] in self.ids), 0)
            ids += [self.ids[self._prefix + text[:size]]] if size else []
            text = text[size or 1 :]
        return ids

    def _normalized(self, text: str) -> str:
        return str(self._backend.normalizer.normalize_str(text)) if self._backend.normalizer else text

    def _words(self, text: str) -> list[str]:
        normal, splitter = self._normalized(text), self._backend.pre_tokenizer
        return [word for word, _ in splitter.pre_tokenize_str(normal)] if splitter else [normal]

    def _tokenized(self, word: str) -> list[int]:
        return [token.id for token in self._backend.model.tokenize(word)] if word else []


def _old_pieces(old: _Spelling, new: _Spelling) -> list[list[int]]:
    """For each new id, the old ones that it is the mean of."""
    pieces: list[list[int]] = [[] for _ in range(new.size)]
    for token, i in new.ids.items():
        if token in old.ids and (old.style == new.style or (token in old.added and token in new.added)):
            pieces[i] = [old.ids[token]]
        elif i not in new.special:
            pieces[i] = old.pieces_of(new.text_of(token))
    for role in reversed(_ROLES):  # where a token has two roles, the first decides
        if role in new.roles and role in old.roles:
            pieces[new.roles[role]] = [old.roles[role]]
    return pieces


def _means(rows: torch.Tensor, pieces: list[list[int]], used: int) -> torch.Tensor:
    """A token without pieces gets the mean of all `used` rows."""
    table = rows.reshape(len(rows), -1).float()
    sizes = torch.tensor(list(map(len, pieces)), device=rows.device)
    ids = torch.tensor(list(itertools.chain(*pieces)), device=rows.device)
    means = torch.nn.functional.embedding_bag(ids, table, sizes.cumsum(0) - sizes, mode="mean")
    means[sizes == 0] = table[:used].mean(0)
    return means.reshape(len(pieces), *rows.shape[1:]).to(rows.dtype)


def _shift_positions(model: Any, changes: dict[str, int]) -> None:
    """RoBERTa's positions start after the pad id, so their embeddings move with it."""
    embeddings: Any = getattr(model.base_model, "embeddings", None)
    positions: Any = getattr(embeddings, "position_embeddings", None)
    if (pad := getattr(positions, "padding_idx", None)) is None or changes.get("pad_token_id", pad) == pad:
        return
    shifted = torch.nn.functional.pad(positions.weight.detach()[pad:], (0, 0, changes["pad_token_id"], 0))
    positions.weight = torch.nn.Parameter(shifted, positions.weight.requires_grad)
    changes["max_position_embeddings"] = size = len(positions.weight)
    embeddings.position_ids = torch.arange(size, device=positions.weight.device)[None]
    if hasattr(embeddings, "token_type_ids"):
        embeddings.token_type_ids = torch.zeros_like(embeddings.position_ids)


def _skeleton(model: Any, **changes: int) -> Any:
    """A model like this one that takes no memory."""
    config = copy.deepcopy(model.config)
    config.update(changes)
    with torch.device("meta"), torch.random.fork_rng(devices=[]):
        return type(model)(config)
