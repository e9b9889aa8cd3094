"""Where words start, worked out from token ids alone, so that `remask` needs no text (docs/masking.md)."""

import re
import unicodedata

from maskmill.transforms.tokenize.tokenizer.definition import (
    Definition,
    added_tokens,
    byte_level_bytes,
    fallback_byte,
    is_byte_level,
    model_kind,
    token_ids,
)

# A token's flags.
STARTS = 1  # it starts a word
ENDS = 2  # the next token starts a word
UNSPACED = 4  # it starts a word unless it follows a BARE token
BARE = 8  # it is only the space before a word
# The bytes E0 and E1 open characters of spaced and unspaced scripts alike. Where one is a token by itself,
# it counts as UNSPACED if the next token has the flag above its own.
LONE_E0, THAI_AFTER_E0, LONE_E1, KHMER_AFTER_E1 = 16, 32, 64, 128
_FIRST_BYTE_FLAGS = {
    **dict.fromkeys(range(0xB8, 0xC0), THAI_AFTER_E0),
    **dict.fromkeys((0x80, 0x81, 0x82, 0x9E, 0x9F), KHMER_AFTER_E1),
}

_THAI_LIKE = "\u0e00-\u0eff\u0f00-\u0fff\u1000-\u109f\u1780-\u17ff"  # with Lao, Tibetan, Burmese and Khmer
_HAN_AND_KANA = "\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
_IS_THAI_LIKE = re.compile(f"[{_THAI_LIKE}]").match
_IS_UNSPACED = re.compile(f"[{_THAI_LIKE}{_HAN_AND_KANA}]").match
# The same scripts by their first bytes, for a token that holds a part of a character.
_IS_UNSPACED_PART = re.compile(rb"[\xe3-\xe9]|\xe0[\xb8-\xbf]|\xe1[\x80-\x82\x9e\x9f]|\xef[\xbc-\xbe]").match


def tokens_by_id(definition: Definition) -> list[str]:
    """An id that no token has gets the empty string."""
    ids = token_ids(definition)
    tokens = [""] * (max(ids.values()) + 1)
    for token, token_id in ids.items():
        tokens[token_id] = token
    return tokens


def is_unspaced(word: str) -> bool:
    """Whether it starts in a script without spaces between words."""
    return bool(_IS_UNSPACED(word))


def word_flags(definition: Definition, tokens: list[str]) -> bytes | None:
    """One byte of flags for each id, or None if the tokens don't show where words start."""
    model = definition["model"]
    if model_kind(definition) == "WordLevel":
        return bytes([STARTS]) * len(tokens)
    if prefix := model.get("continuing_subword_prefix"):
        return bytes(_wordpiece_flags(token, prefix) for token in tokens)
    if suffix := model.get("end_of_word_suffix"):
        return bytes(ENDS * token.endswith(suffix) | _text_flags(token) for token in tokens)
    is_bytes = is_byte_level(definition)
    flags = bytearray(
        map(_bytes_flags, map(byte_level_bytes, tokens)) if is_bytes else map(_text_flags, tokens)
    )
    if not any(flag & STARTS for flag in flags):
        return None
    for token in added_tokens(definition):
        flags[token["id"]] = _text_flags(token["content"]) | STARTS * bool(token.get("lstrip"))
    return bytes(flags)


def _wordpiece_flags(token: str, prefix: str) -> int:
    if not token.startswith(prefix) or token == prefix:
        return STARTS
    first = token[len(prefix)]
    return STARTS if _IS_THAI_LIKE(first) and not _is_mark(first) else 0


def _text_flags(token: str) -> int:
    if token in ("▁", " "):
        return STARTS | BARE
    if not token:
        return 0
    if token[0] == "<" and (byte := fallback_byte(token)):
        return _bytes_flags(byte)
    flags = ENDS if token[-1] in "▁ \n\t" else 0
    if token[0] in "▁ \n\t":
        return flags | STARTS
    return flags | UNSPACED if _IS_UNSPACED(token) and not _is_mark(token[0]) else flags


def _bytes_flags(token: bytes) -> int:
    text = token.decode("utf-8", "replace")
    part = UNSPACED if text.startswith("\ufffd") and _IS_UNSPACED_PART(token) else 0
    lone = {b"\xe0": LONE_E0, b"\xe1": LONE_E1}.get(token, 0)
    return part | lone | (_FIRST_BYTE_FLAGS.get(token[0], 0) if token else 0) | _text_flags(text)


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("M")
