"""The benchmark's tables: which commands each one times, and what each is compared with."""

import dataclasses
from typing import NamedTuple

BERT, MULTILINGUAL_BERT = "google-bert/bert-base-uncased", "google-bert/bert-base-multilingual-cased"
MODERNBERT, XLM_R = "answerdotai/ModernBERT-base", "FacebookAI/xlm-roberta-base"


@dataclasses.dataclass(frozen=True)
class Case:
    """One command. By default maskmill on tokenizers 1.x, with all cores, length 512 and 10 masks."""

    tokenizer: str = BERT
    options: tuple[str, ...] = ()
    peer: str | None = None  # a name in peers.py
    old_tokenizers: bool = False
    #: Or "distinct", "unspaced", "sentences", "mds ids", "parquet ids", or one file: "", ".gz", ".zst"
    form: str = "json lines"
    scale: float = 0.25  # times --megabytes
    values: int = 0  # if any, the records have a field "source" with so many
    tiny_documents: int = 0  # instead of that; `form` is then "files", "tar" or "lines"
    megabytes: float | None = None  # instead of that
    verify_workers: int = 0  # times `verify` of the dataset, and not its build
    compiles: bool = False  # starts with no compiled kernels, as after an install
    small_runs: bool = False  # the shuffle gets a run for each 2 MB of text
    overlap_megabytes: float = 0  # of other text, for --exclude-overlap


class Row(NamedTuple):
    title: str
    case: Case
    against: Case | None = None
    more: tuple[int, str] | None = None  # how many more of what it has than `against`


def tables() -> dict[str, list[Row]]:
    workers = {n: Case(options=(f"--workers={n}",), scale=12) for n in (1, 4, 16, 32)}
    verifying = {n: Case(scale=1, verify_workers=n) for n in (1, 4)}
    sixteen = Case(options=("--workers=16",))
    members = {
        form: dataclasses.replace(sixteen, form=form, tiny_documents=50_000) for form in ("files", "tar")
    }
    tiny = {form: Case(form=form, tiny_documents=100_000) for form in ("lines", "files")}
    one_shard, shards = (Case(options=(f"--num-shards={n}",), megabytes=10) for n in (1, 1001))
    tenth, whole = (Case(options=("--shard-tokens=50000",), scale=s, small_runs=True) for s in (0.025, 0.25))
    return {
        "peers": [
            *_beside_peer("BERT", BERT, "nanotoken"),
            *_beside_peer("ModernBERT", MODERNBERT, "gigatoken"),
        ],
        "usual-routes": [
            Row("maskmill", Case(scale=1)),
            Row("Hugging Face route", Case(peer="hugging-face", scale=1), Case(scale=1)),
            Row("datatrove", Case(peer="datatrove", scale=1), Case(scale=1)),
        ],
        "workers": [
            *(Row(f"`build --workers {n}`", case, workers[1]) for n, case in workers.items()),
            Row("4 workers, a twelfth of the text", dataclasses.replace(workers[4], scale=1)),
        ],
        "verify": [Row(f"`verify --workers {n}`", case, verifying[1]) for n, case in verifying.items()],
        "tokenizers": [
            *_on_both_versions("BERT", Case()),
            *_on_both_versions("ModernBERT", Case(MODERNBERT), Case()),
            *_on_both_versions("XLM-R", Case(XLM_R), Case()),
        ],
        "unspaced": [
            *_without_spaces("XLM-R", XLM_R, "tokenizers"),
            *_without_spaces("mBERT", MULTILINGUAL_BERT, "nanotoken"),
            *_without_spaces("ModernBERT", MODERNBERT, "gigatoken"),
        ],
        "one-file": [
            Row("16 plain files", sixteen),
            Row("one .gz file", dataclasses.replace(sixteen, form=".gz"), sixteen),
            Row("50,000 files", members["files"]),
            Row("one tar of them", members["tar"], members["files"]),
        ],
        "tiny-files": [
            Row("100,000 lines of JSON", tiny["lines"]),
            Row("100,000 files", tiny["files"], tiny["lines"], (100_000, "file")),
        ],
        "sources": [
            Row("one dataset", plain := Case(values=17, scale=1)),
            *(
                Row(f"{n:,} sources", Case(options=("--sources-by=source",), values=n, scale=1), plain)
                for n in (17, 2000)
            ),
            Row("2,000 sources, a quarter of the text", Case(options=("--sources-by=source",), values=2000)),
        ],
        "token-ids": [
            Row("text, as JSON Lines", Case(scale=1)),
            *(
                Row(
                    f"ids, as {title}",
                    Case(options=("--ids-field=input_ids",), form=form, scale=1),
                    Case(scale=1),
                )
                for title, form in (("MDS with zstd", "mds ids"), ("Parquet", "parquet ids"))
            ),
        ],
        "pairs": [Row("`--preset bert`, a sentence a line", PAIRS)],
        "first-build": [
            row
            for size in (1, 10)
            for row in (
                Row(f"{size} MB", Case(megabytes=size)),
                Row(
                    f"{size} MB, after an install", Case(megabytes=size, compiles=True), Case(megabytes=size)
                ),
            )
        ],
        "shards": [
            Row("10 MB in 1 shard", one_shard),
            Row("in 1,001 shards", shards, one_shard, (1000, "shard")),
        ],
        "shuffle": [Row("a tenth of the corpus", tenth), Row("ten times the runs and shards", whole, tenth)],
        "memory": [
            Row(f"`{option}`{note}", Case(options=(option,), scale=scale), Case(options=(option,)))
            for option in ("--objective=nsp", "--dupe-factor=40")
            for scale, note in ((0.25, ""), (1, ", four times the text"))
        ],
        "near-copies": [
            row
            for title, form in (
                ("no near copies", "distinct"),
                ("16 near copies of each document", "json lines"),
            )
            for row in (
                Row(title, Case(form=form, scale=1)),
                Row(
                    f"{title}, 1% held out",
                    Case(options=(HELD_OUT,), form=form, scale=1),
                    Case(form=form, scale=1),
                ),
            )
        ],
        "overlap": [
            Row("no filter", Case()),
            Row("`--exclude-overlap` with 100 MB", Case(overlap_megabytes=100), Case()),
        ],
    }


