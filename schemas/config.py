"""The options that determine a dataset."""

import codecs
import contextlib
import dataclasses
import functools
import numbers
import os
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, get_args

from maskmill.schemas.doubts import ALLOWABLE
from maskmill.schemas.errors import UsageError, spelled_as
from maskmill.schemas.formats import FORMATS
from maskmill.schemas.mask_weights import checked_weights
from maskmill.schemas.masking import SCHEMES
from maskmill.schemas.tokenizer_object import capture_tokenizer

_NEED_TEXT = (
    *("text_field", "objective", "exclude_overlap", "documents", "document_separator", "sentences"),
    "normalize",
)
#: The headings of `--help`.
GROUPS = ("tokenizer", "rows", "masks", "input", "filters", "dataset")
_ID_TYPES = ("uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")


class Option(NamedTuple):
    """What a field of `Config` says of itself, besides its type and default. Its flag and its check follow."""

    group: str
    help: str
    metavar: str | None = None
    choices: Collection[str] = ()
    limits: tuple[int, int] = (1, 2**48)  # of a whole number


def _option(group: str, default: Any, help: str, metavar: str | None = None, **more: Any) -> Any:
    return dataclasses.field(default=default, metadata={Option: Option(group, help, metavar, **more)})


_tokenizer, _rows, _masks, _input, _filters, _dataset = (
    functools.partial(_option, group) for group in GROUPS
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
    with spelled_as(keywords, {"auto", *ALLOWABLE, *(word for o in OPTIONS.values() for word in o.choices)}):
        yield


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """Everything, besides the text, that determines the output.

    Each field is the command-line option of the same name (docs/options.md). `None` leaves the choice to
    the tokenizer, the objective or the file. An impossible value raises `UsageError`.
    """

    tokenizer: str = _tokenizer(
        dataclasses.MISSING, "hub NAME[@REVISION], folder, tokenizer.json or vocab.txt (required)", "NAME"
    )
    do_lower_case: bool | None = _tokenizer(None, "BERT tokenizers: lowercase (default: as the tokenizer)")
    strip_accents: bool | None = _tokenizer(None, "BERT tokenizers: strip accents (default: if lowercasing)")
    keep_tokens: Sequence[str] | None = _tokenizer(
        None, "special tokens to keep whole in the text, such as '[URL],[USER]'", "TOKENS"
    )
    add_missing_tokens: bool = _tokenizer(False, "add the tokens named below if the tokenizer lacks them")
    mask_token: str | None = _tokenizer(None, "the mask token, if the tokenizer doesn't name one", "TOKEN")
    pad_token: str | None = _tokenizer(None, "the pad token, if the tokenizer doesn't name one", "TOKEN")
    cls_token: str | None = _tokenizer(None, "the cls token, if the tokenizer doesn't name one", "TOKEN")
    sep_token: str | None = _tokenizer(None, "the sep token, if the tokenizer doesn't name one", "TOKEN")
    fast_path: bool = _tokenizer(True, "false tokenizes with the tokenizers library alone, which is slower")

    objective: str = _rows(
        "mlm", "masking only, or with next-sentence or sentence-order pairs", choices=("mlm", "nsp", "sop")
    )
    max_seq_length: int = _rows(512, "the most tokens in a row, 8 to 32768", limits=(8, 32768))
    packing: str | None = _rows(
        None, "several sequences in a row (default: best-fit; none for pairs)", choices=("best-fit", "none")
    )
    short_seq_prob: float = _rows(0.1, "pairs: probability that a document gets shorter pairs")
    sentences: str | None = _rows(
        None,
        "pairs: what a sentence is (default: lines in plain text, else split)",
        choices=("lines", "split"),
    )

    dupe_factor: int = _masks(10, "epochs before a mask repeats; 0 stores no masks", limits=(0, 1000))
    masking: str = _masks(
        "token", "what to mask: " + ", ".join(scheme.summary for scheme in SCHEMES.values()), choices=SCHEMES
    )
    masked_lm_prob: float = _masks(0.15, "share of tokens to predict")
    mask_token_prob: float = _masks(0.8, "share of predictions that show the mask token")
    random_token_prob: float = _masks(0.1, "share of predictions that show a random token")
    mask_weights: Mapping[str, float] | None = _masks(
        None, 'how likely tokens are to be chosen: {"[URL]": 0, "insulin": 3}', "FILE.json"
    )
    max_predictions_per_seq: int | None = _masks(
        None, "the most predictions in a sequence (default: no limit)", limits=(1, 32768)
    )

    sources_by: str | None = _dataset(None, "write a dataset for each value, in OUTPUT/VALUE/", "FIELD")
    validation_fraction: float = _dataset(0.0, "share of documents held out, chosen by content")
    validation_by: str | None = _dataset(None, "with that: records of one value go to one split", "FIELD")
    validation_where: Sequence[str] | None = _dataset(
        None, "hold out the records such as 'split == dev'", "CONDITION"
    )
    validation_masked_lm_prob: float | None = _masks(None, "validation's rate (default: --masked-lm-prob)")
    dedup: bool = _dataset(False, "drop exact duplicates of a document")

    format: str | None = _input(None, "the input's format (default: detected by file)", choices=FORMATS)
    text_field: str | None = _input(
        None, "field with the text; a.b is nested, a,b joins two (default: text)", "NAME"
    )
    ids_field: str | None = _input(None, "instead of text, the field with token ids of --tokenizer", "NAME")
    ids_dtype: str | None = _input(None, "the type of token ids stored as raw bytes", choices=_ID_TYPES)
    encoding: str | None = _input(None, "such as cp1252, or auto (default: UTF-8, or as a BOM says)", "NAME")
    normalize: str | None = _input(None, "Unicode normalisation, before all else", choices=("nfc", "nfkc"))
    documents: str | None = _input(
        None,
        "plain text: what ends a document (default: a blank line, if any)",
        choices=("blank-line", "line", "file"),
    )
    document_separator: str | None = _input(None, "plain text: only this marker ends a document", "TEXT")
    header: str | None = _input(None, "CSV and TSV: whether row 1 names the columns", choices=("yes", "no"))
    csv_escape: str | None = _input(
        None, 'CSV: whether a quote inside a field is written as "" or \\"', choices=("double", "backslash")
    )
    on_bad_record: str = _input(
        "fail", "stop at a broken record, or skip, count and list it", choices=("fail", "skip")
    )

    where: Sequence[str] | None = _filters(None, "keep only records such as 'score >= 3'", "CONDITION")
    min_tokens: int | None = _filters(None, "drop documents with fewer tokens")
    max_tokens: int | None = _filters(None, "drop documents with more tokens")
    exclude: str | None = _filters(None, "drop the documents whose ids this file lists, line by line", "FILE")
    exclude_overlap: str | None = _filters(
        None, "drop documents that hold 13 words in a row, or an item, of this text", "INPUT"
    )

    seed: int = _dataset(12345, "seed of every random choice", limits=(0, 2**64 - 1))
    shard_tokens: int = _dataset(16_000_000, "stored tokens in a shard", limits=(8, 2**48))
    num_shards: int | None = _dataset(None, "training shards, instead of --shard-tokens", limits=(1, 10**6))

    allow: Sequence[str] | None = _dataset(None, "accept what a refusal of that name found", "NAME")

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


OPTIONS: Mapping[str, Option] = {field.name: field.metadata[Option] for field in dataclasses.fields(Config)}
#: The options that say how a file becomes documents.
READING_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.group == "input")
#: The options that change masks and nothing else in `mlm` shards, so `remask` may change them.
MASKING_OPTIONS = tuple(name for name, option in OPTIONS.items() if option.group == "masks")
#: The options that `train-tokenizer` shares with `build`.
TOKENIZER_TRAINING_OPTIONS = (
    *("do_lower_case", "strip_accents", "keep_tokens", "mask_token", "pad_token", "cls_token", "sep_token"),
    *(name for name in READING_OPTIONS if not name.startswith("ids_")),
    *("where", "min_tokens", "max_tokens", "exclude", "exclude_overlap", "dedup", "seed", "allow"),
)


def type_of(name: str) -> Any:
    """A field's type, without its `| None`."""
    declared = Config.__dataclass_fields__[name].type
    return get_args(declared)[0] if isinstance(declared, types.UnionType) else declared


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
    kind, option = type_of(name), OPTIONS[name]
    if kind == Sequence[str]:
        if isinstance(value, str):
            value = value.split(",") if name == "keep_tokens" else [value]
        valid, wanted = _is_list_of_strings(value), "a list of strings that are not empty"
        value = (tuple(value) or None) if valid else value
    elif option.choices:
        valid, wanted = value in tuple(option.choices), "one of " + ", ".join(option.choices)
    elif kind is int:
        low, high = option.limits
        valid = is_number and low <= value <= high and value == int(value)
        wanted = f"a whole number from {low} to {high}"
        value = int(value) if valid else value
    elif kind is float:
        is_rate = name.endswith("masked_lm_prob")
        valid = is_number and 0 <= value <= 1 and (value > 0 or not is_rate)
        wanted = "a number above 0, up to 1" if is_rate else "a number from 0 to 1"
        value = float(value) if valid else value
    elif kind is bool:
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
