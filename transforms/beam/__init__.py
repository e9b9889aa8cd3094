"""The steps of a build, for your own Beam pipeline (docs/beam.md).

pipeline | ReadDocuments(inputs, config) | Tokenize(config) | WriteShards(output, config)
"""

from maskmill.transforms.beam.read import Documents, ReadDocuments
from maskmill.transforms.beam.tokenize import TokenBlock, Tokenize
from maskmill.transforms.beam.write import WriteShards

__all__ = ["Documents", "ReadDocuments", "TokenBlock", "Tokenize", "WriteShards"]
