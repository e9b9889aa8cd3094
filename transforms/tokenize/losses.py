"""Counts the text that a tokenizer loses without a trace in the ids.

The usual tokenizers can lose nothing, and cost only the search for special tokens.
"""

import dataclasses
import json
import re
from collections import Counter

import numpy as np

from maskmill.schemas.tally import REVIEWED, Tally
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.tokenizer.definition import token_ids
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer

DROPPED = "dropped.unknown_characters"
STRIPPED = "in.stripped_characters"
#: Followed by a special token: how often the corpus has it, and whether --keep-tokens can't keep it.
SPLIT, RESERVED = "split_tokens.", REVIEWED + "reserved."
#: Count the documents that have a token of either kind.
WITH_SPLIT_TOKENS, WITH_RESERVED_TOKENS = REVIEWED + "with_split_tokens", REVIEWED + "with_reserved_tokens"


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
            self._count_tokens(Counter(self._find_tokens(text, min(starts))), documents, tally)
        if self._any_stripped:
            texts = (document.decode() for document in documents if not document.isascii())
            tally.counts[STRIPPED] += sum(len(self._any_stripped.findall(text)) for text in texts)
        if self._risky_bytes and (
            risky := [text for text in documents if len(text.translate(None, self._risky_bytes)) < len(text)]
        ):
            self._marking_encoder = self._marking_encoder or Encoder(
                _marking(self._tokenizer), fast_path=self._fast_path
            )
            ids, _ = self._marking_encoder.encode(risky, Tally())
            tally.counts[DROPPED] += int(np.count_nonzero(ids == self._tokenizer.vocabulary.special_ids.pad))

    def _count_tokens(self, found: Counter[bytes], documents: list[bytes], tally: Tally) -> None:
        tally.counts.update({SPLIT + token.decode(): count for token, count in found.items()})
        reserved = {token for token in found if token.decode() in self._tokenizer.reserved_tokens}
        tally.counts.update(RESERVED + token.decode() for token in reserved)
        for name, tokens in ((WITH_RESERVED_TOKENS, reserved), (WITH_SPLIT_TOKENS, found.keys() - reserved)):
            if tokens:
                tally.counts[name] += sum(
                    any(token in document for token in tokens) for document in documents
                )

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


def _marking(tokenizer: Tokenizer) -> Tokenizer:
    """Gives the pad token, which text never gives, for each character that the real tokenizer drops."""
    definition = json.loads(tokenizer.definition)
    ids = token_ids(definition)
    pad = next(token for token, i in ids.items() if i == tokenizer.vocabulary.special_ids.pad)
    definition["model"] |= {"vocab": ids, "merges": [], "unk_token": pad, "fuse_unk": False}
    return dataclasses.replace(tokenizer, definition=json.dumps(definition).encode())
