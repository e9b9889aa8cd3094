"""A shard's pieces to its rows: copies are dropped or numbered, then packed or paired."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from maskmill.schemas.config import Config, dupes_of, makes_pairs, packs_rows
from maskmill.schemas.shards import token_dtype
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import Int64s, Tokens, UInt64s, bounds_of, count_within
from maskmill.transforms.numeric.compiled import copy_bytes, helper, lean_kernel
from maskmill.transforms.numeric.draws import ONE, below, draw, purpose_key
from maskmill.transforms.pack import pairs
from maskmill.transforms.pack.best_fit import arrange_rows
from maskmill.transforms.pack.rows import Rows
from maskmill.transforms.shuffle.layout import RANGE_TOKENS, TOKENS_PER_PIECE, ShardPlan
from maskmill.transforms.tokenize.blocks import (
    SPLIT_KEYS,
    column,
    decode_block,
    differs_from_previous,
    key_range,
    ragged_column,
    with_copies,
)
from maskmill.transforms.tokenize.tokenizer.loading import Vocabulary

#: Gives the merged pieces with keys from one number to another, both included.
RangeReader: TypeAlias = Callable[[int, int], pa.RecordBatch]

# Copies can make a range far larger than planned. It is then worked through in rounds of this weight.
_ROUND_TOKENS = RANGE_TOKENS * 3 // 2
_TOKENS_AT_ONCE = 2**19  # passed on together


class _Sequences(NamedTuple):
    """Sequences as references into a block's tokens."""

    pieces: Int64s  # [sequence]
    keys: UInt64s  # [sequence]: a random draw
    starts: Int64s  # [sequence, text]: one text for `mlm`, A and B for pairs
    lengths: Int64s  # [sequence, text]
    labels: Int64s | None


def assemble_rows(
    plan: ShardPlan,
    read_range: RangeReader,
    reserve: bytes,
    vocabulary: Vocabulary,
    config: Config,
    tally: Tally,
) -> Iterator[Rows]:
    """A shard's rows in their final order, dupe after dupe for pairs."""
    ranges = plan.ranges()
    loaded = None
    for dupe in range(dupes_of(config, plan.split) if makes_pairs(config) else 1):
        for keys in ranges:
            if loaded is None or len(ranges) > 1:
                loaded = None  # frees the last range before the next is read
                counted = tally if dupe == 0 else Tally()
                loaded = _Range(read_range(*keys), plan, reserve, vocabulary, config, counted)
            yield from loaded.rows(dupe, tally)


