"""How much of the text becomes the unknown token. One such token can stand for a whole line."""

import dataclasses
import functools
import json
import unicodedata

import numpy as np
from numpy.typing import NDArray

from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import Int64s, Tokens, sum_within
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.tokenizer.decoder import TokenDecoder
from maskmill.transforms.tokenize.tokenizer.definition import has_bert_normalizer, lowercases, steps
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

#: A document's bytes, times the share of its characters that no known token holds.
UNKNOWN_BYTES = "in.unknown_bytes"
#: Of the text. A build with more is refused.
MOST_UNKNOWN = 0.1
_NO_CHARACTER = b" \t\n\v\f" + bytes(range(0x80, 0xC0))  # spaces, and the later bytes of a character
_SEARCHED_BYTES, _EXAMPLE_CHARACTERS = 2**12, 24


class UnknownText:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._characters = tokenizer, _characters_by_id(tokenizer)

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

    def remedy(self, example: str, encoder: Encoder) -> str:
        """One that makes the example known, if there is one."""

        def is_known(text: str, encoder: Encoder = encoder) -> bool:
            return not any(_unknown_shares([text], encoder, self._tokenizer.vocabulary.special_ids.unk))

        if self._cased_encoder and is_known(example, self._cased_encoder):
            return "the tokenizer knows that in its own case, so pass --do-lower-case false"
        changed = {
            "in its composed form, so pass --normalize nfc": unicodedata.normalize("NFC", example),
            "in its plain form, so pass --normalize nfkc": unicodedata.normalize("NFKC", example),
            "in upper case, so convert the text, as FASTA input does": example.upper(),
            "in lower case, so convert the text": example.lower(),
            "with a space between its letters, so put them into the text": " ".join(example),
        }
        return next(
            (f"the tokenizer knows that {how}" for how, text in changed.items() if is_known(text)), ""
        )

    @functools.cached_property
    def _cased_encoder(self) -> Encoder | None:
        definition = json.loads(self._tokenizer.definition)
        if not (lowercases(definition) and has_bert_normalizer(definition)):
            return None
        cased = definition | {"normalizer": steps(definition["normalizer"])[0] | {"lowercase": False}}
        return Encoder(
            dataclasses.replace(self._tokenizer, definition=json.dumps(cased).encode()), fast_path=False
        )


@functools.lru_cache(maxsize=1)  # forked workers inherit it
def _characters_by_id(tokenizer: Tokenizer) -> NDArray[np.uint8]:
    decoder, vocabulary = TokenDecoder(json.loads(tokenizer.definition)), tokenizer.vocabulary
    lengths = (len(decoder.utf8(token).translate(None, _NO_CHARACTER)) for token in range(vocabulary.size))
    characters = np.fromiter(lengths, np.int64, vocabulary.size).clip(max=255).astype(np.uint8)
    characters[vocabulary.special_ids.unk] = 0
    return characters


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


def _unknown_shares(texts: list[str], encoder: Encoder, unknown_id: int | None) -> list[float]:
    ids, lengths = encoder.encode([text.encode() for text in texts], Tally())
    return list(sum_within(ids == unknown_id, lengths) / np.maximum(lengths, 1))
