"""`train_tokenizer`: text to a tokenizer's folder."""

import dataclasses
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.console.summary import counted, entry_line, human_bytes
from maskmill.pipeline.new_tokenizer.blueprint import Blueprint
from maskmill.pipeline.new_tokenizer.quality import Fit, mark_warnings, measure_fit
from maskmill.pipeline.new_tokenizer.sample import Sample, draw_sample
from maskmill.pipeline.new_tokenizer.trainer_process import run_trainer, trainer_environment
from maskmill.pipeline.runners.os_errors import explained
from maskmill.schemas import storage
from maskmill.schemas.config import TOKENIZER_TRAINING_OPTIONS, Config, flag, keyword_errors
from maskmill.schemas.errors import DataError, MaskmillError, UsageError
from maskmill.transforms.read.files.workload import input_list
from maskmill.transforms.read.records.memory import is_in_memory, write_as_arrow
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, load_tokenizer
from maskmill.transforms.tokenize.unknown_text import WORTH_A_WARNING

# Any of an older tokenizer's would add its tokens to the new one. The first is written last.
_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainedTokenizer:
    output: str
    new: Fit  # on the held-out text
    like: Fit  # the model's own tokenizer, on the same text
    counts: dict[str, int]  # of the whole corpus, such as "in.documents" and "dropped.filtered"
    training_bytes: int
    held_out_bytes: int
    notes: list[str]
    warnings: list[str]


