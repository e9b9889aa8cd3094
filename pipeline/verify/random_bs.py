"""Checks that the random Bs of sentence pairs are spread over the corpus.

If a few passages supply most of them, a model can learn the label by heart. But the recipe itself repeats Bs
in a corpus that is small or repetitive. So the Bs are compared with the corpus, as the As and true Bs show it:
the passages that are commonest among half of the Bs must not be far commoner in the other half than in the corpus.

A text is represented by its *anchor*, the lowest hash of its 8-grams. Texts that overlap much tend to share it.
"""

import numpy as np

from maskmill.pipeline.verify.faults import Fault
from maskmill.pipeline.verify.probability import tolerance
from maskmill.pipeline.verify.stored_batch import StoredBatch
from maskmill.schemas.manifest import Frame
from maskmill.transforms.numeric.arrays import Floats, Int64s, Tokens, UInt32s, count_within

#: The size of the sample, at 64 bytes a pair. It has equally many pairs of each document that has enough.
MAX_PAIRS, MAX_DOCUMENTS = 2**17, 2**14
# A random B starts at a random sentence, so it favours text with short sentences. These two allow for that:
# passages may supply this many times their share of the corpus, and this share of the Bs on top.
_RATIO, _MARGIN = 4, 0.1
_NGRAM = 8
_FEWEST_CANDIDATES = 32  # documents that a B is drawn from, if the corpus has so many
# The columns of a table of pairs. A size is a number of 8-grams.
_ID, _KEY, _OFFSET, _LABEL, _A_ANCHOR, _A_SIZE, _B_ANCHOR, _B_SIZE = range(8)


def pair_table(batch: StoredBatch, frame: Frame, a_ends: Int64s, dupe: int, shard: int) -> Int64s:
    """`a_ends` are where each sequence's A ends in `batch.ids`."""
    ids, offsets = batch.values["document_ids"], batch.values["document_offsets"]
    hashes = _ngram_hashes(batch.ids)
    a = _anchors(hashes, batch.sequence_bounds[:-1] + len(frame.before), a_ends)
    b = _anchors(hashes, a_ends + len(frame.between), batch.sequence_bounds[1:] - len(frame.after))
    # A random key. The copies of a document share its upper half, so that they can be counted once.
    upper = _mixed(_mixed(ids + dupe) + offsets)
    lower = _mixed(_mixed(np.arange(len(ids)) + (batch.first_row << 16)) + shard)
    keys = upper >> 32 << 32 | lower & 0xFFFFFFFF
    return np.column_stack([ids, keys, offsets, batch.values["next_sentence_labels"], *a, *b])


class RandomBs:
    """A sample of one split's pairs, which doesn't depend on the order in which they are added or merged."""

    def __init__(self) -> None:
        self._tables = [np.empty((0, 8), np.int64)]
        self._count, self._highest_id = 0, 2**63 - 1

    def add(self, table: Int64s) -> None:
        self._tables.append(table := table[table[:, _ID] <= self._highest_id])
        self._count += len(table)
        if self._count > 2 * MAX_PAIRS:
            self._sample()

    def merge(self, other: "RandomBs") -> None:
        self.add(np.concatenate(other._tables))

    def faults(self, split: str) -> list[Fault]:
        table = self._sample()
        # Under `sop`, label 1 also marks swapped pairs. Their Bs are spread well, which only weakens the test.
        is_random, is_first_half = table[:, _LABEL] == 1, table[:, _KEY] >> 32 & 1 == 0
        first, second = table[is_random & is_first_half], table[is_random & ~is_first_half]
        anchors, counts = np.unique(first[first[:, _B_SIZE] > 0, _B_ANCHOR], return_counts=True)
        ranks = np.argsort(np.argsort(-counts, kind="stable"))
        if not len(anchors) or not second[:, _B_SIZE].any():
            return []
        b_weights = second[:, _B_SIZE] / second[:, _B_SIZE].sum()
        in_bs, b_error = _shares(second[:, _B_ANCHOR], b_weights, anchors, ranks)
        in_corpus, corpus_error = _shares(*_corpus(table), anchors, ranks)
        excess = in_bs - b_error - _RATIO * (in_corpus + corpus_error)
        if excess[worst := excess.argmax()] <= _MARGIN:
            return []
        problem = (
            f"the random Bs are not spread over the corpus: {in_bs[worst]:.0%} of their text comes from passages "
            f"that are {in_corpus[worst]:.1%} of it, so a model can learn the label by heart"
        )
        return [Fault(f"{split} shards", "", problem)]

    def _sample(self) -> Int64s:
        """Keeps the documents with the lowest ids, and of each the pairs with the lowest keys."""
        table = np.concatenate(self._tables)
        table = table[np.lexsort([table[:, _KEY], table[:, _ID]])]
        table = table[(np.diff(table[:, _KEY] >> 32, prepend=2**40) != 0)]
        ids, sizes = np.unique(table[:, _ID], return_counts=True)
        if len(ids) > MAX_DOCUMENTS:
            self._highest_id = int(ids[MAX_DOCUMENTS - 1])
        quota = MAX_PAIRS // max(1, min(len(ids), MAX_DOCUMENTS))
        table = table[(count_within(sizes) < quota) & (table[:, _ID] <= self._highest_id)]
        self._tables, self._count = [table], len(table)
        return np.asarray(table)


