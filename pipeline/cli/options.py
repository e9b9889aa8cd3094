"""The options of `build`, `plan` and `remask`: their flags, BERT's flags, presets and config files."""

import argparse
import dataclasses
import difflib
import functools
import tomllib
from collections.abc import Iterable
from typing import Any

from maskmill.schemas.config import CHOICES, Config, flag, full_row_budget
from maskmill.schemas.errors import UsageError
from maskmill.schemas.masking import SCHEMES

PRESETS: dict[str, dict[str, Any]] = {
    "bert": {"objective": "nsp", "max_seq_length": 128, "max_predictions_per_seq": 20}
}


#: What may follow a yes-or-no flag. Any other word after it is an input: `--dedup corpus`.
TRUTH = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
UNCLEAR_TRUTH = ("yes", "no", "y", "n", "on", "off")  # could be meant as a value or as a folder


def truth(word: str) -> bool:
    if word.lower() not in TRUTH:
        raise argparse.ArgumentTypeError(f"give true or false, not {word!r}")
    return TRUTH[word.lower()]


def whole_number(text: str) -> int:
    """Takes 16000000, 16_000_000 and 16e6."""
    try:
        return int(text)
    except ValueError:
        if float(text).is_integer():
            return int(float(text))
        raise


# Each of these gives the keywords of `add_argument` for one kind of option.
def _text(metavar: str | None, help: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": help, **more}


_choice = functools.partial(_text, None)
_count = functools.partial(_text, "N", type=whole_number)
_share = functools.partial(_text, "P", type=float)
switch = functools.partial(_text, "BOOL", type=truth, nargs="?", const=True)

_GROUPS = {
    "tokenizer": {
        "tokenizer": _text("NAME", "hub NAME[@REVISION], folder, tokenizer.json or vocab.txt (required)"),
        "do_lower_case": switch("BERT tokenizers: lowercase the text (default: the tokenizer's setting)"),
        "strip_accents": switch("BERT tokenizers: remove accents (default: when lowercasing)"),
        "keep_tokens": _text("TOKENS", "special tokens to keep whole in the text, such as '[URL],[USER]'"),
        "add_missing_tokens": switch("add the tokens named below if the tokenizer lacks them"),
        "fast_path": switch("false tokenizes with the tokenizers library alone, which is slower"),
        **{
            f"{role}_token": _text("TOKEN", f"the {role} token, if the tokenizer doesn't name one")
            for role in ("mask", "pad", "cls", "sep")
        },
    },
    "rows": {
        "objective": _choice("masking only, or with next-sentence or sentence-order pairs"),
        "max_seq_length": _count("the most tokens in a row, 8 to 32768"),
        "packing": _choice("put several sequences in a row (default: best-fit; none for pairs)"),
        "short_seq_prob": _share("pairs: probability that a document gets shorter pairs"),
        "sentences": _choice("pairs: how to find sentences (default: lines for plain text, else split)"),
    },
    "masks": {
        "dupe_factor": _count("epochs you can train before a mask repeats; 0 stores no masks"),
        "masking": _choice("what to mask: " + ", ".join(scheme.summary for scheme in SCHEMES.values())),
        "masked_lm_prob": _share("share of tokens to predict"),
        "mask_token_prob": _share("share of predictions that show the mask token"),
        "random_token_prob": _share("share of predictions that show a random token"),
        "mask_weights": _text("FILE.json", 'how likely tokens are to be chosen: {"[URL]": 0, "insulin": 3}'),
        "max_predictions_per_seq": _count("the most predictions in a sequence (default: no limit)"),
        "validation_masked_lm_prob": _share("the rate for validation (default: --masked-lm-prob)"),
    },
    "input": {
        "format": _choice("the format of the input (default: detected for each file)"),
        "text_field": _text("NAME", "field with the text; a.b is nested, a,b joins two (default: text)"),
        "ids_field": _text("NAME", "instead of text, the field with token ids of --tokenizer"),
        "ids_dtype": _choice("the type of token ids that are stored as raw bytes"),
        "normalize": _choice("Unicode normalisation of the text, before all else"),
        "encoding": _text("NAME", "such as cp1252, or auto (default: UTF-8, or as a BOM says)"),
        "documents": _choice("plain text: what ends a document (default: a blank line, if any)"),
        "document_separator": _text("TEXT", "plain text: a document ends at this marker, and only there"),
        "header": _choice("CSV and TSV: whether the first row names the columns"),
        "csv_escape": _choice('CSV: whether a quote inside a field is written as "" or as \\"'),
        "on_bad_record": _choice("stop at a broken record, or skip, count and list it"),
    },
    "filters": {
        "where": _text(
            "CONDITION", "keep only records such as 'score >= 3'; can be repeated", action="append"
        ),
        "min_tokens": _count("drop documents with fewer tokens"),
        "max_tokens": _count("drop documents with more tokens"),
        "exclude": _text("FILE", "drop the documents whose ids this file lists, one on each line"),
        "exclude_overlap": _text(
            "INPUT", "drop documents that hold 13 words in a row, or an item, of this text"
        ),
    },
    "dataset": {
        "sources_by": _text("FIELD", "write a dataset for each value of this field, in OUTPUT/VALUE/"),
        "validation_fraction": _share("share of documents held out, chosen by content"),
        "validation_by": _text("FIELD", "with that: records with the same value go to the same split"),
        "validation_where": _text(
            "CONDITION", "hold out the records such as 'split == dev'", action="append"
        ),
        "dedup": switch("drop exact duplicates of a document"),
        "seed": _count("seed of every random choice"),
        "shard_tokens": _count("stored tokens in a shard"),
        "num_shards": _count("number of training shards, instead of --shard-tokens"),
        "allow": _text("NAME", "accept what a refusal of that name found; can be repeated", action="append"),
    },
}
_DEFAULTS = {field.name: field.default for field in dataclasses.fields(Config)}
# create_pretraining_data.py's flags. The rest of them are ours with underscores for dashes.
_BERT_FLAGS = {
    "input_file": _text("GLOBS", "comma-separated; implies --preset bert"),
    "vocab_file": _text("FILE", "same as --tokenizer"),
    "random_seed": _count("same as --seed"),
    "do_whole_word_mask": switch("same as --masking word"),
    "output_file": _text("FILE", argparse.SUPPRESS),
}
_RUN_OPTIONS = ("inputs", "validation_input", "output", "workers", "overwrite", "temp_dir", "preset")


@dataclasses.dataclass(frozen=True, kw_only=True)
class BuildCall:
    inputs: list[str]
    validation: list[str]
    output: str | None
    config: Config
    workers: int | None
    overwrite: bool
    temp_dir: str | None
    preset_note: str | None


def add_config_options(parser: argparse.ArgumentParser, names: Iterable[str], *, show_defaults: bool) -> None:
    wanted = set(names)
    for title, options in _GROUPS.items():
        if chosen := {name: option for name, option in options.items() if name in wanted}:
            group = parser.add_argument_group(title)
            for name, option in chosen.items():
                if show_defaults and _DEFAULTS[name] not in (None, dataclasses.MISSING):
                    option = option | {"help": f"{option['help']} (default: {_DEFAULTS[name]})"}
                if name in CHOICES:
                    option = option | {"metavar": "{" + ",".join(CHOICES[name]) + "}"}
                group.add_argument(flag(name), **option)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", metavar="DIR", help="a local folder, s3:// or gs://")
    parser.add_argument("--overwrite", **switch("replace the dataset in that folder"))
    parser.add_argument(
        "--workers", type=int, metavar="N", help="local workers (default: as cores and memory allow)"
    )


def add_build_options(parser: argparse.ArgumentParser) -> None:
    """The parser must leave out what is not given: `argument_default=argparse.SUPPRESS`."""
    parser.add_argument(
        "inputs", nargs="*", metavar="INPUT", help="files, folders or globs; also s3://, gs://, hf://"
    )
    parser.add_argument(
        "--validation-input", action="append", metavar="INPUT", help="the validation split; can be repeated"
    )
    add_run_options(parser)
    parser.add_argument(
        "--temp-dir", metavar="DIR", help="a local build's temporary files (default: in --output)"
    )
    parser.add_argument("--config", metavar="FILE.toml", help="options from a file; the command line wins")
    parser.add_argument("--preset", choices=PRESETS, help="bert: nsp, length 128, at most 20 predictions")
    add_config_options(parser, _DEFAULTS, show_defaults=True)
    group = parser.add_argument_group("flags of BERT's create_pretraining_data.py")
    for name, option in _BERT_FLAGS.items():
        group.add_argument(f"--{name}", **option)
    for name in ("do_lower_case", "do_whole_word_mask"):
        group.add_argument(f"--no{name}", dest=name, action="store_false", help=argparse.SUPPRESS)


def build_call(arguments: argparse.Namespace) -> BuildCall:
    """Merges the options. The command line overrides a config file, and both override a preset."""
    given = dict(vars(arguments))
    given = {name: value for name, value in given.items() if value != []}
    values = (_read_config_file(given["config"]) if "config" in given else {}) | _from_bert_flags(given)
    inputs = values.get("inputs", [])
    if not inputs:
        raise UsageError("no input is given; name files, folders or globs of text")
    if "tokenizer" not in values:
        raise UsageError("--tokenizer is missing; give a hub name such as bert-base-uncased, or a path")
    preset = PRESETS[values["preset"]] if "preset" in values else {}
    from_preset = {name: value for name, value in preset.items() if name not in values}
    config = Config(**from_preset, **{name: values[name] for name in _DEFAULTS if name in values})

    needed = full_row_budget(config)
    if (cap := from_preset.get("max_predictions_per_seq")) and needed > cap:
        raise UsageError(
            f"the preset's cap of {cap} predictions would mask only {cap / config.max_seq_length:.1%} of a row of "
            f"{config.max_seq_length}; add --max-predictions-per-seq {needed}"
        )
    note = None
    if preset:
        cause = "--input_file implies " if "input_file" in given else ""
        settings = " ".join(f"{flag(name)} {value}" for name, value in from_preset.items())
        note = f"{cause}--preset {values['preset']}{settings and ': '}{settings}"
    return BuildCall(
        inputs=inputs,
        validation=values.get("validation_input", []),
        output=values.get("output"),
        config=config,
        workers=values.get("workers"),
        overwrite=values.get("overwrite", False),
        temp_dir=values.get("temp_dir"),
        preset_note=note,
    )


def _from_bert_flags(given: dict[str, Any]) -> dict[str, Any]:
    if "output_file" in given:
        raise UsageError(
            "--output_file named a TFRecord file, but maskmill writes a folder of Arrow shards; "
            "use --output DIR, and read it with maskmill.loader.Loader"
        )
    values = dict(given)
    if "input_file" in given:
        values["inputs"] = [*given.get("inputs", []), *filter(None, given["input_file"].split(","))]
        values.setdefault("preset", "bert")
    translated = {
        "vocab_file": ("tokenizer", given.get("vocab_file")),
        "random_seed": ("seed", given.get("random_seed")),
        "do_whole_word_mask": ("masking", "word" if given.get("do_whole_word_mask") else None),
    }
    for theirs, (ours, value) in translated.items():
        if value is not None and values.setdefault(ours, value) != value:
            raise UsageError(f"--{theirs} contradicts {flag(ours)} {values[ours]}; give one of them")
    return values


def _read_config_file(path: str) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            values = {key.replace("-", "_"): value for key, value in tomllib.loads(file.read()).items()}
    except (OSError, ValueError) as error:
        raise UsageError(f"--config {path} can't be read ({error}); give a TOML file of options") from None
    known = [*_DEFAULTS, *_RUN_OPTIONS]
    for key in values.keys() - known:
        close = difflib.get_close_matches(key, known, n=1)
        raise UsageError(
            f"{path}: unknown option {key}; " + (f"did you mean {close[0]}?" if close else "see --help")
        )
    wanted: dict[str, tuple[bool, str]] = {}
    for key in ("inputs", "validation_input"):
        if isinstance(paths := values.get(key), str):
            paths = values[key] = [paths]
        wanted[key] = isinstance(paths, list) and all(isinstance(path, str) for path in paths), "paths"
    wanted |= {
        "output": (isinstance(values.get("output"), str), "a path"),
        "temp_dir": (isinstance(values.get("temp_dir"), str), "a path"),
        "overwrite": (isinstance(values.get("overwrite"), bool), "true or false"),
        "preset": (values.get("preset") in list(PRESETS), " or ".join(PRESETS)),
    }
    for key, (is_valid, description) in wanted.items():
        if key in values and not is_valid:
            raise UsageError(f"{path}: {key} can't be {values[key]!r}; give {description}")
    return values
