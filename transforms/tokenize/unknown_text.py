"""How much of the text becomes the unknown token. One such token can stand for a whole line."""

import dataclasses
import json

import numpy as np

from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import Int64s, Tokens, sum_within
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.tokenizer.decoder import TokenDecoder
from maskmill.transforms.tokenize.tokenizer.definition import has_bert_normalizer, lowercases, steps
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

#: A document's bytes, times the share of its characters that no known token holds.
UNKNOWN_BYTES = "in.unknown_bytes"
WORTH_A_WARNING = 0.02
_NO_CHARACTER = b" \t\n\v\f" + bytes(range(0x80, 0xC0))  # spaces, and the later bytes of a character
_SEARCHED_BYTES, _EXAMPLE_CHARACTERS = 2**12, 24


class UnknownText:
    def __init__(self, tokenizer: Tokenizer) -> None:
        decoder, vocabulary = TokenDecoder(json.loads(tokenizer.definition)), tokenizer.vocabulary
        lengths = (
            len(decoder.utf8(token).translate(None, _NO_CHARACTER)) for token in range(vocabulary.size)
        )
        self._characters = np.fromiter(lengths, np.int64, vocabulary.size).clip(max=255).astype(np.uint8)
        self._characters[vocabulary.special_ids.unk] = 0

    def sizes(self, documents: list[bytes], tokens: Tokens, bounds: Int64s, unknown: Int64s) -> Int64s:
        """`UNKNOWN_BYTES` of each document, given its count of unknown tokens."""
        sizes = np.zeros(len(documents), np.int64)
        for place in np.flatnonzero(unknown).tolist():
            characters = max(1, len(documents[place].translate(None, _NO_CHARACTER)))
            known = int(self._characters.take(tokens[bounds[place] : bounds[place + 1]]).sum())
            lost = min(
                characters, max(characters - known, int(unknown[place]))
            )  # a normalizer can add characters
            sizes[place] = len(documents[place]) * lost // characters
        return sizes


def unknown_example(document: bytes, encoder: Encoder, unknown_id: int) -> str:
    """A word or a character of the document that becomes the unknown token."""
    for start in range(0, len(document), _SEARCHED_BYTES):
        words = document[start : start + _SEARCHED_BYTES].decode(errors="ignore").split()
        if found := [
            word
            for word, share in zip(words, _unknown_shares(words, encoder, unknown_id), strict=True)
            if share
        ]:
            word, size = found[0], _EXAMPLE_CHARACTERS
            parts = [*(word[at : at + size] for at in range(0, len(word), size)), *word[:1000]]
            shares = _unknown_shares(parts, encoder, unknown_id)
            return next((part for part, share in zip(parts, shares, strict=True) if share == 1), word[:size])
    return ""


def unknown_warnings(tally: Tally, tokenizer: Tokenizer) -> list[str]:
    counts = tally.counts
    if (share := counts[UNKNOWN_BYTES] / max(1, counts["in.text_bytes"])) <= WORTH_A_WARNING:
        return []
    example = tally.unknown_example[1] if tally.unknown_example else ""
    remedy = example and _remedy(example, tokenizer)
    return [
        f"{share:.1%} of the text becomes the unknown token{f', such as {example!r}' * bool(example)}; "
        + (remedy or "use a --tokenizer that covers the corpus's languages, and check --encoding")
    ]


def _remedy(example: str, tokenizer: Tokenizer) -> str | None:
    """One that makes the example known."""
    definition = json.loads(tokenizer.definition)

    def is_known(text: str, tokenizer: Tokenizer = tokenizer) -> bool:
        return not any(
            _unknown_shares([text], Encoder(tokenizer, fast_path=False), tokenizer.vocabulary.special_ids.unk)
        )

    if lowercases(definition) and has_bert_normalizer(definition):
        cased = definition | {"normalizer": steps(definition["normalizer"])[0] | {"lowercase": False}}
        if is_known(example, dataclasses.replace(tokenizer, definition=json.dumps(cased).encode())):
            return "the tokenizer knows that in its own case, so use --do-lower-case false"
    changed = {
        "in upper case, so convert the text, as FASTA input does": example.upper(),
        "in lower case, so convert the text": example.lower(),
        "with a space between its letters, so put them into the text": " ".join(example),
    }
    return next((f"the tokenizer knows that {how}" for how, text in changed.items() if is_known(text)), None)


def _unknown_shares(texts: list[str], encoder: Encoder, unknown_id: int | None) -> list[float]:
    ids, lengths = encoder.encode([text.encode() for text in texts], Tally())
    return list(sum_within(ids == unknown_id, lengths) / np.maximum(lengths, 1))
