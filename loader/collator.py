"""Makes batches from the items of `ShardDataset` and `MixtureDataset`."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from maskmill.loader.batching.drawing import Drawer
from maskmill.loader.batching.padding import padded_arrays
from maskmill.loader.dataset import Origin
from maskmill.loader.mixture.sources import open_mixture
from maskmill.loader.models.form import Batch, form_for
from maskmill.loader.options import excluded_ids
from maskmill.loader.order.shuffling import draws, key_of
from maskmill.loader.reading.remote import fetch_manifest
from maskmill.loader.reading.row_views import Example, example_bounds
from maskmill.schemas import storage
from maskmill.schemas.arguments import mask_rate, whole_number
from maskmill.schemas.config import makes_pairs, packs_rows
from maskmill.schemas.errors import UsageError
from maskmill.schemas.mixture import Mixture, is_mixture


class Collator:
    """Makes `Loader`'s batches, on the CPU. The options are `Loader`'s, and `seed` is that of drawn masks.

    `path` is the dataset's folder or, for `MixtureDataset`, the mixture. Validation rows keep their stored
    masks, so one collator can be used for both splits.
    """

    def __init__(
        self,
        path: Mixture | str | os.PathLike[str],
        *,
        model_config: Any = None,
        attention: str | None = None,
        dtype: torch.dtype | None = None,
        predicted_positions: bool = False,
        masked_lm_prob: float | None = None,
        seed: int = 0,
        exclude: Iterable[int] | str | os.PathLike[str] | None = None,
    ) -> None:
        self._width = None  # in a mixture, that of the rows' phase
        if isinstance(path, Mixture) or is_mixture(path):
            splits = [source.split for source in open_mixture(path)[0]]
            self._folder, self._manifests = splits[0].folder, [split.manifest for split in splits]
        else:
            self._folder = storage.absolute(path)
            self._manifests = [fetch_manifest(self._folder)]
            self._width = self._manifests[0].config.max_seq_length
        self._manifest = self._manifests[0]
        self._tokens = Origin.tokens_of(self._folder, self._manifest)
        self._takes_packed_rows = any(packs_rows(manifest.config) for manifest in self._manifests)
        self._longest = max(manifest.config.max_seq_length for manifest in self._manifests)
        self._rate = None if masked_lm_prob is None else mask_rate(masked_lm_prob)
        self._seed = whole_number("seed", seed, low=0, high=2**64 - 1)
        self._exclude = excluded_ids(exclude, self._manifest.config)
        self._form = functools.partial(
            form_for,
            # Runs for every batch, so with one manifest of each kind.
            list({(packs_rows(m.config), m.config.max_seq_length): m for m in self._manifests}.values()),
            model_config=model_config,
            attention=attention,
            dtype=dtype,
            predicted_positions=predicted_positions,
            expects_labels=self._exclude is not None,
        )
        self._form()

    def __call__(self, examples: Sequence[Example]) -> Batch:
        if not examples or not all(map(self._fits, examples)):
            raise UsageError(
                "these rows don't fit the Collator's dataset; give it and the dataset the same path"
            )
        origins: dict[int, Origin] = {
            id(example.origin): example.origin for example in examples
        }  # mostly one
        if any(origin.tokens != self._tokens for origin in origins.values()):
            raise UsageError(
                f"these rows have another vocabulary, mask or pad token than {self._folder}; "
                "give the Collator and the dataset the same path"
            )
        bounds, draw_masks = example_bounds(examples), None
        rule_of = {at: o.rule.at_rate(self._rate if o.takes_rate else None) for at, o in origins.items()}
        if any(rule.rate for rule in rule_of.values()):
            rules = np.array([rule_of[id(example.origin)] for example in examples])
            bounds[rules[:, 0] > 0, 5] = 0  # leaves out the stored mask
            row_keys = np.array([example.origin.mask_key for example in examples]) ^ self._seed_bits
            keys = draws(row_keys, np.array([example.number for example in examples]))
            draw_masks = functools.partial(self._drawer.draw, keys, rules)
        width = self._width or max(origin.width for origin in origins.values())
        arrays = padded_arrays(
            examples, bounds, self._manifest, width=width, draw_masks=draw_masks, exclude=self._exclude
        )
        form = self._form()
        return form.on_device(form.on_host(arrays))

    @functools.cached_property
    def _drawer(self) -> Drawer:
        return Drawer(self._folder, self._manifests)

    @functools.cached_property
    def _seed_bits(self) -> np.uint64:
        """0 for seed 0, so that a `MixtureDataset`'s own seed gives `MixtureLoader`'s masks."""
        return key_of(self._seed) ^ key_of(0)

    def _fits(self, example: object) -> bool:
        return (
            isinstance(example, Example)
            and example.origin is not None
            and len(example.input_ids) <= self._longest
            and (example.first_lengths is not None) == makes_pairs(self._manifest.config)
            and (len(example.sequence_lengths) == 1 or self._takes_packed_rows)
        )
