"""WordPiece and byte-level BPE as kernels. Each gives up on a part unless it is sure of the library's ids.

A kernel fills `ids` and `bounds` with a list of ids for each part, and leaves it empty where it gives up.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from maskmill.transforms.numeric.arrays import Floats, Int32s, Int64s, UInt32s, bounds_of, lengths_of
from maskmill.transforms.numeric.compiled import helper, lean_kernel, signed
from maskmill.transforms.tokenize.encoding.characters import code_points
from maskmill.transforms.tokenize.encoding.edges import NONE, edges_of, follow
from maskmill.transforms.tokenize.encoding.joined import IdLists
from maskmill.transforms.tokenize.encoding.splitting import Parts
from maskmill.transforms.tokenize.tokenizer.definition import BYTE_ALPHABET

_LONGEST_PART = 512  # for BPE, in bytes, as it takes time by their square
START, _CONTINUATION = -1, -2  # the roots of a trie


class ModelKernel(NamedTuple):
    kernel: Callable[..., None]
    tables: tuple[Any, ...]
    make_scratch: Callable[[Parts], tuple[Any, ...]] = lambda _: ()
    ids_for_a_character: int = 1  # at most

    def encode(self, parts: Parts) -> IdLists:
        ids = np.empty(int(parts.stops.max(initial=0)) * self.ids_for_a_character, np.uint32)
        bounds = np.zeros(len(parts.starts) + 1, np.uint32)
        self.kernel(*parts, *self.tables, *self.make_scratch(parts), ids, bounds)
        return IdLists(ids[: bounds[-1]], bounds)


def wordpiece(model: dict[str, Any]) -> ModelKernel | None:
    vocab, prefix = model["vocab"], model.get("continuing_subword_prefix")
    if model.get("unk_token") not in vocab or prefix != "##":
        return None
    # No part starts with "##", as BERT's pre-tokenizer sets each "#" apart.
    roots = np.array([_CONTINUATION if token.startswith(prefix) else START for token in vocab], np.int64)
    trie = edges_of(roots, *spell([token.removeprefix(prefix) for token in vocab]))
    token_ids = np.fromiter(vocab.values(), np.uint32, len(vocab))
    longest = model["max_input_chars_per_word"]
    return trie and ModelKernel(_wordpiece, (*trie, token_ids, vocab[model["unk_token"]], longest))


def byte_level_bpe(model: dict[str, Any]) -> ModelKernel | None:
    if any(map(model.get, ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "ignore_merges"))):
        return None
    vocab, merges = model["vocab"], model["merges"]
    byte_ids = np.array([vocab.get(BYTE_ALPHABET[byte], NONE) for byte in range(256)], np.int64)
    lefts = np.array([vocab[left] for left, _ in merges], np.int64)
    rights = np.array([vocab[right] for _, right in merges], np.uint32)
    merged = np.array([vocab[left + right] for left, right in merges], np.int64)
    pairs = edges_of(~lefts, rights, np.arange(len(merges) + 1))
    return pairs and ModelKernel(_bpe, (*pairs, byte_ids, merged), lambda _: (np.empty(_LONGEST_PART),), 4)


def spell(tokens: list[str]) -> tuple[UInt32s, Int64s]:
    """The tokens' code points end to end, and their bounds."""
    return code_points("".join(tokens)).copy(), bounds_of(lengths_of(tokens))


@lean_kernel
def _wordpiece(
    codes: UInt32s,
    starts: Int64s,
    stops: Int64s,
    keys: Int64s,
    tokens: Int32s,
    token_ids: UInt32s,
    unknown_id: int,
    longest: int,
    ids: UInt32s,
    bounds: UInt32s,
) -> None:
    """Takes the longest token again and again. If none fits somewhere, or the part is too long, it is unknown."""
    filled = 0
    for part in range(len(starts)):
        at, stop = starts[part], stops[part]
        while at < stop:
            node, token = START if at == starts[part] else _CONTINUATION, NONE
            for position in range(at, stop if stop - starts[part] <= longest else at):
                node = follow(keys, node, signed(codes[position]))
                if keys[node] == 0:
                    break
                if tokens[node] != NONE:
                    token, at = tokens[node], position + 1
            if token == NONE:
                filled, at = signed(bounds[part]), stop
            ids[filled] = unknown_id if token == NONE else token_ids[token]
            filled += 1
        bounds[part + 1] = filled


@lean_kernel
def _bpe(
    codes: UInt32s,
    starts: Int64s,
    stops: Int64s,
    keys: Int64s,
    ranks: Int32s,
    byte_ids: Int64s,
    merged_ids: Int64s,
    pair_ranks: Floats,  # scratch; [i]: of tokens i and i + 1
    ids: UInt32s,
    bounds: UInt32s,
) -> None:
    """Starts from bytes, and merges the leftmost pair of the lowest rank until no pair has one."""
    for part in range(len(starts)):
        tokens, count = ids[bounds[part] :], 0
        for code in codes[starts[part] : stops[part]]:
            more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)  # UTF-8's bytes after the first
            tokens[count] = (0xFF80 >> more) & 0xFF | code >> 6 * more if more else code
            for i in range(1, more + 1):
                tokens[count + i] = 0x80 | (code >> 6 * (more - i)) & 0x3F
            count += more + 1
        is_sure = count <= _LONGEST_PART
        for i in range(count):
            tokens[i] = token = byte_ids[tokens[i]]
            is_sure &= token != NONE
        count *= is_sure
        for i in range(count - 1):
            pair_ranks[i] = _rank(keys, ranks, tokens, i)
        while count > 1:
            best, lowest = 0, np.inf
            for i in range(count - 1):
                if pair_ranks[i] < lowest:
                    best, lowest = i, pair_ranks[i]
            if lowest == np.inf:
                break
            tokens[best] = merged_ids[signed(lowest)]
            count -= 1
            for i in range(best + 1, count):
                tokens[i], pair_ranks[i] = tokens[i + 1], pair_ranks[i + 1]
            for i in range(best - (best > 0), best + (best + 1 < count)):
                pair_ranks[i] = _rank(keys, ranks, tokens, i)
        bounds[part + 1] = bounds[part] + count


@helper
def _rank(keys: Int64s, ranks: Int32s, tokens: UInt32s, i: int) -> float:
    rank = ranks[follow(keys, ~signed(tokens[i]), signed(tokens[i + 1]))]
    return np.inf if rank == NONE else rank
