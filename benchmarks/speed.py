"""Times maskmill beside its peers on any corpus, and prints the tables of docs/speed.md. Start it with run.sh."""

import argparse
import dataclasses
import functools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import cases
import new_words
import steps
from cases import Case, Row
from chart import bar_chart
from corpora import Corpora
from measuring import Measured, measure

from maskmill.pipeline.runners.resources import usable_cores

HERE = Path(__file__).parent
_SLOW_PEERS = ("hugging-face", "datatrove")  # run in the first round only
_WITH_SMALL_RUNS = (
    "from maskmill.pipeline.runners.beam_import import import_beam; import_beam(); "
    "from maskmill.transforms.tokenize import blocks; blocks.BLOCK_BYTES = 2**19; "
    "from maskmill.pipeline.cli import run; run()"
)
_VERSIONS = (
    "import importlib.metadata as m, sys; "
    "print(', '.join(sorted({f'{d.name} {d.version}' for d in m.distributions() if d.name in sys.argv})))"
)
_PACKAGES = "apache-beam numba pyarrow tokenizers transformers datasets datatrove nanotoken gigatoken"


class Bench:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self._arguments, self._output = arguments, scratch / "output"
        folder = arguments.corpora or scratch
        self.corpora = Corpora(arguments.inputs, folder / "main")
        self._unspaced = Corpora(arguments.unspaced, folder / "unspaced")

    def in_turns(self, chosen: list[Case]) -> dict[Case, Measured]:
        """Each case's median times and highest memory. They take turns, so a slow spell of the machine meets all."""
        for case in dict.fromkeys(_warm_up_for(case) for case in chosen):
            self.run(case)
        runs = defaultdict(list)
        for turn in range(self._arguments.rounds):
            for case in chosen:
                if turn == 0 or case.peer not in _SLOW_PEERS:
                    runs[case].append(self.run(case))
        return {
            case: Measured(
                statistics.median(run.seconds for run in own),
                statistics.median(run.cpu_seconds for run in own),
                max(run.peak_gb for run in own),
                statistics.median(run.longest_path for run in own),
                max(run.worker_gb for run in own),
                own[0].output,
            )
            for case, own in runs.items()
        }

    def run(self, case: Case, prefix: Sequence[str] = ()) -> Measured:
        command = self._command(case)
        if case.verify_workers:
            measure(command, {})
            command = [*command[:3], "verify", str(self._output), f"--workers={case.verify_workers}"]
        with tempfile.TemporaryDirectory() as empty:
            measured = measure([*prefix, *command], {"NUMBA_CACHE_DIR": empty} if case.compiles else {})
        shutil.rmtree(self._output, ignore_errors=True)
        print(f"{measured.seconds:7.1f} s {measured.peak_gb:5.2f} GB  {' '.join(command)}", file=sys.stderr)
        return measured

    def _command(self, case: Case) -> list[str]:
        is_own = case.peer in (None, "tokenizers") and not case.old_tokenizers
        python = sys.executable if is_own else self._arguments.peer_python
        corpus, output = str(self._corpus(case)), str(self._output)
        if case.peer:
            return [
                python,
                str(HERE / "peers.py"),
                case.peer,
                corpus,
                case.tokenizer,
                output,
                str(usable_cores()),
            ]
        program = ["-c", _WITH_SMALL_RUNS] if case.small_runs else ["-m", "maskmill.pipeline"]
        options = [f"--tokenizer={case.tokenizer}", f"--output={output}", "--json", *case.options]
        if case.overlap_megabytes:
            options.append(f"--exclude-overlap={self.corpora.unrelated(case.overlap_megabytes)}")
        return [python, *program, "build", corpus, *options]

    def _corpus(self, case: Case) -> Path:
        megabytes = case.megabytes or case.scale * self._arguments.megabytes
        if case.tiny_documents:
            return self.corpora.tiny_files(case.tiny_documents, case.form)
        if case.values:
            return self.corpora.with_sources(megabytes, case.values)
        if case.form == "json lines":
            return self.corpora.json_lines(megabytes)
        if case.form == "unspaced":
            return self._unspaced.spliced(megabytes)
        if case.form.endswith(" ids"):
            return self.corpora.token_ids(megabytes, case.tokenizer, case.form.split()[0])
        if case.form == "distinct":
            return self.corpora.without_near_copies(megabytes)
        if case.form == "sentences":
            return self.corpora.sentences(megabytes)
        return self.corpora.one_file(megabytes, case.form)


def _warm_up_for(case: Case) -> Case:
    """A small run that downloads the case's tokenizer and compiles its kernels."""
    options = tuple(
        option for option in case.options if option in ("--objective=nsp", "--preset=bert", cases.HELD_OUT)
    )
    options += ("--allow=empty-validation",) * (cases.HELD_OUT in options)
    form = "sentences" if case.form == "sentences" else "json lines"
    return Case(
        case.tokenizer,
        options,
        case.peer,
        case.old_tokenizers,
        form,
        megabytes=2,
        overlap_megabytes=min(2, case.overlap_megabytes),
    )


