"""Tokenizes most new words with kernels of our own, several times faster than `tokenizers` takes single words.

A word goes through the library's three stages: characters.py normalises, splitting.py pre-tokenizes and models.py
or unigram.py finds the tokens. The library gets every word that a stage isn't sure of, and every word of a tokenizer
that is not built like BERT, RoBERTa, ModernBERT, XLM-R or ALBERT.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from maskmill.schemas.errors import DataError
from maskmill.transforms.tokenize.encoding import characters, models, splitting, unigram
from maskmill.transforms.tokenize.encoding.characters import WHITESPACE, CharacterTable, simple_characters
from maskmill.transforms.tokenize.encoding.joined import IdLists, JoinedTexts
from maskmill.transforms.tokenize.encoding.library import Library, is_version_0, normal_forms
from maskmill.transforms.tokenize.tokenizer.definition import Definition, added_tokens, steps


class _Family(NamedTuple):
    model: Callable[[dict[str, Any]], models.ModelKernel | None]
    style: int
    class_of: Callable[[str], int]
    drops_spaces: bool
    marked: str = ""  # the whitespace that becomes ▁


#: By the model and the pre-tokenizers.
_FAMILIES = {
    ("WordPiece", "BertPreTokenizer"): _Family(models.wordpiece, splitting.BERT, characters.bert_class, True),
    ("BPE", "ByteLevel"): _Family(
        models.byte_level_bpe, splitting.BYTE_LEVEL, characters.byte_level_class, False
    ),
    ("Unigram", "Metaspace"): _Family(
        unigram.unigram, splitting.METASPACE, characters.metaspace_class, False, " "
    ),
    ("Unigram", "WhitespaceSplit", "Metaspace"): _Family(
        unigram.unigram, splitting.METASPACE, characters.metaspace_class, True, WHITESPACE
    ),
}
# A second guard, against a version of the library that reads the definition differently.
_PROBE = " It's|We'll've| 'tis|  two|\n\n\tthree|end \r\n| 1,000.5km| (re-)Tokenizing| ที่น้ำ|\u3000中\xa0 文。| हिन्दी"


def native_encoder(definition: Definition, library: Library) -> Callable[[JoinedTexts], IdLists] | None:
    """A quicker `library.encode_words`, if there is one for this definition, which must allow cuts."""
    if definition["model"]["type"] == "BPE" and not is_version_0():
        return None  # 1.x is about as fast as our kernel on words, and twice as fast on text without spaces
    splitters = steps(definition.get("pre_tokenizer"))
    family = _FAMILIES.get((definition["model"]["type"], *(step["type"] for step in splitters)))
    if family is None or (family.style == splitting.METASPACE and not _is_usual_metaspace(splitters[-1])):
        return None
    adds_space = family.style != splitting.BERT and splitters[-1].get("add_prefix_space", True)
    table, model = _character_table(definition, family, adds_space), family.model(definition["model"])
    if table is None or model is None:
        return None

    def encode_words(words: JoinedTexts) -> IdLists:
        parts, first_parts = splitting.split(
            table.normalise(words), family.style, drops_spaces=family.drops_spaces
        )
        ids, part_bounds = model.encode(parts)
        is_left = np.diff(first_parts) == 0
        given_up = np.flatnonzero(np.diff(part_bounds) == 0)
        is_left[np.searchsorted(first_parts, given_up, "right") - 1] = True
        left = np.flatnonzero(is_left)
        left_words, numbers = words.distinct(left)
        return IdLists(ids.astype(library.dtype), part_bounds[first_parts]).replaced(
            left, library.encode_words(left_words), numbers, np.arange(len(words.bounds), dtype=np.uint32)
        )

    sample = simple_characters()[:1000] + simple_characters()[1000::50]
    probe = JoinedTexts.join(
        [word.encode() for word in (*_PROBE.split("|"), *(f"a{c}1{c}." for c in sample))]
    )
    try:
        agrees = all(map(np.array_equal, encode_words(probe), library.encode_words(probe)))
    except DataError:  # it has no unknown token, and the corpus may well need none
        return None
    return encode_words if agrees else None


def _is_usual_metaspace(step: dict[str, Any]) -> bool:
    usual = {"replacement": "▁", "prepend_scheme": "always", "add_prefix_space": True, "split": True}
    return all(step.get(key, value) == value for key, value in usual.items())


def _character_table(definition: Definition, family: _Family, adds_space: bool) -> CharacterTable | None:
    normalizer = definition.get("normalizer")
    # Words in which a Replace finds something are avoided, which we can tell only before other normalizers run.
    replaces = list(itertools.takewhile(lambda step: step["type"] == "Replace", steps(normalizer)))
    if any(step["type"] == "Replace" for step in steps(normalizer)[len(replaces) :]):
        return None
    # The hidden special tokens start with a control code, which no simple word has.
    added = [
        t["content"] for t in added_tokens(definition) if t.get("normalized") or "\x7f" not in t["content"]
    ]
    if any("\x7f" in content for content in added):
        return None
    simple = simple_characters()
    marks = dict.fromkeys(map(ord, family.marked), "▁")
    forms = normal_forms(normalizer, [*simple, *added])
    if marks:
        forms = [form.translate(marks) for form in forms]
    forms, normal_added = forms[: len(simple)], forms[len(simple) :]
    avoided = [*added, *normal_added, *(step["pattern"]["String"] for step in replaces)]
    return CharacterTable(forms, family.class_of, avoided, adds_space=adds_space)
