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
from maskmill.transforms.mask.masker import Masker
from maskmill.transforms.mask.text import RowTokens
from maskmill.transforms.mask.weights import weights_by_id
from maskmill.transforms.numeric.arrays import bounds_of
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
    return weights_by_id(
        config.mask_weights, json.loads(tokenizer.definition), tokenizer.vocabulary.special_ids
    )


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
            # Keyed by what a stored shard shows, so that `remask` can draw the same. Copies differ by place.
            sequences = len(rows.sequences["sequence_lengths"])
            keys = draw(part_key, done + np.arange(sequences))
            keys = draw(draw(keys, rows.sequences["document_ids"]), rows.sequences["document_offsets"])
            done += sequences
            lengths = rows.sequences["sequence_lengths"].astype(np.int64)
            starts = bounds_of(lengths)[bounds_of(rows.sequence_counts)[:-1]]
            tokens = RowTokens(rows.input_ids.astype(np.uint32), starts, rows.sequence_counts, lengths)
            positions, replacements, sizes, drawn = masker.mask(tokens, keys, masks)
            per_row = np.full(len(rows), masks)
            columns = rows.to_arrow(
                schema,
                masked_lm_positions=list_array(list_array(positions, sizes), per_row),
                masked_lm_replacements=list_array(list_array(replacements.astype(dtype), sizes), per_row),
            )
            counts = {"rows": len(rows), "sequences": sequences, "tokens": len(rows.input_ids)}
            masked, changed, over_cap = drawn.tolist()
            counts |= {"predictions": len(positions), "predictions_over_cap": over_cap, "masked": masked}
            counts |= {"replaced": changed - masked, "kept": len(positions) - changed}
            if makes_pairs(config):
                counts["pairs_labelled_1"] = int(np.count_nonzero(rows.sequences["next_sentence_labels"]))
            tally.counts.update({f"{split}.{name}": count for name, count in counts.items()})
            yield MaskedBatch(columns, part, rows.dupe, batch_rows, len(rows.input_ids))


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
