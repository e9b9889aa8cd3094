"""Where a text can be cut so that its parts, tokenized alone, give exactly the ids of the whole.

A cut lies before a space or line end that follows a plain character, so the whitespace stays with the word
after it. That is exact if each stage of the tokenizer treats the two sides apart:

- Added tokens: none may reach across a cut or look beyond its own end. A normalized one is looked for in normalized
  text, so it must not have whitespace, or get some, if the normalizer can put whitespace before a cut.
- Normalizers: those listed work on one character or grapheme at a time, or replace a string that has no
  whitespace. A plain character doesn't combine with the whitespace after it, and doesn't turn into whitespace or
  nothing.
- The first pre-tokenizer (but for Digits, which ignores context) splits there anyway, and doesn't look back. For
  ByteLevel, no branch of its pattern matches from a non-space into whitespace; for the Split patterns listed, none
  matches from a non-space into a space. Later pre-tokenizers and the model see one split at a time.

Any other tokenizer gets no cuts.

BERT's pre-tokenizer and ByteLevel also split between an ASCII letter or digit and a punctuation mark. Cutting there too
lets "world," find "world" in the cache, which more than halves the count of distinct words.
"""

import functools
import itertools
import re
import string
from collections.abc import Iterator
from typing import Any

import numpy as np

from maskmill.transforms.numeric.arrays import Bools, Bytes, UInt32s
from maskmill.transforms.numeric.compiled import bytes_between, helper, lean_kernel, lowest_bit, signed
from maskmill.transforms.numeric.draws import ONE
from maskmill.transforms.tokenize.encoding.joined import JoinedTexts
from maskmill.transforms.tokenize.tokenizer.definition import Definition, added_tokens, steps

#: Letters and punctuation of widely used scripts. Listed, so as not to depend on a version of Unicode.
PLAIN_RANGES = (
    (0x0021, 0x007E),  # ASCII
    (0x00C0, 0x024F),  # Latin
    (0x0391, 0x03A1),  # Greek
    (0x03A3, 0x03CE),
    (0x0400, 0x0481),  # Cyrillic
    (0x05D0, 0x05EA),  # Hebrew
    (0x0621, 0x064A),  # Arabic
    (0x0904, 0x0939),  # Devanagari
    (0x0E01, 0x0E2E),  # Thai
    (0x1EA0, 0x1EF9),  # Vietnamese
    (0x2010, 0x2015),  # dashes
    (0x2018, 0x201F),  # quotation marks
    (0x3001, 0x3002),  # CJK comma and full stop
    (0x3041, 0x3096),  # kana
    (0x30A1, 0x30FA),
    (0x4E00, 0x9FA5),  # Han
    (0xAC00, 0xD7A3),  # Hangul
)
IS_PLAIN: Bools = np.zeros(2**16, np.bool_)
for _first, _last in PLAIN_RANGES:
    IS_PLAIN[_first : _last + 1] = True

_SEARCHED_AT_ONCE = 256  # bytes
_KEEP_SPACING = {"NFC", "NFD", "NFKC", "NFKD", "Lowercase"}
_MAY_ADD_SPACES = {"BertNormalizer", "StripAccents", "Precompiled", "Replace within a word"}
_KEEP_ASCII = {*_KEEP_SPACING, "BertNormalizer", "StripAccents"}
_MARKS = set(string.punctuation) - set("<=>")  # those three compose with U+0338 to a symbol
_DROP_WHITESPACE = {"BertPreTokenizer", "Whitespace", "WhitespaceSplit"}
_SEE_ONE_SPLIT = {*_DROP_WHITESPACE, "ByteLevel", "Digits", "Metaspace", "Punctuation", "Split"}
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _UPPER, _LOWER = (
    r"[^\r\n\p{L}\p{N}]?",
    r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]",
    r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]",
)
#: The branches of the Split patterns of Llama 3, Qwen 2, GPT-4, GPT-4o, Mistral's Tekken and GPT-2.
#: Each either matches whitespace alone, or takes a space only as its first character.
_SAFE_BRANCHES = {
    _CONTRACTION,
    *["'s", "'t", "'re", "'ve", "'m", "'ll", "'d"],
    *(rf"{_LEAD}\p{{L}}+", r" ?\p{L}+", r"\p{N}", r"\p{N}{1,3}", r" ?\p{N}+"),
    *(
        _LEAD + letters + ending
        for letters in (f"{_UPPER}*{_LOWER}+", f"{_UPPER}+{_LOWER}*")
        for ending in ("", f"{_CONTRACTION}?")
    ),
    *(
        lead + r"[\p{L}\p{M}\x{200C}\x{200D}]+" for lead in (" ?", _LEAD)
    ),  # train-tokenizer's, for Indic scripts
    *(r" ?[^\s\p{L}\p{N}]+" + ending for ending in ("", r"[\r\n]*", r"[\r\n/]*")),
    *(r"\s*[\r\n]+", r"\s+(?!\S)", r"\s+"),
}


