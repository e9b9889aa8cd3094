"""`manifest.json`: the list of a dataset's files and the counts of its build (docs/format.md)."""

import dataclasses
import functools
import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeVar

from maskmill.schemas.config import Config
from maskmill.schemas.errors import DataError
from maskmill.schemas.mask_weights import checked_weights

FORMAT_VERSION = 1
#: Of a dataset with no training masks, which a reader of version 1 can't train on.
UNMASKED_FORMAT_VERSION = 2
#: Of such a dataset with `mask_weights`, whose masks a reader of version 2 would draw without them.
WEIGHTED_FORMAT_VERSION = 3
#: Raised whenever the same input and config give other rows.
RECIPE_VERSION = 3
MANIFEST_NAME = "manifest.json"
#: Where a build keeps its unfinished work, inside the output folder.
WORK_FOLDER = ".maskmill-work"
SPLITS = ("train", "validation")

_WEIGHTS_KEY = b'\n  "mask_weights": '
_Record = TypeVar("_Record")


@dataclasses.dataclass(frozen=True, kw_only=True)
class StoredFile:
    path: str  # relative to the dataset's folder
    bytes: int
    checksum: str  # SHA-256, in hex


@dataclasses.dataclass(frozen=True, kw_only=True)
class Shard(StoredFile):
    """One Arrow file of rows.

    Its rows lie in order of dupe, `dupe_rows[d]` of them for dupe d (`mlm` has one entry). Each dupe's rows
    are cut into record batches of `batch_rows`, the last one shorter, so the manifest alone tells which
    record batch holds a row.
    """

    split: str
    number: int  # with `part`, the shard's place in its split, which also seeds its masks
    part: int
    rows: int
    tokens: int
    batch_rows: int
    dupe_rows: tuple[int, ...]
    values_hash: str  # of the column values, whatever the record batches
    index: StoredFile


@dataclasses.dataclass(frozen=True, kw_only=True)
class SpecialIds:
    mask: int
    pad: int
    cls: int | None  # the first special token before the text, if the tokenizer adds one
    sep: int | None  # the last one after the text, likewise
    unk: int | None
    all: tuple[int, ...]  # ascending, with `unk`: never drawn as a replacement


@dataclasses.dataclass(frozen=True, kw_only=True)
class Frame:
    """The special tokens around a sequence: `before A after`, or `before A between B after` for a pair."""

    before: tuple[int, ...]
    between: tuple[int, ...]
    after: tuple[int, ...]
    #: How many tokens of `between` have token type 0, or None if the whole sequence has.
    type_0_between: int | None

    @property
    def size(self) -> int:
        return len(self.before) + len(self.between) + len(self.after)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    """A finished dataset. Its fields are the keys of `manifest.json`, which also has its own `checksum`."""

    format_version: int = FORMAT_VERSION
    recipe_version: int = RECIPE_VERSION
    fingerprint: str
    config: Config
    vocab_size: int  # the largest id plus one
    #: SHA-256 of the JSON list of tokens, in order of id. Datasets from before it was stored have None.
    vocabulary_hash: str | None = None
    #: The version of the `tokenizers` library that made the ids, or None if the dataset doesn't record it.
    tokenizers_version: str | None = None
    special_ids: SpecialIds
    frame: Frame
    tokenizer: str  # the folder that AutoTokenizer loads
    bad_records: str | None = None  # the file that lists skipped records
    #: Groups such as "in", "dropped" and "train", each of counts by name. A count of 0 is left out.
    counts: Mapping[str, Mapping[str, int]]
    notes: tuple[str, ...] = ()
    #: Only older datasets store these two: what looked wrong, and the start of two documents.
    warnings: tuple[str, ...] = ()
    samples: tuple[str, ...] = ()
    #: If --sources-by made it: the "field", the "value" that its documents have, and its "folder" in the output.
    source: Mapping[str, str] | None = None
    files: tuple[StoredFile, ...]  # all but the shards and their indexes
    shards: tuple[Shard, ...]


def format_version_of(config: Config) -> int:
    if config.dupe_factor:
        return FORMAT_VERSION
    return WEIGHTED_FORMAT_VERSION if config.mask_weights else UNMASKED_FORMAT_VERSION


def shards_of(manifest: Manifest, split: str) -> list[Shard]:
    return [shard for shard in manifest.shards if shard.split == split]


def stored_files(manifest: Manifest) -> list[StoredFile]:
    """Every file of the dataset but the manifest."""
    return [*manifest.files, *manifest.shards, *(shard.index for shard in manifest.shards)]


def flat_counts(manifest: Manifest) -> Counter[str]:
    """As a build's tally has them, such as "in.tokens"."""
    return Counter(
        {f"{group}.{name}": n for group, named in manifest.counts.items() for name, n in named.items()}
    )


def is_inside_folder(path: str) -> bool:
    return not {"", ".", ".."} & set(path.split("/"))


def manifest_json(manifest: Manifest) -> dict[str, Any]:
    """As `dataclasses.asdict`, which would copy the weights one by one."""
    config = dataclasses.replace(manifest.config, mask_weights=None)
    stored = dataclasses.asdict(dataclasses.replace(manifest, config=config))
    stored["config"]["mask_weights"] = manifest.config.mask_weights
    return stored


