"""Applies the tokens' word flags (tokenizer/words.py) to a run of ids."""

from maskmill.transforms.numeric.arrays import Bytes, Tokens
from maskmill.transforms.numeric.compiled import helper
from maskmill.transforms.tokenize.tokenizer.words import BARE, ENDS, LONE_E0, LONE_E1, STARTS, UNSPACED


@helper
def starts_word(flags: Bytes, tokens: Tokens, at: int) -> bool:
    """Whether `tokens[at]`, which is not the first, starts a word."""
    before, own, after = flags[tokens[at - 1]], flags[tokens[at]], flags[tokens[at + (at + 1 < len(tokens))]]
    is_unspaced = (own & UNSPACED) | (own & (LONE_E0 | LONE_E1) & (after >> 1))
    return bool((own & STARTS) | (before & ENDS)) | (bool(is_unspaced) & (not before & BARE))
