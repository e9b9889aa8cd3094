"""MDS, the format of mosaicml-streaming: shards that an index.json lists.

A shard is a uint32 count, count + 1 uint32 offsets, its columns as JSON, and the samples. A sample is a uint32 size
for each column that has no fixed size, and then the values.
"""

import contextlib
import hashlib
import io
import itertools
import math
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import xxhash

from maskmill.schemas import storage
from maskmill.schemas.errors import DataError
from maskmill.schemas.manifest import is_inside_folder
from maskmill.schemas.storage import Entry
from maskmill.schemas.tally import Tally
from maskmill.transforms.read.formats import json_records
from maskmill.transforms.read.formats.format import UNLISTED, Format, Sniffed, format_by_name
from maskmill.transforms.read.records import fields
from maskmill.transforms.read.records.selection import Selection
from maskmill.transforms.read.records.where import number
from maskmill.transforms.read.streams import limits
from maskmill.transforms.read.streams.cleaning import BrokenRecord
from maskmill.transforms.read.streams.decoding import flaw
from maskmill.transforms.read.streams.input_file import ChunkStream, InputFile, one_line
from maskmill.transforms.read.streams.token_ids import as_ids

_INDEX = re.compile(rb'"shards"\s*:\s*\[\s*(\]|\{.*"(column_encodings|mds)")', re.DOTALL)
#: A SHAKE has no length of its own, so mosaicml-streaming can't write one.
_HASHES = {*xxhash.algorithms_available, *hashlib.algorithms_guaranteed} - {"shake_128", "shake_256"}
_MOST_SAMPLES = 2**24  # in a shard
_DESCRIBED_SAMPLES = 100
_NUMBER_TYPE = re.compile(r"u?int(8|16|32|64)|float(16|32|64)")
#: An array's first byte is its type's bits, plus 1 if it is signed, or 2 if it is a float.
_ARRAY_TYPES = {
    bits + kind: f"{name}{bits}"
    for bits in (8, 16, 32, 64)
    for kind, name in enumerate(["uint", "int", "float"][: 2 + (bits > 8)])
}
#: These have no magic number, so `sniff` leaves them compressed.
_CODECS = {"br": "brotli", "snappy": "snappy"}


class _Columns(msgspec.Struct, frozen=True):
    column_names: tuple[str, ...]
    column_encodings: tuple[str, ...]
    column_sizes: tuple[int | None, ...]


class _File(msgspec.Struct):
    basename: str
    bytes: int
    hashes: dict[str, str] = {}


class _Shard(_Columns, frozen=True):
    samples: int
    raw_data: _File
    zip_data: _File | None = None
    compression: str | None = None


class _Index(msgspec.Struct):
    shards: list[_Shard]


class _Indexed(NamedTuple):
    samples: int
    raw_bytes: int
    columns: str  # a hash of them
    checksum: tuple[str, str] | None
    codec: str | None
    format: str = "mds"


def _follow_indexes(files: list[Entry], tally: Tally) -> list[Entry]:
    """Each shard once, though a merged index lists it again and it may lie there both raw and compressed."""
    shards: dict[str, Entry] = {}
    indexes = [file for file in files if file.location.endswith("/index.json") and _is_index(file)]
    listed = {file.location: file for file in files} if indexes else {}
    for index in indexes:
        for name, shard in _listed_shards(index.location, listed):
            if shards.setdefault(name, shard).indexed[:3] != shard.indexed[:3]:
                raise DataError(
                    one_line(f"{index.location}: disagrees with another index about {name}; merge it again")
                )
    kept, has_index = list(shards.values()), {index.location for index in indexes}
    for file in (file for file in files if file.location not in has_index):
        stem, is_shard, suffix = (
            file.location.rpartition(".mds") if ".mds" in file.location[-12:] else ("", "", "")
        )
        if not is_shard or not (format_by_name(file.location) == "mds" or suffix[1:] in _CODECS):
            kept.append(file)
        elif stem + is_shard not in shards:
            shards[stem + is_shard] = file
            if indexes:
                tally.find(UNLISTED + file.location, file.location)
            else:
                tally.note("read without an index.json, so a missing shard would go unnoticed", file.location)
                kept.append(file)
    return kept