def encode_manifest(manifest: Manifest) -> bytes:
    stored, (indented, compact) = manifest_json(manifest), _encoded_weights(manifest.config.mask_weights)
    stored["config"]["mask_weights"] = None
    data = json.dumps(stored | {"checksum": own_checksum(stored, compact)}, indent=1).encode() + b"\n"
    return data.replace(_WEIGHTS_KEY + b"null", _WEIGHTS_KEY + indented, 1)


def own_checksum(stored: Mapping[str, Any], weights: str = "null") -> str:
    """Of a manifest's other keys, however its JSON is laid out. `weights` takes the place of `mask_weights: null`."""
    text = _compact({key: value for key, value in stored.items() if key != "checksum"})
    text = text.replace('"mask_weights":null', f'"mask_weights":{weights}', 1)
    return "sha256:" + hashlib.sha256(text.encode()).hexdigest()


def _compact(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


# Thousands of sources can have the same long list of weights, so it is encoded and decoded apart, and only once.
@functools.lru_cache(maxsize=4)
def _encoded_weights(weights: Mapping[str, float] | None) -> tuple[bytes, str]:
    return json.dumps(weights, indent=1).replace("\n", "\n  ").encode(), _compact(weights)


@functools.lru_cache(maxsize=4)
def _decoded_weights(data: bytes) -> tuple[Mapping[str, float] | None, str]:
    stored = json.loads(data)
    return checked_weights(stored), _compact(stored)


def _without_weights(data: bytes) -> tuple[bytes, Mapping[str, float] | None, str]:
    """The manifest with `mask_weights: null`, and the weights as a mapping and as compact JSON.

    Weights that are laid out otherwise than `encode_manifest` does it stay in the manifest.
    """
    before, key, rest = data.partition(_WEIGHTS_KEY + b"{\n")
    weights, end, after = rest.partition(b"\n  }")
    if not (key and end):
        return data, None, "null"
    return before + _WEIGHTS_KEY + b"null" + after, *_decoded_weights(b"{%b}" % weights)


def read_manifest(path: str | os.PathLike[str]) -> Manifest:
    """The manifest of the dataset in a local, `s3://` or `gs://` folder; `DataError` if there is none."""
    from maskmill.schemas import storage  # late, so that `maskmill --help` needs no PyArrow

    folder = storage.absolute(path)
    location = storage.join(folder, MANIFEST_NAME)
    try:
        return decode_manifest(storage.read_bytes(location), location)
    except (FileNotFoundError, NotADirectoryError):
        found = storage.stat(folder)
    except OSError as error:
        raise DataError(f"{location} can't be read ({error}); check the path and your access") from None
    if found is None:
        raise DataError(f"{folder} does not exist; give the folder that `maskmill build --output` wrote")
    if not found.is_folder:
        raise DataError(f"{folder} is a file; give the dataset's folder, the one with {MANIFEST_NAME}")
    raise DataError(
        f"{folder} has no {MANIFEST_NAME}, so it is an unfinished build or not a dataset; "
        "run the same `maskmill build` again to finish it"
    )


def decode_manifest(data: bytes, location: str) -> Manifest:
    try:
        data, weights, compact_weights = _without_weights(data)
        stored = json.loads(data)
        version = stored["format_version"]
        if version <= WEIGHTED_FORMAT_VERSION:
            # The first release wrote no checksum, and no `vocabulary_hash` either.
            has_checksum = {"checksum", "vocabulary_hash"} & set(stored)
            if has_checksum and stored.get("checksum") != own_checksum(stored, compact_weights):
                raise ValueError("it does not match its own checksum")
            if weights:
                stored["config"]["mask_weights"] = weights
            return _manifest_from(stored)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise DataError(
            f"{location} is damaged or not maskmill's ({type(error).__name__}: {error}); "
            "copy the dataset again, or build it into another folder"
        ) from None
    raise DataError(
        f"{location} has format version {version}, and this maskmill reads up to {WEIGHTED_FORMAT_VERSION}; "
        "upgrade maskmill"
    )


def shard_from(stored: Mapping[str, Any]) -> Shard:
    return _record(Shard, stored, index=_record(StoredFile, stored["index"]))


def _manifest_from(stored: Mapping[str, Any]) -> Manifest:
    if isinstance(stored["config"].get("mask_weights"), str):  # `Config` would open it
        raise ValueError("mask_weights is a path")
    manifest = _record(
        Manifest,
        stored,
        config=_record(Config, stored["config"]),
        special_ids=_record(SpecialIds, stored["special_ids"]),
        frame=_record(Frame, stored["frame"]),
        files=tuple(_record(StoredFile, file) for file in stored["files"]),
        shards=tuple(shard_from(shard) for shard in stored["shards"]),
    )
    # `--overwrite` deletes what a manifest lists, so a path must stay inside the folder.
    for path in (manifest.tokenizer, *(file.path for file in stored_files(manifest))):
        if not is_inside_folder(path):
            raise ValueError(f"the path {path!r} leaves the folder")
    return manifest


def _record(kind: type[_Record], stored: Mapping[str, Any], **decoded: Any) -> _Record:
    """A dataclass from JSON, ignoring the keys that it doesn't know."""
    known = kind.__dataclass_fields__  # type: ignore[attr-defined]
    values = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items() if k in known}
    return kind(**values | decoded)
