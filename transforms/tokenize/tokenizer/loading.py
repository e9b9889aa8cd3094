"""Turns `--tokenizer` into plain data that can travel to workers, which never look for it themselves."""

import dataclasses
import hashlib
import json
import unicodedata
from typing import Any

from maskmill.schemas.config import Config, flag
from maskmill.schemas.doubts import Doubt
from maskmill.schemas.errors import MaskmillError, UsageError
from maskmill.schemas.manifest import Frame, SpecialIds
from maskmill.schemas.masking import SCHEMES
from maskmill.transforms.tokenize.tokenizer.added_tokens import check_ids, with_tokens
from maskmill.transforms.tokenize.tokenizer.assembly import Assembled, assemble
from maskmill.transforms.tokenize.tokenizer.definition import (
    BYTE_ALPHABET,
    Definition,
    ScoredTokens,
    added_tokens,
    byte_level_bytes,
    has_bert_normalizer,
    is_byte_level,
    lowercases,
    model_kind,
    steps,
    strips_accents,
    token_ids,
)
from maskmill.transforms.tokenize.tokenizer.files import TokenizerFiles, find_tokenizer
from maskmill.transforms.tokenize.tokenizer.json_versions import as_version_1
from maskmill.transforms.tokenize.tokenizer.special_tokens import (
    UNKNOWN_SPELLINGS,
    USUAL_SPELLINGS,
    SpecialTokens,
    find_special_tokens,
    with_template,
)
from maskmill.transforms.tokenize.tokenizer.words import STARTS, tokens_by_id, word_flags

_UTF8_BYTES = (*range(0xC0), *range(0xC2, 0xF5))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """What the steps after tokenizing need to know about the tokenizer."""

    size: int
    special_ids: SpecialIds
    frame: Frame
    word_flags: bytes  # one for each id; see words.py
    shows_words: bool  # if not, every token counts as a word
    unused_ids: tuple[int, ...]  # gaps in the vocabulary
    tokens_hash: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Tokenizer:
    definition: bytes  # tokenizer.json
    settings: bytes  # tokenizer_config.json
    vocabulary: Vocabulary
    roles: tuple[tuple[str, str], ...] = ()  # the special tokens that its settings name, as ("bos", "<s>")
    notes: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    #: Special tokens that --keep-tokens could keep whole. The build counts them in the corpus.
    split_tokens: tuple[str, ...] = ()
    #: Those that it can't, such as "[SEP]". Likewise.
    reserved_tokens: tuple[str, ...] = ()
    #: Characters of the vocabulary that the normalizer takes the marks from. Likewise.
    stripped_characters: str = ""
    #: Bytes of the characters that it may drop without a trace. Likewise.
    risky_bytes: bytes = b""

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.definition + self.settings).hexdigest()[:16]


def load_tokenizer(config: Config) -> Tokenizer:
    files = find_tokenizer(config.tokenizer)
    try:
        tokenizer = _tokenizer_from(files, config)
    except MaskmillError:
        raise
    except (KeyError, TypeError, ValueError, AttributeError, IndexError, StopIteration) as error:
        raise UsageError(
            f"{files.location} is not a valid tokenizer ({type(error).__name__}: {error}); "
            "give the file or folder that save_pretrained wrote"
        ) from None
    check_words(tokenizer.vocabulary, config)
    return tokenizer


def check_words(vocabulary: Vocabulary, config: Config) -> None:
    if SCHEMES[config.masking].needs_words and not vocabulary.shows_words:
        raise UsageError(
            f"--masking {config.masking} needs tokens that show where words start (##, Ġ, ▁ or </w>), "
            f"and those of {config.tokenizer} don't; use --masking token"
        )


def describe_vocabulary(definition: Definition, special_ids: SpecialIds, frame: Frame) -> Vocabulary:
    tokens = tokens_by_id(definition)
    flags = word_flags(definition, tokens)
    return Vocabulary(
        size=len(tokens),
        special_ids=special_ids,
        frame=frame,
        word_flags=flags or bytes([STARTS]) * len(tokens),
        shows_words=flags is not None,
        unused_ids=tuple(i for i, token in enumerate(tokens) if not token),
        tokens_hash=hashlib.sha256(json.dumps(tokens).encode()).hexdigest(),
    )


def _tokenizer_from(files: TokenizerFiles, config: Config) -> Tokenizer:
    saved = files.parsed("tokenizer.json") if "tokenizer.json" in files.contents else None
    match saved:
        case {"model": {"vocab": list(scored)} as model}:
            model["vocab"] = ScoredTokens(scored)
    readable = saved and as_version_1(saved, files.location)
    assembled = assemble(files, readable, case_is_given=config.do_lower_case is not None)
    definition, special_ids, frame, template_note = _special_tokens(assembled, config)
    definition = definition | _changes(definition, config)
    check_ids(definition, files.location)
    vocabulary = describe_vocabulary(definition, special_ids, frame)
    if len(special_ids.all) + len(vocabulary.unused_ids) >= vocabulary.size:
        raise UsageError(f"{files.location} has only special tokens; train the tokenizer first")

    notes = [*assembled.notes, *filter(None, [template_note])]
    if not vocabulary.shows_words:
        notes.append("the tokens don't show where words start, so a long document may be cut inside a word")
    ids, last_id = token_ids(definition), max(token_ids(assembled.definition).values())
    if new := [token["content"] for token in added_tokens(definition) if token["id"] > last_id]:
        notes.append(
            f"added {', '.join(new)} to the vocabulary, whose size is now {vocabulary.size:,}; "
            f"a pretrained model needs model.resize_token_embeddings({vocabulary.size}) unless it is that large"
        )
    settings, special = _settings(definition, ids, special_ids), set(special_ids.all)
    if assembled.max_length is not None:
        settings["model_max_length"] = assembled.max_length
    return Tokenizer(
        definition=files.contents["tokenizer.json"]
        if definition == saved
        else json.dumps(definition).encode(),
        settings=json.dumps(settings, indent=1).encode(),
        vocabulary=vocabulary,
        roles=tuple(assembled.roles.items()),
        notes=tuple(notes),
        doubts=(*files.doubts, *assembled.doubts),
        split_tokens=(split_tokens := _split_tokens(assembled, definition, vocabulary)),
        reserved_tokens=tuple(t for t, i in ids.items() if i in special and t not in split_tokens),
        stripped_characters="" if config.strip_accents else _stripped_characters(definition),
        risky_bytes=_risky_bytes(definition),
    )