class _Range:
    def __init__(
        self,
        block: pa.RecordBatch,
        plan: ShardPlan,
        reserve: bytes,
        vocabulary: Vocabulary,
        config: Config,
        tally: Tally,
    ) -> None:
        self._split, self._config, self._frame = plan.split, config, vocabulary.frame
        self._dtype = token_dtype(vocabulary.size)
        # The pieces of a pool outside the shard's own keys get no copies, so they serve only as a random B.
        keys = column(block, "key")
        is_own = (keys >= np.uint64(plan.low)) & (keys <= np.uint64(plan.high))
        block = self._settle_copies(with_copies(block, column(block, "copies") * is_own), tally)
        if makes_pairs(config) and len(block):
            block = _with_reserve(block, decode_block(reserve), plan.split)
            self._sentences = pairs.index_sentences(block)
        self._tokens, self._bounds = ragged_column(block, "tokens", self._dtype)
        self._tokens.flags.writeable = False  # as when it lies in a file: a kernel is compiled for one kind
        self._keys, self._copies, self._by_lines = (column(block, n) for n in ("key", "copies", "by_lines"))
        self._document_ids = (column(block, "identity_high") >> ONE).astype(np.int64)
        # Adding a token's index in the block gives its place in its document.
        self._offsets = column(block, "offset") - self._bounds[:-1]

    def rows(self, dupe: int, tally: Tally) -> Iterator[Rows]:
        weight = int(((np.diff(self._bounds) + TOKENS_PER_PIECE) * self._copies).sum())
        rounds = -(-weight // _ROUND_TOKENS)
        for number in range(rounds):
            # Copy c of a piece falls in round (c + its shift) % rounds, which spreads each piece evenly.
            first_copy = (number - below(draw(self._keys, 0), rounds)) % rounds
            counts = (self._copies - first_copy + rounds - 1) // rounds
            pieces = np.repeat(np.arange(len(counts)), counts)
            copies = first_copy[pieces] + count_within(counts) * rounds
            keys = draw(purpose_key(self._config.seed, "sequences", dupe), self._keys[pieces])
            keys = draw(keys, copies * 2 + self._by_lines[pieces])
            if len(pieces):
                yield from self._rows_of(self._sequences(pieces, keys, tally), dupe)

    def _settle_copies(self, block: pa.RecordBatch, tally: Tally) -> pa.RecordBatch:
        lengths = np.diff(ragged_column(block, "tokens", self._dtype)[1])
        copies = kept = column(block, "copies")
        opens_document = column(block, "offset") == 0
        if self._config.dedup:
            same_piece = [column(block, name) for name in ("key", "identity_high", "identity_low", "number")]
            kept = (differs_from_previous(same_piece) & (copies > 0)).astype(np.int64)
            tally.counts["dropped.duplicate_documents"] += int((copies - kept)[opens_document].sum())
            tally.counts["dropped.duplicate_tokens"] += int(((copies - kept) * lengths).sum())
        else:
            tally.counts["in.repeated_tokens"] += int((np.maximum(copies - 1, 0) * lengths).sum())
        tally.counts[f"{self._split}.documents"] += int(kept[opens_document].sum())
        tally.counts[f"{self._split}.text_tokens"] += int((kept * lengths).sum())
        return with_copies(block, kept)

    def _sequences(self, pieces: Int64s, keys: UInt64s, tally: Tally) -> _Sequences:
        if not makes_pairs(self._config):
            starts = self._bounds[pieces, None]
            return _Sequences(pieces, keys, starts, self._bounds[pieces + 1, None] - starts, None)
        room = self._config.max_seq_length - self._frame.size
        drawn = pairs.draw_pairs(self._sentences, pieces, keys, room, self._config)
        tally.counts["dropped.truncated_tokens"] += int(drawn[:, pairs.TRUNCATED].sum())
        copy = drawn[:, pairs.COPY]
        return _Sequences(
            pieces[copy],
            draw(~keys[copy], count_within(np.bincount(copy))),
            drawn[:, [pairs.A_START, pairs.B_START]],
            drawn[:, [pairs.A_LENGTH, pairs.B_LENGTH]],
            drawn[:, pairs.LABEL],
        )

    def _rows_of(self, sequences: _Sequences, dupe: int) -> Iterator[Rows]:
        frame = self._frame
        specials = tuple(np.array(part, self._dtype) for part in (frame.before, frame.between, frame.after))
        lengths = sequences.lengths.sum(axis=1) + frame.size
        row_length = self._config.max_seq_length
        order, counts = arrange_rows(lengths, sequences.keys, row_length, pack=packs_rows(self._config))
        row_bounds = bounds_of(counts)
        step = _TOKENS_AT_ONCE // row_length
        for row in range(0, len(counts), step):
            chosen = order[row_bounds[row] : row_bounds[min(row + step, len(counts))]]
            pieces = sequences.pieces[chosen]
            starts, texts = sequences.starts.take(chosen, axis=0), sequences.lengths.take(chosen, axis=0)
            columns: dict[str, NDArray[Any]] = {
                "sequence_lengths": lengths[chosen].astype(np.uint16),
                "document_ids": self._document_ids[pieces],
                "document_offsets": (self._offsets[pieces] + starts[:, 0]).astype(np.uint32),
            }
            if sequences.labels is not None:
                between = frame.type_0_between
                first = lengths[chosen] if between is None else len(frame.before) + texts[:, 0] + between
                columns["first_lengths"] = first.astype(np.uint16)
                columns["next_sentence_labels"] = sequences.labels[chosen].astype(np.uint8)
            ids = np.empty(lengths[chosen].sum(), self._dtype)
            _frame_texts(self._tokens, starts, texts, specials, ids)
            yield Rows(ids, counts[row : row + step], columns, dupe)


def _with_reserve(block: pa.RecordBatch, reserve: pa.RecordBatch, split: str) -> pa.RecordBatch:
    """Adds other documents of the split to a range that has only one."""
    present = np.unique(column(block, "identity_high"))
    if len(present) > 1:
        return block
    reserve = key_range(reserve, *SPLIT_KEYS[split])
    return pa.concat_batches([block, reserve.filter(~np.isin(column(reserve, "identity_high"), present))])


@lean_kernel
def _frame_texts(
    tokens: Tokens, starts: Int64s, lengths: Int64s, specials: tuple[Tokens, ...], ids: Tokens
) -> None:
    (before, between, after), filled = specials, 0
    for sequence in range(len(starts)):
        for text in range(starts.shape[1]):
            start = starts[sequence, text]
            filled = _append(ids, filled, between if text else before)
            filled = _append(ids, filled, tokens[start : start + lengths[sequence, text]])
        filled = _append(ids, filled, after)


@helper
def _append(ids: Tokens, filled: int, tokens: Tokens) -> int:
    copy_bytes(ids, filled * ids.itemsize, tokens, 0, len(tokens) * ids.itemsize)
    return filled + len(tokens)