def cut_characters(definition: Definition, special_ids: tuple[int, ...]) -> bytes:
    """The whitespace and punctuation marks before which this tokenizer's text can be cut."""
    tokens = [token for token in added_tokens(definition) if token["id"] not in special_ids]
    normalizers = {_normalizer_kind(step) for step in steps(definition.get("normalizer"))}
    splitters = list(
        itertools.dropwhile(lambda step: step.get("type") == "Digits", steps(definition.get("pre_tokenizer")))
    )
    if (
        not splitters
        or any(s.get("type") not in _SEE_ONE_SPLIT or s.get("prepend_scheme") == "first" for s in splitters)
        or not all(map(_stays_inside, tokens))
    ):
        return b""
    first = splitters[0]
    inside_tokens = re.findall(r"(?<=[0-9A-Za-z]).", " ".join(token["content"] for token in tokens))
    marks = "".join(sorted(_MARKS.difference(inside_tokens))).encode()
    if first["type"] in _DROP_WHITESPACE:
        if not normalizers <= _KEEP_SPACING | _MAY_ADD_SPACES or (
            normalizers & _MAY_ADD_SPACES and _has_normalized_spaces(tokens, definition)
        ):
            return b""
        return b" \n" + marks * (first["type"] == "BertPreTokenizer" and normalizers <= _KEEP_ASCII)
    if not normalizers <= _KEEP_SPACING:
        return b""
    if first["type"] == "ByteLevel" and first.get("use_regex", True):
        return b" " if first.get("add_prefix_space", True) else b" \n" + marks
    if first["type"] == "Split":
        return b" " if _splits_before_spaces(first) else b""
    return b" " if first["type"] == "Metaspace" and first.get("split", True) else b""


def _normalizer_kind(step: dict[str, Any]) -> str | None:
    if step.get("type") == "Replace" and re.fullmatch("[!-~]+", step["pattern"].get("String", "")):
        return "Replace within a word"
    return step.get("type")


def _splits_before_spaces(split: dict[str, Any]) -> bool:
    branches = re.split(r"\|(?![^(]*\))", split["pattern"].get("Regex", ""))  # at each | outside brackets
    keeps_matches = (split.get("behavior"), bool(split.get("invert"))) in {
        ("Isolated", False),
        ("Removed", True),
    }
    return keeps_matches and set(branches) <= _SAFE_BRANCHES and r"\s+" in branches


def _stays_inside(token: dict[str, Any]) -> bool:
    content: str = token["content"]
    return content.isascii() and not (
        token.get("rstrip") or token.get("single_word") or re.search(r"[^ ][\x00-\x20\x7f]", content)
    )


def _has_normalized_spaces(tokens: list[dict[str, Any]], definition: Definition) -> bool:
    """Whether an added token may match normalized whitespace, such as the spaces that BERT puts around "中"."""
    contents = [token["content"] for token in tokens if token.get("normalized", True)]
    replacements = [step.get("content", "") for step in steps(definition.get("normalizer"))]
    return bool(contents and re.search("[^!-~]", "".join(contents + replacements)))


def find_cuts(utf8: Bytes, start: int, stop: int, characters: bytes, *, step: int = 1) -> Iterator[int]:
    """The cuts of one text from `start`, at least 1, to before `stop`, backwards if `step` is -1. Needs no kernel."""
    for at in range(start, stop, _SEARCHED_AT_ONCE)[::step]:
        window = utf8[at - 1 : min(at + _SEARCHED_AT_ONCE, stop)]
        candidates = _cut_table(characters)[window[:-1], window[1:]].nonzero()[0][::step].tolist()
        yield from (at + i for i in candidates if follows_plain(utf8, at + i, IS_PLAIN))


@functools.cache
def _cut_table(characters: bytes) -> Bools:
    """By two neighbouring bytes, whether to cut between them. Beyond ASCII, `follows_plain` must hold too."""
    table = np.zeros((256, 256), np.bool_)
    for byte in characters:
        is_space = byte <= 0x20
        table[
            range(0x21, 0x7F) if is_space else list((string.ascii_letters + string.digits).encode()), byte
        ] = True
        table[0x80:, byte] = is_space
    return table


def cut_into_words(texts: JoinedTexts, characters: bytes) -> tuple[JoinedTexts, UInt32s]:
    """The words of all texts, and the number of each text's first word followed by the count of words."""
    bounds, first_words = np.empty(texts.size + 2, np.uint32), np.empty_like(texts.bounds)
    count = _cut(*texts, _cut_table(characters), IS_PLAIN, bounds, first_words)
    return JoinedTexts(texts.utf8, bounds[: count + 1]), first_words


@lean_kernel
def _cut(
    utf8: Bytes, text_bounds: UInt32s, may_cut: Bools, is_plain: Bools, bounds: UInt32s, first_words: UInt32s
) -> int:
    """Finds the candidates among 64 bytes at once. Writes each down and steps past it or not, which needs no branch."""
    first_words[0] = count = 0
    for text in range(len(text_bounds) - 1):
        start, stop = signed(text_bounds[text]), signed(text_bounds[text + 1])
        bounds[count] = start
        count += start < stop
        for at in range(start + 1, stop, 64):
            letters = bytes_between(utf8, at, 0x41, 0x5A) | bytes_between(utf8, at, 0x61, 0x7A)
            candidates = bytes_between(utf8, at, 0, 0x7F) & ~letters
            if stop - at < 64:
                candidates &= (ONE << np.uint64(stop - at)) - ONE
            while candidates:
                bounds[np.uint64(count)] = position = at + lowest_bit(candidates)
                candidates &= candidates - ONE
                before = utf8[np.uint64(position - 1)]
                is_cut = may_cut[before, utf8[np.uint64(position)]]
                if before >= 0x80:
                    is_cut &= follows_plain(utf8, position, is_plain)
                count += is_cut
        first_words[text + 1] = count
    bounds[count] = text_bounds[-1]
    return count


@helper
def follows_plain(text: Bytes, position: int, is_plain: Bools) -> bool:
    """Whether the UTF-8 character that ends before `position` is plain."""
    code = signed(text[position - 1])
    if code >= 0x80:
        second = signed(text[position - 2])
        if second >= 0xC0:
            code = (second & 0x1F) << 6 | code & 0x3F
        elif text[position - 3] >= 0xE0:
            code = (signed(text[position - 3]) & 0x0F) << 12 | (second & 0x3F) << 6 | code & 0x3F
        else:
            return False
    return bool(is_plain[code])
