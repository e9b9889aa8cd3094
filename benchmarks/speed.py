"""Times maskmill beside its peers on any corpus, and prints the tables of docs/speed.md. Start it with run.sh."""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import corpora
from chart import bar_chart
from measuring import Measured, measure

from maskmill.pipeline.workers import usable_cores

HERE = Path(__file__).parent
BERT, ROBERTA = "bert-base-uncased", "roberta-base"
_VERSIONS = (
    "import importlib.metadata as m, sys; print(', '.join(f'{n} {m.version(n)}' for n in sys.argv[1:]))"
)


class Bench:
    def __init__(self, folder: Path, peer_python: str, repeats: int) -> None:
        self.cores, self.peer_python = usable_cores(), peer_python
        self._output, self._repeats = str(folder / "output"), repeats

    def ours(
        self, corpus: Path, tokenizer: str, *options: str, python: str = sys.executable, once: bool = False
    ) -> Measured:
        """The median time and the highest memory of several runs."""
        command = [python, "-m", "maskmill.pipeline", "build", str(corpus), "--tokenizer", tokenizer]
        runs = [
            self.run([*command, "--output", self._output, "--json", *options])
            for _ in range(1 if once else self._repeats)
        ]
        return Measured(
            statistics.median(r.seconds for r in runs), max(r.peak_gb for r in runs), runs[0].output
        )

    def all_cores_and_one(self, corpus: Path) -> tuple[float, float]:
        """The two take turns, so that a slow spell of the machine or the disk meets both."""
        options = ((), ("--workers=1",))
        turns = [
            [self.ours(corpus, BERT, *o, once=True).seconds for o in options]
            for _ in range(2 * self._repeats - 1)
        ]
        many, one = map(statistics.median, zip(*turns, strict=True))
        return many, one

    def peer(self, name: str, corpus: Path, tokenizer: str) -> float:
        python = sys.executable if name == "tokenize-only" else self.peer_python
        return self.run(
            [python, str(HERE / "peers.py"), name, str(corpus), tokenizer, self._output, str(self.cores)]
        ).seconds

    def step_seconds(self, corpus: Path) -> dict[str, float]:
        return json.loads(
            self.run([sys.executable, str(HERE / "step_shares.py"), str(corpus), BERT, self._output]).output
        )

    def run(self, command: list[str]) -> Measured:
        measured = measure(command)
        shutil.rmtree(self._output, ignore_errors=True)
        print(
            f"{measured.seconds:7.1f} s {measured.peak_gb:5.2f} GB  {' '.join(command[1:])}", file=sys.stderr
        )
        return measured


def row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def lead(title: str, ours: float, theirs: float, target: str = "") -> None:
    row(title, f"{ours:.1f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f} times faster", target)


def on_distinct_text(bench: Bench, corpus: Path, sentences: Path) -> dict[str, str]:
    """The corpus once, where the word cache has no repeats to feed on. Returns the peer's best setting."""
    size, best = f"{corpora.megabytes(corpus):.0f} MB", {}
    for tokenizer in (BERT, ROBERTA):
        peers = {name: bench.peer(name, corpus, tokenizer) for name in ("hf-processes", "hf-threads")}
        best[tokenizer] = min(peers, key=peers.__getitem__)
        theirs = peers[best[tokenizer]]
        lead(
            f"{size} of distinct text, {tokenizer}: Hugging Face route",
            bench.ours(corpus, tokenizer).seconds,
            theirs,
            "4" * (tokenizer == BERT),
        )
        if tokenizer == BERT:
            lead(
                "the same, maskmill on tokenizers 0.23",
                bench.ours(corpus, BERT, python=bench.peer_python).seconds,
                theirs,
            )
            ours, bare = bench.ours(corpus, BERT).seconds, bench.peer("tokenize-only", corpus, BERT)
            row(
                "the same, against only tokenizing with 1.x",
                f"{ours:.1f} s",
                f"{bare:.1f} s",
                f"{ours / bare:.2f} times its time",
                "",
            )
    pairs = bench.ours(sentences, BERT, "--preset=bert").seconds
    row(
        "`nsp`, length 128, 10 dupes, a sentence a line",
        f"{pairs:.1f} s",
        "",
        f"{corpora.megabytes(sentences) / pairs:.1f} MB/s",
        "5",
    )
    return best


