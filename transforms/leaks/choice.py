"""Chooses what to drop, so that under half of each validation passage's n-grams are left in training.

An n-gram that many training documents have is *common*, as those of a licence header are. It is no reason to drop a
document, unless that document is little else.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from maskmill.schemas.config import Config
from maskmill.transforms.leaks.search import NGRAM, PIECE, Found, HeldOut, Pieces
from maskmill.transforms.numeric.arrays import Bools, Bytes, Int64s, count_within, sum_within
from maskmill.transforms.tokenize.blocks import differs_from_previous
from maskmill.transforms.tokenize.census import Census

#: An n-gram is common in more than this share of the training documents, within these bounds.
_COMMON_SHARE, _FEWEST_COMMON, _MOST_COMMON = 0.02, 20, 100
#: A training document is a plain copy if half of it is rare text of leaked passages, or 80% is common text of them.
_RARE_POINTS, _COMMON_POINTS, _POINTS_OF_A_COPY = 8, 5, 4  # for each n-gram
#: Each round drops the documents that have nearly as much of a passage as any has.
_NEARLY = 0.8


class Choice(NamedTuple):
    copies: Pieces  # of whole training documents
    endings: Pieces  # short last sequences of training documents, which equal one of validation
    held_out: Pieces  # of validation documents that have a passage of common text
    common_passages: int  # those that stay in validation


def choose(
    held_out: HeldOut, results: Callable[[], Iterable[Found]], census: Census, config: Config
) -> Choice:
    """`results` gives those of all blocks, and is called up to three times. A split that was given stays whole."""
    documents, is_drawn = census.tally.counts["in.documents"], bool(config.validation_fraction)
    ngrams, sizes = held_out.ngrams, held_out.sizes
    most = int(np.clip(_COMMON_SHARE * documents, _FEWEST_COMMON, _MOST_COMMON))

    def of_passages(is_chosen: Bools) -> Bools:
        marks = np.zeros(len(held_out.known.hashes), np.bool_)
        marks[ngrams[np.repeat(is_chosen, sizes)]] = True
        return marks

    # How many training documents have each n-gram.
    counts = np.zeros(len(held_out.known.hashes), np.int64)
    for found in results():
        np.add.at(counts, found.hit_ngrams, found.copies[found.hit_documents])
    is_leaked = 2 * sum_within(counts[ngrams] > 0, sizes) >= sizes
    points = np.where(counts <= most, _RARE_POINTS, _COMMON_POINTS * (counts <= documents // 2)).astype(
        np.uint8
    )
    points *= of_passages(is_leaked)
    copies, endings = [np.empty(0, PIECE)], [np.empty(0, PIECE)]
    for found in results():
        is_copy, is_ending = _plain_copies(found, points)
        copies.append(found.pieces[is_copy[found.pieces["document"]]])
        endings.append(found.pieces[is_ending])
        gone = is_copy[found.hit_documents]
        np.subtract.at(counts, found.hit_ngrams[gone], found.copies.take(found.hit_documents[gone]))

    is_rare = (counts > 0) & (counts <= most)
    common = sum_within(counts[ngrams] > most, sizes)
    is_common = 2 * common >= sizes
    # How many rare n-grams make a passage leaked. One of common text is judged by the rest of it, if there is any.
    limits = np.where(is_common, np.maximum(NGRAM, (sizes - common + 1) // 2), (sizes + 1) // 2 - common)
    leaves = np.isin(held_out.pieces["document"], held_out.documents[is_common])
    leaves &= is_drawn and 2 * held_out.pieces["tokens"][leaves].sum() <= held_out.pieces["tokens"].sum()
    stays = ~np.isin(held_out.documents, held_out.pieces["document"][leaves])
    is_leaked = stays & (sum_within(is_rare[ngrams], sizes) >= limits)
    if is_leaked.any():
        suspects = _suspects(results(), of_passages(is_leaked) & is_rare, points)
        is_dropped = _fewest_to_drop(held_out, np.where(is_leaked, limits, sizes + 1), suspects)
        copies.append(suspects.pieces[is_dropped[suspects.pieces["document"]]])
    all_copies, all_endings = np.concatenate(copies), np.concatenate(endings)
    all_endings = all_endings[~np.isin(all_endings["identity_high"], all_copies["identity_high"])]
    return Choice(all_copies, all_endings, held_out.pieces[leaves], int((is_common & stays).sum()))


def _plain_copies(found: Found, points: Bytes) -> tuple[Bools, Bools]:
    """The documents that are little else than leaked passages, and the pieces that are only an equal ending."""
    earned = np.bincount(found.hit_documents, points.take(found.hit_ngrams), len(found.sizes))
    is_copy = earned >= np.maximum(1, _POINTS_OF_A_COPY * found.sizes)
    is_last = differs_from_previous([found.pieces["document"][::-1]])[::-1]
    is_ending = found.is_equal & is_last & (found.pieces["offset"] > 0)
    is_copy[found.pieces["document"][found.is_equal & ~is_ending]] = True
    return is_copy, is_ending


class _Suspects(NamedTuple):
    pieces: Pieces
    documents: int
    hit_documents: Int64s  # [hit], in order of n-gram
    hit_ngrams: Int64s  # [hit]


def _suspects(results: Iterable[Found], is_wanted: Bools, points: Bytes) -> _Suspects:
    """The remaining documents that have a wanted n-gram, numbered through all blocks."""
    pieces, documents, ngrams, count = [], [], [], 0
    for found in results:
        hits = is_wanted[found.hit_ngrams] & ~_plain_copies(found, points)[0][found.hit_documents]
        own, numbers = np.unique(found.hit_documents[hits], return_inverse=True)
        pieces.append(found.pieces[np.isin(found.pieces["document"], own)])
        pieces[-1]["document"] = count + own.searchsorted(pieces[-1]["document"])
        documents.append(count + numbers)
        ngrams.append(found.hit_ngrams[hits].astype(np.int64))
        count += len(own)
    order = np.concatenate(ngrams).argsort()
    return _Suspects(
        np.concatenate(pieces), count, np.concatenate(documents)[order], np.concatenate(ngrams)[order]
    )


def _fewest_to_drop(held_out: HeldOut, limits: Int64s, suspects: _Suspects) -> Bools:
    """Drops the suspects that have most of a passage, until fewer of its n-grams than its limit are left."""
    is_open = np.repeat(limits <= held_out.sizes, held_out.sizes)
    passages, ngrams = np.repeat(np.arange(len(limits)), held_out.sizes)[is_open], held_out.ngrams[is_open]
    first, end = suspects.hit_ngrams.searchsorted(ngrams), suspects.hit_ngrams.searchsorted(ngrams, "right")
    # A link joins an n-gram's place in a passage to a document that has it.
    places = np.repeat(np.arange(len(ngrams)), end - first)
    documents = suspects.hit_documents[first[places] + count_within(end - first)]
    is_dropped = np.zeros(suspects.documents, np.bool_)
    while True:
        covered = np.bincount(passages[places[differs_from_previous([places])]], minlength=len(limits))
        is_leaked = (covered >= limits)[passages[places]]
        places, documents = places[is_leaked], documents[is_leaked]
        if not len(places):
            return is_dropped
        pairs, shared = np.unique(passages[places] * suspects.documents + documents, return_counts=True)
        most = np.zeros(len(limits), np.int64)
        np.maximum.at(most, pairs // suspects.documents, shared)
        is_dropped[pairs[shared >= _NEARLY * most[pairs // suspects.documents]] % suspects.documents] = True
        places, documents = places[~is_dropped[documents]], documents[~is_dropped[documents]]
