"""How well a tokenizer suits a text."""

import dataclasses

import numpy as np

from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import bounds_of, lengths_of, sum_within
from maskmill.transforms.tokenize.encoding.encoder import Encoder
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer
from maskmill.transforms.tokenize.unknown_text import UnknownText


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit:
    vocab_size: int
    tokens_per_word: float  # a word is what stands between whitespace
    bytes_per_token: float
    unknown_share: float  # of the text, not of the tokens


def measure_fits(tokenizer: Tokenizer, groups: list[list[bytes]]) -> list[Fit]:
    """For all texts together, and then for each group of them."""
    texts = [text for group in groups for text in group]
    tokens, lengths = Encoder(tokenizer).encode(texts, Tally())
    unknown = np.zeros_like(lengths)
    if (unknown_id := tokenizer.vocabulary.special_ids.unk) is not None:
        counts = sum_within(tokens == unknown_id, lengths)
        unknown = UnknownText(tokenizer).sizes(texts, tokens, bounds_of(lengths), counts)
    by_text = [lengths, np.array([len(text.split()) for text in texts]), lengths_of(texts), unknown]
    by_group = np.stack([sum_within(figure, lengths_of(groups)) for figure in by_text], axis=1)
    return [
        Fit(
            vocab_size=tokenizer.vocabulary.size,
            tokens_per_word=token_count / max(1, words),
            bytes_per_token=size / max(1, token_count),
            unknown_share=lost / size,
        )
        for token_count, words, size, lost in [by_group.sum(axis=0).tolist(), *by_group.tolist()]
    ]
