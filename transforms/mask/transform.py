"""`Mask`: chooses the tokens to predict in each row."""

import apache_beam as beam

from maskmill.schemas.config import keyword_errors
from maskmill.transforms.mask.masked_shard import MaskedShard, mask_shard, tokenizer_weights
from maskmill.transforms.pack.packed_shard import PackedShard
from maskmill.transforms.runtime.context import context_of
from maskmill.transforms.runtime.elements import ConfiguredTransform, LazyCoder

beam.coders.registry.register_coder(MaskedShard, LazyCoder)


@beam.typehints.with_input_types(PackedShard)
@beam.typehints.with_output_types(MaskedShard)
class Mask(ConfiguredTransform):
    """`PCollection[PackedShard]` to `PCollection[MaskedShard]`: the same rows, with their masks."""

    @keyword_errors()
    def expand(self, shards: beam.PCollection[PackedShard]) -> beam.PCollection[MaskedShard]:
        config, context = self._config, context_of(shards.pipeline)
        weights = tokenizer_weights(config, context.tokenizer_for(config)) if config.mask_weights else {}
        return shards | "Shards" >> beam.Map(mask_shard, config, weights)
