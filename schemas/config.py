"""The options that determine a dataset."""

import codecs
import contextlib
import dataclasses
import numbers
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from maskmill.schemas.doubts import ALLOWABLE
from maskmill.schemas.errors import UsageError, spelled_as
from maskmill.schemas.formats import FORMATS
from maskmill.schemas.mask_weights import checked_weights
from maskmill.schemas.masking import SCHEMES
from maskmill.schemas.tokenizer_object import capture_tokenizer

CHOICES: Mapping[str, Collection[str]] = {
    "objective": ("mlm", "nsp", "sop"),
    "packing": ("best-fit", "none"),
    "masking": tuple(SCHEMES),
    "sentences": ("lines", "split"),
    "format": FORMATS,
    "documents": ("blank-line", "line", "file"),
    "header": ("yes", "no"),
    "csv_escape": ("double", "backslash"),
    "on_bad_record": ("fail", "skip"),
    "normalize": ("nfc", "nfkc"),
    "ids_dtype": ("uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"),
}
_WHOLE_NUMBERS = {
    "max_seq_length": (8, 32768),
    "dupe_factor": (0, 1000),
    "min_tokens": (1, 2**48),
    "max_tokens": (1, 2**48),
    "max_predictions_per_seq": (1, 32768),
    "seed": (0, 2**64 - 1),
    "shard_tokens": (8, 2**48),
    "num_shards": (1, 1_000_000),
}
_RATES = ("masked_lm_prob", "validation_masked_lm_prob")
_SHARES = (*_RATES, "mask_token_prob", "random_token_prob", "short_seq_prob", "validation_fraction")
_SWITCHES = ("dedup", "do_lower_case", "strip_accents", "add_missing_tokens", "fast_path")
_NEED_TEXT = (
    *("text_field", "objective", "exclude_overlap", "documents", "document_separator", "sentences"),
    "normalize",
)
_LISTS = ("keep_tokens", "where", "validation_where")

#: The options that say how a file becomes documents.
READING_OPTIONS = (
    "format",
    "text_field",
    "ids_field",
    "ids_dtype",
    "encoding",
    "normalize",
    "documents",
    "document_separator",
    "header",
    "csv_escape",
    "on_bad_record",
)
#: The options that `train-tokenizer` shares with `build`.
TOKENIZER_TRAINING_OPTIONS = (
    *("do_lower_case", "strip_accents", "keep_tokens", "mask_token", "pad_token", "cls_token", "sep_token"),
    *(name for name in READING_OPTIONS if not name.startswith("ids_")),
    *("where", "min_tokens", "max_tokens", "exclude", "exclude_overlap", "dedup", "seed", "allow"),
)
#: The options that change masks and nothing else in `mlm` shards, so `remask` may change them.
MASKING_OPTIONS = (
    "dupe_factor",
    "masking",
    "masked_lm_prob",
    "mask_weights",
    "mask_token_prob",
    "random_token_prob",
    "max_predictions_per_seq",
    "validation_masked_lm_prob",
)


def flag(option: str) -> str:
    """The command line's spelling of a `Config` field."""
    return "--" + option.replace("_", "-")


