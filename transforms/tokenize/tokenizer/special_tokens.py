"""A tokenizer's special tokens, including those that its template puts around each sequence."""

from typing import Any, NamedTuple

from maskmill.schemas.config import Config, makes_pairs
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Frame, SpecialIds
from maskmill.transforms.tokenize.tokenizer.added_tokens import with_tokens
from maskmill.transforms.tokenize.tokenizer.definition import (
    Definition,
    Slot,
    added_tokens,
    steps,
    template_processor,
    token_ids,
    unknown_id,
)

USUAL_SPELLINGS = {
    "mask": ("[MASK]", "<mask>", "<MASK>", "[mask]", "<|mask|>"),
    "pad": ("[PAD]", "<pad>", "<PAD>", "[pad]", "<|padding|>", "<|pad|>"),
    "cls": ("[CLS]", "<s>", "<cls>", "<CLS>", "[cls]", "<bos>"),
    "sep": ("[SEP]", "</s>", "<sep>", "<SEP>", "[sep]", "<eos>"),
}
UNKNOWN_SPELLINGS = ("[UNK]", "<unk>", "<UNK>")


class SpecialTokens(NamedTuple):
    definition: Definition  # with the template that the build uses, and any tokens that it added
    ids: SpecialIds
    frame: Frame
    note: str | None


def with_template(definition: Definition, template: tuple[str, str], roles: dict[str, str]) -> Definition:
    """Sets a template such as ("cls A sep", "cls A sep B:1 sep:1"). It sets none if a role has no token."""
    ids = {token["content"]: token["id"] for token in added_tokens(definition)}
    names = {ids[name]: name for name in roles.values() if name in ids}
    contents: dict[str, int | str] = {"A": "A", "B": "B"}
    contents |= {role: ids[name] for role, name in roles.items() if name in ids}
    parsed = [[slot.partition(":") for slot in text.split()] for text in template]
    if any(role not in contents for role, _, _ in parsed[1]):
        return definition
    single, pair = ([Slot(contents[role], int(kind or 0)) for role, _, kind in slots] for slots in parsed)
    changed = definition | {"post_processor": template_processor(single, pair, names)}
    is_same = all(_template(changed, pairs=p) == _template(definition, pairs=p) for p in (False, True))
    return definition if is_same else changed


def find_special_tokens(definition: Definition, roles: dict[str, str], config: Config) -> SpecialTokens:
    """`roles` has the tokens that the tokenizer's settings name. Options come first, usual spellings last."""
    ids = token_ids(definition)
    names = {
        role: getattr(config, f"{role}_token")
        or next((name for name in (roles.get(role), *spellings) if name in ids), spellings[0])
        for role, spellings in USUAL_SPELLINGS.items()
    }
    slots = _template(definition, pairs=makes_pairs(config))
    own = [slot.content for slot in slots if isinstance(slot.content, int)]
    keeps_template = own and all(
        asked is None or ids.get(asked) == own_id
        for asked, own_id in ((config.cls_token, own[0]), (config.sep_token, own[-1]))
    )
    needed = ("mask", "pad") if keeps_template else tuple(names)
    missing = {role: names[role] for role in needed if names[role] not in ids}
    missing_kept = [name for name in config.keep_tokens or () if name not in ids]
    if missing or missing_kept:
        definition = _with_missing(definition, missing, missing_kept, config)
        ids = token_ids(definition)
    note = None
    if not keeps_template:
        processor = {"type": "BertProcessing"} | {
            role: [names[role], ids[names[role]]] for role in ("cls", "sep")
        }
        definition = definition | {"post_processor": processor}
        note = (
            f"each sequence starts with {names['cls']} and ends with {names['sep']}, which the tokenizer itself "
            "would not add; for the same ids later, use the dataset's copy of the tokenizer"
        )
    mask, pad = ids[names["mask"]], ids[names["pad"]]
    slots = _template(definition, pairs=makes_pairs(config))
    frame = _frame_from(slots, config)

    unk = unknown_id(definition, ids)
    structural = {pad, *frame.before, *frame.between, *frame.after}
    if mask in structural or mask == unk or unk in (*frame.before, *frame.between, *frame.after):
        raise UsageError(
            f"--tokenizer {config.tokenizer}: the mask, unknown and cls/sep tokens must differ from each other, "
            "and the mask token from the pad token; choose others with --mask-token, --cls-token or --sep-token"
        )
    definition = _with_kept(definition, structural | {mask, unk}, config)
    specials = (
        structural | {mask} | {token["id"] for token in added_tokens(definition) if token.get("special")}
    )
    special_ids = SpecialIds(
        mask=mask,
        pad=pad,
        cls=frame.before[0] if frame.before else None,
        sep=frame.after[-1] if frame.after else None,
        unk=unk,
        all=tuple(sorted(specials if unk is None else specials | {unk})),
    )
    return SpecialTokens(definition, special_ids, frame, note)


