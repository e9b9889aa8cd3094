"""Rows of token ids to documents. Both are int32 bytes, so that they pass the readers and filters as texts do."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskmill.schemas.config import Config
from maskmill.schemas.manifest import SpecialIds
from maskmill.schemas.tally import Tally
from maskmill.transforms.numeric.arrays import Int64s, bounds_of, lengths_of
from maskmill.transforms.read.streams.cleaning import BrokenRecord
from maskmill.transforms.tokenize.tokenizer.loading import Vocabulary

_TEXT, _PAD, _FRAME, _MASK, _UNKNOWN = range(5)
_INT32 = np.iinfo(np.int32)
_MANY_IDS = 16


class Ids(bytes):
    """A record's list of integers."""


def as_int32(values: Any) -> NDArray[np.int32]:
    """An integer that doesn't fit stays outside every vocabulary."""
    if values.dtype.itemsize > 4 or values.dtype == np.uint32:
        values = values.clip(max(_INT32.min, np.iinfo(values.dtype).min), _INT32.max)
    return np.asarray(values, np.int32)


def as_ids(values: Any) -> Ids:
    return Ids(np.ascontiguousarray(as_int32(values)).data)


def ids_from_bytes(data: bytes, dtype: str) -> Ids:
    kind = np.dtype(dtype).newbyteorder("<")
    if len(data) % kind.itemsize:
        raise BrokenRecord(f"{len(data):,} bytes are no whole number of {dtype} ids", "check --ids-dtype")
    values = np.frombuffer(data, kind)
    if len(values) >= _MANY_IDS and values.any() and not values[1::2].any():
        raise BrokenRecord(f"every second id is 0, so the ids are wider than {dtype}", "check --ids-dtype")
    return as_ids(values)


def without_padding(rows: list[bytes], masks: list[Any], tally: Tally) -> list[bytes]:
    """Leaves out the ids whose attention mask is 0. `masks` are lists of integers, or all their truth values."""
    parts = [np.frombuffer(mask, np.int32) for mask in masks if isinstance(mask, Ids)]
    kept = np.concatenate(parts) != 0 if parts else np.array(masks, np.bool_)
    bounds = bounds_of(lengths_of(rows) // 4).tolist()
    if len(kept) != bounds[-1]:
        raise BrokenRecord(f"attention_mask has {len(kept):,} values for {bounds[-1]:,} ids")
    tally.counts["dropped.padding_tokens"] += len(kept) - int(kept.sum())
    return [
        Ids(np.frombuffer(row, np.int32)[kept[a:b]].data)
        for row, (a, b) in zip(rows, pairwise(bounds), strict=True)
    ]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ConfigForIds(Config):
    """Tells readers what the ids mean, as workers never load a tokenizer for them."""

    vocab_size: int
    special_ids: SpecialIds
    unused_ids: tuple[int, ...]

    def __post_init__(self) -> None:
        """The options were checked before."""


def for_reading(config: Config, vocabulary: Vocabulary) -> Config:
    facts: dict[str, Any] = {
        "vocab_size": vocabulary.size,
        "special_ids": vocabulary.special_ids,
        "unused_ids": vocabulary.unused_ids,
    }
    return ConfigForIds(**vars(config) | facts) if config.ids_field else config


def split_rows(
    rows: Sequence[bytes], config: ConfigForIds, tally: Tally, reject: Callable[[int, str, str], None]
) -> tuple[list[bytes], Int64s]:
    """The documents, and the row of each. `reject` gets a row, the cause and the remedy.

    [CLS] a b [SEP] c [SEP] [PAD] gives "a b" and "c".
    """
    ids, row_bounds = np.frombuffer(b"".join(rows), np.int32), bounds_of(lengths_of(rows) // 4)
    roles = _roles(config.vocab_size, config.special_ids, config.unused_ids).take(
        ids.view(np.uint32), mode="clip"
    )
    special = np.flatnonzero(roles)
    roles, is_broken = roles[special], np.zeros(len(rows), np.bool_)
    faults = special[roles >= _MASK]
    for row, first in zip(
        *np.unique(row_bounds.searchsorted(faults, "right") - 1, return_index=True), strict=True
    ):
        reject(int(row), *_fault(int(ids[faults[first]]), config))
        is_broken[row] = True
    pads, frames = special[roles == _PAD], special[roles == _FRAME]
    tally.counts.update({"dropped.padding_tokens": len(pads), "dropped.special_tokens": len(frames)})
    if len(pads):
        ids, frames, row_bounds = (
            np.delete(ids, pads),
            *(at - pads.searchsorted(at) for at in (frames, row_bounds)),
        )
    starts = np.sort(np.concatenate([row_bounds[:-1], frames + 1]))
    stops = np.sort(np.concatenate([row_bounds[1:], frames]))
    starts, stops = starts[starts < stops], stops[starts < stops]
    owners = row_bounds.searchsorted(starts, "right") - 1
    tally.counts["dropped.empty_texts"] += int(
        (np.bincount(owners, minlength=len(rows)) + is_broken == 0).sum()
    )
    keep, data = ~is_broken[owners], ids.data
    return [
        bytes(data[a:b]) for a, b in zip(starts[keep].tolist(), stops[keep].tolist(), strict=True)
    ], owners[keep]


@functools.lru_cache(maxsize=4)
def _roles(vocab_size: int, special_ids: SpecialIds, unused_ids: tuple[int, ...]) -> NDArray[np.uint8]:
    """By id. The last entry stands for all larger and all negative ones."""
    roles = np.zeros(vocab_size + 1, np.uint8)
    roles[[*unused_ids, vocab_size]] = _UNKNOWN
    roles[[token for token in special_ids.all if token != special_ids.unk]] = _FRAME
    if special_ids.pad not in (special_ids.cls, special_ids.sep):
        roles[special_ids.pad] = _PAD
    roles[special_ids.mask] = _MASK
    return roles


def _fault(token: int, config: ConfigForIds) -> tuple[str, str]:
    if token == config.special_ids.mask:
        cause = f"the ids include the mask token ({token}), so the data was masked already"
        return cause, "give the unmasked ids, and the --tokenizer that made them"
    cause = f"the id {token}{' or more' * (token == _INT32.max)} is not among the {config.vocab_size:,} of --tokenizer"
    return (
        cause,
        "name the input ids, not the labels" if token < 0 else "give the tokenizer that made the ids",
    )
