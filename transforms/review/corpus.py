"""What the text and its tokens show, before any shard is written."""

import shlex
from collections import Counter
from collections.abc import Iterator

from maskmill.schemas.config import Config, flag, makes_pairs
from maskmill.schemas.doubts import Doubt
from maskmill.schemas.tally import COMMON_PASSAGES, TOKENIZED_WITH, Tally, has_validation_input, holds_out
from maskmill.transforms.read.corpus_checks import ODD_SHARE
from maskmill.transforms.tokenize import losses
from maskmill.transforms.tokenize.unknown_text import MOST_UNKNOWN, UNKNOWN_BYTES

_NOTABLE_UNKNOWN, _NOTABLE_COPIES = 0.02, 0.05
#: Their index takes 18 bytes each, which the workers of a machine share, and about 60 while one worker makes it.
MOST_VALIDATION_TOKENS = 2**27
_MOST_STRIPPED = 0.01  # characters for each token
#: Of the documents. Text about language models may well mention [MASK].
_MOST_WITH_RESERVED_TOKENS, _A_FEW = 0.5, 8


def option_doubts(config: Config, counts: Counter[str]) -> Iterator[Doubt]:
    unused = {}
    if config.document_separator:
        unused["documents"] = "--document-separator decides where documents end"
    if not makes_pairs(config):
        unused |= dict.fromkeys(("sentences", "short_seq_prob"), "--objective mlm makes no pairs")
    if not holds_out(config, counts):
        unused["validation_masked_lm_prob"] = "there is no validation split"
    for name, cause in unused.items():
        if getattr(config, name) != Config.__dataclass_fields__[name].default:
            yield Doubt(f"{flag(name)} has no effect, as {cause}", "leave it out", "unused-options")


def whole_corpus_doubts(config: Config, counts: Counter[str], validation_tokens: int) -> Iterator[Doubt]:
    """Those that no sample can show."""
    if config.exclude and not counts["dropped.excluded"]:
        problem = "--exclude has no effect, as no document has one of its ids"
        remedy = "check that they come from this corpus, read with the same options, or leave it out"
        yield Doubt(problem, remedy, "unused-options")
    if config.validation_fraction and not validation_tokens:
        problem = f"none of the {counts['in.documents']:,} documents fell to validation"
        yield Doubt(problem, "raise --validation-fraction, or leave it out", "empty-validation")
    if config.validation_where and not validation_tokens:
        yield Doubt(
            "no document meets --validation-where", "check the condition and the filters", "empty-validation"
        )
    if validation_tokens > MOST_VALIDATION_TOKENS:
        yield too_much_validation(validation_tokens)
    if has_validation_input(counts) and not validation_tokens:
        problem = "no document of --validation-input is left for validation"
        yield Doubt(problem, "check that input and the filters", "empty-validation")
    versions = [
        name.removeprefix(TOKENIZED_WITH) for name in sorted(+counts) if name.startswith(TOKENIZED_WITH)
    ]
    if len(versions) > 1:
        problem = (
            f"the workers have tokenizers {' and '.join(versions)}, which give some characters other ids"
        )
        yield Doubt(problem, "install the same version on all", "mixed-tokenizers")


def too_much_validation(tokens: float) -> Doubt:
    problem = (
        f"the validation split has about {tokens:,.0f} tokens, and near copies of at most "
        f"{MOST_VALIDATION_TOKENS:,} can be kept out of training"
    )
    return Doubt(problem, "hold out less, as with a lower --validation-fraction", "near-copies")


def token_doubts(tally: Tally) -> Iterator[Doubt]:
    counts = tally.counts
    split, reserved = _special_tokens(counts)
    if counts[losses.WITH_SPLIT_TOKENS] > ODD_SHARE * counts["in.documents"]:
        problem = f"the tokenizer's own tokens {_listed(split)} would be split like ordinary text"
        remedy = f"to keep them whole, pass --keep-tokens {shlex.quote(','.join(split))}"
        yield Doubt(problem, remedy, "special-tokens")
    if counts[losses.WITH_RESERVED_TOKENS] > max(_A_FEW, _MOST_WITH_RESERVED_TOKENS * counts["in.documents"]):
        problem = (
            f"most documents have the special tokens {_listed(reserved)}, which would be split like text"
        )
        remedy = "remove them or, where one ends documents in plain text, name it with --document-separator"
        yield Doubt(problem, remedy, "special-tokens")
    if counts[losses.STRIPPED] > _MOST_STRIPPED * counts["in.tokens"]:
        remedy = "for a BERT tokenizer, pass --strip-accents false unless a pretrained model expects that"
        yield Doubt(_stripped(counts), remedy, "stripped-marks")
    if counts[losses.DROPPED] > MOST_UNKNOWN * (counts[losses.DROPPED] + counts["in.tokens"]):
        yield Doubt(_dropped(counts), "use a --tokenizer that covers the corpus", "unknown-tokens")
    if unknown_share(counts) > MOST_UNKNOWN:
        _, example, remedy = tally.unknown_example or (0, "", "")
        problem = _unknown(counts) + f", such as {example!r}" * bool(example)
        remedy = remedy or "use a --tokenizer that covers the corpus's languages, and check --encoding"
        yield Doubt(problem, remedy, "unknown-tokens")


def token_notes(counts: Counter[str]) -> Iterator[str]:
    """They go into the manifest, so they quote no text."""
    if unknown_share(counts) > _NOTABLE_UNKNOWN:
        yield _unknown(counts)
    if counts[losses.DROPPED]:
        yield _dropped(counts)
    if counts[losses.STRIPPED]:
        yield _stripped(counts)
    if special := dict(item for own in _special_tokens(counts) for item in own.items()):
        yield f"special tokens in the corpus were split like ordinary text: {_listed(special)}"
    if common := counts[COMMON_PASSAGES]:
        yield f"{common:,} validation sequences are mostly text that many training documents have, such as a licence"
    if cuts := counts["in.forced_cuts"]:
        yield (
            f"texts of over 1 MiB were cut {cuts:,} times where no cut is provably exact for this tokenizer, "
            "so a token may end at such a cut"
        )
    if (share := counts["in.repeated_tokens"] / max(1, counts["in.tokens"])) > _NOTABLE_COPIES:
        yield f"{share:.0%} of the tokens are exact copies of other documents; --dedup drops those"


def unknown_share(counts: Counter[str]) -> float:
    return counts[UNKNOWN_BYTES] / max(1, counts["in.text_bytes"])


def _unknown(counts: Counter[str]) -> str:
    return f"{unknown_share(counts):.1%} of the text becomes the unknown token"


def _dropped(counts: Counter[str]) -> str:
    return (
        "the tokenizer has no unknown token, so it drops what it doesn't know: "
        f"{counts[losses.DROPPED]:,} characters or bytes here"
    )


def _stripped(counts: Counter[str]) -> str:
    return (
        f"the tokenizer strips accents and other marks from {counts[losses.STRIPPED]:,} characters "
        "that its own vocabulary holds with them"
    )


def _special_tokens(counts: Counter[str]) -> tuple[dict[str, int], dict[str, int]]:
    """How often the corpus has each token that --keep-tokens could keep, and each other special token."""
    found = {
        n.removeprefix(losses.SPLIT): count
        for n, count in sorted((+counts).items())
        if n.startswith(losses.SPLIT)
    }
    reserved = {token: count for token, count in found.items() if counts[losses.RESERVED + token]}
    return {token: count for token, count in found.items() if token not in reserved}, reserved


def _listed(tokens: dict[str, int]) -> str:
    return ", ".join(f"{token} ({count:,})" for token, count in tokens.items())