def _special_tokens(assembled: Assembled, config: Config) -> SpecialTokens:
    """Appends the absent tokens as AutoTokenizer does, but only if the build uses one of them or a later id."""

    def find(appended: list[str]) -> SpecialTokens:
        definition = with_tokens(assembled.definition, appended)
        if assembled.template:
            definition = with_template(definition, assembled.template, assembled.roles)
        return find_special_tokens(definition, assembled.roles, config)

    found = find(assembled.absent)
    if not assembled.absent:
        return found
    known, frame = token_ids(assembled.definition), found.frame
    highest = max(found.ids.mask, found.ids.pad, *frame.before, *frame.between, *frame.after)
    is_used = highest > max(known.values()) or not known.keys() >= set(config.keep_tokens or ())
    return found if is_used else find([])


def _changes(definition: Definition, config: Config) -> dict[str, Any]:
    """Switches off truncation, padding and BPE dropout, and applies --do-lower-case and --strip-accents."""
    changes: dict[str, Any] = {key: None for key in ("truncation", "padding") if definition.get(key)}
    if definition["model"].get("dropout"):
        changes["model"] = definition["model"] | {"dropout": None}
    for option, key, subject, is_on in (
        ("do_lower_case", "lowercase", "case", lowercases),
        ("strip_accents", "strip_accents", "accents", strips_accents),
    ):
        asked, current = getattr(config, option), definition | changes
        if asked in (None, is_on(current)):
            continue
        if not has_bert_normalizer(current):
            raise UsageError(
                f"{flag(option)} {str(asked).lower()} contradicts {config.tokenizer}, "
                f"which has its own rule for {subject}; leave the option out"
            )
        changes["normalizer"] = steps(current["normalizer"])[0] | {key: asked}
    return changes


def _split_tokens(assembled: Assembled, definition: Definition, vocabulary: Vocabulary) -> tuple[str, ...]:
    """The special tokens that a user may have added: those with neither a role nor a usual spelling."""
    ids, frame = vocabulary.special_ids, vocabulary.frame
    in_use = {ids.mask, ids.pad, ids.unk, *frame.before, *frame.between, *frame.after}
    is_split = dict.fromkeys(assembled.absent, True)
    is_split |= {
        t["content"]: t.get("special", False) and t["id"] not in in_use for t in added_tokens(definition)
    }
    usual = {*assembled.roles.values(), *UNKNOWN_SPELLINGS}.union(*USUAL_SPELLINGS.values())
    return tuple(token for token in is_split if is_split[token] and token not in usual)


def _stripped_characters(definition: Definition) -> str:
    if not strips_accents(definition):
        return ""
    text = "".join(token_ids(definition | {"added_tokens": []}))
    if is_byte_level(definition):
        text = byte_level_bytes(text).decode(errors="ignore")
    # Stripping decomposes first, which also takes Hangul syllables apart.
    lost = {
        c for c in set(text) if unicodedata.category(c) == "Mn" or not unicodedata.is_normalized("NFD", c)
    }
    return "".join(sorted(lost))


def _risky_bytes(definition: Definition) -> bytes:
    """A text with none of these bytes loses nothing. Only BPE without an unknown token drops characters."""
    model = definition["model"]
    if model_kind(definition) != "BPE" or model.get("unk_token"):
        return b""
    if model.get("byte_fallback") and all(f"<0x{byte:02X}>" in model["vocab"] for byte in _UTF8_BYTES):
        return b""
    if is_byte_level(definition):
        prefix, suffix = (model.get(key) or "" for key in ("continuing_subword_prefix", "end_of_word_suffix"))
        forms = {(before, after) for before in ("", prefix) for after in ("", suffix)}
        return bytes(
            byte
            for byte in _UTF8_BYTES
            if any(before + BYTE_ALPHABET[byte] + after not in model["vocab"] for before, after in forms)
        )
    return bytes(_UTF8_BYTES)


def _settings(definition: Definition, ids: dict[str, int], special_ids: SpecialIds) -> dict[str, Any]:
    """A tokenizer_config.json that makes AutoTokenizer use the tokenizer.json unchanged."""
    names = {token_id: token for token, token_id in ids.items() if token_id in special_ids.all}
    roles = {role: getattr(special_ids, role) for role in ("mask", "pad", "cls", "sep", "unk")}
    has_types = any(
        step["type"] == "BertProcessing"
        or any(entry["type_id"] for piece in step.get("pair", ()) for entry in piece.values())
        for step in steps(definition.get("post_processor"))
    )
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", *["token_type_ids"] * has_types, "attention_mask"],
        **{f"{role}_token": names[token_id] for role, token_id in roles.items() if token_id is not None},
    }
