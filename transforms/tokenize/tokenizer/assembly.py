"""Puts a tokenizer's files together as AutoTokenizer does, without transformers."""

import dataclasses
from typing import Any

from maskmill.schemas.doubts import Doubt
from maskmill.schemas.errors import UsageError
from maskmill.transforms.tokenize.tokenizer.added_tokens import content_of, listed_tokens, with_tokens
from maskmill.transforms.tokenize.tokenizer.class_choice import PLAIN, class_of
from maskmill.transforms.tokenize.tokenizer.class_rules import RULES, ClassRule, Component, Pipeline, Settings
from maskmill.transforms.tokenize.tokenizer.definition import (
    Definition,
    lowercases,
    model_kind,
    sequence_of,
    steps,
    token_ids,
)
from maskmill.transforms.tokenize.tokenizer.files import TokenizerFiles
from maskmill.transforms.tokenize.tokenizer.special_tokens import UNKNOWN_SPELLINGS, USUAL_SPELLINGS
from maskmill.transforms.tokenize.tokenizer.vocab_files import guess_class, is_plainly_cased, read_vocabulary

_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")  # in the order in which transformers adds them
_VOCAB_FILES = {"WordPiece": "vocab.txt", "WordLevel": "vocab.txt", "BPE": "vocab.json"}


@dataclasses.dataclass(kw_only=True)
class Assembled:
    definition: Definition
    #: The special tokens that the settings or the class name, such as {"mask": "[MASK]"}.
    roles: dict[str, str]
    #: Special tokens that are named but not in the vocabulary. AutoTokenizer appends them in this order.
    absent: list[str]
    template: tuple[str, str] | None  # the class's, as in class_rules.py
    max_length: int | None
    notes: list[str]
    doubts: list[Doubt]


def assemble(files: TokenizerFiles, saved: Definition | None, *, case_is_given: bool) -> Assembled:
    """`saved` is the content of tokenizer.json, if there is one."""
    settings = files.parsed("tokenizer_config.json")
    name = class_of(files, settings)
    older = files.parsed("special_tokens_map.json")
    settings = older | settings if "added_tokens_decoder" in settings else settings | older
    is_guess = saved is None and name == PLAIN and bool({"vocab.txt", "vocab.json"} & files.contents.keys())
    name = guess_class(files) if is_guess else name
    rule = _rule_for(name, files, saved)
    if rule and not isinstance(settings.get("do_lower_case"), bool | None):
        raise UsageError(
            f"{files.place('tokenizer_config.json')}: set do_lower_case to true or false, without quotes"
        )
    definition = saved if saved is not None else read_vocabulary(files, RULES[name].kind)
    ids = token_ids(definition)
    roles = _roles(settings, rule, ids, is_guess=is_guess)
    notes, doubts = [], []

    if saved is None and RULES[name].kind != "BPE":
        roles["unk"] = _unknown_token(files, roles, ids)
    if saved is None and RULES[name].kind == "WordPiece" and settings.get("do_lower_case") is None:
        settings["do_lower_case"] = not is_plainly_cased(ids)
        if not case_is_given:
            case = "uncased" if settings["do_lower_case"] else "cased"
            notes.append(f"the vocabulary is taken to be {case}; --do-lower-case true or false changes that")
    if is_guess and name != "Bert":
        notes.append(f"the files name no tokenizer class, so they are read as {name}Tokenizer reads them")

    # These two classes keep the steps of a tokenizer.json.
    rebuilt = rule is not None and not (name in ("ConvBert", "FNet") and saved)
    if rule and rebuilt:
        named = settings | {f"{role}_token": token for role, token in roles.items()}
        changes = _differences(definition, rule.pipeline(named, definition))
        definition = definition | changes
        if saved and changes:
            notes.append(
                f"AutoTokenizer takes the {' and '.join(changes).replace('_', '-')} from {name}Tokenizer and its "
                "settings, not from tokenizer.json, and so does this build"
            )
        if saved and lowercases(definition) > lowercases(saved) and not case_is_given:
            problem = f"tokenizer.json keeps case, but AutoTokenizer lowercases, as {name}Tokenizer does"
            remedy = 'pass --do-lower-case true to do the same, or set "do_lower_case": false in tokenizer_config.json'
            doubts.append(Doubt(problem, remedy))

    special = list(dict.fromkeys([*roles.values(), *_extra_tokens(settings)]))
    listed = listed_tokens(files, settings, definition, special, rebuilt=rebuilt)
    ordinary = {token["content"] for token in listed if not token.get("special")} - {*roles.values()}
    own, definition = definition.get("added_tokens"), definition | {"added_tokens": listed}
    if listed != own:
        ids = token_ids(definition)
    return Assembled(
        definition=with_tokens(
            definition, (token for token in special if token in ids and token not in ordinary)
        ),
        roles=roles,
        absent=[token for token in special if token not in ids],
        template=_template(name, settings, saved),
        max_length=settings.get("model_max_length", settings.get("max_len")),
        notes=notes,
        doubts=doubts,
    )


