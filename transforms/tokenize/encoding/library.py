"""The one place that calls `tokenizers`, whose versions 0.x and 1.x have different interfaces."""

import functools
import importlib.metadata
import itertools
import os
import secrets
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from maskmill.schemas.errors import DataError, UsageError
from maskmill.transforms.numeric.arrays import Tokens, bounds_of, lengths_of
from maskmill.transforms.tokenize.encoding.joined import IdLists, JoinedTexts
from maskmill.transforms.tokenize.tokenizer.definition import (
    BYTE_ALPHABET,
    Definition,
    added_token,
    added_tokens,
    model_kind,
    sequence_of,
    steps,
    token_ids,
)
from maskmill.transforms.tokenize.tokenizer.loading import Vocabulary

# tokenizers 0.x holds some hundred bytes for each byte of text while it works.
_BYTES_AT_ONCE = 2**18
# Given one text of under 8 KiB, neither version wakes its own threads, which would compete with ours.
_WORD_BYTES_AT_ONCE = 7000


@functools.cache
def library_version() -> str:
    return importlib.metadata.version("tokenizers")


def is_version_0() -> bool:
    return library_version().startswith("0.")


def use_one_thread() -> None:
    """Turns off the library's own threads, for the whole process. Only text that isn't cut into words uses them."""
    import tokenizers

    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    if hasattr(tokenizers, "set_max_threads"):
        tokenizers.set_max_threads(1)


def hide_special_tokens(definition: Definition, vocabulary: Vocabulary) -> tuple[Definition, str]:
    """A definition that never gives a special id for a literal such as "[MASK]", and its mask token's new name.

    The library's own switch for that misses the special strings in a Unigram vocabulary. So the special
    tokens get random names, which no text holds. The ids don't depend on those names.
    """
    secret = "\x7f" + secrets.token_hex(6)  # no other added token can run on into this control code
    special_ids, mask_id = set(vocabulary.special_ids.all), vocabulary.special_ids.mask
    names = {token: f"{secret}{i};" for token, i in token_ids(definition).items() if i in special_ids}
    renamed, mask_token = _renamed(definition, names), f"{secret}{mask_id};"
    if all(token["id"] != mask_id for token in renamed["added_tokens"]):
        renamed["added_tokens"].append(added_token(mask_token, mask_id))
    return renamed, mask_token


class Library:
    """Gives a text's ids, without special tokens around them. Any number of threads may use it at once."""

    def __init__(self, definition: Definition, separator: str, separator_id: int, dtype: Any) -> None:
        """The separator is one of the definition's added tokens, and occurs in no text."""
        import tokenizers

        self._separator, self._separator_id, self.dtype = separator.encode(), separator_id, dtype
        try:
            loaded: Any = tokenizers.Tokenizer.from_str(
                msgspec.json.encode(_without_empty_patterns(definition)).decode()
            )
            self._is_compiled = hasattr(loaded, "compile")
            self._tokenizer = loaded.compile() if self._is_compiled else loaded
        except Exception as error:  # the library raises bare Exceptions
            remedy = (
                "save it again with this version, or upgrade tokenizers"
                if is_version_0()
                else "1.x can't run every file that 0.x can, so try pip install 'tokenizers<1'"
            )
            raise UsageError(
                f"tokenizers {library_version()} can't load --tokenizer ({error}); {remedy}"
            ) from None
        if self.encode_each([separator])[0].tolist() != [separator_id]:
            raise UsageError(
                "--tokenizer lists other ids for its added tokens than `tokenizers` gives them; "
                "load it with `tokenizers` and save it again"
            )

    def encode(self, texts: JoinedTexts) -> IdLists:
        utf8, bounds = texts.utf8.data, texts.bounds.tolist()
        encoded: list[Tokens] = []
        for first, end in _groups(texts.bounds[1:], _BYTES_AT_ONCE):
            spans = itertools.pairwise(bounds[first : end + 1])
            encoded += self.encode_each([str(utf8[start:stop], "utf-8") for start, stop in spans])
        ids = np.concatenate([np.empty(0, self.dtype), *encoded])
        return IdLists(ids, bounds_of(lengths_of(encoded)).astype(np.uint32))

    def encode_words(self, words: JoinedTexts) -> IdLists:
        """As `encode`, for many short texts: joined by the separator, they need no Python object each."""
        # UTF-8 never has the byte FF.
        marked = np.insert(words.utf8[: words.size], words.bounds[1:].astype(np.int64), 0xFF)
        joined = marked.tobytes().replace(b"\xff", self._separator)
        bounds = words.bounds + len(self._separator) * np.arange(len(words.bounds))
        encoded = [
            self.encode_each([joined[bounds[first] : bounds[end]].decode()])[0]
            for first, end in _groups(bounds[1:], _WORD_BYTES_AT_ONCE)
        ]
        ids = np.concatenate([np.empty(0, self.dtype), *encoded])
        is_separator = ids == self._separator_id
        separators = np.flatnonzero(is_separator)
        id_bounds = np.append(0, separators - np.arange(len(separators)))
        return IdLists(ids[~is_separator], id_bounds.astype(np.uint32))

    def encode_each(self, texts: list[str]) -> list[Tokens]:
        try:
            if self._is_compiled:
                encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
                return [np.from_dlpack(e.ids_dlpack).astype(self.dtype) for e in encodings]
            encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        except MemoryError:
            raise
        except Exception as error:
            raise DataError(
                f"the tokenizer can't encode the corpus ({error}); use one that has an unknown token"
            ) from None
        return [np.array(encoding.ids, self.dtype) for encoding in encodings]