def train_tokenizer(
    inputs: Any,
    output: str | os.PathLike[str],
    *,
    like: Any,
    vocab_size: int = 32768,
    sample_bytes: int = 200_000_000,
    workers: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TrainedTokenizer:
    """Trains a tokenizer on a sample of `inputs`, and writes a folder for `AutoTokenizer` and `build`.

    `inputs` is what `build` takes. `like` is what `Config(tokenizer=)` takes, and gives the algorithm, normalizer,
    special tokens and template. `options` are `Config`'s keywords for input, filters and special tokens, and `seed`.
    """
    folder = storage.absolute(output) if os.fspath(output) else ""
    with keyword_errors(), explained(folder), tempfile.TemporaryDirectory(prefix="maskmill-") as scratch:
        _check_call(
            folder, overwrite, options, vocab_size=vocab_size, sample_bytes=sample_bytes, workers=workers
        )
        config, original = _load_like(like, options)
        blueprint = Blueprint(original, config.keep_tokens or ())
        if vocab_size < blueprint.smallest_size:
            raise UsageError(
                f"--vocab-size {vocab_size} has no room for the special tokens and the alphabet; "
                f"give at least {blueprint.smallest_size}"
            )
        environment = trainer_environment() | ({"RAYON_NUM_THREADS": str(workers)} if workers else {})
        paths = write_as_arrow(inputs, config, scratch) if is_in_memory(inputs) else input_list(inputs)
        sample = draw_sample(paths, config, original, size=sample_bytes, workers=workers, exclude=folder)
        if not sample.training:
            raise DataError(
                f"the corpus has no text to train on (dropped: {_dropped(sample.tally.counts)}); "
                "check the input, --text-field and the filters"
            )
        size = sum(map(len, sample.training))
        say(f"Training on {human_bytes(size)} of text ...")
        model = run_trainer(
            environment, blueprint.for_training(), blueprint.reserved, vocab_size, sample.training
        )
        if len(model["vocab"]) != vocab_size:
            more = "raise --sample-bytes" if sample.is_partial else "give more text"
            raise DataError(
                f"the {human_bytes(size)} of text has too few distinct words for --vocab-size {vocab_size}, and "
                f"gives only {len(model['vocab']):,} tokens; ask for fewer, or {more}"
            )
        files = {"tokenizer_config.json": blueprint.settings, "tokenizer.json": blueprint.filled(model)}
        contents = {
            name: json.dumps(value, ensure_ascii=False, indent=1).encode() for name, value in files.items()
        }
        for name, content in contents.items():
            Path(scratch, name).write_bytes(content)
        result = _assess(folder, load_tokenizer(Config(tokenizer=scratch)), original, sample)
        for name in _FILES:
            storage.delete(storage.join(folder, name))
        for name, content in contents.items():
            storage.write_bytes(storage.join(folder, name), content)
    return result


def _check_call(folder: str, overwrite: bool, options: dict[str, Any], **numbers: int | None) -> None:
    for name in options.keys() - set(TOKENIZER_TRAINING_OPTIONS):
        raise UsageError(f"{flag(name)} is no option for training a tokenizer; leave it out")
    for name, value in numbers.items():
        if value is not None and not (type(value) is int and 0 < value < 2**48):
            raise UsageError(f"{flag(name)} can't be {value!r}; give a whole number from 1")
    if not folder:
        raise UsageError("--output is empty; give a folder")
    storage.check_writable(folder)
    if (found := storage.stat(folder)) and not found.is_folder:
        raise UsageError(f"{folder} is a file; give --output a folder")
    for name in () if overwrite else _FILES:
        if storage.stat(storage.join(folder, name)):
            raise UsageError(f"{folder} already has a {name}; give another --output, or add --overwrite")
    try:  # now, and not after the training
        storage.write_bytes(probe := storage.join(folder, ".maskmill-probe"), b"")
        storage.delete(probe)
    except OSError as error:
        raise UsageError(f"{folder} can't be written ({error}); check --output and your access") from None
    if not found:
        storage.delete_if_empty(folder)


def _load_like(like: Any, options: dict[str, Any]) -> tuple[Config, Tokenizer]:
    try:
        config = Config(tokenizer=like, add_missing_tokens=True, **options)
        return config, load_tokenizer(config)
    except MaskmillError as error:
        raise type(error)(error.message.replace("--tokenizer", "--like")) from None


def _assess(folder: str, new: Tokenizer, original: Tokenizer, sample: Sample) -> TrainedTokenizer:
    texts, tally = sample.held_out or sample.training, sample.tally
    fit, notes = measure_fit(new, texts), tally.note_lines()
    warnings = [*original.warnings, *tally.warning_lines(), *mark_warnings(new, sample.training)]
    if not sample.held_out:
        notes.append("the sample is one passage, so the figures are for the text that was trained on")
    if fit.unknown_share > WORTH_A_WARNING:
        warnings.append(
            f"{fit.unknown_share:.1%} of the held-out text becomes the unknown token; raise --vocab-size, or for "
            "text with very long words, give --like a byte-level tokenizer such as ModernBERT's"
        )
    return TrainedTokenizer(
        output=folder,
        new=fit,
        like=measure_fit(original, texts),
        counts={
            name: n for name, n in sorted((+tally.counts).items()) if name.startswith(("in.", "dropped."))
        },
        training_bytes=sum(map(len, sample.training)),
        held_out_bytes=sum(map(len, sample.held_out)),
        notes=notes,
        warnings=warnings,
    )


def _dropped(counts: dict[str, int]) -> str:
    named = ((name.removeprefix("dropped."), n) for name, n in counts.items() if name.startswith("dropped."))
    return "; ".join(f"{name.replace('_', ' ')}: {n:,}" for name, n in named if n) or "nothing"


def trained_lines(result: TrainedTokenizer) -> list[str]:
    def described(fit: Fit) -> str:
        return (
            f"{fit.tokens_per_word:.2f} tokens a word, {fit.unknown_share:.2%} of the text unknown, "
            f"with {counted(fit.vocab_size, 'token')}"
        )

    counts = result.counts
    entries = [
        ("input", f"{counted(counts['in.documents'], 'document')}, {human_bytes(counts['in.text_bytes'])}"),
        ("dropped", _dropped(counts)),
        (
            "sample",
            f"{human_bytes(result.training_bytes)} trained on, {human_bytes(result.held_out_bytes)} held out",
        ),
        ("new", described(result.new)),
        ("--like", described(result.like)),
        *(("note", note) for note in result.notes),
        *(("WARNING", warning) for warning in result.warnings),
    ]
    return [entry_line(label, content) for label, content in entries]
