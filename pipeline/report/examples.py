"""Picks rows of a dataset and turns each, with one of its masks, into marked-up text."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from maskmill.pipeline.console.summary import counted
from maskmill.pipeline.verify.dataset_reader import DatasetReader
from maskmill.pipeline.verify.stored_batch import StoredBatch, item_of
from maskmill.schemas.config import dupes_of, makes_pairs
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest, Shard, shards_of
from maskmill.transforms.numeric.arrays import bounds_of
from maskmill.transforms.tokenize.tokenizer.decoder import TokenDecoder

# A shortened example keeps this many tokens after and before each special token, and this many sequences.
_TOKENS_AFTER, _TOKENS_BEFORE = 72, 24
_SEQUENCES = 6


@dataclasses.dataclass(frozen=True)
class Prediction:
    position: int  # from the row's start
    fate: str  # "masked", "replaced" or "kept"
    replacement: int


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredSequence:
    start: int  # its first position in the row
    document_id: int
    document_offset: int
    first_length: int | None
    next_sentence_label: int | None
    input_ids: list[int]
    predictions: list[Prediction]


@dataclasses.dataclass(frozen=True)
class ShownRow:
    split: str
    dupe: int
    row: int  # among the split's rows; for pairs, among that dupe's
    file: str
    row_in_file: int
    sequences: list[StoredSequence]


class Segment(NamedTuple):
    kind: str  # "text", "special", "gap", "masked", "replaced" or "kept"
    text: str  # raw: escape it before it is shown
    seen: str = ""  # what the model sees, for "replaced"


_SPACE = Segment("text", " ")
LEGEND = (
    Segment("masked", "masked"),
    Segment("replaced", "replaced", "by this"),
    Segment("kept", "kept, but predicted"),
)


def pick_examples(
    dataset: DatasetReader, split: str, dupe: int, *, count: int, row: int | None = None
) -> list[ShownRow]:
    """That row, or else evenly spaced ones, the first moved forward to a row with several sequences if one is near."""
    shards = _rows_by_shard(dataset.manifest, split, dupe)
    starts = bounds_of(np.array([len(own) for _, own in shards]))
    rows, batch_holding = int(starts[-1]), functools.lru_cache(1)(dataset.batch_holding)
    if row is not None and row >= rows:
        raise UsageError(f"--row {row} is past the end of the {split} split; give 0 to {rows - 1}")
    count = min(count, rows)
    chosen = [rows * number // count for number in range(count)] if row is None else [row]
    examples = []
    for wanted in chosen:
        shard, own = shards[place := item_of(starts, wanted)]
        in_file = own[wanted - starts[place]]
        batch = batch_holding(shard, in_file - (in_file - own.start) % shard.batch_rows)
        skip = int((batch.sequence_counts[: chosen[1]] > 1).argmax()) if wanted == 0 and chosen[1:] else 0
        sequences = _sequences(batch, in_file + skip - batch.first_row, dupe, dataset.manifest)
        examples.append(ShownRow(split, dupe, wanted + skip, shard.path, in_file + skip, sequences))
    return examples


def example_json(example: ShownRow, decoder: TokenDecoder) -> dict[str, Any]:
    described = dataclasses.asdict(example)
    for sequence in described["sequences"]:
        sequence["tokens"] = list(map(decoder.token, sequence["input_ids"]))
        sequence["text"] = decoder.text(sequence["input_ids"]).strip()
        for prediction in sequence["predictions"]:
            prediction["replacement_token"] = decoder.token(prediction["replacement"])
    return described


def example_title(example: ShownRow, manifest: Manifest) -> str:
    tokens = sum(len(sequence.input_ids) for sequence in example.sequences)
    predictions = sum(len(sequence.predictions) for sequence in example.sequences)
    size = (
        f"{counted(len(example.sequences), 'sequence')}, {tokens} of {manifest.config.max_seq_length} tokens"
    )
    if not predictions:
        return f"{example.split} row {example.row}: {size}, no stored mask"
    dupe = f"{'dupe' if makes_pairs(manifest.config) else 'mask'} {example.dupe}"
    return f"{example.split} row {example.row}, {dupe}: {size}, {predictions} predicted"


def passages(
    example: ShownRow, manifest: Manifest, decoder: TokenDecoder, *, in_full: bool
) -> Iterator[tuple[str, list[Segment]]]:
    """A caption and the text of each sequence."""
    shown = example.sequences if in_full else example.sequences[:_SEQUENCES]
    for sequence in shown:
        caption = (
            f"positions {sequence.start} to {sequence.start + len(sequence.input_ids) - 1}, "
            f"document {sequence.document_id} from token {sequence.document_offset}"
        )
        if (label := sequence.next_sentence_label) is not None:
            other = "swapped or random" if manifest.config.objective == "sop" else "random"
            caption += f", label {label}: B {f'is {other}' if label else 'follows A'}"
        yield caption, list(_segments(sequence, manifest, decoder, in_full))
    if left_out := len(example.sequences) - len(shown):
        yield f"and {counted(left_out, 'more sequence')}", []


def _segments(
    sequence: StoredSequence, manifest: Manifest, decoder: TokenDecoder, in_full: bool
) -> Iterator[Segment]:
    ids, specials = sequence.input_ids, {*manifest.special_ids.all} - {manifest.special_ids.unk}
    predictions = {prediction.position - sequence.start: prediction for prediction in sequence.predictions}
    kinds = ["special" if token in specials else "text" for token in ids]
    edges = [-1, *(at for at, kind in enumerate(kinds) if kind == "special"), len(ids)]
    for at, prediction in predictions.items():
        kinds[at] = prediction.fate
    for first, last in itertools.pairwise(edges):
        gap = range(first + 1 + _TOKENS_AFTER, last - _TOKENS_BEFORE)
        if not in_full and len(gap) > _TOKENS_BEFORE:
            kinds[gap.start : gap.stop] = ["gap"] * len(gap)

    for kind, group in itertools.groupby(range(len(ids)), kinds.__getitem__):
        places = list(group)
        if kind == "gap":
            yield from (_SPACE, Segment(kind, f"… {len(places)} tokens …"), _SPACE)
        elif kind == "text":
            yield Segment(kind, decoder.text(ids[at] for at in places))
        else:
            for at in places:
                text = f" {decoder.token(ids[at])} " if kind == "special" else decoder.text([ids[at]])
                core = text.strip(" ") or text
                before, _, after = text.partition(core)
                seen = decoder.text([predictions[at].replacement]) if kind == "replaced" else ""
                yield Segment("text", before)
                yield Segment(kind, core, seen.strip(" ") or seen)
                yield Segment("text", after)


def _rows_by_shard(manifest: Manifest, split: str, dupe: int) -> list[tuple[Shard, range]]:
    """Each shard's rows that have this dupe's mask."""
    if not (shards := shards_of(manifest, split)):
        raise UsageError(
            f"the dataset has no {split} split; build one with --validation-fraction or --validation-input"
        )
    if dupe >= (dupes := max(1, dupes_of(manifest.config, split))):
        raise UsageError(f"--dupe {dupe} is too high for the {split} split; give 0 to {dupes - 1}")
    entry = dupe if makes_pairs(manifest.config) else 0
    return [(s, range(sum(s.dupe_rows[:entry]), sum(s.dupe_rows[: entry + 1]))) for s in shards]


def _sequences(batch: StoredBatch, row: int, dupe: int, manifest: Manifest) -> list[StoredSequence]:
    has_pairs, mask_id = makes_pairs(manifest.config), manifest.special_ids.mask
    mask = row * batch.masks_per_row + (0 if has_pairs else dupe)
    own = slice(*batch.mask_bounds[mask : mask + 2]) if batch.masks_per_row else slice(0)
    ids = batch.ids[slice(*batch.row_bounds[row : row + 2])].tolist()
    predictions = [
        Prediction(at, "masked" if seen == mask_id else "kept" if seen == ids[at] else "replaced", seen)
        for at, seen in zip(batch.positions[own].tolist(), batch.replacements[own].tolist(), strict=True)
    ]
    sequences = []
    for number in range(*batch.first_sequences[row : row + 2]):
        start, end = (batch.sequence_bounds[number : number + 2] - batch.row_bounds[row]).tolist()
        sequences.append(
            StoredSequence(
                start=start,
                document_id=int(batch.values["document_ids"][number]),
                document_offset=int(batch.values["document_offsets"][number]),
                first_length=int(batch.values["first_lengths"][number]) if has_pairs else None,
                next_sentence_label=int(batch.values["next_sentence_labels"][number]) if has_pairs else None,
                input_ids=ids[start:end],
                predictions=[prediction for prediction in predictions if start <= prediction.position < end],
            )
        )
    return sequences
