"""`plan`: estimates a build's output, disk space and time from a trial run on a sample of its input."""

import dataclasses
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from maskmill.pipeline.building import check_call, checked_temp_dir
from maskmill.pipeline.console.sources import largest_sources
from maskmill.pipeline.console.summary import counted, entry_line, human_bytes, recipe_line
from maskmill.pipeline.plan.corpus_sample import CorpusSample, filters_whole_documents, sample_corpus
from maskmill.pipeline.plan.extrapolation import dropped_in, extrapolate
from maskmill.pipeline.runners.resources import usable_cores
from maskmill.pipeline.runners.workers import Workers, choose_workers
from maskmill.schemas import storage
from maskmill.schemas.config import Config
from maskmill.schemas.doubts import refuse
from maskmill.schemas.manifest import MANIFEST_NAME, SPLITS
from maskmill.schemas.tally import VALIDATION_FILES, sum_tallies
from maskmill.transforms.read.corpus_checks import reading_doubts
from maskmill.transforms.read.files.workload import Workload, plan_workload, stored_bytes
from maskmill.transforms.read.streams.token_ids import for_reading
from maskmill.transforms.review.corpus import option_doubts, token_doubts, token_notes, whole_corpus_doubts
from maskmill.transforms.review.rows import counted_doubts, rate_notes
from maskmill.transforms.shuffle.layout import stored_tokens
from maskmill.transforms.tokenize.encoding.library import use_one_thread
from maskmill.transforms.tokenize.filters import load_exclusions
from maskmill.transforms.tokenize.tokenizer.loading import load_tokenizer

# Costs that a trial run can't measure. docs/plan.md compares the estimates with real builds.
_START_SECONDS = 2.5  # importing Beam and loading the kernels
_LAUNCHER_SECONDS, _SECONDS_FOR_A_PROCESS = 0.2, 0.01  # the build starts and serves its workers one by one
_DISK_BYTES_PER_SECOND = 1e9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """Its fields are the keys of `--json`."""

    config: Config
    files: int
    input_bytes: int
    share_read: float
    share_tokenized: float
    documents: int
    text_bytes: int
    tokens: int  # of text
    dropped: dict[str, int]
    splits: dict[str, dict[str, int]]  # rows, sequences, tokens as stored, shards and bytes
    #: With --sources-by, the documents, text_bytes and tokens of each value that the sample shows.
    sources: dict[str, dict[str, int]]
    rows: int
    shards: int
    bytes: int
    temporary_bytes: int
    workers: int
    seconds: float
    samples: list[str]  # the start of two documents, as they were read
    notes: list[str]
    warnings: list[str]  # why the build will stop


