"""Runs the library's BPE trainer on tokens in place of characters, so that it can go on from any vocabulary."""

import importlib.util
import itertools
import json
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np

from maskmill.pipeline.console.progress import progress_bar, say
from maskmill.schemas.errors import MaskmillError
from maskmill.transforms.numeric.arrays import Bools, Int64s
from maskmill.transforms.tokenize.encoding.joined import IdLists
from maskmill.transforms.tokenize.encoding.library import library_version

_CHARACTERS_AT_ONCE = 2**12


def require_trainers() -> None:
    if not importlib.util.find_spec("tokenizers.trainers"):
        raise MaskmillError(
            f"tokenizers {library_version()} has no trainers; run pip install 'tokenizers<1', and try again"
        )


def learn_merges(words: IdLists, counts: Int64s, may_merge: Bools, most: int) -> list[tuple[int, int, int]]:
    """The most frequent pair of neighbouring tokens, again and again, until there are `most` new tokens.

    A merge is two ids and the id of both together. New ids go on from `len(may_merge)`.
    """
    import tokenizers

    # Each token becomes one character after the space. The frequent ones get those that are short in UTF-8.
    uses = np.bincount(words.ids, minlength=len(may_merge)) * may_merge
    used = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)]
    points = np.full(len(may_merge), ord(" "), np.uint32)
    points[used] = (numbers := np.arange(len(used)) + 0x21) + 0x800 * (numbers >= 0xD800)
    spelled = points[words.ids].tobytes().decode("utf-32-le")

    tokenizer: Any = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.CharDelimiterSplit(" ")
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=len(used) + most, show_progress=False)
    _interruptibly(tokenizer.train_from_iterator, _repeated(spelled, words, counts), trainer)

    ids = dict(zip(map(chr, points[used].tolist()), used.tolist(), strict=True))
    offset = len(may_merge) - len(ids)
    return [
        (ids[left], ids[right], ids.setdefault(left + right, offset + len(ids)))
        for left, right in json.loads(tokenizer.to_str())["model"]["merges"]
    ]


def _repeated(spelled: str, words: IdLists, counts: Int64s) -> Iterator[str]:
    """Each word as often as it was counted, as the trainer takes no counts."""
    counts = np.where(np.diff(words.bounds) > 1, counts, 1)  # a single token has no pair to count
    with progress_bar("Pairing", int(counts.sum()), " words") as advance:
        batch: list[str] = []
        size = fed = 0
        for (start, stop), count in zip(
            itertools.pairwise(words.bounds.tolist()), counts.tolist(), strict=True
        ):
            word = spelled[start:stop] + " "
            while count:
                times = min(count, 1 + _CHARACTERS_AT_ONCE // len(word))
                batch.append(word * times)
                count, size, fed = count - times, size + len(word) * times, fed + times
                if size >= _CHARACTERS_AT_ONCE:
                    yield "".join(batch)
                    advance(fed)
                    batch, size, fed = [], 0, 0
        yield "".join(batch)
    say("Merging ...")


def _interruptibly(train: Any, texts: Iterator[str], trainer: object) -> None:
    """Python sees no Ctrl-C while it is in the library, so the library gets a thread."""
    outcome = Future[None]()

    def run() -> None:
        try:
            outcome.set_result(train(itertools.takewhile(lambda _: not outcome.cancelled(), texts), trainer))
        except BaseException as error:  # a panic in the library is no Exception
            if not outcome.cancelled():
                outcome.set_exception(
                    MaskmillError(
                        f"the tokenizers library's trainer failed ({error}); try a lower --sample-bytes"
                    )
                )

    threading.Thread(target=run, daemon=True).start()
    try:
        outcome.result()
    finally:
        outcome.cancel()
