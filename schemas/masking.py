"""The masking schemes, and the rule by which a mask is drawn (docs/masking.md)."""

from collections.abc import Mapping
from typing import NamedTuple


class Scheme(NamedTuple):
    summary: str  # for --help
    kernel: str  # the function of transforms/mask/schemes.py that chooses the tokens
    needs_words: bool  # so the tokens must show where words start
    has_budget: bool  # if not, a draw for each token decides how many are predicted
    has_spans: bool  # whose tokens share one 80/10/10 draw


SCHEMES: Mapping[str, Scheme] = {
    "token": Scheme("tokens", "choose_tokens", needs_words=False, has_budget=True, has_spans=False),
    "word": Scheme("whole words", "choose_words", needs_words=True, has_budget=True, has_spans=False),
    "span": Scheme("spans of words", "choose_spans", needs_words=True, has_budget=True, has_spans=True),
    "bernoulli": Scheme(
        "each token independently", "choose_tokens", needs_words=False, has_budget=False, has_spans=False
    ),
}


class MaskRule(NamedTuple):
    """All that decides a mask, besides the tokens and a key. The fields are `Config`'s, and it is hashable too."""

    masking: str
    masked_lm_prob: float
    max_predictions_per_seq: int | None
    mask_token_prob: float
    random_token_prob: float
    mask_weights: Mapping[str, float] | None  # from `checked_weights`

    @classmethod
    def of(cls, config: object) -> "MaskRule":
        """The rule of a `Config`'s training masks."""
        return cls(*(getattr(config, name) for name in cls._fields))
