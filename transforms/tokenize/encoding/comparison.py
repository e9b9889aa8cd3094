"""Compares a sample of the ids that a build stores with those that the library gives by itself.

Texts are divided, at cuts, into short *passages*, and one is compared for about every 256 KiB. A text's hash chooses
its passages, so the counts don't depend on workers, batches or reruns.
"""

from collections.abc import Callable

import numpy as np

from maskmill.schemas.errors import MaskmillError
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import UInt64s
from maskmill.transforms.numeric.draws import draw
from maskmill.transforms.tokenize.encoding.cuts import find_cuts
from maskmill.transforms.tokenize.encoding.joined import IdLists, JoinedTexts
from maskmill.transforms.tokenize.encoding.library import Library, is_version_0, library_version

BYTES_PER_COMPARISON = 2**18
_SHOWN_CHARACTERS = 60


class DifferentIds(MaskmillError):
    text = b""  # of which the passage is a part


class Comparison:
    def __init__(self, library: Library, model_kind: str, cuts: bytes) -> None:
        self._library, self._cuts = library, cuts
        # As much as the library tokenizes in 2% of the time that a build takes for BYTES_PER_COMPARISON.
        self._passage_bytes = 128 if is_version_0() else 512 if model_kind == "Unigram" else 1024

    def encode(
        self, encode: Callable[[JoinedTexts], IdLists], texts: JoinedTexts, hashes: UInt64s, tally: Tally
    ) -> IdLists:
        """`encode(texts)`, once the chosen passages have proved right."""
        passages = self._passages(texts, hashes)
        if not passages:
            return encode(texts)
        ends = np.array([(start, stop) for _, start, stop in passages], np.uint32)
        bounds = np.union1d(texts.bounds, ends)
        ids, id_bounds = encode(JoinedTexts(texts.utf8, bounds))
        found = [ids[first:end] for first, end in id_bounds[bounds.searchsorted(ends)].tolist()]
        contents = [texts.utf8[start:stop].tobytes().decode() for _, start, stop in passages]
        for i, expected in enumerate(self._library.encode_each(contents)):
            text, start, stop = passages[i]
            if not np.array_equal(found[i], expected):
                raise _difference(texts.utf8[slice(*texts.bounds[text : text + 2])].tobytes(), contents[i])
            tally.counts["compared.passages"] += 1
            tally.counts["compared.bytes"] += stop - start
            tally.counts["compared.tokens"] += len(expected)
        return IdLists(ids, id_bounds[bounds.searchsorted(texts.bounds)])

    def _passages(self, texts: JoinedTexts, hashes: UInt64s) -> list[tuple[int, int, int]]:
        """Each chosen passage's text, start and stop. Passage i starts at the first cut in its text's i-th window."""
        size, passages = self._passage_bytes, []
        firsts = draw(hashes, 0) % np.uint64(BYTES_PER_COMPARISON // size) * np.uint64(size)
        for text in np.flatnonzero(firsts < np.diff(texts.bounds)).tolist():
            begin, end = texts.bounds[text : text + 2].tolist()
            for at in range(begin + int(firsts[text]), end, BYTES_PER_COMPARISON):
                cuts = find_cuts(texts.utf8, at, min(at + size, end), self._cuts)
                if (start := at if at == begin else next(cuts, None)) is not None:
                    stop = next(find_cuts(texts.utf8, at + size, end, self._cuts), end)
                    passages.append((text, start, stop))
        return passages


def _difference(text: bytes, passage: str) -> DifferentIds:
    error = DifferentIds(
        f"maskmill's fast path and tokenizers {library_version()} give different ids for the passage that starts "
        f"with {passage[:_SHOWN_CHARACTERS]!r}, so no dataset is written; build with --fast-path false, "
        "and please report this as a bug"
    )
    error.text = text
    return error