def _rule_for(name: str, files: TokenizerFiles, saved: Definition | None) -> ClassRule | None:
    """None for a tokenizer.json that is run as it is. Refuses what `tokenizers` wouldn't run as the class does."""
    start, rule = f"--tokenizer {files.location}", RULES.get(name)
    described = name if " " in name or "Tokenizer" in name else f"{name}Tokenizer"
    if rule is None and name != PLAIN:
        remedy = "use another tokenizer"
        if saved is not None or not {"vocab.txt", "vocab.json"} & files.contents.keys():
            remedy = (
                "if AutoTokenizer.from_pretrained(...) has a backend_tokenizer, call its save('fast.json') "
                f"and give that file; if not, {remedy}"
            )
        raise UsageError(f"{start} needs {described}, whose ids maskmill can't reproduce; {remedy}")
    if saved is None and (rule is None or _VOCAB_FILES.get(rule.kind) not in files.contents):
        raise UsageError(
            f"{start} has no tokenizer.json"
            + (
                ", vocab.txt or vocab.json"
                if rule is None
                else f" or other vocabulary that {described} reads"
            )
            + "; if it has a SentencePiece model, install sentencepiece, convert it with "
            "AutoTokenizer.from_pretrained(...).save_pretrained(FOLDER), and give the folder"
        )
    if rule and saved is not None and model_kind(saved) != rule.kind:
        raise UsageError(
            f"{start} has a {model_kind(saved)} tokenizer.json, but AutoTokenizer would read it as {rule.kind}, "
            f'with {described}; set "tokenizer_class": "PreTrainedTokenizerFast" in tokenizer_config.json'
        )
    return rule


def _roles(
    settings: Settings, rule: ClassRule | None, ids: dict[str, int], *, is_guess: bool
) -> dict[str, str]:
    defaults = rule.tokens if rule else {}
    if is_guess:
        spellings = USUAL_SPELLINGS | {"unk": UNKNOWN_SPELLINGS}
        found = {role: name for role, names in spellings.items() for name in reversed(names) if name in ids}
        defaults = found | {role: name for role, name in defaults.items() if name in ids}
    named = {role: settings.get(f"{role}_token", defaults.get(role)) for role in _ROLES}
    return {role: content_of(token) for role, token in named.items() if token}


def _extra_tokens(settings: Settings) -> list[str]:
    """Special tokens without one of the usual roles, under their old and new keys."""
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named = [value for key, value in settings.items() if key.endswith("_token") and isinstance(value, str)]
    return [content_of(token) for token in (*named, *(extra.values() if isinstance(extra, dict) else extra))]


def _unknown_token(files: TokenizerFiles, roles: dict[str, str], ids: dict[str, int]) -> str:
    for name in (roles.get("unk", "[UNK]"), *UNKNOWN_SPELLINGS):
        if name in ids:
            return name
    raise UsageError(
        f"{files.location} is neither a tokenizer.json nor a vocab.txt with an unknown token such as [UNK]; "
        "give one of those"
    )


def _template(name: str, settings: Settings, saved: Definition | None) -> tuple[str, str] | None:
    # AlbertTokenizer lets the file's template replace its own. RemBertTokenizer drops its own if the file has none.
    if name in (PLAIN, "Albert" if saved and saved.get("post_processor") else "RemBert"):
        return None
    if name == "Esm" and not settings.get("eos_token", True):  # as in the Nucleotide Transformer
        return "cls A", "cls A B"
    template = RULES[name].template
    if saved is not None or (template and template[0] != "A"):
        return template
    # Only a decoder's class without a tokenizer.json reads these two settings.
    start, end = (
        (["bos"] if settings.get("add_bos_token") else []),
        (["eos"] if settings.get("add_eos_token") else []),
    )
    single = [*start, "A", *end]
    return " ".join(single), " ".join([*single, *(f"{slot}:1" for slot in [*start, "B", *end])])


def _differences(definition: Definition, pipeline: Pipeline) -> dict[str, Any]:
    """The parts that the class builds differently. Other spellings of the same steps are left as they are."""
    changes: dict[str, Any] = {}
    for part, key in (("normalizer", "normalizers"), ("pre_tokenizer", "pretokenizers")):
        built: list[Component] = getattr(pipeline, part)
        if list(map(_effect, built)) != list(map(_effect, steps(definition.get(part)))):
            changes[part] = sequence_of(built, key)
    model = definition["model"]
    if any(
        model.get(key) != value and (value or model.get(key) or key == "unk_id")
        for key, value in pipeline.model.items()
    ):
        changes["model"] = model | pipeline.model
    return changes


def _effect(step: Component) -> Component:
    """A step with the defaults that older files leave out, and without the options that can't change ids."""
    if step["type"] == "ByteLevel":
        return {"use_regex": True} | step | {"trim_offsets": True}
    if step["type"] == "Metaspace":
        scheme = step.get("prepend_scheme", "always") if step.get("add_prefix_space", True) else "never"
        return {"type": "Metaspace", "as": (step["replacement"], scheme, step.get("split", True))}
    return step
