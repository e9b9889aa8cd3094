"""`maskmill evaluate`: its arguments, its sets of text and its table."""

import argparse
import dataclasses
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from maskmill.pipeline.cli.options import COUNT, AddCommand, add_config_options, picked
from maskmill.pipeline.console.escaping import print_result, printable
from maskmill.pipeline.console.progress import progress_bar
from maskmill.pipeline.console.summary import counted, dropped_in, dropped_line, human_bytes
from maskmill.schemas.config import READING_OPTIONS, Config, flag
from maskmill.schemas.doubts import Doubt, refuse
from maskmill.schemas.errors import DataError, MaskmillError, UsageError
from maskmill.training.extra import require_train_extra

if TYPE_CHECKING:
    from maskmill.pipeline.passages import Passage
    from maskmill.training.evaluation import Comparison, Result

_OPTIONS = (
    *(name for name in READING_OPTIONS if not name.startswith("ids_") and name != "text_field"),
    *("where", "seed", "allow"),
)
#: For one set; for all sets together; and the least for a set, however many there are.
_SAMPLE_BYTES, _ALL_SAMPLES_BYTES, _LEAST_SAMPLE_BYTES = 100_000, 500_000, 2_000
_PASSAGE_BYTES = 512
_NAMED = re.compile(r"([^=/]+)=(.+)", re.DOTALL)


def add_evaluate_command(add: AddCommand) -> None:
    command = add("evaluate", _evaluate, "compare masked language models on the same text")
    command.usage = "maskmill evaluate MODEL... --on [SET=]INPUT [options]"
    command.add_argument(
        "models", nargs="+", metavar="MODEL", help="hub names or folders; the first is the baseline"
    )
    command.add_argument(
        "--on",
        action="append",
        required=True,
        metavar="[SET=]INPUT",
        help="a file, folder or glob of text that the models weren't trained on; can be repeated",
    )
    command.add_argument("--by", metavar="FIELD", help="make a set of each value of this field")
    command.add_argument(
        "--text-field", action="append", metavar="[SET=]NAME", help="as for build, for all sets or for one"
    )
    for name, help in (
        ("--sample-bytes", "the text to score from each set (default: 100e3, or less for over 5 sets)"),
        ("--passage-bytes", f"the text that a model sees at once (default: {_PASSAGE_BYTES})"),
    ):
        command.add_argument(name, **COUNT, help=help)
    add_config_options(command, _OPTIONS, show_defaults=True)


def _evaluate(arguments: argparse.Namespace) -> int:
    given = vars(arguments)
    for name in ("sample_bytes", "passage_bytes"):
        if given.get(name, 16) < 16:
            raise UsageError(f"{flag(name)} can't be {given[name]}; give 16 or more")
    require_train_extra()
    config = Config(tokenizer="unused", sources_by=given.get("by"), **picked(given, _OPTIONS))
    try:
        sets, notes = _read_sets(given, config)
    except MaskmillError as error:
        raise type(error)(error.message.replace("--sources-by", "--by")) from None
    from maskmill.training.evaluation import compare, load_candidate

    candidates = [load_candidate(name) for name in arguments.models]
    with progress_bar("Scoring", len(candidates) * sum(map(len, sets.values())), " passages") as advance:
        comparison = compare(candidates, sets, seed=config.seed, advance=advance)
    comparison = dataclasses.replace(comparison, notes=[*notes, *comparison.notes])
    print_result(dataclasses.asdict(comparison), _table_lines(comparison), as_json=arguments.json)
    return 0


