"""What maskmill stores: the config, the manifest and the shards' layout."""

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError, MaskmillError, UsageError
from maskmill.schemas.manifest import Manifest, read_manifest

__all__ = ["Config", "DataError", "Manifest", "MaskmillError", "UsageError", "read_manifest"]
