"""Adds to a tokenizer's model the tokens that shorten some words most. A new tokenizer grows from an alphabet.

Every new token is two earlier ones joined, as in BPE. BPE keeps all of them, in order. WordPiece and Unigram
don't need the steps that lead to a long token, so more are learnt, and those that save least are dropped.
"""

from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import numpy as np

from maskmill.pipeline.console.progress import say
from maskmill.pipeline.new_tokenizer.merges import learn_merges
from maskmill.pipeline.new_tokenizer.words import Words
from maskmill.transforms.numeric.arrays import Floats
from maskmill.transforms.tokenize.encoding.joined import IdLists, JoinedTexts
from maskmill.transforms.tokenize.encoding.library import Library
from maskmill.transforms.tokenize.tokenizer.definition import added_token, token_ids

#: The `model` of a tokenizer.json, with its `type`.
Model: TypeAlias = dict[str, Any]
#: By a new token, the two that it joins. A token comes after its parts.
_Parts: TypeAlias = dict[str, tuple[str, str]]

# More candidates than these gained nothing. The spare ones reach the long words when few tokens are added.
_CANDIDATES_FOR_A_TOKEN, _SPARE_CANDIDATES = 1.5, 2048
# A long word that was seen this often may never come again, so its length earns it nothing.
_CHANCE_USES = 3
# A new Unigram token scores this much more than its parts: enough to win over them, and too little to move any
# other boundary. So old tokens are only ever joined.
_JOINING_BONUS = 0.001
_SEPARATOR = "\x7f\x00\x7f"


def ids_of(model: Model) -> dict[str, int]:
    return token_ids({"model": model})


def with_tokens(model: Model, tokens: Iterable[str], scores: dict[str, float] | None = None) -> Model:
    """Gives the tokens the next ids. In Unigram, those without a score get the lowest."""
    vocab = model["vocab"]
    if model["type"] != "Unigram":
        first = max(vocab.values(), default=-1) + 1
        return model | {"vocab": vocab | {token: first + number for number, token in enumerate(tokens)}}
    lowest = min([-1.0, *(score for _, score in vocab)])
    return model | {"vocab": [*vocab, *([token, (scores or {}).get(token, lowest)] for token in tokens)]}


def grown(model: Model, words: Words, count: int, *, reserved: Collection[str], rescore: bool) -> Model:
    """With `count` more tokens, if the words give so many. None is made from the `reserved` ones.

    `rescore` lets Unigram's old scores change.
    """
    texts, ids = JoinedTexts.join([text.encode() for text in words.texts]), ids_of(model)
    may_merge = np.ones(max(ids.values()) + 1, np.bool_)
    may_merge[[ids[token] for token in reserved]] = False
    most = int(count * (1 if model["type"] == "BPE" else _CANDIDATES_FOR_A_TOKEN)) + _SPARE_CANDIDATES
    merges = learn_merges(_encode(model, texts), words.counts, may_merge, most)

    names, prefix = {i: token for token, i in ids.items()}, model.get("continuing_subword_prefix") or ""
    parts: _Parts = {}
    pairs = [tuple(pair.split(" ") if isinstance(pair, str) else pair) for pair in model.get("merges", ())]
    for left, right, joined in merges:
        if model["type"] == "BPE" and len(parts) == count:
            break
        if left not in names or right not in names:  # a part was turned down
            continue
        if (token := names[left] + names[right][len(prefix) :]) not in reserved:
            names[joined] = token
            pairs.append((names[left], names[right]))
            if token not in ids:
                parts.setdefault(token, (names[left], names[right]))
    if model["type"] == "BPE":  # an old merge that was listed again would lose its rank
        return with_tokens(model, parts) | {"merges": list(dict.fromkeys(pairs))}

    def uses_in(model: Model) -> Floats:
        encoded = _encode(model, texts)
        weights = np.repeat(words.counts, np.diff(encoded.bounds))
        return np.bincount(encoded.ids, weights, max(ids_of(model).values()) + 1).astype(float)

    say("Choosing ...")
    scores = _joined_scores(model, parts)
    uses = uses_in(with_tokens(model, parts, scores))
    model = with_tokens(model, _most_saving(parts, uses[len(may_merge) :], count), scores)
    if rescore and model["type"] == "Unigram":  # one step of Viterbi EM; a second gained under 0.1%
        uses = uses_in(model) + 0.5
        logs = np.log(uses / uses.sum()).round(5).tolist()
        model["vocab"] = [
            [token, 0.0 if token in reserved else logs[i]] for i, (token, _) in enumerate(model["vocab"])
        ]
    return model


def _encode(model: Model, texts: JoinedTexts) -> IdLists:
    model = with_tokens(model, [_SEPARATOR])
    separator_id = ids_of(model)[_SEPARATOR]
    definition = {"version": "1.0", "added_tokens": [added_token(_SEPARATOR, separator_id)], "model": model}
    return Library(definition, _SEPARATOR, separator_id, np.uint32).encode_words(texts)


def _joined_scores(model: Model, parts: _Parts) -> dict[str, float]:
    scores: dict[str, float] = dict(model["vocab"] if model["type"] == "Unigram" else ())
    for number, (token, (left, right)) in enumerate(parts.items() if scores else ()):
        # Of two ways to join as many tokens, the one that was learnt first wins.
        scores[token] = scores[left] + scores[right] + _JOINING_BONUS * (1.5 - number / len(parts) / 2)
    return scores


def _most_saving(parts: _Parts, uses: Floats, count: int) -> list[str]:
    """Finds the highest saving that `count` tokens reach. `uses` are counted with all tokens in the vocabulary."""
    numbers = {token: number for number, token in enumerate(parts)}
    halves = [(numbers.get(left, -1), numbers.get(right, -1)) for left, right in parts.values()]  # -1 is old

    def savings_above(least: float) -> Floats:
        """From the last token back. One that saves too little gives its uses to its two parts."""
        sizes = [2] * len(halves)  # the tokens that would take its place
        for _ in range(2):  # the first round shows which parts stay
            own, savings = [*uses.tolist(), 0.0], [0.0] * len(halves)
            for number, (left, right) in reversed(list(enumerate(halves))):
                savings[number] = own[number] + max(0, own[number] - _CHANCE_USES) * (sizes[number] - 2)
                if savings[number] <= least:
                    own[left] += own[number]
                    own[right] += own[number]
            for number, pair in enumerate(halves):
                sizes[number] = sum(1 if half < 0 or savings[half] > least else sizes[half] for half in pair)
        return np.array(savings)

    low, high = -1, 1
    while np.count_nonzero(savings_above(high) > high) >= max(1, count):
        low, high = high, high * 2
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (
            (middle, high) if np.count_nonzero(savings_above(middle) > middle) >= count else (low, middle)
        )
    chosen = set(np.argsort(-savings_above(low), kind="stable")[:count].tolist())
    return [token for token, number in numbers.items() if number in chosen]
