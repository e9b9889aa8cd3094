"""The one way from stored rows to a batch, for the loaders and `Collator` alike."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from maskmill.loader.batching.drawing import Drawer, MaskRule, rule_of
from maskmill.loader.batching.padding import padded_arrays
from maskmill.loader.models.form import Form, form_for
from maskmill.loader.options import BatchOptions
from maskmill.loader.reading.row_views import Array, Columns, Integers
from maskmill.schemas.config import Config, makes_pairs, packs_rows
from maskmill.schemas.manifest import Manifest


class BatchBuilder:
    """For datasets of one vocabulary and objective. `folder` is the first one's."""

    def __init__(
        self,
        options: BatchOptions,
        folder: str,
        manifests: Sequence[Manifest],
        *,
        is_mixture: bool,
        framework: str = "torch",
    ) -> None:
        self._options, self._folder, self._manifests = options, folder, manifests
        self._has_source_ids, self._framework = options.ids and is_mixture, framework
        self._exclude: Any = options.exclude
        # `Collator` asks for the form with every batch, so that looks at one manifest of each kind.
        self._kinds = list({(packs_rows(m.config), m.config.max_seq_length): m for m in manifests}.values())
        if self._exclude is not None and makes_pairs(manifests[0].config):
            warnings.warn(
                "exclude= removes the pairs whose A is from those documents, but their text can still be another "
                "pair's random B; to remove that too, build again with --exclude",
                stacklevel=1,
            )
        self.form()

    def form(self) -> Form:
        """What turns `arrays` into batches, for the model's config as it is now."""
        return form_for(
            self._kinds,
            model_config=self._options.model_config,
            attention=self._options.attention,
            dtype=self._options.dtype,
            predicted_positions=self._options.predicted_positions,
            framework=self._framework,
            expects_labels=self._exclude is not None,
        )

    def rule_for(self, config: Config, split: str, phase_rate: float | None) -> MaskRule | None:
        """How to draw the masks of a split's rows, or None if they keep their stored ones."""
        rate = phase_rate or self._options.masked_lm_prob
        rule = rule_of(config, split, dynamic=self._options.dynamic_masking, rate=rate)
        return rule if rule.rate else None

    def arrays(
        self,
        columns: Sequence[Columns],
        bounds: NDArray[np.int32],
        *,
        width: int,
        sources: Integers,
        rules: Sequence[MaskRule | None],
        keys: NDArray[np.uint64] | None,
    ) -> dict[str, Array]:
        """Each row has a source, a rule from `rule_for` and, unless no row has a rule, a key for its mask."""
        draw_masks = None
        if keys is not None:
            table = np.array([rule or (0, 1, 0, 0) for rule in rules])
            draw_masks = functools.partial(self._drawer.draw, keys, table)
        arrays = padded_arrays(
            columns,
            bounds,
            self._manifests[0],
            width=width,
            draw_masks=draw_masks,
            exclude=self._exclude,
            ids=self._options.ids,
        )
        return arrays | {"source_ids": sources} if self._has_source_ids else arrays

    @functools.cached_property
    def _drawer(self) -> Drawer:
        return Drawer(self._folder, self._manifests)