def _is_index(file: Entry) -> bool:
    with storage.open_file(file.location, file.size) as opened:
        return bool(_INDEX.search(opened.read(min(file.size, limits.SNIFFED_BYTES))))


def _listed_shards(index: str, listed: dict[str, Entry]) -> Iterator[tuple[str, Entry]]:
    """Each with the location of its raw file."""
    folder = index.rpartition("/")[0]
    try:
        shards = msgspec.json.decode(storage.read_bytes(index), type=_Index).shards
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise DataError(one_line(f"{index}: is not a valid MDS index ({error}); fetch it again")) from None
    for shard in shards:
        # Locally the raw file is faster to read, and from a store the smaller one.
        forms = list(filter(None, [shard.raw_data, shard.zip_data]))[:: -1 if storage.is_remote(index) else 1]
        if not all(is_inside_folder(form.basename) and "\0" not in form.basename for form in forms):
            raise DataError(
                one_line(f"{index}: lists {forms[0].basename!r}, which is outside its folder; fix it")
            )
        locations = [storage.join(folder, form.basename) for form in forms]
        found = next(
            filter(None, itertools.chain(map(listed.get, locations), map(storage.stat, locations))), None
        )
        if not found:
            raise DataError(one_line(f"{locations[0]}: is missing, though {index} lists it; fetch it"))
        if found.size != (form := forms[locations.index(found.location)]).bytes:
            cause = f"has {found.size:,} bytes, but {index} says {form.bytes:,}"
            raise DataError(one_line(f"{found.location}: {cause}; fetch it again"))
        hashes = shard.raw_data.hashes
        known = hashes.keys() & _HASHES
        checksum = (max(known), hashes[max(known)]) if known else None  # the fastest come last
        codec = _CODECS.get(str(shard.compression).partition(":")[0]) if form is shard.zip_data else None
        indexed = _Indexed(shard.samples, shard.raw_data.bytes, _hash_of(shard), checksum, codec)
        yield storage.join(folder, shard.raw_data.basename), found._replace(indexed=indexed)


def _hash_of(columns: _Columns) -> str:
    return xxhash.xxh3_64_hexdigest(
        ascii([columns.column_names, columns.column_encodings, columns.column_sizes]).encode()
    )


