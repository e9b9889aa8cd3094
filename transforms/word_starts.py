"""Applies the tokens' word flags (tokenizer/words.py) to a run of ids."""

from maskmill.transforms.arrays import Bytes
from maskmill.transforms.compiled import helper
from maskmill.transforms.tokenizer.words import BARE, ENDS, STARTS, UNSPACED


@helper
def starts_word(flags: Bytes, previous_token: int, token: int) -> bool:
    before, own = flags[previous_token], flags[token]
    return bool(((own & STARTS) | (before & ENDS)) != 0) | (bool(own & UNSPACED) & (not before & BARE))
