"""`maskmill train-tokenizer`: its arguments and its output."""

import argparse
import dataclasses
import json

from maskmill.pipeline.cli.dataset_commands import AddCommand
from maskmill.pipeline.cli.options import add_config_options, switch, whole_number
from maskmill.pipeline.console.escaping import print_lines, printable
from maskmill.pipeline.console.progress import say
from maskmill.schemas.config import TOKENIZER_TRAINING_OPTIONS

_OWN_OPTIONS = ("inputs", "output", "like", "vocab_size", "sample_bytes", "workers", "overwrite")


def add_train_tokenizer_command(add: AddCommand) -> None:
    command = add("train-tokenizer", _train, "train a tokenizer like a model's on your own text")
    command.usage = "maskmill train-tokenizer INPUT... --like MODEL --output DIR [options]"
    command.add_argument("inputs", nargs="+", metavar="INPUT", help="files, folders or globs, as for build")
    command.add_argument(
        "--like", required=True, metavar="MODEL", help="gives the algorithm, special tokens and template"
    )
    command.add_argument("--output", required=True, metavar="DIR", help="a local folder, s3:// or gs://")
    command.add_argument("--overwrite", **switch("replace the tokenizer in that folder"))
    for name, help in (
        ("--vocab-size", "tokens, with the special ones (default: 32768)"),
        ("--sample-bytes", "the most text to train on (default: 200e6)"),
        ("--workers", "processes that read, and threads that train (default: the usable cores)"),
    ):
        command.add_argument(name, type=whole_number, metavar="N", help=help)
    add_config_options(command, TOKENIZER_TRAINING_OPTIONS, show_defaults=True)


def _train(arguments: argparse.Namespace) -> int:
    from maskmill.pipeline.new_tokenizer.training import train_tokenizer, trained_lines

    given = vars(arguments)
    result = train_tokenizer(
        **{name: given[name] for name in (*_OWN_OPTIONS, *TOKENIZER_TRAINING_OPTIONS) if name in given}
    )
    if arguments.json:
        print(json.dumps(dataclasses.asdict(result), indent=1))
        for warning in result.warnings:
            say(f"maskmill: warning: {warning}")
    else:
        print_lines([f"Trained {printable(arguments.output)}", *trained_lines(result)])
    return 0
