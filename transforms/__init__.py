"""The steps of a build, for your own Beam pipeline (docs/beam.md).

(pipeline | ReadDocuments(inputs, config) | Tokenize(config) | Shuffle(config)
          | Pack(config) | Mask(config) | Write(output, config))

Each step has a folder, in which `transform.py` is the only file that imports Beam.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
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
_STEPS = ("read", "tokenize", "shuffle", "pack", "mask", "write")


def __getattr__(name: str) -> Any:
    if name in __all__:  # on first use, because importing Beam takes a second
        modules = [importlib.import_module(f"{__name__}.{step}.transform") for step in _STEPS]
        return next(getattr(module, name) for module in modules if hasattr(module, name))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