def plan(
    inputs: list[str],
    output: str | None,
    config: Config,
    *,
    validation: Sequence[str] = (),
    workers: int | None,
    overwrite: bool,
    temp_dir: str | None,
    has_beam_options: bool,
) -> Plan:
    check_call("." if output is None else output, workers)
    temp_dir = checked_temp_dir(temp_dir)
    if output := output and storage.absolute(output):
        storage.check_writable(output)
    use_one_thread()  # as a worker has
    started = time.process_time()
    workload = plan_workload(inputs, config, validation=validation, exclude=output)
    tokenizer = load_tokenizer(config)
    seconds = _START_SECONDS + time.process_time() - started
    chosen = choose_workers(workload.text_bytes, config, tokenizer, count=workers)
    workers = chosen.count
    reading = for_reading(config, tokenizer.vocabulary)
    sample = sample_corpus(workload.slices, reading)
    tally = sum_tallies([workload.tally, sample.tally])
    doubts, odd = reading_doubts(
        tally, config, size=sum(map(stored_bytes, workload.tasks)), has_every_format=sample.share_read >= 1
    )

    exclusions = load_exclusions(reading, workload.slices)
    counts, tokenized, shards, writing_seconds, sources, remarks = extrapolate(
        sample, tokenizer, config, exclusions
    )
    counts[VALIDATION_FILES] = tally.counts[VALIDATION_FILES]
    scale = sample.scale
    splits = {
        split: {
            name: counts[f"{split}.{name}"] for name in ("rows", "sequences", "tokens", "shards", "bytes")
        }
        for split in SPLITS
        if counts[f"{split}.rows"]
    }
    totals = {name: sum(split[name] for split in splits.values()) for name in ("rows", "shards", "bytes")}
    temporary_bytes = run_bytes = round(tokenized.run_bytes * scale)
    if output and storage.is_remote(output):  # each worker holds a shard until it is uploaded
        temporary_bytes += min(totals["bytes"], workers * counts["train.bytes"] // counts["train.shards"])

    share = readers = _busiest_share(_loads(workload, workers))
    if share > 1.5 / workers:  # one worker decompresses a large file, but all share its text
        workload = plan_workload(
            inputs, config, validation=validation, exclude=output, workers=workers, has_relay=True
        )
        share = _busiest_share(_loads(workload, workers))
    if workers > 1:  # each fills a word cache of its own
        seconds += _LAUNCHER_SECONDS + workers * _SECONDS_FOR_A_PROCESS + tokenized.seconds_for(scale * share)
    else:
        seconds += share * tokenized.seconds_for(scale)
    sizes = [stored_tokens(shard.tokens, config, shard.split) for shard in shards]
    writers = _busiest_share([sum(sizes[first::workers]) for first in range(workers)])
    seconds += tokenized.loading_seconds + readers * sample.reading_seconds + writers * writing_seconds
    seconds += (run_bytes + totals["bytes"]) / _DISK_BYTES_PER_SECOND  # all workers share one disk

    notes = [*tokenizer.notes, *tally.note_lines()]
    notes += _limits(sample, workload, config, workers, share, has_beam_options)
    if workers > 2 * len(shards):
        notes.append(
            f"with {counted(len(shards), 'shard')}, most workers are idle once the text is tokenized"
        )
    if filters_whole_documents(config) and not sample.is_everything:
        kept = tokenized.census.tally.counts["in.documents"]
        notes.append(
            f"the figures rest on the {kept:,} of {len(sample.texts):,} sampled documents that pass the filters"
        )
    doubts += [*tokenizer.doubts, *option_doubts(config, counts)]
    doubts += token_doubts(dataclasses.replace(tokenized.census.tally, counts=counts))
    doubts += counted_doubts(counts, config, tokenizer.vocabulary.frame)
    if sample.is_everything:
        doubts += whole_corpus_doubts(config, counts, counts["validation.text_tokens"])
    allowed = [doubt for doubt in doubts if doubt.allow in (config.allow or ())]
    notes += [*remarks, *token_notes(counts), *rate_notes(counts, config, tokenizer.vocabulary.frame)]
    notes += [*odd, *refuse(allowed, config.allow)]
    warnings = [f"the build will stop: {doubt}" for doubt in doubts if doubt not in allowed]
    if output:
        warnings += _output_warnings(output, temp_dir, overwrite, totals["bytes"], temporary_bytes)
    return Plan(
        config=config,
        files=workload.tally.counts["in.files"],
        input_bytes=sum(map(stored_bytes, workload.tasks)),
        share_read=sample.share_read,
        share_tokenized=min(1, 1 / scale),
        documents=counts["in.documents"],
        text_bytes=counts["in.text_bytes"],
        tokens=counts["in.tokens"],
        dropped={k.removeprefix("dropped."): n for k, n in sorted(dropped_in(counts).items())},
        splits=splits,
        sources=sources,
        rows=totals["rows"],
        shards=totals["shards"],
        bytes=totals["bytes"],
        temporary_bytes=temporary_bytes,
        workers=workers,
        seconds=round(seconds, 1),
        samples=[text for _, text in tokenized.census.tally.samples] if config.ids_field else sample.openings,
        notes=notes,
        warnings=warnings,
    )


def plan_lines(plan: Plan) -> list[str]:
    config, workers = plan.config, Workers(plan.workers)
    dropped = [f"{_rounded(count):,} {name.replace('_', ' ')}" for name, count in plan.dropped.items()]
    text = _about(plan.documents, "document"), human_bytes(plan.text_bytes), _about(plan.tokens, "token")
    entries = [
        ("input", f"{counted(plan.files, 'file')} of {human_bytes(plan.input_bytes)} in all"),
        ("text", ", ".join(text)),
        *(("sample", f'"{opening}"') for opening in plan.samples),
        ("dropped", ", ".join(dropped) or "nothing in the sample"),
        ("recipe", recipe_line(config)),
        *largest_sources({repr(value[:100]): size for value, size in plan.sources.items()}),
    ]
    for name, split in plan.splits.items():
        fill = split["tokens"] / split["rows"] / config.max_seq_length
        shards = f"{counted(split['shards'], 'shard')} of {human_bytes(split['bytes'])} in all"
        entries.append((name, f"{_about(split['rows'], 'row')}, {fill:.1%} full, in {shards}"))
    entries += [
        ("disk", f"{human_bytes(plan.bytes)}, and {human_bytes(plan.temporary_bytes)} more while it builds"),
        ("time", f"about {_duration(plan.seconds)} with {workers} on this machine"),
        *(("note", note) for note in plan.notes),
        *(("WARNING", warning) for warning in plan.warnings),
    ]
    read, tokenized = (f"{100 * share:.3g}%" for share in (plan.share_read, plan.share_tokenized))
    title = f"Estimated by reading {read} of the input and tokenizing {tokenized}; nothing was written"
    return [title, *(entry_line(label, content) for label, content in entries)]


def _loads(workload: Workload, workers: int) -> list[int]:
    return [sum(map(stored_bytes, tasks)) for tasks in workload.dealt(workers)]


def _busiest_share(loads: list[int]) -> float:
    """The share of the work that decides the time, given each worker's load."""
    return max(loads) / max(1, sum(loads))


def _limits(
    sample: CorpusSample,
    workload: Workload,
    config: Config,
    workers: int,
    share: float,
    has_beam_options: bool,
) -> Iterator[str]:
    """Notes on what the estimate can't know."""
    if config.dedup and not sample.is_everything:
        yield "a sample can't show how much --dedup will drop, so the figures assume that it drops nothing"
    if config.validation_fraction and not sample.is_everything:
        yield "the validation figures are expected values; the real ones depend on which documents are held out"
    if workload.tally.counts[VALIDATION_FILES] and not sample.is_everything:
        yield "the figures assume that no training document equals one of --validation-input"
    if config.sources_by and not sample.is_everything:
        yield "the sources' sizes come from the sample, which may miss the small ones"
    if sample.share_read < 1:
        yield "a broken record or another language in the part that was not read would go unnoticed"
    largest = max(workload.tasks, key=stored_bytes)[0]
    total = sum(map(stored_bytes, workload.tasks))
    if any(part.stored_bytes == part.file_size > total / 10 for part in sample.cut_short):
        yield "a large file can only be read from its start, so its end is assumed to be like its beginning"
    if share > 1.5 / workers and largest.stored_bytes > max(2**26, total / workers):
        yield f"one worker must read {largest.location} alone; several smaller files would build faster"
    if workers > usable_cores():
        yield f"the time is for {workers} cores like this machine's, which has only {usable_cores()}"
    if storage.is_remote(largest.location):
        yield "the time leaves out waiting for the network"
    if has_beam_options:
        yield "the time and the temporary disk are for a local build, and ignore Beam's options"


def _output_warnings(
    output: str, temp_dir: str | None, overwrite: bool, final_bytes: int, temporary_bytes: int
) -> Iterator[str]:
    is_remote = storage.is_remote(output)
    needs = Counter({temp_dir or (tempfile.gettempdir() if is_remote else output): temporary_bytes})
    needs += Counter({output: 0 if is_remote else final_bytes})
    try:
        found = storage.stat(output)
        if found and not found.is_folder:
            yield f"--output {output} is a file; give a folder"
        elif found and not overwrite and storage.stat(storage.join(output, MANIFEST_NAME)):
            yield f"{output} already holds a dataset, so the build needs --overwrite"
        on_disk: Counter[int] = Counter()
        for folder, size in needs.items():
            while not os.path.exists(folder):
                folder = os.path.dirname(folder)
            on_disk[disk := os.stat(folder).st_dev] += size
            needed, free = on_disk[disk], shutil.disk_usage(folder).free
            if needed > free:
                yield f"the build needs {human_bytes(needed)} in {folder}, which has {human_bytes(free)} free"
    except OSError as error:
        yield f"--output {output} can't be reached ({error}); check the path and your access"


def _about(count: int, noun: str) -> str:
    return counted(_rounded(count), noun)


def _rounded(count: int) -> int:
    """Rounds to three significant figures."""
    return round(count, 3 - len(str(count)))


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
