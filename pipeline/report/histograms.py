"""Counts the histograms that the report plots."""

import dataclasses
import itertools

import numpy as np

from maskmill.pipeline.verify.dataset_reader import DatasetReader, batches_of
from maskmill.pipeline.verify.overlap import Finder, Overlap, Search, fingerprints
from maskmill.schemas.config import masks_per_row
from maskmill.schemas.manifest import Manifest, Shard, shards_of
from maskmill.transforms.numeric.arrays import Int64s

#: Record batches read, of about 1 MB each.
SAMPLED_BATCHES = 48
_VALIDATION_BATCHES = 3
_BINS = 32


@dataclasses.dataclass(frozen=True)
class Bin:
    first: int
    last: int  # included
    value: float


@dataclasses.dataclass(frozen=True)
class WeightedWord:
    word: str | None  # None for all the text that `mask_weights` doesn't name
    weight: float
    occurrences: int
    rate: float | None  # None without an occurrence or a stored mask


@dataclasses.dataclass(frozen=True, kw_only=True)
class Histograms:
    document_lengths: list[Bin]  # of all documents that were read
    sampled_rows: int  # of the training split; the histograms below are of these rows
    sequence_lengths: list[Bin]
    row_padding: list[Bin]  # rows, by how many tokens of padding they need
    #: The share of tokens predicted, by position in the row. Bins that no row reaches are left out.
    mask_positions: list[Bin]
    weighted_words: list[WeightedWord]  # the other text, and then the commonest first
    overlap: Overlap | None  # of validation with the sampled rows


def histograms(dataset: DatasetReader) -> Histograms:
    manifest, size = dataset.manifest, dataset.manifest.config.max_seq_length
    sequences, rows, predictions = np.zeros((3, size + 1), np.int64)  # by length, or by position
    tokens, predicted = np.zeros((2, manifest.vocab_size), np.int64)  # by id
    masks = masks_per_row(manifest.config, "train")
    held_out = (
        fingerprints(dataset.batch_holding(shard, rows.start), manifest)
        for shard in shards_of(manifest, "validation")
        for _, rows in batches_of(shard)
    )
    search = Search(list(itertools.islice(held_out, _VALIDATION_BATCHES)))
    finder = Finder(search.wanted)
    for shard, row in _sampled_batches(manifest):
        finder.add(batch := dataset.batch_holding(shard, row), manifest)
        sequences += np.bincount(batch.sequence_lengths, minlength=size + 1)
        rows += np.bincount(batch.row_lengths, minlength=size + 1)
        predictions += np.bincount(batch.positions, minlength=size + 1)
        tokens += np.bincount(batch.ids, minlength=len(tokens))
        predicted += np.bincount(batch.ids.take(batch.targets), minlength=len(tokens))
    candidates = (rows.sum() - np.cumsum(rows)) * masks  # a row has the positions below its length
    return Histograms(
        document_lengths=_document_lengths(manifest),
        sampled_rows=int(rows.sum()),
        sequence_lengths=_binned(sequences[1:], 1),
        row_padding=[
            Bin(first, end - 1, int(rows[::-1][first:end].sum()))
            for first, end in itertools.pairwise([0, *(2**p for p in range((size - 1).bit_length())), size])
        ],
        mask_positions=[
            Bin(chosen.first, chosen.last, chosen.value / among.value)
            for chosen, among in zip(_binned(predictions[:-1], 0), _binned(candidates[:-1], 0), strict=True)
            if among.value
        ],
        weighted_words=_weighted_words(dataset, tokens, predicted, masks),
        overlap=search.overlap(finder.is_found),
    )


def _weighted_words(
    dataset: DatasetReader, tokens: Int64s, predicted: Int64s, masks: int
) -> list[WeightedWord]:
    weights, special = dataset.manifest.config.mask_weights, dataset.manifest.special_ids
    if not weights:
        return []

    def counted(word: str | None, weight: float, ids: list[int]) -> WeightedWord:
        count = int(tokens[ids].sum())
        rate = int(predicted[ids].sum()) / count / masks if count * masks else None
        return WeightedWord(word, weight, count, rate)

    named = dataset.weighted_ids()
    others = set(range(len(tokens))).difference({*special.all} - {special.unk}, *named.values())
    words = [counted(word, weights[word], ids) for word, ids in named.items()]
    return [counted(None, 1, list(others)), *sorted(words, key=lambda word: -word.occurrences)]


def _sampled_batches(manifest: Manifest) -> list[tuple[Shard, int]]:
    """Evenly spaced record batches of the training split, each as its shard and first row."""
    batches = [(shard, rows.start) for shard in shards_of(manifest, "train") for _, rows in batches_of(shard)]
    count = min(SAMPLED_BATCHES, len(batches))
    return [batches[len(batches) * number // count] for number in range(count)]


def _binned(counts: Int64s, first: int) -> list[Bin]:
    """Bins of equal width. Any remainder goes to the lowest, so that the bar of full rows has the full width."""
    width = -(-len(counts) // _BINS)
    edges = [0, *range(len(counts), 0, -width)[::-1]]
    return [Bin(first + a, first + b - 1, int(counts[a:b].sum())) for a, b in itertools.pairwise(edges)]


def _document_lengths(manifest: Manifest) -> list[Bin]:
    counts = manifest.counts.get("documents_by_tokens", {})
    powers = [power for power in range(64) if str(2**power) in counts]
    shown = range(min(powers, default=0), max(powers, default=-1) + 1)
    return [Bin(2**power, 2 ** (power + 1) - 1, counts.get(str(2**power), 0)) for power in shown]