class _ShardReader:
    def __init__(self, source: InputFile, content: Iterator[bytes]) -> None:
        self._source, self._indexed = source, source.slice.indexed
        name = self._indexed.checksum[0] if self._indexed and self._indexed.checksum else None
        self._hash = name and getattr(xxhash if name.startswith("xxh") else hashlib, name)()
        self._stream = io.BufferedReader(ChunkStream(self._decompressed(content)), limits.CHUNK_BYTES)
        count = int.from_bytes(self._take(4), "little")
        if self._indexed and count != self._indexed.samples:
            raise self._damaged(f"it has {count:,} samples, but its index says {self._indexed.samples:,}")
        if count > _MOST_SAMPLES:
            raise self._damaged(f"it claims {count:,} samples, and the limit is {_MOST_SAMPLES:,}")
        self._offsets = np.frombuffer(self._take(4 * count + 4), "<u4").astype(np.int64)
        config_bytes = int(self._offsets[0]) - 4 * count - 8
        if not 0 < config_bytes <= limits.HEAD_BYTES or (np.diff(self._offsets) < 0).any():
            raise self._damaged("its offsets are out of order")
        if self._indexed and self._offsets[-1] != self._indexed.raw_bytes:
            raise self._damaged("its length differs from its index's")
        try:
            self.columns = msgspec.json.decode(self._take(config_bytes), type=_Columns)
        except (msgspec.DecodeError, RecursionError, UnicodeError):
            raise self._damaged("its list of columns is unreadable") from None
        if len(set(map(len, msgspec.structs.astuple(self.columns)))) > 1 or not self.columns.column_names:
            raise self._damaged("its list of columns is unreadable")
        if self._indexed and _hash_of(self.columns) != self._indexed.columns:
            raise self._damaged("it has other columns than its index says")

    def batches(self) -> Iterator[list[list[memoryview]]]:
        """Samples, each as the bytes of its values."""
        offsets, fixed, first = self._offsets, self.columns.column_sizes, 0
        sizes_of = struct.Struct(f"<{fixed.count(None)}I")
        while first < len(offsets) - 1:
            end = int(offsets.searchsorted(offsets[first] + limits.BATCH_BYTES, "right")) - 1
            end = max(first + 1, min(end, first + 2**14))
            if offsets[end] - offsets[first] > limits.MAX_RECORD_BYTES:
                raise self._source.too_large(
                    f"sample {first + 1}", remedy="if the file is damaged, fetch it again"
                )
            data = memoryview(self._take(int(offsets[end] - offsets[first])))
            samples: list[list[memoryview]] = []
            for start, stop in itertools.pairwise((offsets[first : end + 1] - offsets[first]).tolist()):
                given = iter(
                    sizes_of.unpack_from(data, start) if stop - start >= sizes_of.size else [-1] * len(fixed)
                )
                sizes = [next(given) if size is None else size for size in fixed]
                if min(sizes) < 0 or sizes_of.size + sum(sizes) != stop - start:
                    raise self._damaged(f"the sizes in sample {first + len(samples) + 1} don't add up")
                edges = itertools.accumulate(sizes, initial=start + sizes_of.size)
                samples.append([data[low:high] for low, high in itertools.pairwise(edges)])
            yield samples
            first = end
        if self._stream.read(1):
            raise self._damaged("more data follows its last sample")
        if self._hash and self._hash.hexdigest() != self._indexed.checksum[1]:
            raise self._damaged("it doesn't match the checksum in its index")

    def _decompressed(self, content: Iterator[bytes]) -> Iterator[bytes]:
        if self._indexed and self._indexed.codec:
            if not 0 < self._indexed.raw_bytes <= limits.MAX_EXPANDED_BYTES:
                raise self._source.error(
                    f"is over {limits.MAX_EXPANDED_BYTES >> 20} MiB; decompress it first"
                )
            try:
                data = pa.decompress(
                    b"".join(content), self._indexed.raw_bytes, self._indexed.codec, asbytes=True
                )
            except (pa.ArrowException, OSError):
                raise self._damaged(f"it can't be decompressed as {self._indexed.codec}") from None
            return iter([data])
        return content

    def _take(self, size: int) -> bytes:
        """In parts, so that a damaged size reserves no memory."""
        parts = [self._stream.read(min(left, 1 << 22)) for left in range(size, 0, -(1 << 22))]
        if len(data := b"".join(parts)) < size:
            raise self._damaged("it ends too soon")
        if self._hash:
            self._hash.update(data)
        return data

    def _damaged(self, cause: str) -> DataError:
        return self._source.error(f"can't be read as MDS, as {cause}; fetch the file again")


def _read(source: InputFile, sniffed: Sniffed) -> Iterator[list[bytes]]:
    source.name_line = lambda index: f"sample {index + 1}"
    reader, selection, row = _ShardReader(source, sniffed.content), None, 0
    for samples in reader.batches():
        if not selection:
            selection, decoders = _select(source, reader.columns, samples[:_DESCRIBED_SAMPLES])
        texts: list[bytes] = []
        rows: list[int] = []
        for sample in samples:
            try:
                texts += selection.texts(
                    {name: decode(sample[place]) for name, place, decode in decoders}, row
                )
            except DataError:
                raise
            except (BrokenRecord, ValueError, LookupError, RecursionError) as broken:
                source.reject(
                    row,
                    str(broken) if isinstance(broken, BrokenRecord) else "a value doesn't fit its encoding",
                )
            rows += [row] * (len(texts) - len(rows))
            row += 1
        yield source.documents(texts, rows)


