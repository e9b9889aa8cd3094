"""The one way from stored rows to a batch, for the loaders and `Collator` alike."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from maskmill.loader.batching.padding import padded_arrays
from maskmill.loader.models.form import Form, form_for
from maskmill.loader.options import BatchOptions
from maskmill.loader.reading.row_views import NO_LABEL, Array, Columns, Integers
from maskmill.loader.reading.vocabulary import tokenizer_definition
from maskmill.schemas.config import Config, makes_pairs, packs_rows
from maskmill.schemas.errors import UsageError
from maskmill.schemas.manifest import Manifest
from maskmill.schemas.masking import MaskRule

if TYPE_CHECKING:
    from maskmill.transforms.mask.drawn import MaskDrawer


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
        self._weights: Any = options.mask_weights
        # `Collator` asks for the form with every batch, so that looks at one manifest of each kind.
        self._kinds = list({(packs_rows(m.config), m.config.max_seq_length): m for m in manifests}.values())
        if self._exclude is not None and makes_pairs(manifests[0].config):
            raise UsageError(
                "exclude= can't remove a document from pairs, as its text may be another pair's random B; "
                "build again with --exclude"
            )
        is_packed = any(packs_rows(manifest.config) for manifest in self._kinds)
        if is_packed and framework == "torch" and options.model_config is None and options.attention is None:
            raise UsageError(
                "these rows are packed, and a model would let their documents see each other; give "
                "model_config=model.config or, if your model code builds its mask from sequence_ids, attention='own'"
            )
        model = self.form().model
        # A decoder predicts a token from the position before it, which at a sequence's start is another's.
        self._spares_starts = model is not None and model.is_decoder
        if self._weights or options.diffusion:  # so that a refusal comes now, and not in a worker
            self.rule_for(manifests[0].config, "train", None)

    def form(self) -> Form:
        """What turns `arrays` into batches, for the model's config as it is now."""
        return form_for(
            self._kinds,
            model_config=self._options.model_config,
            attention=self._options.attention,
            dtype=self._options.dtype,
            predicted_positions=self._options.predicted_positions,
            framework=self._framework,
        )

    def rule_for(self, config: Config, split: str, phase_rate: float | None) -> MaskRule | None:
        """How to draw the masks of a split's rows, or None if they keep their stored ones."""
        rate = phase_rate or self._options.masked_lm_prob
        if self._options.diffusion:
            from maskmill.transforms.mask.drawn import DIFFUSION

            if rate or (config.mask_weights if self._weights is None else self._weights):
                raise UsageError(
                    "diffusion draws its own rates, and all tokens alike; leave out masked_lm_prob, also in "
                    "phases, and any mask weights (mask_weights={} lifts a dataset's)"
                )
            return DIFFUSION
        is_asked_for = rate or self._options.dynamic_masking or self._weights is not None
        if split != "train" or not (is_asked_for or config.dupe_factor == 0):
            return None
        rule = MaskRule.of(config)
        if rate:  # the dataset's cap was set for its own rate, and would silently lower another
            rule = rule._replace(masked_lm_prob=rate, max_predictions_per_seq=None)
        if self._weights is not None:
            rule = rule._replace(mask_weights=self._weights or None)
        self._drawer.prepare(rule)
        return rule

    def arrays(
        self,
        columns: Sequence[Columns],
        bounds: NDArray[np.int32],
        *,
        width: int,
        sources: Integers,
        rules: Sequence[MaskRule | None],
        keys: NDArray[np.uint64] | None,
        held_out: Integers | None,
        rates: Array | None,
    ) -> dict[str, Array]:
        """Each row has a source, a rule from `rule_for` and, unless no row has a rule, a key for its mask.

        The documents of `held_out` are excluded too. `rates` has one for each row, in place of its rule's.
        """
        draw_masks = (
            None
            if keys is None
            else functools.partial(self._drawer.draw, keys=keys, rules=rules, rates=rates)
        )
        arrays = padded_arrays(
            columns,
            bounds,
            self._manifests[0],
            width=width,
            draw_masks=draw_masks,
            spares_starts=self._spares_starts,
            exclude=[ids for ids in (self._exclude, held_out) if ids is not None],
            ids=self._options.ids,
        )
        return arrays | {"source_ids": sources} if self._has_source_ids else arrays

    def targets(self, arrays: dict[str, Array], rows: slice) -> int:
        """What the rows' summed loss is divided by: their predictions or, for diffusion, all that could have been."""
        is_target = arrays["labels"][rows] != NO_LABEL
        if self._options.diffusion:
            is_target |= self._drawer.is_text[arrays["input_ids"][rows]]
            if self._spares_starts:
                is_target &= arrays["position_ids"][rows] > 0
        return int(np.count_nonzero(is_target))

    @functools.cached_property
    def _drawer(self) -> "MaskDrawer":
        from maskmill.transforms.mask.drawn import MaskDrawer  # late, so that stored masks need no Numba

        return MaskDrawer(self._manifests, tokenizer_definition(self._folder, self._manifests[0]))

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker loads the compiled kernels from their cache, where a pickled one is compiled again."""
        return {name: value for name, value in vars(self).items() if name != "_drawer"}
