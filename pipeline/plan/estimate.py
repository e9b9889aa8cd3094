"""`plan`: estimates a build's output, disk space and time by building a sample of its input."""

import dataclasses
import os
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from maskmill.pipeline.building import check_call, checked_temp_dir
from maskmill.pipeline.console.sources import largest_sources
from maskmill.pipeline.console.summary import counted, dropped_in, entry_line, human_bytes, recipe_line
from maskmill.pipeline.plan.corpus_sample import CorpusSample, filters_whole_documents, sample_corpus
from maskmill.pipeline.plan.trial import Trial
from maskmill.pipeline.runners.resources import usable_cores
from maskmill.pipeline.runners.workers import choose_workers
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
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, load_tokenizer

# Costs that a trial run can't measure. docs/plan.md compares the estimates with real builds.
_START_SECONDS = 2.5  # importing Beam and loading the kernels
_SECONDS_FOR_A_WORKER = 0.01  # they are started one by one
_DISK_BYTES_PER_SECOND = 1e9


@dataclasses.dataclass(frozen=True, kw_only=True)
class Estimate:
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
) -> Estimate:
    check_call("." if output is None else output, workers)
    temp_dir = checked_temp_dir(temp_dir)
    if output := output and storage.absolute(output):
        storage.check_writable(output)
    use_one_thread()  # as a worker has
    started = time.process_time()
    workload = plan_workload(inputs, config, validation=validation, exclude=output)
    tokenizer = load_tokenizer(config)
    seconds = _START_SECONDS + time.process_time() - started
    workers = choose_workers(workload.text_bytes, config, tokenizer, count=workers).count
    reading = for_reading(config, tokenizer.vocabulary)
    sample = sample_corpus(workload.slices, reading)
    exclusions = load_exclusions(reading, workload.slices)
    with tempfile.TemporaryDirectory(prefix=".maskmill-", dir=temp_dir) as folder:
        trial = Trial(sample, tokenizer, config, exclusions, folder)
    counts = trial.tally.counts
    counts[VALIDATION_FILES] = workload.tally.counts[VALIDATION_FILES]
    splits = {
        split: {
            name: counts[f"{split}.{name}"] for name in ("rows", "sequences", "tokens", "shards", "bytes")
        }
        for split in SPLITS
        if counts[f"{split}.rows"]
    }
    totals = {name: sum(split[name] for split in splits.values()) for name in ("rows", "shards", "bytes")}
    temporary_bytes = trial.run_bytes
    if output and storage.is_remote(output):  # each worker holds a shard until it is uploaded
        temporary_bytes += min(totals["bytes"], workers * counts["train.bytes"] // counts["train.shards"])

    readers = tokenizers = _busiest_reader(workload, workers)
    if readers > 1.5 / workers:  # one worker decompresses a large file, but all share its text
        workload = plan_workload(
            inputs, config, validation=validation, exclude=output, workers=workers, has_relay=True
        )
        tokenizers = _busiest_reader(workload, workers)
    sizes = [stored_tokens(shard.tokens, config, shard.split) for shard in trial.shards]
    writers = max(sum(sizes[first::workers]) for first in range(workers)) / max(1, sum(sizes))
    seconds += workers * _SECONDS_FOR_A_WORKER + trial.loading_seconds + readers * sample.reading_seconds
    seconds += tokenizers * trial.tokenizing_seconds + writers * trial.writing_seconds
    seconds += (trial.run_bytes + totals["bytes"]) / _DISK_BYTES_PER_SECOND  # all workers share one disk

    notes, warnings = _review(workload, sample, trial, tokenizer, config)
    notes += _limits(sample, trial, workload, config, workers, tokenizers, has_beam_options)
    if output:
        warnings += _output_warnings(output, temp_dir, overwrite, totals["bytes"], temporary_bytes)
    return Estimate(
        config=config,
        files=workload.tally.counts["in.files"],
        input_bytes=stored_bytes(workload.slices),
        share_read=sample.share_read,
        share_tokenized=min(1, 1 / sample.scale),
        documents=counts["in.documents"],
        text_bytes=counts["in.text_bytes"],
        tokens=counts["in.tokens"],
        dropped=dropped_in(counts),
        splits=splits,
        sources=trial.sources,
        rows=totals["rows"],
        shards=totals["shards"],
        bytes=totals["bytes"],
        temporary_bytes=temporary_bytes,
        workers=workers,
        seconds=round(seconds, 1),
        samples=[text for _, text in trial.tally.samples] if config.ids_field else sample.openings,
        notes=notes,
        warnings=warnings,
    )


def plan_lines(plan: Estimate) -> list[str]:
    config, workers = plan.config, counted(plan.workers, "worker")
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


def _review(
    workload: Workload, sample: CorpusSample, trial: Trial, tokenizer: Tokenizer, config: Config
) -> tuple[list[str], list[str]]:
    """The build's notes, and a warning for each of its refusals."""
    read, counts, frame = (
        sum_tallies([workload.tally, sample.tally]),
        trial.tally.counts,
        tokenizer.vocabulary.frame,
    )
    size = stored_bytes(workload.slices)
    doubts, odd = reading_doubts(read, config, size=size, has_every_format=sample.share_read >= 1)
    doubts += [*tokenizer.doubts, *option_doubts(config, counts), *token_doubts(trial.tally)]
    doubts += counted_doubts(counts, config, frame)
    if sample.is_everything:
        doubts += whole_corpus_doubts(config, counts, counts["validation.text_tokens"])
    allowed = [doubt for doubt in doubts if doubt.allow in (config.allow or ())]
    notes = [*tokenizer.notes, *read.note_lines(), *trial.tally.note_lines(), *token_notes(counts)]
    notes += [*rate_notes(counts, config, frame), *odd, *refuse(allowed, config.allow)]
    return notes, [f"the build will stop: {doubt}" for doubt in doubts if doubt not in allowed]


def _busiest_reader(workload: Workload, workers: int) -> float:
    """The largest share of the input that one worker gets."""
    loads = [sum(map(stored_bytes, tasks)) for tasks in workload.dealt(workers)]
    return max(loads) / max(1, sum(loads))


def _limits(
    sample: CorpusSample,
    trial: Trial,
    workload: Workload,
    config: Config,
    workers: int,
    share: float,
    has_beam_options: bool,
) -> Iterator[str]:
    """Notes on what the estimate can't know."""
    if not sample.is_everything:
        if config.dedup:
            yield "a sample can't show how much --dedup will drop, so the figures assume that it drops nothing"
        if config.validation_fraction:
            yield "the validation figures are expected values; the real ones depend on which documents are held out"
        if workload.tally.counts[VALIDATION_FILES]:
            yield "the figures assume that no training document equals one of --validation-input"
        if config.sources_by:
            yield "the sources' sizes come from the sample, which may miss the small ones"
        if filters_whole_documents(config):
            kept = f"{trial.kept_documents:,} of {len(sample.texts):,}"
            yield f"the figures rest on the {kept} sampled documents that pass the filters"
    if sample.share_read < 1:
        yield "a broken record or another language in the part that was not read would go unnoticed"
    largest = max(workload.tasks, key=stored_bytes)[0]
    total = stored_bytes(workload.slices)
    if any(part.stored_bytes == part.file_size > total / 10 for part in sample.cut_short):
        yield "a large file can only be read from its start, so its end is assumed to be like its beginning"
    if share > 1.5 / workers and largest.stored_bytes > max(2**26, total / workers):
        yield f"one worker must read {largest.location} alone; several smaller files would build faster"
    if workers > 2 * len(trial.shards):
        yield f"with {counted(len(trial.shards), 'shard')}, most workers are idle once the text is tokenized"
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
