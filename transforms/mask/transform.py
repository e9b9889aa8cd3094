"""`Mask`: chooses the tokens to predict in each row."""

import apache_beam as beam

from maskmill.transforms.mask.masked_shard import MaskedShard, mask_shard
from maskmill.transforms.pack.packed_shard import PackedShard
from maskmill.transforms.runtime.elements import ConfiguredTransform, LazyCoder

beam.coders.registry.register_coder(MaskedShard, LazyCoder)


@beam.typehints.with_input_types(PackedShard)
@beam.typehints.with_output_types(MaskedShard)
class Mask(ConfiguredTransform):
    """`PCollection[PackedShard]` to `PCollection[MaskedShard]`: the same rows, with their masks."""

    def expand(self, shards: beam.PCollection[PackedShard]) -> beam.PCollection[MaskedShard]:
        return shards | "Shards" >> beam.Map(mask_shard, self._config)
