"""The options that commands share: the flags of `Config`, BERT's flags, presets and config files."""

import argparse
import dataclasses
import difflib
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from maskmill.schemas.config import GROUPS, OPTIONS, Config, flag, full_row_budget, type_of
from maskmill.schemas.errors import UsageError

#: Takes a command's name, its function and its line of help.
AddCommand: TypeAlias = Callable[[str, Callable[[argparse.Namespace], int], str], argparse.ArgumentParser]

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


def at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"give a whole number from {least}, not {text!r}")
        return int(text)

    return parse


#: The keywords of `add_argument` for each type of value.
SWITCH: dict[str, Any] = {"metavar": "BOOL", "type": truth, "nargs": "?", "const": True}
COUNT: dict[str, Any] = {"metavar": "N", "type": whole_number}
_KEYWORDS: dict[Any, dict[str, Any]] = {bool: SWITCH, int: COUNT, float: {"metavar": "P", "type": float}}

#: create_pretraining_data.py's flags. The rest of them are ours with underscores for dashes.
BERT_FLAGS: dict[str, dict[str, Any]] = {
    "input_file": {"metavar": "GLOBS", "help": "comma-separated; implies --preset bert"},
    "vocab_file": {"metavar": "FILE", "help": "same as --tokenizer"},
    "random_seed": {**COUNT, "help": "same as --seed"},
    "do_whole_word_mask": {**SWITCH, "help": "same as --masking word"},
    "output_file": {"help": argparse.SUPPRESS},
}
#: Those of a build that are no fields of `Config`.
RUN_OPTIONS = ("inputs", "validation_input", "output", "workers", "overwrite", "temp_dir", "preset")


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


def add_config_options(
    parser: argparse.ArgumentParser, names: Collection[str], *, show_defaults: bool
) -> None:
    """Adds a flag for each of these fields of `Config`."""
    groups = {title: parser.add_argument_group(title) for title in GROUPS}
    for field in (field for field in dataclasses.fields(Config) if field.name in names):
        option, kind = OPTIONS[field.name], type_of(field.name)
        metavar = "{" + ",".join(option.choices) + "}" if option.choices else option.metavar
        keywords: dict[str, Any] = {"help": option.help, "metavar": metavar} | _KEYWORDS.get(kind, {})
        if kind == Sequence[str] and field.name != "keep_tokens":  # which takes commas
            keywords |= {"action": "append", "help": f"{option.help}; can be repeated"}
        if show_defaults and field.default not in (None, dataclasses.MISSING):
            keywords["help"] = f"{option.help} (default: {field.default})"
        groups[option.group].add_argument(flag(field.name), **keywords)


def picked(given: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", metavar="DIR", help="a local folder, s3:// or gs://")
    parser.add_argument("--overwrite", **SWITCH, help="replace the dataset in that folder")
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
    add_config_options(parser, OPTIONS, show_defaults=True)
    group = parser.add_argument_group("flags of BERT's create_pretraining_data.py")
    for name, option in BERT_FLAGS.items():
        group.add_argument(f"--{name}", **option)
    for name in ("do_lower_case", "do_whole_word_mask"):
        group.add_argument(f"--no{name}", dest=name, action="store_false", help=argparse.SUPPRESS)


def build_call(arguments: argparse.Namespace) -> BuildCall:
    """Merges the options. The command line overrides a config file, and both override a preset."""
    given = {name: value for name, value in vars(arguments).items() if value != []}
    values = (_build_file(given["config"]) if "config" in given else {}) | _from_bert_flags(given)
    inputs = values.get("inputs", [])
    if not inputs:
        raise UsageError("no input is given; name files, folders or globs of text")
    if "tokenizer" not in values:
        raise UsageError("--tokenizer is missing; give a hub name such as bert-base-uncased, or a path")
    preset = PRESETS[values["preset"]] if "preset" in values else {}
    from_preset = {name: value for name, value in preset.items() if name not in values}
    config = Config(**from_preset, **picked(values, OPTIONS))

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


def read_config_file(path: str, *, has_training: bool = False) -> dict[str, Any]:
    """Its options, with underscores. Those that `Config` doesn't check are checked here.

    With `has_training`, those of its [training] table count too.
    """
    try:
        with open(path, encoding="utf-8-sig") as file:
            stored = tomllib.loads(file.read())
        stored = stored.pop("training", {}) | stored if has_training else stored
    except (OSError, ValueError, TypeError) as error:
        raise UsageError(f"--config {path} can't be read ({error}); give a TOML file of options") from None
    values = {key.replace("-", "_"): value for key, value in stored.items()}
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


def _build_file(path: str) -> dict[str, Any]:
    values, known = read_config_file(path), [*OPTIONS, *RUN_OPTIONS]
    for key in values.keys() - known:
        close = difflib.get_close_matches(key, known, n=1)
        raise UsageError(
            f"{path}: unknown option {key}; " + (f"did you mean {close[0]}?" if close else "see --help")
        )
    return values
