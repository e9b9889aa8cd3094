"""A program that runs the trainers of `tokenizers` 0.x. It reads a pickled `train` call, and prints JSON.

It imports nothing of maskmill, as it may run with another version of the library than its caller.
"""

import json
import pickle
import signal
import sys
from typing import Any

import numpy as np
import tokenizers

#: The rarest characters, up to this share of the text, get tokens only if the vocabulary has room to spare.
_RARE_SHARE = 0.0005
# Training takes quadratic time in a word's length, and Unigram's sums underflow on a very long one.
_LONGEST_WORD = 200


def train(steps: dict[str, Any], reserved: list[str], size: int, texts: list[bytes]) -> dict[str, Any]:
    """The `model` of a tokenizer.json, with `reserved` as its first tokens and `size` at most.

    `steps` is a tokenizer.json with an empty vocabulary.
    """
    tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(steps))
    trainers: Any = tokenizers.trainers
    model = steps["model"]
    normalize = tokenizer.normalizer.normalize_str if tokenizer.normalizer else str
    is_byte_level = '"ByteLevel"' in json.dumps([steps["normalizer"], steps["pre_tokenizer"]])
    splitters = [tokenizer.pre_tokenizer] if tokenizer.pre_tokenizer else []
    if model.get("byte_fallback"):  # such tokenizers don't cut text into words, but learn from words
        splitters.append(tokenizers.pre_tokenizers.Split("▁", "merged_with_next"))
    splitters.append(
        tokenizers.pre_tokenizers.Split(tokenizers.Regex(f"(?m).{{1,{_LONGEST_WORD}}}"), "isolated")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(splitters)

    unwanted = [_literal(token) for token in reserved if not token.startswith("<0x")]
    if is_byte_level:
        stream: Any = (text.decode() for text in texts)
        characters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        alphabet = [form for character in characters for form in _forms(character, model)]
    else:
        stream, tokenizer.normalizer = [normalize(text.decode()) for text in texts], None
        split = tokenizer.pre_tokenizer.pre_tokenize_str
        alphabet, rare = _alphabet(stream, normalize, split, model, size - len(reserved))
        unwanted += [f"[{_literal(rare)}]"] * bool(rare)
    tokenizer.normalizer = tokenizers.normalizers.Sequence(
        [
            *([tokenizer.normalizer] if tokenizer.normalizer else []),
            tokenizers.normalizers.Replace(tokenizers.Regex("|".join(unwanted)), " "),
        ]
    )

    options = {"vocab_size": size, "show_progress": sys.stderr.isatty()}
    if model["type"] == "Unigram":
        trainer = trainers.UnigramTrainer(
            **options, special_tokens=reserved, unk_token=model.get("unk_token"), initial_alphabet=alphabet
        )
    else:
        options |= {
            key: model[key] for key in ("continuing_subword_prefix", "end_of_word_suffix") if model.get(key)
        }
        kind = trainers.BpeTrainer if model["type"] == "BPE" else trainers.WordPieceTrainer
        # Ties between merges go by id, and the trainer would number forms such as ##a in a random order.
        trainer = kind(**options, special_tokens=[*reserved, *alphabet])
    tokenizer.train_from_iterator(stream, trainer, length=len(texts))
    trained = json.loads(tokenizer.to_str())["model"]
    # Unigram overshoots where single characters fill the vocabulary.
    if len(vocab := trained["vocab"]) > size:
        longer = [piece for piece, _ in vocab[len(reserved) :] if len(piece) > 1]
        least_likely = set(longer[size - len(vocab) :])
        trained["vocab"] = [entry for entry in vocab if entry[0] not in least_likely]
    return {key: trained[key] for key in ("vocab", "merges", "unk_id") if key in trained}


def _alphabet(
    texts: list[str], normalize: Any, split: Any, model: dict[str, Any], room: int
) -> tuple[list[str], str]:
    """The tokens of single characters, and the characters that get none. The most frequent come first."""
    counts = np.zeros(sys.maxunicode + 1, np.int64)
    for start in range(0, len(texts), 256):
        found = np.bincount(np.frombuffer("".join(texts[start : start + 256]).encode("utf-32-le"), np.uint32))
        counts[: len(found)] += found
    tokens: dict[str, None] = {}
    rare, left, total = [], counts.sum(), counts.sum()
    for point in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist():
        # BERT makes each punctuation mark and Chinese character a word, so these need no form such as ##a.
        joins = len(split(normalize(chr(point) * 2))) == 1
        seen = "".join(word for word, _ in split(chr(point)))
        forms = {form: None for character in seen for form in _forms(character, model, joins=joins)}
        limit = room if left > _RARE_SHARE * total else room // 4
        if len(tokens) + len(forms.keys() - tokens.keys()) <= limit or forms.keys() <= tokens.keys():
            tokens |= forms
        else:
            rare.append(chr(point))
        left -= counts[point]
    return list(tokens), "".join(rare)


def _forms(character: str, model: dict[str, Any], *, joins: bool = True) -> list[str]:
    prefixes = dict.fromkeys(["", (model.get("continuing_subword_prefix") or "") * joins])
    suffixes = dict.fromkeys(["", model.get("end_of_word_suffix") or ""])
    return [prefix + character + suffix for prefix in prefixes for suffix in suffixes]


def _literal(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        print(json.dumps(train(*pickle.load(sys.stdin.buffer))))
    except BaseException as error:  # a panic in the library is no Exception
        print(f"{type(error).__name__}: {error}")
        sys.exit(1)