def print_table(rows: list[Row], measured: dict[Case, Measured]) -> None:
    titles = {row.case: row.title for row in rows}
    print("| | time | CPU time | peak memory | CPU time compared |\n|---|---|---|---|---|")
    for title, case, against, more in rows:
        own, compared = measured[case], ""
        if more:
            cost = (own.cpu_seconds - measured[against].cpu_seconds) / more[0]
            compared = f"{cost * 1000:.2g} ms a {more[1]}"
        elif against and against != case:
            compared = f"{own.cpu_seconds / measured[against].cpu_seconds:.2f} times {titles[against]}"
        print(
            f"| {title} | {own.seconds:.1f} s | {own.cpu_seconds:.1f} s | {own.peak_gb:.2f} GB | {compared} |"
        )


def print_longest_paths(rows: list[Row], measured: dict[Case, Measured]) -> None:
    print("| | time | CPU time | longest path | shorter by | a worker's memory |\n|---|---|---|---|---|---|")
    for title, case, against, _ in rows:
        own = measured[case]
        times = " | ".join(f"{seconds:.1f} s" for seconds in (own.seconds, own.cpu_seconds, own.longest_path))
        gain = (
            f"{measured[against].longest_path / own.longest_path:.1f} times"
            if against not in (None, case)
            else ""
        )
        print(f"| {title} | {times} | {gain} | {own.worker_gb or own.peak_gb:.2f} GB |")


def print_steps(bench: Bench, py_spy: str) -> None:
    bench.run(_warm_up_for(cases.SAMPLED))
    print("| step | time |\n|---|---|")
    for step, spent in steps.sample(py_spy, functools.partial(bench.run, cases.SAMPLED)).most_common():
        print(f"| {step} | {spent:.1f} s |")


def check_fingerprints(measured: dict[Case, Measured]) -> None:
    for case, own in measured.items():
        other = measured.get(dataclasses.replace(case, old_tokenizers=False))
        if (
            case.old_tokenizers
            and json.loads(own.output)["fingerprint"] != json.loads(other.output)["fingerprint"]
        ):
            raise SystemExit(f"tokenizers 0.23 and 1.x gave different datasets for {case}")


def parse_arguments(names: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="+", help="files, folders or globs of text")
    parser.add_argument(
        "--unspaced", nargs="+", default=[], help="files of Chinese, Japanese or Thai, one language each"
    )
    parser.add_argument(
        "--peer-python", required=True, help="has maskmill, tokenizers 0.23, the peers and py-spy"
    )
    parser.add_argument("--tables", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument(
        "--megabytes", type=float, default=1000, help="the corpus is cut or grown to this size"
    )
    parser.add_argument("--rounds", type=int, default=3, help="runs of each command; slow peers run once")
    parser.add_argument("--corpora", type=Path, help="a folder that keeps the corpora for the next run")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()
    if "unspaced" in arguments.tables and not arguments.unspaced:
        if arguments.tables is not names:
            parser.error("the table unspaced needs --unspaced")
        arguments.tables = [name for name in names if name != "unspaced"]
    return arguments


def main() -> None:
    cores = usable_cores()
    tables = cases.tables()
    arguments = parse_arguments([*tables, "steps", "new-words"])
    print(f"{cores} cores, {arguments.megabytes:g} MB, medians of {arguments.rounds}")
    for python in (sys.executable, arguments.peer_python):
        print(subprocess.check_output([python, "-c", _VERSIONS, *_PACKAGES.split()], text=True), end="")

    with tempfile.TemporaryDirectory(prefix="maskmill-benchmark-") as scratch:
        bench = Bench(arguments, Path(scratch))
        chosen = [row.case for name in arguments.tables for row in tables.get(name, [])]
        chosen += cases.CHART.values() if arguments.chart else []
        measured = bench.in_turns(list(dict.fromkeys(chosen)))
        check_fingerprints(measured)
        for name in arguments.tables:
            print(f"\n## {name}\n", flush=True)
            if name == "steps":
                print_steps(bench, str(Path(arguments.peer_python).with_name("py-spy")))
            elif name == "new-words":
                print(new_words.check(bench.corpora.documents))
            elif name in cases.WITH_LONGEST_PATH:
                print_longest_paths(tables[name], measured)
            else:
                print_table(tables[name], measured)
    if arguments.chart:
        bars = {title: measured[case].seconds for title, case in cases.CHART.items()}
        title = f"{arguments.megabytes:g} MB of text, bert-base-uncased, {cores} cores: shorter is better"
        arguments.chart.write_text(bar_chart(title, bars))


if __name__ == "__main__":
    main()
