"""Counts the text that a tokenizer loses without a trace in the ids, and warns of it.

The usual tokenizers can lose nothing, and cost only the search for special tokens.
"""

import dataclasses
import json
import re
import shlex

import numpy as np

from maskmill.schemas.tally import Tally
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.tokenizer.definition import (
    has_bert_normalizer,
    is_byte_level,
    token_ids,
)
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer
from maskmill.transforms.tokenize.unknown_text import unknown_warnings

_DROPPED = "dropped.unknown_characters"
_STRIPPED = "in.stripped_characters"
_SPLIT = "split_tokens."


class LossCounter:
    def __init__(self, tokenizer: Tokenizer, *, fast_path: bool = True) -> None:
        self._tokenizer, self._fast_path = tokenizer, fast_path
        self._risky_bytes = tokenizer.risky_bytes
        self._marking_encoder: Encoder | None = None
        watched = (*tokenizer.split_tokens, *tokenizer.reserved_tokens)
        tokens = sorted((token.encode() for token in watched if token), key=len, reverse=True)
        self._first_bytes = {token[0] for token in tokens}
        self._any_token = re.compile(b"|".join(map(re.escape, tokens)))
        stripped = tokenizer.stripped_characters
        stripped += "".join(c.upper() for c in stripped if len(c.upper()) == 1)
        self._any_stripped = re.compile(f"[{re.escape(stripped)}]") if stripped else None

    def count(self, documents: list[bytes], tally: Tally) -> None:
        """Takes UTF-8 texts. Each is counted by itself, so the sums don't depend on the batches."""
        text = b"\0".join(documents)
        if starts := [start for byte in self._first_bytes if (start := text.find(byte)) >= 0]:
            tally.counts.update(_SPLIT + token.decode() for token in self._find_tokens(text, min(starts)))
        if self._any_stripped:
            texts = (document.decode() for document in documents if not document.isascii())
            tally.counts[_STRIPPED] += sum(len(self._any_stripped.findall(text)) for text in texts)
        if self._risky_bytes and (
            risky := [text for text in documents if len(text.translate(None, self._risky_bytes)) < len(text)]
        ):
            self._marking_encoder = self._marking_encoder or Encoder(
                _marking(self._tokenizer), fast_path=self._fast_path
            )
            ids, _ = self._marking_encoder.encode(risky, Tally())
            tally.counts[_DROPPED] += int(np.count_nonzero(ids == self._tokenizer.vocabulary.special_ids.pad))

    def _find_tokens(self, text: bytes, start: int) -> list[bytes]:
        """Jumping to each first byte is many times faster than the pattern's own search, where those are rare."""
        found = []
        for byte in self._first_bytes:
            at, tries = start, len(text) // 256
            while (at := text.find(byte, at)) >= 0:
                if (tries := tries - 1) < 0:
                    return self._any_token.findall(text, start)
                match = self._any_token.match(text, at)
                found += [match[0]] if match else []
                at = match.end() if match else at + 1
        return found


def loss_warnings(tally: Tally, tokenizer: Tokenizer) -> list[str]:
    # `remask` has no example, and keeps the build's warning.
    counts, warnings = tally.counts, unknown_warnings(tally, tokenizer) if tally.unknown_example else []
    if dropped := counts[_DROPPED]:
        unit = "bytes" if is_byte_level(json.loads(tokenizer.definition)) else "characters"
        warnings.append(
            f"the tokenizer has no unknown token, so it drops what it doesn't know: {dropped:,} {unit} here; "
            "use a tokenizer that covers the corpus or has an unknown token"
        )
    if stripped := counts[_STRIPPED]:
        remedy = (
            "use --strip-accents false"
            if has_bert_normalizer(json.loads(tokenizer.definition))
            else "use a tokenizer without the StripAccents step"
        )
        warnings.append(
            f"the tokenizer strips accents and other marks from {stripped:,} characters that its own vocabulary "
            f"holds with them; unless a pretrained model expects that, {remedy}"
        )
    split = {key.removeprefix(_SPLIT): n for key, n in sorted((+counts).items()) if key.startswith(_SPLIT)}
    reserved = {token: split.pop(token) for token in sorted(tokenizer.reserved_tokens) if token in split}
    if split:
        warnings.append(
            f"special tokens in the corpus were split like ordinary text ({sum(split.values()):,} in all); "
            f"to keep them whole, use --keep-tokens {shlex.quote(','.join(split))}"
        )
    if reserved:
        warnings.append(
            f"the corpus has the special tokens {', '.join(f'{token} ({n:,})' for token, n in reserved.items())}, "
            "which were split like ordinary text; remove them or, where one ends documents in plain text, "
            "name it with --document-separator"
        )
    return warnings


def _marking(tokenizer: Tokenizer) -> Tokenizer:
    """Gives the pad token, which text never gives, for each character that the real tokenizer drops."""
    definition = json.loads(tokenizer.definition)
    ids = token_ids(definition)
    pad = next(token for token, i in ids.items() if i == tokenizer.vocabulary.special_ids.pad)
    definition["model"] |= {"vocab": ids, "merges": [], "unk_token": pad, "fuse_unk": False}
    return dataclasses.replace(tokenizer, definition=json.dumps(definition).encode())
