"""What a mixture costs: speed beside `Loader`, a start with 1,833 sources, and what 32 hosts fetch.

    maskmill build CORPUS --tokenizer bert-base-uncased --output DATASET
    python benchmarks/mixture.py DATASET [speed] [sources] [hosts]

Every source is DATASET under another name, and so has its own order. A larger source is a manifest that lists
DATASET's shards several times. Speed is measured as in loader.py, and each ratio is the median of the rounds'.
"""

import argparse
import dataclasses
import itertools
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from maskmill.loader import Loader, MixtureLoader
from maskmill.loader.reading.split import StoredSplit
from maskmill.schemas import Mixture, Phase, read_manifest
from maskmill.schemas.manifest import encode_manifest

ENDLESS = 10**12  # tokens
BATCH_SIZE = 64
HOSTS = 32


def verdict(is_met: bool, target: str) -> str:
    return f"({'meets' if is_met else 'MISSES'} the target of {target})"


def enlarged(folder: Path, path: Path, copies: int) -> Path:
    path.mkdir()
    for file in folder.iterdir():
        if file.name != "manifest.json":
            (path / file.name).symlink_to(file.absolute())
    manifest = read_manifest(folder)
    larger = dataclasses.replace(manifest, shards=manifest.shards * copies)
    (path / "manifest.json").write_bytes(encode_manifest(larger))
    return path


def iter_forever(epochs: Iterable[Any]) -> Iterator[Any]:
    return itertools.chain.from_iterable(itertools.repeat(epochs))


def speed(folder: Path, options: argparse.Namespace) -> None:
    import datasets
    import torch

    from loader import BASELINE, tokens_a_second, usual_route

    def ten_sources(rate: float | None) -> MixtureLoader:
        weights = {f"source {number}": 1 / number for number in range(1, 11)}
        phase = Phase(tokens=ENDLESS, weights=weights, masked_lm_prob=rate)
        return MixtureLoader(
            Mixture(sources=dict.fromkeys(weights, folder), phases=[phase]),
            batch_size=BATCH_SIZE,
            attention="own",
        )

    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as scratch:
        single = enlarged(folder, Path(scratch, "single"), 10)
        sides = [
            iter_forever(usual_route(folder, BATCH_SIZE, f"{scratch}/usual")[BASELINE]),
            iter_forever(Loader(single, batch_size=BATCH_SIZE, attention="own")),
            *(iter(ten_sources(rate)) for rate in (None, 0.15, 0.3)),
        ]
        for side in sides:  # opens the lanes
            tokens_a_second(side, 1)
        rounds = [[tokens_a_second(side, 0.5) for side in sides] for _ in range(options.rounds)]

    def ratio(side: int, other: int) -> float:
        return statistics.median(rates[side] / rates[other] for rates in rounds)

    print(f"Loader: {ratio(1, 0):.1f} x {BASELINE}")
    print(f"10 sources: {ratio(2, 1):.2f} x Loader", verdict(ratio(2, 1) >= 0.7, "0.7"))
    for side, rate in ((3, 0.15), (4, 0.3)):
        times = ratio(side, 0)
        print(f"10 sources, masks drawn at {rate}: {times:.1f} x the collator", verdict(times >= 25, "25"))


def sources(folder: Path, options: argparse.Namespace) -> None:
    import torch  # noqa: F401  (before the clock starts, but counted in the memory)

    weights = {f"language {number}": number**-0.5 for number in range(1, 1834)}
    mixture = Mixture(sources=dict.fromkeys(weights, folder), phases=[Phase(tokens=ENDLESS, weights=weights)])
    process, started = psutil.Process(), time.perf_counter()
    batches = iter(MixtureLoader(mixture, batch_size=BATCH_SIZE, attention="own"))
    next(batches)
    seconds = time.perf_counter() - started
    files = max(process.num_fds() for _ in itertools.islice(batches, options.steps))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if psutil.MACOS else 1024)
    print(f"1,833 sources: first batch after {seconds:.1f} s", verdict(seconds < 10, "10 s"))
    print(f"  over {options.steps} steps, at most {peak / 1e9:.2f} GB", verdict(peak < 1e9, "1 GB"))
    print(f"  and {files} open files", verdict(files < 100, "100"))


def hosts(folder: Path, options: argparse.Namespace) -> None:
    """A host's cache fetches each record batch that the host reads once, so this counts those."""
    read, fetched = StoredSplit.read, set()

    def noting(split: StoredSplit, *batch: int, **rest: object) -> object:
        fetched.add((host, split.folder, *batch))
        return read(split, *batch, **rest)

    with tempfile.TemporaryDirectory() as scratch, mock.patch.object(StoredSplit, "read", noting):
        paths = {
            f"source {number}": enlarged(folder, Path(scratch, str(number)), -(-options.copies // number))
            for number in range(1, 11)
        }
        for rows in options.host_rows:
            fetched.clear()
            for host in range(HOSTS):
                ranks = {"rank": host, "world_size": HOSTS}
                for _ in MixtureLoader(Mixture(sources=paths), batch_size=rows, framework="numpy", **ranks):
                    pass
            used = len({batch[1:] for batch in fetched})
            ratio = len(fetched) / used
            print(
                f"{HOSTS} hosts, {rows} rows a step each, 10 sources with {used:,} record batches: "
                f"{ratio:.2f} fetched for each one used",
                verdict(ratio <= 1.5, "1.5"),
            )


def main() -> None:
    parts = {part.__name__: part for part in (speed, sources, hosts)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", type=Path, help="a folder that `maskmill build` wrote")
    parser.add_argument("parts", nargs="*", help="by default, all three")
    parser.add_argument("--rounds", type=int, default=15, help="of the speed measurement")
    parser.add_argument("--steps", type=int, default=1000, help="with 1,833 sources")
    parser.add_argument("--copies", type=int, default=12, help="the hosts' largest source, in DATASETs")
    parser.add_argument("--host-rows", type=int, nargs="+", default=[32, 256], help="in one host's step")
    options = parser.parse_args()
    for name in options.parts or parts:  # each in a new process, so that its memory is its own
        process = multiprocessing.get_context("spawn").Process(
            target=parts[name], args=(options.dataset, options)
        )
        process.start()
        process.join()
        if process.exitcode:
            raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