def _with_missing(
    definition: Definition, missing: dict[str, str], kept: list[str], config: Config
) -> Definition:
    if config.add_missing_tokens:
        return with_tokens(definition, [*missing.values(), *kept])
    unnamed = [role for role in missing if getattr(config, f"{role}_token") is None]
    causes = [
        f"--{role}-token {name} is not in its vocabulary"
        for role, name in missing.items()
        if role not in unnamed
    ]
    causes += [f"--keep-tokens {name} is not in its vocabulary" for name in kept]
    if unnamed:
        causes.insert(0, "it has " + ", ".join(f"no {role} token" for role in unnamed))
    options = ", ".join([*(f"--{role}-token" for role in missing), *["--keep-tokens"] * bool(kept)])
    raise UsageError(
        f"--tokenizer {config.tokenizer}: {', and '.join(causes)}; name tokens that it has with {options}, "
        "or add new ones with --add-missing-tokens"
    )


def _with_kept(definition: Definition, reserved: set[int | None], config: Config) -> Definition:
    """A kept token becomes an ordinary added token: whole in the text, and masked like any other."""
    if not config.keep_tokens:
        return definition
    ids = token_ids(definition)
    if refused := [name for name in config.keep_tokens if ids[name] in reserved]:
        raise UsageError(
            f"--keep-tokens can't keep {', '.join(refused)}: text never becomes the mask, pad, unknown, cls or "
            "sep token; leave it out"
        )
    return with_tokens(definition, config.keep_tokens, special=False)


def template_ids(definition: Definition) -> set[int]:
    slots = (slot for pairs in (False, True) for slot in _template(definition, pairs=pairs))
    return {slot.content for slot in slots if isinstance(slot.content, int)}


def _template(definition: Definition, *, pairs: bool) -> list[Slot]:
    for step in steps(definition.get("post_processor")):
        if step["type"] == "TemplateProcessing":
            return _listed_slots(step["pair" if pairs else "single"], step["special_tokens"])
        if step["type"] in ("BertProcessing", "RobertaProcessing"):
            cls, sep = step["cls"][1], step["sep"][1]
            single = [Slot(cls, 0), Slot("A", 0), Slot(sep, 0)]
            if step["type"] == "BertProcessing":
                return [*single, Slot("B", 1), Slot(sep, 1)] if pairs else single
            return [*single, Slot(sep, 0), Slot("B", 0), Slot(sep, 0)] if pairs else single
    return []


def _listed_slots(pieces: list[dict[str, Any]], special_tokens: dict[str, Any]) -> list[Slot]:
    slots = []
    for piece in pieces:
        ((kind, entry),) = piece.items()
        contents = [entry["id"]] if kind == "Sequence" else special_tokens[entry["id"]]["ids"]
        slots += [Slot(content, entry["type_id"]) for content in contents]
    return slots


def _frame_from(slots: list[Slot], config: Config) -> Frame:
    contents = [slot.content for slot in slots]
    texts = [content for content in contents if isinstance(content, str)]
    types = [slot.token_type for slot in slots]
    pairs = makes_pairs(config)
    if texts != (["A", "B"] if pairs else ["A"]) or (
        pairs
        and (types != sorted(types) or types[contents.index("A")] or types[-1] != types[contents.index("B")])
    ):
        raise UsageError(
            f"--tokenizer {config.tokenizer} has a template that shards can't store; "
            "set its post_processor to null in a copy of its tokenizer.json, and give that file to get BERT's template"
        )
    first, last = contents.index("A"), contents.index(texts[-1])
    frame = Frame(
        before=tuple(map(int, contents[:first])),
        between=tuple(map(int, contents[first + 1 : last])),
        after=tuple(map(int, contents[last + 1 :])),
        type_0_between=types[first + 1 : last].count(0) if pairs and types[last] else None,
    )
    if config.max_seq_length < frame.size + 2:
        raise UsageError(
            f"--max-seq-length {config.max_seq_length} leaves no room beside {frame.size} special tokens; raise it"
        )
    return frame