def _select(
    source: InputFile, columns: _Columns, samples: list[list[memoryview]]
) -> tuple[Selection, list[tuple[str, int, Callable[[memoryview], Any]]]]:
    """Also gives the name, the place and the decoder of each column that the selection needs."""
    encodings = dict(zip(columns.column_names, columns.column_encodings, strict=True))

    def as_json(encoding: str, value: memoryview) -> Any:
        """Stands for the value, so that the fields can be told as those of JSON records are."""
        with contextlib.suppress(BrokenRecord, ValueError, LookupError, RecursionError):
            if encoding == "json":
                return json_records.parsed(bytes(value))
            if encoding.startswith("ndarray"):
                return [0] if _array(encoding, value).dtype.kind in "iu" else 0
        is_text = encoding == "str" or (encoding == "bytes" and 0 not in value[:200])
        return bytes(value[:200]).decode(errors="ignore") if is_text else 0

    values = (map(as_json, columns.column_encodings, sample) for sample in samples)
    known = json_records.describe(dict(zip(columns.column_names, own, strict=True)) for own in values)
    known = known._replace(kind="column", hint="")
    selection = Selection(source, known, fields.choose_text(source, known))
    fields.record_field(source, selection.paths[0])
    decoders = []
    for name in dict.fromkeys(path[0] for path in selection.paths):
        inner = [path[1:] for path in selection.paths if path[0] == name]
        holds_ids = (
            bool(source.config.ids_field) and (name,) in selection.text_paths and encodings[name] == "bytes"
        )
        if holds_ids and not source.config.ids_dtype:
            raise fields.ids_without_type(source, (name,))
        if not (decode := bytes if holds_ids else _decoder(encodings[name], inner, source.tally)):
            cause = (
                "a pickle, which could run code and is never loaded"
                if encodings[name] == "pkl"
                else "not read"
            )
            raise source.error(
                f"the column {name!r} is stored as {encodings[name]}, which is {cause}; name another"
            )
        decoders.append((name, columns.column_names.index(name), decode))
    return selection, decoders


def _decoder(encoding: str, paths: list[fields.Path], tally: Tally) -> Callable[[memoryview], Any] | None:
    """It gives a value as `Selection` takes it. `paths` are the wanted fields inside JSON."""
    if encoding in ("str", "bytes"):
        return _text
    if encoding == "json":
        return lambda value: json_records.load(_text(value), paths, tally)
    if encoding in ("str_int", "str_float", "str_decimal"):
        return lambda value: _unless_nan(number(bytes(value)))
    if encoding == "int" or _NUMBER_TYPE.fullmatch(encoding):
        # By its digits: 0.7 in float32 is 0.6999...
        return lambda value: _unless_nan(number(str(np.frombuffer(value, encoding).reshape(())).encode()))
    if encoding.partition(":")[0] == "ndarray":
        return lambda value: _rows(_array(encoding, value))
    return None


def _text(value: memoryview) -> bytes:
    if cause := flaw(text := bytes(value)):
        raise BrokenRecord(f"a value {cause}")
    return text


def _unless_nan(value: float) -> float | None:
    return None if isinstance(value, float) and math.isnan(value) else value


def _array(encoding: str, value: memoryview) -> Any:
    """What the encoding's name leaves out of "ndarray:TYPE:SHAPE" comes before the values."""
    _, name, lengths = [*encoding.split(":"), "", ""][:3]
    dtype, start = name or _ARRAY_TYPES[value[0]], 0 if name else 1
    if not _NUMBER_TYPE.fullmatch(dtype):
        raise ValueError(dtype)
    if lengths:
        shape = list(map(int, lengths.split(",")))
    else:
        axes, width = value[start] >> 2, 1 << (value[start] & 3)
        shape = np.frombuffer(value, f"<u{width}", axes, start + 1).tolist()
        start += 1 + axes * width
    values = np.frombuffer(value[start:], dtype)
    if math.prod(shape) != len(values) or not len(values):
        raise ValueError(shape)
    return values.reshape(-1, shape[-1])


def _rows(array: Any) -> Any:
    if len(array) > limits.MAX_ROWS_OF_IDS:
        raise BrokenRecord(limits.TOO_MANY_ROWS)
    return list(map(as_ids, array)) if array.dtype.kind in "iu" else [0.0]  # floats are of no use here


MDS = Format(
    title="MDS",
    read=_read,
    options=("text_field", "ids_field", "ids_dtype"),
    suffixes=("mds",),
    is_binary=True,
    follow_indexes=_follow_indexes,
)