def normal_forms(normalizer: dict[str, Any] | None, texts: list[str]) -> list[str]:
    """What a normalizer makes of each text. tokenizers 1.x has no call for it, so we ask for one id a byte."""
    vocab = {character: byte for byte, character in BYTE_ALPHABET.items()}
    switches = dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
    definition = {
        "version": "1.0",
        "added_tokens": [added_token("\x7f", 256)],
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "ByteLevel", **switches},
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    }
    ids, bounds = Library(definition, "\x7f", 256, np.uint16).encode_words(
        JoinedTexts.join([text.encode() for text in texts])
    )
    utf8 = ids.astype(np.uint8).tobytes()
    return [utf8[start:stop].decode() for start, stop in itertools.pairwise(bounds.tolist())]


def _without_empty_patterns(definition: Definition) -> Definition:
    """Character tokenizers such as ESM-2's split at the empty string, which 1.x refuses."""
    splitters = steps(definition.get("pre_tokenizer"))
    empty = [s.get("pattern") in ({"String": ""}, {"Regex": ""}) and not s.get("invert") for s in splitters]
    if is_version_0() or not any(empty):
        return definition
    by_character = {"pattern": {"Regex": r"[\s\S]"}, "behavior": "Isolated"}
    splitters = [
        step | by_character if is_empty else step for step, is_empty in zip(splitters, empty, strict=True)
    ]
    return definition | {"pre_tokenizer": sequence_of(splitters, "pretokenizers")}


def _groups(ends: Any, size: int) -> Iterable[tuple[int, int]]:
    """Ranges of texts that have about `size` bytes together, given where each text ends."""
    lasts = np.flatnonzero(np.diff(ends.astype(np.int64) // size, append=-1))
    return itertools.pairwise([0, *(lasts + 1).tolist()])


def _renamed(definition: Definition, names: dict[str, str]) -> Definition:
    model = definition["model"] | {"type": model_kind(definition)}
    if isinstance(model["vocab"], dict):
        model["vocab"] = {names.get(token, token): i for token, i in model["vocab"].items()}
    else:
        model["vocab"] = [(names[e[0]], e[1]) if e[0] in names else e for e in model["vocab"]]
    if model.get("unk_token"):
        model["unk_token"] = names.get(model["unk_token"], model["unk_token"])
    if "merges" in model:
        prefix = model.get("continuing_subword_prefix") or ""
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
        model["merges"] = [
            (left, right)
            for left, right in pairs
            if left not in names and right not in names and left + right[len(prefix) :] not in names
        ]
    added = [
        added_token(names[token["content"]], token["id"]) if token["content"] in names else token
        for token in added_tokens(definition)
    ]
    return definition | {"model": model, "added_tokens": added, "post_processor": None}
