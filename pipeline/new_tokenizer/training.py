"""`train_tokenizer`: text to a tokenizer's folder."""

import contextlib
import dataclasses
import json
import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from maskmill.pipeline.console.escaping import printable
from maskmill.pipeline.console.summary import counted, dropped_in, dropped_line, entry_line, human_bytes
from maskmill.pipeline.new_tokenizer.blueprint import Blueprint, EmptyBlueprint
from maskmill.pipeline.new_tokenizer.learning import learn
from maskmill.pipeline.new_tokenizer.merges import require_trainers
from maskmill.pipeline.new_tokenizer.quality import Fit, measure_fits
from maskmill.pipeline.new_tokenizer.sample import Sample, draw_sample
from maskmill.pipeline.runners.os_errors import explained
from maskmill.schemas import storage
from maskmill.schemas.config import TOKENIZER_TRAINING_OPTIONS, Config, flag, keyword_errors
from maskmill.schemas.errors import DataError, MaskmillError, UsageError
from maskmill.transforms.read.files.workload import input_list
from maskmill.transforms.read.records.memory import is_in_memory, write_as_arrow
from maskmill.transforms.tokenize.tokenizer.definition import is_byte_level, token_ids
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, load_tokenizer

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


_VOCAB_SIZE, _SIZE_EXPONENT = 32768, 0.3
_VALUES_SHOWN = 40


@dataclasses.dataclass(frozen=True, kw_only=True)
class ValueFit:
    """How the tokenizers suit the text of one value of `by`."""

    text_bytes: int  # in the corpus
    share: float  # of the text that was learnt from
    new: Fit
    like: Fit


@dataclasses.dataclass(frozen=True, kw_only=True)
class TrainedTokenizer:
    output: str
    new: Fit  # on the held-out text
    like: Fit  # the model's own tokenizer, on the same text
    by: dict[str, ValueFit]  # the largest first
    counts: dict[str, int]  # of the whole corpus, such as "in.documents" and "dropped.filtered"
    training_bytes: int
    held_out_bytes: int
    notes: list[str]
    warnings: list[str]  # what would have been refused without `allow`


