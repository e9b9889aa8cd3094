"""Finds the token ids that `mask_weights` names. It reads tokenizer.json alone, as the loader has no tokenizer."""

import unicodedata
from collections.abc import Mapping

from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import SpecialIds
from maskmill.transforms.tokenize.tokenizer.definition import (
    BYTE_ALPHABET,
    Definition,
    added_tokens,
    is_byte_level,
    lowercases,
    steps,
    strips_accents,
    token_ids,
)
from maskmill.transforms.tokenize.tokenizer.words import is_unspaced


def weights_by_id(
    weights: Mapping[str, float] | None, definition: Definition, special: SpecialIds
) -> dict[int, float]:
    """The weights other than 1."""
    words: dict[int, str] = {}
    if not weights:
        return {}
    for word, ids in ids_by_word(weights, definition, special).items():
        for token_id in ids:
            if weights[other := words.setdefault(token_id, word)] != weights[word]:
                raise UsageError(
                    f"--mask-weights: {other!r} and {word!r} are the same token to this tokenizer, "
                    "but have different weights; keep one of them"
                )
    return {token_id: weights[word] for token_id, word in words.items() if weights[word] != 1}


def ids_by_word(
    weights: Mapping[str, float], definition: Definition, special: SpecialIds
) -> dict[str, list[int]]:
    """Refuses a word whose weight would have no effect."""
    spelling = _Spelling(definition)
    found = {word: spelling.ids_of(word) for word in weights}
    if missing := [word for word, ids in found.items() if not ids]:
        named = ", ".join(map(repr, missing[:10])) + f" and {len(missing) - 10:,} more" * (len(missing) > 10)
        raise UsageError(
            f"--mask-weights: {named} {'is' if len(missing) == 1 else 'are each'} not one token of this "
            "tokenizer; leave such words out, or make them tokens with --keep-tokens and --add-missing-tokens"
        )
    never_chosen = set(special.all) - {special.unk}
    for word in (word for word, ids in found.items() if never_chosen.issuperset(ids)):
        if weights[word]:
            raise UsageError(
                f"--mask-weights: {word!r} is a special token, which is never chosen; leave it out"
            )
        if found[word][0] not in (special.cls, special.sep, special.pad, special.mask):
            raise UsageError(
                f"--mask-weights: {word!r} is not one token in the text, where special tokens are split; "
                "build the dataset with it in --keep-tokens"
            )
    return found


class _Spelling:
    """How a vocabulary spells words: `Insulin` may be `insulin`, `ĠInsulin`, `▁Insulin` or `insulin</w>`."""

    def __init__(self, definition: Definition) -> None:
        self._ids, self._added = token_ids(definition), {t["content"] for t in added_tokens(definition)}
        self._is_byte_level = is_byte_level(definition)
        self._lowercases, self._strips_accents = lowercases(definition), strips_accents(definition)
        kinds = {
            step["type"] for key in ("normalizer", "pre_tokenizer") for step in steps(definition.get(key))
        }
        self._folds_forms = bool(kinds & {"NFKC", "NFKD", "Precompiled"})
        self._splits_punctuation = "BertPreTokenizer" in kinds
        self._prefix = definition["model"].get("continuing_subword_prefix") or ""
        self._suffix = definition["model"].get("end_of_word_suffix") or ""
        has_metaspace = not self._prefix and any(token.startswith("▁") for token in self._ids)
        self._space = "Ġ" if self._is_byte_level else "▁" if has_metaspace else ""

    def ids_of(self, word: str) -> list[int]:
        """The word's token after a space and its token elsewhere, or the token that is spelled so. May be empty."""
        prefix, suffix = self._space or self._prefix, self._suffix
        is_marked = (prefix and word.startswith(prefix)) or (suffix and word.endswith(suffix))
        if word in self._added or (is_marked and word in self._ids):
            return [self._ids[word]]
        text = self._normalized(word)
        if text in self._added:
            return [self._ids[text]]
        has_punctuation = any(unicodedata.category(c)[0] == "P" for c in text)
        if self._splits_punctuation and has_punctuation and len(text) > 1:
            return []  # such as BERT's [unused0], which no text gives
        if self._is_byte_level:
            bare = text.encode(errors="replace").decode("latin-1").translate(BYTE_ALPHABET)
        else:
            bare = text.replace(" ", self._space or " ")
        whole = self._space + bare + self._suffix
        if whole not in self._ids and text[:1].isalpha() and not is_unspaced(text):
            return []  # it is at most a part of other words
        forms = [whole] if suffix or bare == whole else [whole, bare]
        return [self._ids[form] for form in forms if form in self._ids]

    def _normalized(self, word: str) -> str:
        word = unicodedata.normalize("NFKC", word) if self._folds_forms else word
        if self._strips_accents:
            word = "".join(c for c in unicodedata.normalize("NFD", word) if unicodedata.category(c) != "Mn")
        return "".join(map(str.lower, word)) if self._lowercases else word  # as the library: no final sigma
