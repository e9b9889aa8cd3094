"""Makes batches from the items of `ShardDataset` and `MixtureDataset`."""

import dataclasses
import os
from collections.abc import Sequence

import numpy as np

from maskmill.loader.batch_builder import BatchBuilder
from maskmill.loader.dataset import Origin
from maskmill.loader.mixture.shuffle_guard import ShuffleGuard
from maskmill.loader.mixture.sources import manifests_of
from maskmill.loader.models.form import Batch
from maskmill.loader.options import BatchOptions
from maskmill.loader.order.shuffling import draws, key_of
from maskmill.loader.reading.row_views import Example, example_bounds
from maskmill.schemas.config import makes_pairs, packs_rows
from maskmill.schemas.errors import UsageError
from maskmill.schemas.mixture import Mixture, is_mixture


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Collator(BatchOptions):
    """Makes `Loader`'s batches, on the CPU. The options are the fields of `BatchOptions`.

    Validation rows keep their stored masks, so one collator can be used for both splits.
    """

    #: The dataset's folder or, for `MixtureDataset`, the mixture.
    path: Mixture | str | os.PathLike[str] = dataclasses.field(kw_only=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._folders, manifests = manifests_of(self.path, self.cache_dir, self.cache_bytes)
        self._builder = BatchBuilder(self, self._folders[0], manifests, is_mixture=is_mixture(self.path))
        self._tokens = Origin.tokens_of(self._folders[0], manifests[0])
        self._takes_pairs = makes_pairs(manifests[0].config)
        self._takes_packed_rows = any(packs_rows(manifest.config) for manifest in manifests)
        self._longest = max(manifest.config.max_seq_length for manifest in manifests)
        self._width = None if is_mixture(self.path) else self._longest  # or that of the rows' phase
        self._guard = ShuffleGuard()  # for a wrapper that takes a mixture's rows one at a time
        # 0 for seed 0, so that a `MixtureDataset`'s own seed gives `MixtureLoader`'s masks.
        self._seed_bits = key_of(self.seed) ^ key_of(0)

    def __call__(self, examples: Sequence[Example]) -> Batch:
        if not examples or not all(map(self._fits, examples)):
            raise UsageError(
                "these rows don't fit the Collator's dataset; give it and the dataset the same path"
            )
        origins: dict[int, Origin] = {id(example.origin): example.origin for example in examples}
        if any(origin.tokens != self._tokens for origin in origins.values()):
            raise UsageError(
                f"these rows have another vocabulary, mask or pad token than {self._folders[0]}; "
                "give the Collator and the dataset the same path"
            )
        if examples[0].origin.phase is not None:
            self._guard.see(examples[0].origin.phase, examples[0].number)
        rule_of = {
            at: self._builder.rule_for(o.config, o.split, o.phase_rate and o.phase_rate.first)
            for at, o in origins.items()
        }
        rules = [rule_of[id(example.origin)] for example in examples]
        bounds, keys, rates = example_bounds(examples), None, None
        if any(rules):
            bounds[[rule is not None for rule in rules], 5] = 0  # leaves out the stored mask
            row_keys = np.array([example.origin.mask_key for example in examples]) ^ self._seed_bits
            keys = draws(row_keys, np.array([example.number for example in examples]))
            if any(origin.phase_rate for origin in origins.values()):
                own = [rule.masked_lm_prob if rule else 0 for rule in rules]
                rates = np.array(
                    [
                        e.origin.phase_rate.at(e.number) if e.origin.phase_rate else rate
                        for e, rate in zip(examples, own, strict=True)
                    ]
                )
        width = self._width or max(origin.width for origin in origins.values())
        sources = np.array([self._source_of(example.origin) for example in examples if self.ids], np.int64)
        arrays = self._builder.arrays(
            examples,
            bounds,
            width=width,
            sources=sources,
            rules=rules,
            keys=keys,
            held_out=examples[0].origin.held_out,
            rates=rates,
        )
        if not self._builder.targets(arrays, slice(None)):
            raise UsageError(
                "a batch has nothing left to predict, so its loss would be NaN; use larger batches, "
                "or Loader or MixtureLoader, which pass over such a batch"
            )
        form = self._builder.form()
        return form.on_device(form.on_host(arrays))

    def _source_of(self, origin: Origin) -> int:
        """-1 for the row of a dataset that is not in the mixture."""
        if origin.source is not None:
            return origin.source
        return self._folders.index(origin.folder) if origin.folder in self._folders else -1

    def _fits(self, example: object) -> bool:
        return (
            isinstance(example, Example)
            and example.origin is not None
            and len(example.input_ids) <= self._longest
            and (example.first_lengths is not None) == self._takes_pairs
            and (len(example.sequence_lengths) == 1 or self._takes_packed_rows)
        )
