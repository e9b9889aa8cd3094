"""Cuts documents into the texts of `mlm` sequences."""

import numpy as np

from maskmill.transforms.numeric.arrays import Bytes, Int64s, Tokens
from maskmill.transforms.numeric.compiled import lean_kernel
from maskmill.transforms.tokenize.word_starts import starts_word


def cut_sequences(tokens: Tokens, lengths: Int64s, room: int, word_flags: Bytes) -> tuple[Int64s, Int64s]:
    """The length of each sequence's text, and how many sequences each document has.

    A document that fits in `room` tokens stays whole. A longer one gives sequences that are as long as they
    can be while ending between words. Only a word longer than `room` is cut inside.
    """
    # Two sequences in a row hold more than `room` tokens, or the first would have been longer.
    sequence_lengths = np.empty(len(lengths) + 2 * (len(tokens) // room), np.int64)
    counts = np.zeros(len(lengths), np.int64)
    made = _cut(tokens, lengths, room, word_flags, sequence_lengths, counts)
    return sequence_lengths[:made], counts


@lean_kernel
def _cut(
    tokens: Tokens, lengths: Int64s, room: int, word_flags: Bytes, sequence_lengths: Int64s, counts: Int64s
) -> int:
    made = start = 0
    for document in range(len(lengths)):
        end = start + lengths[document]
        while start < end:
            stop = start + room if start + room < end else end
            if stop < end:
                while stop > start and not starts_word(word_flags, tokens[:end], stop):
                    stop -= 1
                if stop == start:
                    stop = start + room
            sequence_lengths[made] = stop - start
            made += 1
            counts[document] += 1
            start = stop
    return made