def _corpus(table: Int64s) -> tuple[Int64s, Floats]:
    """The anchors of the As and the true Bs, each with the largest share of the random Bs that it may expect."""
    true_bs = table[table[:, _LABEL] == 0][:, [_ID, _OFFSET, _B_ANCHOR, _B_SIZE]]
    ids, offsets, anchors, sizes = np.concatenate([table[:, [_ID, _OFFSET, _A_ANCHOR, _A_SIZE]], true_bs]).T
    _, documents, texts = np.unique(ids, return_inverse=True, return_counts=True)
    # The recipe picks a document uniformly, so each one weighs as much as one of its texts.
    weights = sizes / texts[documents]
    # It never picks A's own document, which could be the heaviest.
    total = max(1, weights.sum() - np.bincount(documents, weights).max())
    # A long document is a candidate in more shards, so it may be picked in proportion to its length.
    lengths = np.bincount(documents, 2 * offsets + sizes + _NGRAM) / texts
    extra = np.minimum(lengths / lengths.mean(), len(texts) / _FEWEST_CANDIDATES).clip(min=1)
    return anchors, weights * extra[documents] / total


def _mixed(values: Int64s) -> Int64s:
    values = (values + 1) * 0x2545F4914F6CDD1D
    return (values ^ values >> 29) * 0x5851F42D4C957F2D


def _ngram_hashes(ids: Tokens) -> UInt32s:
    """[token]: a hash of the 8 tokens that start there."""
    hashes = ids.astype(np.uint32) * np.uint32(0x9E3779B1)
    hashes ^= hashes >> 15
    for width, factor in ((1, 0x85EBCA6B), (2, 0xC2B2AE35), (4, 0x27D4EB2F)):  # each doubles the reach
        hashes[:-width] += hashes[width:] * np.uint32(factor)
    return hashes


def _anchors(hashes: UInt32s, starts: Int64s, ends: Int64s) -> tuple[UInt32s, Int64s]:
    """Each text's anchor and size. A text under 8 tokens has the size 0, so its anchor never counts."""
    sizes = np.maximum(ends - starts - (_NGRAM - 1), 0)
    return np.minimum.reduceat(hashes, np.column_stack([starts, starts + sizes]).ravel())[::2], sizes


def _shares(found: Int64s, weights: Floats, anchors: Int64s, ranks: Int64s) -> tuple[Floats, float]:
    """The weight of the texts that have one of the top 1, 2, 3... anchors, and how far chance can move it."""
    nearest = anchors.searchsorted(found).clip(max=len(anchors) - 1)
    by_rank = np.bincount(ranks[nearest], weights * (anchors[nearest] == found), len(anchors))
    return np.cumsum(by_rank, dtype=np.float64), tolerance(float((weights**2).sum()) / 4, largest_step=0)
