"""`maskmill train`: its options and its output. The first process prepares the folder, and then all train."""

import argparse
import dataclasses
import os
from typing import TYPE_CHECKING, Any

from maskmill.pipeline.cli.options import (
    BERT_FLAGS,
    COUNT,
    RUN_OPTIONS,
    SWITCH,
    AddCommand,
    add_build_options,
    build_call,
    picked,
    read_config_file,
)
from maskmill.pipeline.console.escaping import print_result, printable
from maskmill.pipeline.console.progress import say
from maskmill.schemas.config import MASKING_OPTIONS, OPTIONS, flag
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import MANIFEST_NAME
from maskmill.schemas.mixture import is_mixture
from maskmill.training.extra import require_train_extra
from maskmill.training.recipe import NEW_MODELS, SIZES, Recipe

if TYPE_CHECKING:
    from maskmill.pipeline.run_folder import Text

_OPTIONS: dict[str, dict[str, Any]] = {
    "from": {"metavar": "MODEL", "help": "the pretrained model to adapt: a hub name or a folder"},
    "new": {"choices": NEW_MODELS, "help": "or a new model, which for text needs --tokenizer"},
    "size": {"choices": SIZES, "help": "of the new model (default: mini)"},
    "transfer_vocabulary": {**SWITCH, "help": "move the pretrained model to the data's tokenizer"},
    "diffusion": {**SWITCH, "help": "train a masked diffusion model: each sequence draws its own rate"},
    "steps": {**COUNT, "help": "updates in all, in place of --passes"},
    "passes": {"type": float, "metavar": "N", "help": "over the data (default: 3, or 1 for a new model)"},
    "batch_tokens": {**COUNT, "help": "of an update, over all processes"},
    "learning_rate": {"type": float, "metavar": "RATE", "help": "its peak (default: by the model)"},
}
#: The options of `build` that the loader has too, and which so apply to a dataset or a mixture.
_LOADER_OPTIONS = ("masked_lm_prob", "mask_weights", "exclude")


def add_train_command(add: AddCommand) -> None:
    command = add("train", _train, "train a masked language model on text, a dataset or a mixture")
    command.usage = "maskmill train INPUT... (--from MODEL | --new KIND) --output DIR [options]"
    command.epilog = (
        "Text is built with the model's tokenizer and a validation split. The same command resumes."
    )
    group = command.add_argument_group("training")
    for name, option in _OPTIONS.items():
        group.add_argument(flag(name), **option)
    add_build_options(command)


def _train(arguments: argparse.Namespace) -> int:
    given, training_arguments = _with_config_file(vars(arguments))
    output, inputs = given.get("output"), given.get("inputs", [])
    if not isinstance(output, str) or not output or "://" in output:
        raise UsageError("--output is missing or not local; give a local folder for the model")
    dataset = _dataset_among(inputs, given)
    recipe = Recipe(
        pretrained=given.get("from"),
        **{name: given[name] for name in (*_OPTIONS, "seed") if name in given and name != "from"},
        loading=picked(given, _LOADER_OPTIONS) if dataset else {},
        arguments=training_arguments,
    )
    for name in (name for name in MASKING_OPTIONS if name in given and recipe.diffusion):
        raise UsageError(
            f"--diffusion draws its own masks, so {flag(name)} would have no effect; leave it out"
        )
    require_train_extra()
    from maskmill.pipeline.run_folder import prepare
    from maskmill.training.defaults import check_arguments, passes_of
    from maskmill.training.job import train
    from maskmill.training.models import hidden_progress_bars, row_options

    check_arguments(recipe)
    if recipe.pretrained and os.path.realpath(recipe.pretrained) == os.path.realpath(output):
        raise UsageError("--output is the folder of --from, whose model would be lost; give another")
    with hidden_progress_bars():
        fitting = row_options(recipe.pretrained) if recipe.pretrained else {}
        text = dataset or _text(given, fitting)
        data = prepare(output, text, recipe.fixed, overwrite=given.get("overwrite", False))
        if "sources_by" in given and recipe.steps is None:  # as for any other text, and not once as a mixture
            recipe = dataclasses.replace(recipe, passes=passes_of(recipe))
        result = train(recipe, data, output, say)
    if result is None:
        return 0
    width = max((len(row[0]) for row in result.table()), default=0)
    table = [f"  {name:{width}}  {before:>8}  {after:>8}" for name, before, after in result.table()]
    title = f"Trained {output} for {result.steps:,} updates, on {result.tokens:,} tokens"
    print_result(dataclasses.asdict(result), map(printable, [title, *table]), as_json=arguments.json)
    return 0


def _text(given: dict[str, Any], fitting: dict[str, Any]) -> "Text":
    """`fitting` are the options that the model needs. The user's own win."""
    from maskmill.pipeline.run_folder import Text

    if given.get("objective", "mlm") == "mlm" and not given.keys() & {"preset", "input_file"}:
        fitting = fitting | {"dupe_factor": 0}  # each pass draws its own masks
    if "vocab_file" in given:
        fitting = {name: value for name, value in fitting.items() if name != "tokenizer"}
    if "tokenizer" in given:  # which may not have the model's special tokens
        fitting = {name: value for name, value in fitting.items() if not name.endswith("_token")}
    call = build_call(argparse.Namespace(**fitting | given))
    return Text(
        inputs=call.inputs,
        validation=call.validation,
        config=call.config,
        chooses_split=not given.keys() & {"validation_fraction", "validation_input", "validation_where"},
        workers=call.workers,
        temp_dir=call.temp_dir,
    )


def _with_config_file(flags: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Our options, of which the command line's win; and the file's other keys, for `TrainingArguments`."""
    flags = {name: value for name, value in flags.items() if value != []}
    if (path := flags.pop("config", None)) is None:
        return flags, {}
    values = read_config_file(path, has_training=True)
    if flags.keys() & {"steps", "passes"}:
        values = {key: value for key, value in values.items() if key not in ("steps", "passes")}
    ours = {key: values.pop(key) for key in (*_OPTIONS, *OPTIONS, *RUN_OPTIONS) if key in values}
    return ours | flags, values


def _dataset_among(inputs: list[str], given: dict[str, Any]) -> str | None:
    """The dataset or mixture that was given in place of text."""
    from maskmill.schemas import storage

    def is_dataset(path: str) -> bool:
        if (
            storage.is_on_hub(path)
            or set(path) & set("*?")
            or not (found := storage.stat(storage.absolute(path)))
        ):
            return False
        manifest = storage.join(storage.absolute(path), MANIFEST_NAME)
        return (
            found.is_folder
            and bool(storage.stat(manifest))
            and b'"recipe_version"' in storage.read_bytes(manifest)
        )

    if not (datasets := [path for path in inputs if is_mixture(path) or is_dataset(path)]):
        return None
    if len(inputs) > 1:
        raise UsageError(
            f"{datasets[0]} is built already, so give it alone; to train on several, write a mixture"
        )
    for name in picked(given, (*OPTIONS, *RUN_OPTIONS, *BERT_FLAGS)):
        if name not in (*_LOADER_OPTIONS, "seed", "inputs", "output", "overwrite"):
            raise UsageError(f"{flag(name)} is for text, and {datasets[0]} is built already; leave it out")
    return datasets[0]