def _read_sets(given: dict[str, Any], config: Config) -> tuple[dict[str, list["Passage"]], list[str]]:
    from maskmill.pipeline.passages import draw_passages, first_bytes
    from maskmill.transforms.read.corpus_checks import reading_doubts

    inputs, fields = _by_set(given["on"], None), _by_set(given.get("text_field", ()), "")
    for name in fields.keys() - {"", *inputs}:
        raise UsageError(f"--text-field names the set {name!r}, but --on has only {', '.join(inputs)}")
    sets, doubts, notes, unused = {}, list[Doubt](), [], Counter[str]()
    for name, paths in inputs.items():
        own = dataclasses.replace(config, text_field=fields.get(name, fields.get("", [None]))[-1])
        found, tally = draw_passages(
            paths,
            own,
            size=given.get("sample_bytes", _SAMPLE_BYTES),
            passage_bytes=given.get("passage_bytes", _PASSAGE_BYTES),
        )
        if not found:
            raise DataError(f"--on {name} has no text; check the input, --text-field and --where")
        for value, passages in found.items():
            parts = [name] * (len(inputs) > 1 or not config.sources_by) + [value or "(none)"] * bool(
                config.sources_by
            )
            sets["/".join(parts)] = passages
        own_doubts, own_notes = reading_doubts(tally, own)
        doubts += own_doubts
        unused.update(doubt.problem.split()[0] for doubt in own_doubts if doubt.allow == "unused-options")
        notes += [*tally.note_lines(), *own_notes]
        if dropped := dropped_in(tally.counts):
            notes.append(f"{name}: dropped {dropped_line(dropped)}")
    mixed = {"problem": "a set has both training and test files", "remedy": "name only those to score"}
    doubts = [
        doubt._replace(**mixed) if doubt.allow == "test-files" else doubt
        for doubt in doubts
        # An option need only have an effect on one set.
        if doubt.allow != "unused-options" or unused[doubt.problem.split()[0]] == len(inputs)
    ]
    size = given.get("sample_bytes", max(_LEAST_SAMPLE_BYTES, _ALL_SAMPLES_BYTES // len(sets)))
    return {name: first_bytes(own, size) for name, own in sets.items()}, [
        *notes,
        *refuse(doubts, config.allow),
    ]


def _by_set(arguments: Iterable[str], unnamed: str | None) -> dict[str, list[Any]]:
    """The values after each SET=. One without is put under `unnamed`, or if that is None, under itself."""
    values = defaultdict[str, list[str]](list)
    for argument in arguments:
        named = None if os.path.exists(argument) else _NAMED.fullmatch(argument)  # as lang=de/ may
        values[named[1] if named else argument if unnamed is None else unnamed].append(
            named[2] if named else argument
        )
    return values


def _table_lines(comparison: "Comparison") -> list[str]:
    has_differences = len(comparison.results) > len(comparison.sets)
    rows = [
        ["set", "model", "bits a byte", "95% interval", *["difference", "95% interval", ""] * has_differences]
    ]
    for name in comparison.sets:
        results = [result for result in comparison.results if result.set == name]
        rows += [[name * (not n), own.model, *_cells(own)][: len(rows[0])] for n, own in enumerate(results)]
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if 2 <= column <= 5 else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    facts = [
        f"{name}: {human_bytes(own.masked_bytes)} masked in {counted(own.documents, 'document')}"
        + f"; {own.left_out:,} of {own.stretches + own.left_out:,} stretches left out, as a model can't spell them"
        * bool(own.left_out)
        for name, own in comparison.sets.items()
    ]
    return [*lines, "", *map(printable, facts), *(printable(f"note: {note}") for note in comparison.notes)]


def _cells(result: "Result") -> list[str]:
    def written(sign: str, *numbers: float | None) -> str:
        return " to ".join(f"{number:{sign}.3f}" for number in numbers if number is not None)

    low, high, verdict = result.difference_low, result.difference_high, ""
    if low is not None and high is not None:
        verdict = "better" if high < -0.0005 else "worse" if low > 0.0005 else "within noise"
    return [
        written("", result.bits_per_byte) or "-",
        written("", result.low, result.high),
        written("+", result.difference),
        written("+", low, high),
        verdict,
    ]
