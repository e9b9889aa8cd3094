"""`Pack`: the pieces of each shard to rows."""

import apache_beam as beam

from maskmill.transforms.pack.packed_shard import PackedShard, pack_shard
from maskmill.transforms.runtime.elements import ConfiguredTransform, LazyCoder
from maskmill.transforms.shuffle.shuffled_shard import ShuffledShard

beam.coders.registry.register_coder(PackedShard, LazyCoder)


@beam.typehints.with_input_types(ShuffledShard)
@beam.typehints.with_output_types(PackedShard)
class Pack(ConfiguredTransform):
    """`PCollection[ShuffledShard]` to `PCollection[PackedShard]`: the rows of each shard, packed or paired."""

    def expand(self, shards: beam.PCollection[ShuffledShard]) -> beam.PCollection[PackedShard]:
        return shards | "Shards" >> beam.Map(pack_shard, self._config)
