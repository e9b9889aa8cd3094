"""`maskmill train-tokenizer`: its arguments and its output."""

import argparse
import dataclasses
import os

from maskmill.pipeline.cli.options import COUNT, SWITCH, AddCommand, add_config_options, picked
from maskmill.pipeline.console.escaping import print_result, printable
from maskmill.schemas.config import TOKENIZER_TRAINING_OPTIONS

_OWN_OPTIONS = (
    *("inputs", "output", "like", "vocab_size", "extend", "add", "by", "size_exponent"),
    *("sample_bytes", "workers", "overwrite"),
)


def add_train_tokenizer_command(add: AddCommand) -> None:
    command = add("train-tokenizer", _train, "train a tokenizer on your own text, or extend a model's")
    command.usage = (
        "maskmill train-tokenizer INPUT... (--like MODEL | --extend MODEL --add N) --output DIR [options]"
    )
    command.add_argument("inputs", nargs="+", metavar="INPUT", help="files, folders or globs, as for build")
    command.add_argument("--like", metavar="MODEL", help="gives the algorithm, special tokens and template")
    command.add_argument("--extend", metavar="MODEL", help="keeps all its tokens and their ids")
    command.add_argument("--by", metavar="FIELD", help="balance this field's values, and report on each")
    command.add_argument(
        "--size-exponent",
        type=float,
        metavar="X",
        help="--by: shares follow size to this power (default: 0.3)",
    )
    command.add_argument("--output", required=True, metavar="DIR", help="a local folder, s3:// or gs://")
    command.add_argument("--overwrite", **SWITCH, help="replace the tokenizer in that folder")
    for name, help in (
        ("--vocab-size", "--like: tokens, with the special ones (default: 32768)"),
        ("--add", "--extend: new tokens"),
        ("--sample-bytes", "the most text to train on (default: 200e6)"),
        ("--workers", "processes that read, and threads that train (default: the usable cores)"),
    ):
        command.add_argument(name, **COUNT, help=help)
    add_config_options(command, TOKENIZER_TRAINING_OPTIONS, show_defaults=True)


def _train(arguments: argparse.Namespace) -> int:
    from maskmill.pipeline.new_tokenizer.training import train_tokenizer, trained_lines

    given = vars(arguments)
    if given.get("workers", 0) > 0:
        os.environ["RAYON_NUM_THREADS"] = str(arguments.workers)  # the library's only setting for its threads
    result = train_tokenizer(**picked(given, (*_OWN_OPTIONS, *TOKENIZER_TRAINING_OPTIONS)))
    lines = [f"Trained {printable(arguments.output)}", *trained_lines(result)]
    print_result(dataclasses.asdict(result), lines, as_json=arguments.json)
    return 0
