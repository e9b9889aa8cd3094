"""The same names as `maskmill.transforms`."""

from maskmill.transforms.mask.masked_shard import MaskedShard
from maskmill.transforms.mask.transform import Mask
from maskmill.transforms.pack.packed_shard import PackedShard
from maskmill.transforms.pack.transform import Pack
from maskmill.transforms.read.transform import Documents, ReadDocuments
from maskmill.transforms.shuffle.shuffled_shard import ShuffledShard
from maskmill.transforms.shuffle.transform import Shuffle
from maskmill.transforms.tokenize.transform import TokenBlock, Tokenize
from maskmill.transforms.write.transform import Write, WriteShards

__all__ = [
    "Documents",
    "Mask",
    "MaskedShard",
    "Pack",
    "PackedShard",
    "ReadDocuments",
    "Shuffle",
    "ShuffledShard",
    "TokenBlock",
    "Tokenize",
    "Write",
    "WriteShards",
]