def train_tokenizer(
    inputs: Any,
    output: str | os.PathLike[str],
    *,
    like: Any = None,
    vocab_size: int | None = None,
    extend: Any = None,
    add: int | None = None,
    by: str | None = None,
    size_exponent: float | None = None,
    sample_bytes: int = 200_000_000,
    workers: int | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TrainedTokenizer:
    """Trains a tokenizer on a sample of `inputs`, and writes a folder for `AutoTokenizer` and `build`.

    `like` gives the algorithm, normalizer, special tokens and template for a new vocabulary of `vocab_size` (32768).
    Or `extend` keeps all its tokens, and gets `add` more. Both are what `Config(tokenizer=)` takes.
    Each value of the field `by` has a share of the sample that follows its size to the power `size_exponent` (0.3).
    `inputs` is what `build` takes. `options` are `Config`'s keywords for input, filters and special tokens, and `seed`.
    """
    folder = storage.absolute(output) if os.fspath(output) else ""
    with keyword_errors(), explained(folder), tempfile.TemporaryDirectory(prefix="maskmill-") as scratch:
        _check_choices(like, vocab_size, extend, add, by, size_exponent)
        numbers = {"vocab_size": vocab_size, "add": add, "sample_bytes": sample_bytes, "workers": workers}
        _check_call(folder, overwrite, options, **numbers)
        require_trainers()
        with _renamed({"--sources-by": "--by"}):
            with _renamed({"--tokenizer": "--like" if extend is None else "--extend"}):
                tokenizer = like if extend is None else extend
                config = Config(tokenizer=tokenizer, add_missing_tokens=True, sources_by=by, **options)
                original = load_tokenizer(config)
                blueprint = Blueprint(original) if add else EmptyBlueprint(original, config.keep_tokens or ())
            start = len(token_ids(blueprint.start))
            count = add or (vocab_size or _VOCAB_SIZE) - start
            if not add and count < (least := 0 if is_byte_level(blueprint.start) else 8):
                raise UsageError(
                    f"--vocab-size {vocab_size} has no room for the special tokens and the alphabet; "
                    f"give at least {start + least}"
                )
            sample = draw_sample(
                write_as_arrow(inputs, config, scratch) if is_in_memory(inputs) else input_list(inputs),
                config,
                original,
                size=sample_bytes,
                size_exponent=_SIZE_EXPONENT if size_exponent is None else size_exponent,
                workers=workers,
                exclude=folder,
            )
        if not sample.groups:
            raise DataError(
                f"the corpus has no text to train on (dropped: {dropped_line(dropped_in(sample.tally.counts))}); "
                "check the input, --text-field and the filters"
            )
        definition, notes, allowed = learn(blueprint, sample, config, count)
        if (size := len(token_ids(definition))) != start + count:
            asked = f"--add {add}" if add else f"--vocab-size {start + count}"
            is_partial = any(group.is_partial for group in sample.groups.values())
            raise DataError(
                f"the text has too few distinct words for {asked}, and gives only {size - start * bool(add):,} "
                f"tokens; ask for fewer, or {'raise --sample-bytes' if is_partial else 'give more text'}"
            )
        files = {"tokenizer_config.json": blueprint.settings, "tokenizer.json": definition}
        contents = {
            name: json.dumps(value, ensure_ascii=False, indent=1).encode() for name, value in files.items()
        }
        for name, content in contents.items():
            Path(scratch, name).write_bytes(content)
        if add:  # its ids stay, so it matters that some were added before the learnt ones
            notes += [note for note in original.notes if note.startswith("added ")]
        result = _assess(folder, load_tokenizer(Config(tokenizer=scratch)), original, sample, notes, allowed)
        for name in _FILES:
            storage.delete(storage.join(folder, name))
        for name, content in contents.items():
            storage.write_bytes(storage.join(folder, name), content)
    return result


def _check_choices(
    like: object, vocab_size: object, extend: object, add: object, by: object, exponent: object
) -> None:
    if (like is None) == (extend is None):
        raise UsageError("give either --like for a new vocabulary, or --extend to add to a model's")
    if (extend is None) != (add is None) or None not in (add, vocab_size):
        raise UsageError("--extend goes with --add, the number of new tokens, and --like with --vocab-size")
    if exponent is not None and by is None:
        raise UsageError("--size-exponent needs --by, the field whose values it balances")
    if exponent is not None and not (isinstance(exponent, int | float) and 0 <= exponent <= 1):
        raise UsageError(f"--size-exponent can't be {exponent!r}; give a number from 0 (equal shares) to 1")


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


@contextlib.contextmanager
def _renamed(options: dict[str, str]) -> Iterator[None]:
    """Shared code knows these options by the names that `build` has for them."""
    try:
        yield
    except MaskmillError as error:
        raise type(error)(re.sub("|".join(options), lambda found: options[found[0]], error.message)) from None


def _assess(
    folder: str, new: Tokenizer, original: Tokenizer, sample: Sample, notes: list[str], allowed: list[str]
) -> TrainedTokenizer:
    groups, tally = dict(sorted(sample.groups.items(), key=lambda item: -item[1].text_bytes)), sample.tally
    texts = [group.held_out or group.training for group in groups.values()]
    (fit, *fits), (old_fit, *old_fits) = measure_fits(new, texts), measure_fits(original, texts)
    if single := sum(not group.held_out for group in groups.values()):
        whose = f" for {counted(single, 'value')}" * (len(groups) > 1)
        notes.append(f"the sample is one passage{whose}, so those figures are for text that was trained on")
    return TrainedTokenizer(
        output=folder,
        new=fit,
        like=old_fit,
        by={
            value: ValueFit(text_bytes=group.text_bytes, share=group.share, new=own, like=old)
            for (value, group), own, old in zip(groups.items(), fits, old_fits, strict=True)
            if list(groups) != [""]
        },
        counts={
            name: n for name, n in sorted((+tally.counts).items()) if name.startswith(("in.", "dropped."))
        },
        training_bytes=sum(len(text) for group in groups.values() for text in group.training),
        held_out_bytes=sum(len(text) for group in groups.values() for text in group.held_out),
        notes=[*sample.notes, *notes],
        warnings=allowed,
    )


def trained_lines(result: TrainedTokenizer) -> list[str]:
    def described(fit: Fit) -> str:
        return (
            f"{fit.tokens_per_word:.2f} tokens a word, {fit.unknown_share:.2%} of the text unknown, "
            f"with {counted(fit.vocab_size, 'token')}"
        )

    counts = result.counts
    entries = [
        ("input", f"{counted(counts['in.documents'], 'document')}, {human_bytes(counts['in.text_bytes'])}"),
        ("dropped", dropped_line(dropped_in(counts))),
        (
            "sample",
            f"{human_bytes(result.training_bytes)} trained on, {human_bytes(result.held_out_bytes)} held out",
        ),
        ("new", described(result.new)),
        ("old", described(result.like)),
        *(("note", note) for note in (*result.notes, *result.warnings)),
    ]
    return [*(entry_line(label, content) for label, content in entries), *_value_lines(result.by)]


def _value_lines(by: dict[str, ValueFit]) -> list[str]:
    def line(value: str, *cells: str) -> str:
        return f"  {printable(value[:24]):<{width}}" + "{:>10}{:>9}{:>20}{:>7}{:>10}".format(*cells)

    shown = list(by.items())[:_VALUES_SHOWN]
    width = max([12, *(len(printable(value[:24])) for value, _ in shown)])
    rows = [
        line(
            value or "(none)",
            human_bytes(own.text_bytes),
            f"{own.share:.1%}",
            f"{own.new.bytes_per_token:.2f}",
            f"{own.like.bytes_per_token:.2f}",
            f"{own.new.unknown_share:.2%}",
        )
        for value, own in shown
    ]
    more = [f"  and {len(by) - len(shown):,} more, which --json lists"] * (len(by) > len(shown))
    return (
        ["", line("", "corpus", "sample", "bytes a token: new", "old", "unknown"), *rows, *more] if by else []
    )