def _beside_peer(title: str, tokenizer: str, name: str) -> list[Row]:
    peer = Case(tokenizer, peer=name, scale=1)
    return [
        Row(f"{title}: {name}", peer),
        Row(f"{title}: maskmill, `--dupe-factor 0`", Case(tokenizer, ("--dupe-factor=0",), scale=1), peer),
        Row(f"{title}: maskmill, 10 masks", Case(tokenizer, scale=1), peer),
    ]


def _without_spaces(title: str, tokenizer: str, name: str) -> list[Row]:
    own = Case(tokenizer, form="unspaced", scale=0.2)
    peer = dataclasses.replace(own, peer=name)
    return [Row(f"{title}: {name}", peer), Row(f"{title}: maskmill, 10 masks", own, peer)]


def _on_both_versions(title: str, case: Case, against: Case | None = None) -> list[Row]:
    old = dataclasses.replace(case, old_tokenizers=True)
    return [Row(f"{title}, tokenizers 1.x", case, against), Row(f"{title}, tokenizers 0.23", old, case)]


HELD_OUT = "--validation-fraction=0.01"
PAIRS = Case(options=("--preset=bert",), form="sentences", scale=0.0625)
#: These tables show how the work is divided among worker processes.
WITH_LONGEST_PATH = ("workers", "verify")
#: With one worker, so that no thread waits for the GIL.
SAMPLED = Case(options=("--workers=1",), scale=1)
CHART = {
    "nanotoken (only tokenizes)": Case(peer="nanotoken", scale=1),
    "maskmill (shuffled, packed, 10 masks)": Case(scale=1),
    "Hugging Face route (no shuffle, no masks)": Case(peer="hugging-face", scale=1),
}
