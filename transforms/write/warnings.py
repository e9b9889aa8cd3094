"""Warns of a dataset that is valid but probably not what the user wanted."""

import math
from collections import Counter

from maskmill.schemas.config import Config, dupes_of, full_row_budget, makes_pairs, masks_per_row
from maskmill.schemas.manifest import SPLITS, Frame
from maskmill.schemas.masking import SCHEMES
from maskmill.schemas.tally import TOKENIZED_WITH, has_validation_input

# Each limit lies well beyond what ordinary English gives with BERT's settings.
_LOST_TO_CAP = 0.03
_LABELLED_1 = 0.7
_TRUNCATED = 0.25
_REPEATED = 0.05
_OFF_RATE = 0.25  # of the rate asked for
#: How the warnings start that depend on the masks, and so don't hold after `remask`.
MASK_WARNINGS = ("--max-predictions-per-seq", "--masked-lm-prob")


def find_warnings(counts: Counter[str], config: Config, frame: Frame) -> list[str]:
    warnings = _rate_warnings(counts, config, frame)
    if makes_pairs(config):
        warnings += _pair_warnings(counts, config)
    if (repeated := counts["in.repeated_tokens"] / counts["in.tokens"]) > _REPEATED:
        warnings.append(
            f"{repeated:.0%} of the tokens are exact copies of other documents, and the copies of one document "
            "can fill whole batches; add --dedup, unless you repeated them on purpose"
        )
    if config.validation_fraction and not counts["validation.rows"]:
        warnings.append("no document fell to validation; raise --validation-fraction")
    if has_validation_input(counts) and not counts["validation.rows"]:
        warnings.append(
            "no document of --validation-input is in this dataset; check that input and the filters"
        )
    return warnings


def corpus_warnings(counts: Counter[str]) -> list[str]:
    """Those that can't be told apart by source."""
    warnings = []
    if (
        len(
            versions := [
                name.removeprefix(TOKENIZED_WITH)
                for name in sorted(+counts)
                if name.startswith(TOKENIZED_WITH)
            ]
        )
        > 1
    ):
        warnings.append(
            f"the workers had different versions of tokenizers ({', '.join(versions)}), which may give some "
            "characters different ids; install the same one on all"
        )
    if cuts := counts["in.forced_cuts"]:
        warnings.append(
            f"texts of over 1 MiB were cut {cuts:,} times where no cut is provably exact for this tokenizer, "
            "which may change the tokens next to each cut; split such texts into shorter documents"
        )
    return warnings


def _rate_warnings(counts: Counter[str], config: Config, frame: Frame) -> list[str]:
    """Each must start with one of `MASK_WARNINGS`."""
    rate, masks, sequences = config.masked_lm_prob, masks_per_row(config, "train"), counts["train.sequences"]
    predictions, over_cap = counts["train.predictions"], counts["train.predictions_over_cap"]
    if over_cap > _LOST_TO_CAP * (predictions + over_cap):
        remedy = (
            f"raise it to {full_row_budget(config)}" if SCHEMES[config.masking].has_budget else "leave it out"
        )
        return [
            f"--max-predictions-per-seq {config.max_predictions_per_seq} holds the mask rate down to "
            f"{predictions / masks / counts['train.tokens']:.1%}, not {rate:.1%}; {remedy}"
        ]
    text = counts["train.tokens"] - frame.size * sequences
    # Masks that the loader draws have a prediction in each sequence too.
    asked = rate * text
    reached = predictions / masks if masks else max(asked, sequences)
    if abs(reached - asked) <= _OFF_RATE * asked + 3 * math.sqrt(asked):  # chance moves a tiny corpus's rate
        return []
    if reached > asked:
        cause = (
            f"a sequence has only {text / sequences:.1f} text tokens on average, but one prediction at least, and "
            "its special tokens count towards its budget; check --documents, or join short texts"
        )
    elif config.mask_weights:
        cause = "too few tokens or words remain that fit the budget; check the weights of 0 in --mask-weights"
    else:
        cause = (
            "budgets are rounded to whole tokens, and only words that fit are chosen; use longer sequences"
        )
    share = f"{'' if masks else 'about '}{reached / text:.1%}"
    return [f"--masked-lm-prob is {rate:g}, but {share} of the text tokens are predicted: {cause}"]


def _pair_warnings(counts: Counter[str], config: Config) -> list[str]:
    warnings = []
    splitting = (
        ""
        if config.sentences == "split"
        else "; if whole lines were taken as sentences, use --sentences split"
    )
    if (share := counts["train.pairs_labelled_1"] / counts["train.sequences"]) > _LABELLED_1:
        warnings.append(
            f"the pair labels are skewed: {share:.0%} are 1, because many documents have one sentence, or "
            f"sentences that fill a row alone; check --documents, or use --objective mlm{splitting}"
        )
    offered = sum(counts[f"{split}.text_tokens"] * dupes_of(config, split) for split in SPLITS)
    if (lost := counts["dropped.truncated_tokens"] / offered) > _TRUNCATED:
        warnings.append(
            f"truncation loses {lost:.0%} of the text in each dupe; raise --max-seq-length{splitting}"
        )
    return warnings
