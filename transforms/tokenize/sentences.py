"""Cuts documents into sentences, for the pair objectives."""

import itertools
from collections.abc import Iterator

import numpy as np

from maskmill.schemas.config import Config
from maskmill.schemas.tally import REVIEWED
from maskmill.transforms.numeric.arrays import Int64s
from maskmill.transforms.tokenize.encoding.encoder import character_start

#: Count the tokens that pairs will have to cut off, and the sentences that have no next one to pair with.
OVERLONG_TOKENS, LONE_SENTENCES = REVIEWED + "overlong_tokens", REVIEWED + "lone_sentences"
# Tried in this order when a document is too long for one piece.
_PIECE_ENDS = (b"\n\n", b"\n", b". ", "。".encode(), b" ")
_WIDEST_WRAP = 160  # characters; nobody wraps text at a greater width
_WINDOW = 4096  # characters given to sentencex at once, as its time grows with their square


def piece_texts(document: bytes, config: Config) -> list[bytes]:
    """A document in pieces that the shuffle sends apart, so that no shard gets a huge one whole.

    A pair never spans two pieces, but they are many rows long, so that changes few pairs. They are of similar
    size, because a random B picks each piece of a document equally often.
    """
    limit = max(2**17, 256 * config.max_seq_length)
    pieces, start = [], 0
    while (left := len(document) - start) > limit:
        size = left // -(-left // limit)
        ends = ((document.rfind(end, start + size * 7 // 8, start + size), end) for end in _PIECE_ENDS)
        stop = next((at + len(end) for at, end in ends if at >= 0), character_start(document, start + size))
        pieces.append(document[start:stop])
        start = stop
    return [*pieces, document[start:]]


def split_sentences(text: bytes) -> list[bytes]:
    """The sentences of a text, stripped. Only the whitespace between them is left out."""
    parts = (sentence.encode() for part in _paragraphs(text.decode()) for sentence in _sentences(part))
    return [stripped for part in parts if (stripped := part.strip())]


def _paragraphs(text: str) -> Iterator[str]:
    """A paragraph ends at a blank line, and at each line break that wrapping the text can't explain."""
    for stretch in text.split("\n\n"):
        lines = stretch.split("\n")
        width = sorted(map(len, lines))[len(lines) * 9 // 10]
        if len(lines) == 1 or width > _WIDEST_WRAP:
            yield from lines
            continue
        start = 0
        for end, (line, following) in enumerate(itertools.pairwise(lines), 1):
            next_word = following.lstrip().partition(" ")[0]
            if len(line) + len(next_word) < 0.75 * width:  # it would have fitted on this line
                yield "\n".join(lines[start:end])
                start = end
        yield "\n".join(lines[start:])


def _sentences(paragraph: str) -> Iterator[str]:
    import sentencex

    # Its English rules know every script's sentence marks. We use only its positions, so no text can be lost.
    start = searched = 0
    while searched < len(paragraph):
        window_end = searched + _WINDOW
        found = sentencex.segment("en", paragraph[searched:window_end])
        for sentence in found[:-1]:  # the last may go on beyond the window
            if (at := paragraph.find(sentence, searched, window_end)) >= 0:
                searched = at + len(sentence)
                yield paragraph[start:searched]
                start = searched
        if window_end >= len(paragraph) or window_end - searched > _WINDOW // 2:
            searched = window_end
    yield paragraph[start:]


def count_unfit(lengths: Int64s, counts: Int64s, room: int) -> dict[str, int]:
    """Takes each sentence's length, each piece's count of sentences, and the tokens that a pair has room for."""
    is_lone = (lengths >= room) | np.repeat(counts == 1, counts)
    return {OVERLONG_TOKENS: int((lengths - room * 2 // 3).clip(0).sum()), LONE_SENTENCES: int(is_lone.sum())}
