"""`Mask`: chooses the tokens to predict in each row."""

import apache_beam as beam

from maskmill.schemas.config import Config, keyword_errors
from maskmill.transforms.mask.masked_shard import MaskedShard, mask_shard, tokenizer_weights
from maskmill.transforms.pack.packed_shard import PackedShard
from maskmill.transforms.runtime.elements import ConfiguredTransform, LazyCoder
from maskmill.transforms.tokenize.tokenizer.loading import Tokenizer, load_tokenizer

beam.coders.registry.register_coder(MaskedShard, LazyCoder)


@beam.typehints.with_input_types(PackedShard)
@beam.typehints.with_output_types(MaskedShard)
class Mask(ConfiguredTransform):
    """`PCollection[PackedShard]` to `PCollection[MaskedShard]`: the same rows, with their masks."""

    @keyword_errors()
    def expand(self, shards: beam.PCollection[PackedShard]) -> beam.PCollection[MaskedShard]:
        config = self._config
        return mask_shards(shards, config, load_tokenizer(config) if config.mask_weights else None)


def mask_shards(
    shards: beam.PCollection[PackedShard], config: Config, tokenizer: Tokenizer | None
) -> beam.PCollection[MaskedShard]:
    weights = tokenizer_weights(config, tokenizer) if tokenizer and config.mask_weights else {}
    return shards | "Shards" >> beam.Map(mask_shard, config, weights)
