"""Random texts, and plain lists to and from the joined form that the tokenizer's kernels take."""

import itertools
import random

import numpy as np

from maskmill.transforms.tokenize.encoding.joined import IdLists, JoinedTexts


def random_texts(alphabet, count, longest, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(alphabet, k=rng.randint(1, longest))) for _ in range(count)]


def joined(texts):
    return JoinedTexts.join([text.encode() for text in texts])


def apart(values, bounds):
    return [values[start:stop].tolist() for start, stop in itertools.pairwise(bounds)]


def spelled(utf8, bounds):
    return [bytes(text).decode() for text in apart(utf8, bounds)]


def id_lists(lists, dtype):
    return IdLists(
        np.array([*itertools.chain(*lists)], dtype), np.cumsum([0, *map(len, lists)], dtype=np.uint32)
    )
