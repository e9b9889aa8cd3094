"""The commands that only read: their arguments and their output. Each imports what it needs when it runs."""

import argparse
import dataclasses
import os
import sys
from typing import Any

from maskmill.pipeline.cli.options import (
    AddCommand,
    add_build_options,
    add_config_options,
    at_least,
    build_call,
    picked,
)
from maskmill.pipeline.console.escaping import print_json, print_lines, print_result, printable
from maskmill.pipeline.console.summary import counted
from maskmill.schemas.config import READING_OPTIONS
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import SPLITS


def add_dataset_commands(add: AddCommand) -> None:
    plan = add("plan", _plan, "estimate a build's tokens, rows, bytes, disk and time from a sample")
    plan.usage = "maskmill plan INPUT... --tokenizer NAME [build's options]"
    add_build_options(plan)

    inspect = add("inspect", _inspect, "show a dataset's summary and some masked examples")
    verify = add("verify", _verify, "check a dataset's checksums, rows, masks and counts")
    report = add("report", _report, "write one HTML page about a dataset")
    for command in (inspect, verify, report):
        command.add_argument("dataset", metavar="DIR", help="a local folder, s3:// or gs://")
    inspect.add_argument("--split", choices=SPLITS, default="train", help="which split (default: train)")
    inspect.add_argument(
        "--dupe", type=at_least(0), default=0, metavar="N", help="which mask, or set of pairs (default: 0)"
    )
    rows = inspect.add_mutually_exclusive_group()
    rows.add_argument(
        "--examples", type=at_least(0), metavar="N", help="rows to show, shortened (default: 3)"
    )
    rows.add_argument("--row", type=at_least(0), metavar="N", help="show this row of the split in full")
    verify.add_argument(
        "--workers", type=at_least(1), metavar="N", help="shards read at once (default: the usable cores)"
    )
    report.add_argument(
        "--output", metavar="FILE", help="the page to write (default: report.html in the current folder)"
    )
    _add_trace(add)


def _add_trace(add: AddCommand) -> None:
    trace = add("trace", _trace, "show the texts of one training step, and find them in the corpus")
    trace.usage = "maskmill trace DIR_OR_TOML --step N --batch-size B [--corpus INPUT...] [options]"
    trace.epilog = "The corpus is read with the build's input options, unless you give others."
    trace.add_argument("dataset", metavar="DIR_OR_TOML", help="a dataset's folder, or a mixture's file")
    number: dict[str, Any] = {"type": at_least(0), "metavar": "N"}
    trace.add_argument("--step", **number, help="counted from 0 through the whole run, or from --state")
    trace.add_argument(
        "--batch-size", type=at_least(1), metavar="B", required=True, help="rows of one step, over all ranks"
    )
    order = trace.add_mutually_exclusive_group()
    order.add_argument("--seed", **number, help="the loader's seed (default: 0)")
    order.add_argument("--state", metavar="FILE", help="a loader's state as JSON; shows the step after it")
    trace.add_argument(
        "--row", **number, action="append", help="show only this row of the step; can be repeated"
    )
    trace.add_argument(
        "--corpus",
        nargs="+",
        action="extend",
        metavar="INPUT",
        help="the build's input, to find files and lines",
    )
    trace.add_argument(
        "--write-ids", metavar="FILE", help="add the shown documents' ids to this file, to exclude them"
    )
    trace.add_argument(
        "--workers",
        type=at_least(1),
        metavar="N",
        help="processes that read the corpus (default: the usable cores)",
    )
    add_config_options(trace, READING_OPTIONS, show_defaults=False)


def _plan(arguments: argparse.Namespace) -> int:
    call = build_call(arguments)
    from maskmill.pipeline.plan.estimate import plan, plan_lines

    result = plan(
        call.inputs,
        call.output,
        call.config,
        validation=call.validation,
        workers=call.workers,
        overwrite=call.overwrite,
        temp_dir=call.temp_dir,
        has_beam_options=bool(arguments.beam_options),
    )
    result.notes.extend(filter(None, [call.preset_note]))
    print_result(dataclasses.asdict(result), plan_lines(result), as_json=arguments.json)
    return 0


def _inspect(arguments: argparse.Namespace) -> int:
    from maskmill.pipeline.report.examples import pick_examples
    from maskmill.pipeline.report.inspect import inspection_json, inspection_lines
    from maskmill.pipeline.verify.dataset_reader import DatasetReader

    dataset, given = DatasetReader.open(arguments.dataset), vars(arguments)
    count, row = given.get("examples", 3), given.get("row")
    examples = pick_examples(dataset, arguments.split, arguments.dupe, count=count, row=row)
    if arguments.json:
        print_json(inspection_json(dataset, examples))
    else:
        colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
        print_lines(inspection_lines(dataset, examples, colour=colour, in_full="row" in given))
    return 0


def _verify(arguments: argparse.Namespace) -> int:
    from maskmill.pipeline.runners.resources import usable_cores
    from maskmill.pipeline.verify.verdict import verdict_lines, verify

    verdict = verify(arguments.dataset, workers=vars(arguments).get("workers") or usable_cores())
    result = {"ok": not verdict.faults, **dataclasses.asdict(verdict)}
    print_result(result, verdict_lines(verdict), as_json=arguments.json)
    return 1 if verdict.faults else 0


def _report(arguments: argparse.Namespace) -> int:
    from maskmill.pipeline.report.report import write_report

    result = write_report(arguments.dataset, vars(arguments).get("output"))
    print_result(result, [printable(result["output"])], as_json=arguments.json)
    return 0


def _trace(arguments: argparse.Namespace) -> int:
    given = vars(arguments)
    if "step" not in given and "state" not in given:
        raise UsageError("--step is missing; give the step's number, or a loader's state with --state")
    from maskmill.pipeline.console.progress import say
    from maskmill.pipeline.runners.resources import usable_cores
    from maskmill.pipeline.trace import sequences as trace
    from maskmill.schemas.document_ids import add_document_ids

    order = picked(given, ("step", "seed", "state", "row"))
    sequences = trace.step_sequences(arguments.dataset, batch_size=arguments.batch_size, **order)
    warnings = []
    if "corpus" in given:
        changes = picked(given, READING_OPTIONS)
        warnings = trace.locate(sequences, arguments.corpus, changes, given.get("workers") or usable_cores())
    if "write_ids" in given:
        added, listed = add_document_ids(
            arguments.write_ids, {sequence.document_id for sequence in sequences}
        )
        say(f"Added {counted(added, 'document id')} to {arguments.write_ids}, which now lists {listed:,}")
    print_result(trace.trace_json(sequences), trace.trace_lines(sequences), as_json=arguments.json)
    for warning in warnings:
        say(f"maskmill: warning: {warning}")
    return 0
