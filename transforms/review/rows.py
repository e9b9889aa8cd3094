"""Whether the masks and pairs are what the options ask for: foreseen from the text, and counted once written."""

import math
from collections import Counter
from collections.abc import Iterator

from maskmill.schemas.config import Config, dupes_of, full_row_budget, makes_pairs, masks_per_row
from maskmill.schemas.doubts import Doubt
from maskmill.schemas.manifest import SPLITS, Frame
from maskmill.schemas.masking import SCHEMES
from maskmill.transforms.tokenize.sentences import LONE_SENTENCES, OVERLONG_TOKENS

# Each limit lies well beyond what ordinary English gives with BERT's settings.
_LOST_TO_CAP = 0.03
_LABELLED_1 = 0.7
_TRUNCATED = 0.25
_OFF_RATE = 0.25  # of the rate asked for
#: How the note starts that depends on the masks, and so doesn't hold after `remask`.
RATE_NOTE = "--masked-lm-prob"


def foreseen_doubts(counts: Counter[str], config: Config) -> Iterator[Doubt]:
    """From the lengths of documents and sentences. These estimates are low, as `counted_doubts` has the last word."""
    if (lost := _lost_to_cap(counts, config)) > 2 * _LOST_TO_CAP:
        yield _cap(lost, config)
    if makes_pairs(config) and counts["in.tokens"]:
        if (lost := counts[OVERLONG_TOKENS] / counts["in.tokens"]) > _TRUNCATED:
            yield _truncation(lost, config)
        # A sentence that stands alone always gets a random B. The rest of the text gets one half of the time.
        lone = counts[LONE_SENTENCES]
        others = min(
            counts["in.sentences"] - lone,
            2 * counts["in.tokens"] / config.max_seq_length + counts["in.documents"],
        )
        if (share := (lone + others / 2) / max(1, lone + others)) > _LABELLED_1 and not _is_tiny(counts):
            yield _skew(share, config)


def counted_doubts(counts: Counter[str], config: Config, frame: Frame) -> Iterator[Doubt]:
    over_cap = counts["train.predictions_over_cap"]
    reached, asked, text = _predictions(counts, config, frame)
    if (lost := over_cap / max(1, counts["train.predictions"] + over_cap)) > _LOST_TO_CAP:
        yield _cap(lost, config)
    elif asked - reached > _tolerance(asked):
        remedy = (
            "check the weights of 0 in --mask-weights"
            if config.mask_weights
            else "only whole tokens and words that fit a sequence's budget are chosen, so use longer sequences "
            "or --masking token"
        )
        problem = f"--masked-lm-prob is {config.masked_lm_prob:g}, but {reached / text:.1%} of the text is predicted"
        yield Doubt(problem, remedy, "mask-rate")
    if makes_pairs(config):
        offered = sum(counts[f"{split}.text_tokens"] * dupes_of(config, split) for split in SPLITS)
        if (lost := counts["dropped.truncated_tokens"] / offered) > _TRUNCATED:
            yield _truncation(lost, config)
        share = counts["train.pairs_labelled_1"] / counts["train.sequences"]
        if share > _LABELLED_1 and not _is_tiny(counts):
            yield _skew(share, config)


def rate_notes(counts: Counter[str], config: Config, frame: Frame) -> Iterator[str]:
    reached, asked, text = _predictions(counts, config, frame)
    if reached - asked > _tolerance(asked):
        yield (
            f"{RATE_NOTE} is {config.masked_lm_prob:g}, and about {reached / text:.1%} of the text tokens are "
            f"predicted: a sequence has {text / counts['train.sequences']:.1f} of them on average, but one "
            "prediction at least, and its special tokens count towards its budget"
        )


def _is_tiny(counts: Counter[str]) -> bool:
    """So that its labels are a matter of chance."""
    return counts["in.sentences"] < 30 and counts["in.tokens"] < 1000


def _predictions(counts: Counter[str], config: Config, frame: Frame) -> tuple[float, float, int]:
    """How many a mask has and should have, and the text tokens."""
    masks, sequences = masks_per_row(config, "train"), counts["train.sequences"]
    text = counts["train.tokens"] - frame.size * sequences
    asked = config.masked_lm_prob * text
    # Masks that the loader draws have a prediction in each sequence too.
    return counts["train.predictions"] / masks if masks else max(asked, sequences), asked, text


def _tolerance(asked: float) -> float:
    return _OFF_RATE * asked + 3 * math.sqrt(asked)  # chance moves a tiny corpus's rate


def _lost_to_cap(counts: Counter[str], config: Config) -> float:
    """The share of predictions, from the count of documents in each power of two of length."""
    prefix, cap = "documents_by_tokens.", config.max_predictions_per_seq
    sizes = {int(name.removeprefix(prefix)): n for name, n in (+counts).items() if name.startswith(prefix)}
    if not (cap and sizes):
        return 0
    stretch, lost = counts["in.tokens"] / sum(size * n for size, n in sizes.items()), 0.0
    for size, documents in sizes.items():
        budget = max(1, round(min(size * stretch, config.max_seq_length) * config.masked_lm_prob))
        lost += documents * size * stretch * max(0, 1 - cap / budget)
    return lost / counts["in.tokens"]


def _cap(lost: float, config: Config) -> Doubt:
    rate, cap = config.masked_lm_prob, config.max_predictions_per_seq
    problem = f"the cap of {cap} predictions holds the mask rate down to about {rate * (1 - lost):.1%}, not {rate:.1%}"
    enough = full_row_budget(config) if SCHEMES[config.masking].has_budget else config.max_seq_length
    return Doubt(problem, f"pass --max-predictions-per-seq {enough}", "mask-rate")


def _truncation(lost: float, config: Config) -> Doubt:
    problem = f"about {lost:.0%} of the text is cut off to fit it into pairs"
    return Doubt(problem, _splitting(config) + "raise --max-seq-length", "truncation")


def _skew(share: float, config: Config) -> Doubt:
    problem = (
        f"about {share:.0%} of the pairs get the label 1, as many sentences fill a row or a document alone"
    )
    return Doubt(problem, _splitting(config) + "check --documents, or use --objective mlm", "skewed-labels")


def _splitting(config: Config) -> str:
    return (
        ""
        if config.sentences == "split"
        else "if a line holds several sentences, pass --sentences split; else "
    )