def at_scale(bench: Bench, corpus: Path, larger: Path, best: dict[str, str], chart: Path | None) -> None:
    size, larger_size = f"{corpora.megabytes(corpus):.0f} MB", f"{corpora.megabytes(larger):.0f} MB"
    ours, peer = bench.ours(corpus, BERT), bench.peer(best[BERT], corpus, BERT)
    lead(f"{size}, {BERT}: Hugging Face route", ours.seconds, peer, "10")
    lead(
        f"{size}, {ROBERTA}: Hugging Face route",
        bench.ours(corpus, ROBERTA).seconds,
        bench.peer(best[ROBERTA], corpus, ROBERTA),
        "15",
    )
    held_back = bench.ours(corpus, BERT, python=bench.peer_python)
    if json.loads(held_back.output)["fingerprint"] != json.loads(ours.output)["fingerprint"]:
        raise SystemExit("the two lines of tokenizers gave different datasets")
    lead(f"{size}, {BERT}, maskmill on tokenizers 0.23 too", held_back.seconds, peer, "3")
    trove = bench.peer("datatrove", corpus, BERT)
    lead(f"{size}, {BERT}: datatrove's tokenizer step", ours.seconds, trove)
    bare = bench.peer("tokenize-only", corpus, BERT)
    row(
        f"{size}, {BERT}: only tokenizing with 1.x",
        f"{ours.seconds:.1f} s",
        f"{bare:.1f} s",
        f"{ours.seconds / bare:.2f} times its time",
        "at most 1.5",
    )
    lead(
        f"{size}: {bench.cores} workers against 1",
        *bench.all_cores_and_one(corpus),
        "1.7",
    )

    for title, options in (
        ("`mlm`", ()),
        ("`nsp`", ("--objective=nsp",)),
        ("`--dupe-factor 40`", ("--dupe-factor=40",)),
    ):
        small = bench.ours(corpus, BERT, *options, once=True) if options else ours
        large = bench.ours(larger, BERT, *options, once=bool(options))
        if not options:
            row(
                f"time at {larger_size} against {size}",
                f"{large.seconds:.1f} s",
                f"{small.seconds:.1f} s",
                f"{large.seconds / small.seconds:.2f} times",
                "at most 4.4",
            )
        row(
            f"peak memory, {title}, at {larger_size} against {size}",
            f"{large.peak_gb:.2f} GB",
            f"{small.peak_gb:.2f} GB",
            f"{large.peak_gb / small.peak_gb:.2f} times",
            "under 1.5 GB; at most 1.2",
        )
    if chart:
        bars = {
            "maskmill (shuffled, packed, 10 masks)": ours.seconds,
            "maskmill on tokenizers 0.23": held_back.seconds,
            "only reading and tokenizing, tokenizers 1.x": bare,
            "datatrove's tokenizer step (no masks)": trove,
            "Hugging Face route (no shuffle, no masks)": peer,
        }
        chart.write_text(bar_chart(f"{size} of text, {BERT}, {bench.cores} cores: shorter is better", bars))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "inputs", nargs="+", help="files, folders or globs; some 60 MB of text take half an hour"
    )
    parser.add_argument(
        "--peer-python", required=True, help="has maskmill, transformers, datasets and datatrove"
    )
    parser.add_argument("--copies", type=int, default=10, help="0 times the corpus once only")
    parser.add_argument(
        "--repeats", type=int, default=3, help="runs of each maskmill command; peers run once"
    )
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="maskmill-benchmark-") as name:
        folder, documents = Path(name), corpora.read_corpus(arguments.inputs)
        bench = Bench(folder, arguments.peer_python, arguments.repeats)
        megabyte = corpora.write_megabyte(folder / "megabyte", documents)
        for tokenizer in (BERT, ROBERTA):  # downloads and compiles
            bench.ours(megabyte, tokenizer, "--objective=nsp", "--packing=best-fit")
            bench.ours(megabyte, tokenizer, python=bench.peer_python)
            bench.peer("hf-threads", megabyte, tokenizer)
        bench.ours(megabyte, BERT)

        print(f"{bench.cores} cores")
        for python, names in (
            (sys.executable, "apache-beam numba pyarrow"),
            (bench.peer_python, "transformers datasets datatrove"),
        ):
            print(
                subprocess.check_output([python, "-c", _VERSIONS, "tokenizers", *names.split()], text=True),
                end="",
            )
        print("\n| measure | maskmill | compared with | result | target |\n|---|---|---|---|---|")
        row(
            "`maskmill --help`",
            f"{bench.run([sys.executable, '-m', 'maskmill.pipeline', '--help']).seconds:.2f} s",
            "",
            "",
            "0.5 s",
        )
        row("a 1 MB corpus", f"{bench.ours(megabyte, BERT).seconds:.1f} s", "", "", "3 s")
        corpus = corpora.write_copies(folder / "once", documents, 1)
        best = on_distinct_text(bench, corpus, corpora.write_sentences(folder / "sentences", documents))
        if arguments.copies:
            corpus = corpora.write_copies(folder / "copies", documents, arguments.copies)
            larger = corpora.write_copies(folder / "larger", documents, 4 * arguments.copies)
            at_scale(bench, corpus, larger, best, arguments.chart)

        seconds = bench.step_seconds(corpus)
        print(
            f"\nThe peer's best setting: {best}\n\n| step, with one worker | seconds | share |\n|---|---|---|"
        )
        for step, spent in seconds.items():
            row(step, f"{spent:.1f}", f"{spent / sum(seconds.values()):.0%}")


if __name__ == "__main__":
    main()
