"""From a sample to a tokenizer.json."""

from collections.abc import Iterator
from typing import NamedTuple

from maskmill.pipeline.new_tokenizer.alphabet import Alphabet, choose_alphabet
from maskmill.pipeline.new_tokenizer.blueprint import Blueprint, EmptyBlueprint
from maskmill.pipeline.new_tokenizer.growth import Model, grown, with_tokens
from maskmill.pipeline.new_tokenizer.marks import (
    Letters,
    with_long_words,
    with_marks_in_words,
    without_stripping,
)
from maskmill.pipeline.new_tokenizer.sample import Sample
from maskmill.pipeline.new_tokenizer.words import Splitter, count_words
from maskmill.schemas.config import Config
from maskmill.schemas.doubts import Doubt, refuse
from maskmill.transforms.tokenize.tokenizer.definition import Definition, has_bert_normalizer, token_ids
from maskmill.transforms.tokenize.unknown_text import MOST_UNKNOWN

# Time and memory grow with the distinct words. English has this much of them in some hundred MB, and Chinese in 16.
_WORD_BYTES, _WORD_BYTES_FOR_A_TOKEN = 2**24, 2**9
#: German and French lose marks from fewer of their letters, and Hindi, Thai and Vietnamese from more.
_MOST_STRIPPED = 0.08
_MAIN_SCRIPT = 0.02  # of all letters; a few Greek quotations are no reason to stop


class Learnt(NamedTuple):
    definition: Definition
    notes: list[str]  # on the steps that were changed for this text
    allowed: list[str]  # the doubts that --allow accepted


def learn(blueprint: Blueprint, sample: Sample, config: Config, count: int) -> Learnt:
    """The tokenizer with up to `count` more tokens. Refuses the sample's doubts along with its own."""
    is_new = isinstance(blueprint, EmptyBlueprint)
    texts = [(group.training, group.weight) for group in sample.groups.values()]
    definition, notes, doubts = _suited_steps(blueprint.start, Letters(texts), config, is_new=is_new)
    splitter, model = Splitter(definition, blueprint.whole), definition["model"]
    most_bytes = max(_WORD_BYTES, _WORD_BYTES_FOR_A_TOKEN * count)
    words = count_words(texts, splitter, most_bytes=most_bytes, seed=config.seed)
    # A rare character saves no tokens, so it isn't worth one of the few that --extend adds.
    spare = count // 4 * is_new
    alphabet = choose_alphabet(words, splitter, model, token_ids(definition), room=count, spare=spare)
    doubts += _unknown_doubts(alphabet, model, "--vocab-size" if is_new else "--add")
    allowed = refuse([*sample.doubts, *doubts], config.allow)
    model = with_tokens(model, alphabet.tokens)
    model = grown(model, words, count - len(alphabet.tokens), reserved=blueprint.reserved, rescore=is_new)
    return Learnt(blueprint.finished(definition | {"model": model}), notes, allowed)


def _suited_steps(
    definition: Definition, letters: Letters, config: Config, *, is_new: bool
) -> tuple[Definition, list[str], list[Doubt]]:
    notes, doubts = [], []
    if not config.strip_accents and (stripped := letters.stripped(definition)):
        harm = "the model's tokenizer strips accents or vowel signs from " + " and ".join(
            f"{share:.0%} of the {script} letters" for script, share in stripped.items()
        )
        if is_new:
            definition = without_stripping(definition)
            notes.append(f"{harm}, but the new one keeps them; --strip-accents true strips them")
        elif any(
            share > _MOST_STRIPPED and letters.share(script) > _MAIN_SCRIPT
            for script, share in stripped.items()
        ):
            keep = (
                "--strip-accents false"
                if has_bert_normalizer(definition)
                else "a new vocabulary, with --like,"
            )
            remedy = (
                f"{keep} keeps them, and gives accented words other tokens than the model has learnt; "
                "--strip-accents true goes on stripping them"
            )
            doubts.append(Doubt(f"{harm}, so different words become one", remedy))
        else:
            notes.append(f"{harm}, and so does the new one")
    if (scripts := letters.marks()) and (changed := with_marks_in_words(definition)) is not definition:
        definition = changed
        notes.append(
            f"the model's tokenizer cuts words at each vowel sign or other mark ({', '.join(scripts)}), "
            "but the new one keeps them whole"
        )
    if (scripts := letters.unspaced()) and (changed := with_long_words(definition)) is not definition:
        definition = changed
        notes.append(
            f"for text without spaces ({', '.join(scripts)}), WordPiece's limit on a word's length is raised to "
            f"{changed['model']['max_input_chars_per_word']:,} characters"
        )
    return definition, notes, doubts


def _unknown_doubts(alphabet: Alphabet, model: Model, size_option: str) -> Iterator[Doubt]:
    if (share := alphabet.unspelled + alphabet.overlong) <= MOST_UNKNOWN:
        return
    cause, remedy = "there is no room for all its characters", f"raise {size_option}"
    if alphabet.overlong > alphabet.unspelled:
        cause = f"WordPiece's limit on a word's length is {model['max_input_chars_per_word']:,} characters"
        remedy = "take a byte-level tokenizer, with --like roberta-base"
    yield Doubt(
        f"{share:.0%} of the text would become the unknown token, as {cause}", remedy, "unknown-tokens"
    )