@contextlib.contextmanager
def keyword_errors() -> Iterator[None]:
    """For calls from Python: errors name keywords where they would name command-line flags."""
    keywords = {
        *Config.__dataclass_fields__,
        "output",
        "overwrite",
        "workers",
        "temp_dir",
        "validation_input",
        *("like", "extend", "add", "by", "size_exponent", "vocab_size", "sample_bytes"),
    }
    with spelled_as(keywords, {"auto", *ALLOWABLE, *(word for words in CHOICES.values() for word in words)}):
        yield


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Everything, besides the text, that determines the output.

    Each field is the command-line option of the same name (docs/options.md). `None` leaves the choice to
    the tokenizer, the objective or the file. An impossible value raises `UsageError`.
    """

    tokenizer: str
    do_lower_case: bool | None = None
    strip_accents: bool | None = None
    keep_tokens: Sequence[str] | None = None
    add_missing_tokens: bool = False
    mask_token: str | None = None
    pad_token: str | None = None
    cls_token: str | None = None
    sep_token: str | None = None
    fast_path: bool = True

    objective: str = "mlm"
    max_seq_length: int = 512
    packing: str | None = None
    short_seq_prob: float = 0.1
    sentences: str | None = None

    dupe_factor: int = 10
    masking: str = "token"
    masked_lm_prob: float = 0.15
    mask_token_prob: float = 0.8
    random_token_prob: float = 0.1
    mask_weights: Mapping[str, float] | None = None
    max_predictions_per_seq: int | None = None

    sources_by: str | None = None
    validation_fraction: float = 0.0
    validation_by: str | None = None
    validation_where: Sequence[str] | None = None
    validation_masked_lm_prob: float | None = None
    dedup: bool = False

    format: str | None = None
    text_field: str | None = None
    ids_field: str | None = None
    ids_dtype: str | None = None
    encoding: str | None = None
    normalize: str | None = None
    documents: str | None = None
    document_separator: str | None = None
    header: str | None = None
    csv_escape: str | None = None
    on_bad_record: str = "fail"

    where: Sequence[str] | None = None
    min_tokens: int | None = None
    max_tokens: int | None = None
    exclude: str | None = None
    exclude_overlap: str | None = None

    seed: int = 12345
    shard_tokens: int = 16_000_000
    num_shards: int | None = None

    allow: Sequence[str] | None = None

    @keyword_errors()
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _checked(field.name, value))
        if self.mask_token_prob + self.random_token_prob > 1 + 1e-9:
            raise UsageError(
                f"--mask-token-prob {self.mask_token_prob} and --random-token-prob {self.random_token_prob} "
                "add up to more than 1; lower one of them"
            )
        if self.validation_fraction == 1:
            raise UsageError("--validation-fraction 1 leaves nothing to train on; use a value below 1")
        if self.validation_by and not self.validation_fraction:
            raise UsageError("--validation-by groups the records for --validation-fraction; give that too")
        if self.validation_where and self.validation_fraction:
            raise UsageError(
                "--validation-where and --validation-fraction both make the validation split; give one"
            )
        if self.shard_tokens < self.max_seq_length:
            raise UsageError(
                f"--shard-tokens {self.shard_tokens} is less than one row; use {self.max_seq_length} or more"
            )
        if self.dupe_factor == 0 and makes_pairs(self):
            raise UsageError(
                f"--dupe-factor 0 would store no pairs for --objective {self.objective}; use 1 or more"
            )
        if self.min_tokens and self.max_tokens and self.min_tokens > self.max_tokens:
            raise UsageError(
                f"--min-tokens {self.min_tokens} is above --max-tokens {self.max_tokens}, so no document would pass"
            )
        for name in _NEED_TEXT if self.ids_field else ():
            if getattr(self, name) != self.__dataclass_fields__[name].default:
                raise UsageError(
                    f"{flag(name)} {getattr(self, name)} needs the text, and --ids-field gives only token ids; "
                    "leave out one of them"
                )
        if self.ids_dtype and not self.ids_field:
            raise UsageError("--ids-dtype is the type of token ids; name their field with --ids-field")
        if self.encoding not in (None, "auto"):
            _check_encoding(str(self.encoding))


def makes_pairs(config: Config) -> bool:
    return config.objective != "mlm"


def packs_rows(config: Config) -> bool:
    return not makes_pairs(config) if config.packing is None else config.packing == "best-fit"


def dupes_of(config: Config, split: str) -> int:
    """How many masks (`mlm`) or sets of pairs a split has. Validation always has one."""
    return config.dupe_factor if split == "train" else 1


def masks_per_row(config: Config, split: str) -> int:
    return 1 if makes_pairs(config) else dupes_of(config, split)


def rate_of(config: Config, split: str) -> float:
    if split == "validation" and config.validation_masked_lm_prob is not None:
        return config.validation_masked_lm_prob
    return config.masked_lm_prob


def full_row_budget(config: Config) -> int:
    """The lowest cap that takes nothing from a sequence of full length."""
    return max(1, round(config.max_seq_length * config.masked_lm_prob))


def _checked(name: str, value: Any) -> Any:
    if name == "tokenizer":
        value = capture_tokenizer(value)
    if name == "mask_weights":
        return checked_weights(value)
    if name == "allow":
        return _checked_allow(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):  # NumPy's numbers too
        value = int(value) if isinstance(value, numbers.Integral) else float(str(value))
    is_number = type(value) in (int, float)
    if name == "header" and isinstance(value, bool):
        value = "yes" if value else "no"
    if name == "text_field" and _is_list_of_strings(value):
        value = ",".join(value)
    if name in _LISTS:
        if isinstance(value, str):
            value = value.split(",") if name == "keep_tokens" else [value]
        valid, wanted = _is_list_of_strings(value), "a list of strings that are not empty"
        value = (tuple(value) or None) if valid else value
    elif name in CHOICES:
        valid, wanted = value in tuple(CHOICES[name]), "one of " + ", ".join(CHOICES[name])
    elif name in _WHOLE_NUMBERS:
        low, high = _WHOLE_NUMBERS[name]
        valid = is_number and low <= value <= high and value == int(value)
        wanted = f"a whole number from {low} to {high}"
        value = int(value) if valid else value
    elif name in _SHARES:
        valid = is_number and 0 <= value <= 1 and (value > 0 or name not in _RATES)
        wanted = "a number above 0, up to 1" if name in _RATES else "a number from 0 to 1"
        value = float(value) if valid else value
    elif name in _SWITCHES:
        valid, wanted = isinstance(value, bool), "true or false"
    else:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        valid, wanted = isinstance(value, str) and value != "", "a string that is not empty"
    if not valid:
        raise UsageError(f"{flag(name)} can't be {value!r}; give {wanted}")
    return value


def _checked_allow(value: Any) -> tuple[str, ...] | None:
    given = value if isinstance(value, list | tuple | set | frozenset) else [value]
    names = {name for item in given for name in str(item).split(",")}
    for name in sorted(names - ALLOWABLE.keys()):
        raise UsageError(f"--allow can't be {name!r}; give one of {', '.join(ALLOWABLE)}")
    return tuple(sorted(names)) or None


def _is_list_of_strings(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) and item for item in value)


def _check_encoding(name: str) -> None:
    try:
        codecs.lookup(name)
        "".encode(name)  # refuses codecs that aren't text encodings, such as base64
    except (LookupError, ValueError):
        raise UsageError(
            f"--encoding {name!r} is not a text encoding; give one such as utf-8 or cp1252, or auto"
        ) from None
