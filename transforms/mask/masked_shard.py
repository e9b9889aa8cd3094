"""The element that leaves `Mask`."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from maskmill.schemas.config import Config, makes_pairs, masks_per_row, rate_of
from maskmill.schemas.masking import MaskRule
from maskmill.schemas.shards import shard_schema, token_dtype
from maskmill.schemas.tally import Tally
from maskmill.transforms.mask.masker import Masker, Masks
from maskmill.transforms.mask.text import RowTokens
from maskmill.transforms.mask.weights import weights_by_id
from maskmill.transforms.numeric.arrays import Int64s, UInt64s, bounds_of
from maskmill.transforms.numeric.compiled import lean_kernel
from maskmill.transforms.numeric.draws import draw, purpose_key
from maskmill.transforms.pack.packed_shard import PackedShard
from maskmill.transforms.pack.rows import Rows, join_rows, list_array
from maskmill.transforms.runtime.options import after_step
from maskmill.transforms.shuffle.shuffled_shard import ShardInfo
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, check_words

_BATCH_BYTES = 2**20


class MaskedBatch(NamedTuple):
    columns: pa.RecordBatch
    part: int
    dupe: int
    batch_rows: int  # of a full batch in this part
    tokens: int


@dataclasses.dataclass(frozen=True)
class MaskedShard:
    """The rows of one shard with their masks. They are made anew each time they are read, a batch at a time."""

    _info: ShardInfo
    _packed: PackedShard
    _weights: Mapping[int, float]

    @property
    def split(self) -> str:
        return self._info.split

    def batches(self) -> Iterator[pa.RecordBatch]:
        """The record batches that `Write` stores."""
        return (batch.columns for batch in self._batches(Tally()))

    def _batches(self, tally: Tally) -> Iterator[MaskedBatch]:
        return masked_batches(self._info, self._packed._rows(tally), tally, self._weights)


def tokenizer_weights(config: Config, tokenizer: Tokenizer) -> dict[int, float]:
    """The config's `mask_weights` by id. Raises `UsageError` for a word that isn't one token."""
    if not config.mask_weights:
        return {}
    definition = json.loads(tokenizer.definition)
    return weights_by_id(config.mask_weights, definition, tokenizer.vocabulary.special_ids)


def mask_shard(shard: PackedShard, config: Config, weights: Mapping[int, float]) -> MaskedShard:
    check_words(shard._info.vocabulary, config)
    info = dataclasses.replace(shard._info, config=after_step("Mask", shard._info.config, config))
    return MaskedShard(info, shard, weights)


def masked_batches(
    info: ShardInfo, stream: Iterable[Rows], tally: Tally, weights: Mapping[int, float]
) -> Iterator[MaskedBatch]:
    """The batches depend on the rows alone, not on the portions in which they come."""
    config, split, vocabulary = info.config, info.split, info.vocabulary
    rule = MaskRule.of(config)._replace(masked_lm_prob=rate_of(config, split))
    masker = Masker(rule, vocabulary.special_ids, vocabulary.unused_ids, vocabulary.word_flags, weights)
    schema, dtype = shard_schema(vocabulary.size, pairs=makes_pairs(config)), token_dtype(vocabulary.size)
    masks = masks_per_row(config, split)
    token_bytes = dtype.itemsize + masks * rule.masked_lm_prob * (2 + dtype.itemsize)
    for part, portions in itertools.groupby(stream, lambda rows: rows.part):
        part_key, done = purpose_key(config.seed, f"{split} masks", info.number, part), 0
        for rows, batch_rows in _in_batches(portions, token_bytes, row_bytes=40 + 8 * masks):
            sequences = len(rows.sequences["sequence_lengths"])
            positions, replacements, sizes, drawn = _mask(masker, rows, part_key, done, masks)
            done += sequences
            bounds = bounds_of(sizes), np.arange(len(rows) + 1) * masks
            columns = rows.to_arrow(
                schema,
                masked_lm_positions=list_array(positions, *bounds),
                masked_lm_replacements=list_array(replacements, *bounds),
            )
            counts = {"rows": len(rows), "sequences": sequences, "tokens": len(rows.input_ids)}
            masked, changed, over_cap = drawn.tolist()
            counts |= {"predictions": len(positions), "predictions_over_cap": over_cap, "masked": masked}
            counts |= {"replaced": changed - masked, "kept": len(positions) - changed}
            if makes_pairs(config):
                counts["pairs_labelled_1"] = int(np.count_nonzero(rows.sequences["next_sentence_labels"]))
            tally.counts.update({f"{split}.{name}": count for name, count in counts.items()})
            yield MaskedBatch(columns, part, rows.dupe, batch_rows, len(rows.input_ids))


def _mask(masker: Masker, rows: Rows, part_key: np.uint64, done: int, masks: int) -> Masks:
    """`done` counts the sequences of the part before these rows."""
    if not masks:
        return Masks(np.empty(0, np.uint16), rows.input_ids[:0], np.empty(0, np.int64), np.zeros(3, np.int64))
    names = "sequence_lengths", "document_ids", "document_offsets"
    lengths, ids, offsets = (rows.sequences[name].astype(np.int64) for name in names)
    keys, starts = np.empty(len(lengths), np.uint64), np.empty(len(rows), np.int64)
    tokens = RowTokens(np.require(rows.input_ids, requirements="W"), starts, rows.sequence_counts, lengths)
    _key_and_locate(part_key, done, ids, offsets, tokens, keys)
    return masker.mask(tokens, keys, masks)


@lean_kernel
def _key_and_locate(
    part_key: np.uint64, done: int, document_ids: Int64s, offsets: Int64s, rows: RowTokens, keys: UInt64s
) -> None:
    """Keyed by what a stored shard shows, so that `remask` can draw the same. Copies differ by place."""
    sequence = start = 0
    for row in range(len(rows.row_starts)):
        rows.row_starts[row] = start
        for _ in range(rows.sequence_counts[row]):
            key = draw(part_key, done + sequence)
            keys[sequence] = draw(draw(key, document_ids[sequence]), offsets[sequence])
            sequence, start = sequence + 1, start + rows.sequence_lengths[sequence]


def _in_batches(stream: Iterable[Rows], token_bytes: float, row_bytes: int) -> Iterator[tuple[Rows, int]]:
    """Batches of one dupe each. All have as many rows as the first ones need to reach `_BATCH_BYTES`."""
    batch_rows = 0
    for _, portions in itertools.groupby(stream, lambda rows: rows.dupe):
        waiting: Rows | None = None
        for portion in portions:
            waiting = join_rows([waiting, portion]) if waiting else portion
            if not batch_rows:
                sizes = np.cumsum(waiting.lengths() * token_bytes + row_bytes)
                batch_rows = int(np.searchsorted(sizes, _BATCH_BYTES)) + 1 if sizes[-1] >= _BATCH_BYTES else 0
            while len(waiting) >= batch_rows > 0:
                batch, waiting = waiting.split_at(batch_rows)
                yield batch, batch_rows
        if waiting:
            batch_rows = batch_rows or int(len(waiting) * _BATCH_BYTES / sizes[-1])
            yield waiting, batch_rows
