"""Writes MDS folders, from the format's description."""

import hashlib
import json

import numpy as np
import pyarrow as pa
import xxhash

from maskmill.schemas import storage

_CODECS = {"zstd": "zstd", "gz": "gzip", "br": "brotli", "snappy": "snappy"}


def _encoded(encoding, value):
    kind, *given = encoding.split(":")
    if kind == "ndarray":
        array = np.asarray(value, *given[:1])
        code = array.itemsize * 8 + "uif".index(array.dtype.kind)
        width = 0 if max(array.shape) < 256 else 2
        shape = bytes([array.ndim << 2 | width]) + np.array(array.shape, f"u{1 << width}").tobytes()
        return b"".join([bytes([code]), shape, array.tobytes()][len(given) :])
    if kind in ("bytes", "pkl", "png"):
        return value
    if kind == "json" or kind.startswith("str"):
        return (json.dumps if kind == "json" else str)(value).encode()
    return np.array(value, kind).tobytes()


def as_shard(columns, records):
    """Gives its bytes and its entry in an index. `columns` has each one's encoding."""
    names = sorted(columns)
    rows = [[_encoded(columns[name], record[name]) for name in names] for record in records]
    is_fixed = [columns[n].count(":") == 2 or columns[n].startswith(("int", "uint", "float")) for n in names]
    sizes = [len(value) if fixed else None for value, fixed in zip(rows[0], is_fixed, strict=True)]
    config = {
        "column_encodings": [columns[n] for n in names],
        "column_names": names,
        "column_sizes": sizes,
        "format": "mds",
    }
    samples = [
        np.array([len(v) for v, size in zip(row, sizes, strict=True) if size is None], "<u4").tobytes()
        + b"".join(row)
        for row in rows
    ]
    described = json.dumps(config).encode()
    offsets = np.cumsum([4 * len(rows) + 8 + len(described), *map(len, samples)])
    data = np.array([len(rows), *offsets], "<u4").tobytes() + described + b"".join(samples)
    return data, config | {"samples": len(rows)}


def write_mds(folder, columns, records, *, shard_samples=10**9, compression=None, keep_raw=False, hashes=()):
    entries = []
    for number, start in enumerate(range(0, len(records), shard_samples)):
        data, entry = as_shard(columns, records[start : start + shard_samples])
        name = f"shard.{number:05}.mds"
        sums = {h: getattr(xxhash if h.startswith("xxh") else hashlib, h)(data).hexdigest() for h in hashes}
        entry |= {
            "compression": compression,
            "raw_data": {"basename": name, "bytes": len(data), "hashes": sums},
            "zip_data": None,
        }
        if compression:
            packed = pa.compress(data, _CODECS[compression], asbytes=True)
            entry["zip_data"] = {"basename": f"{name}.{compression}", "bytes": len(packed), "hashes": {}}
            storage.write_bytes(f"{folder}/{name}.{compression}", packed)
        if keep_raw or not compression:
            storage.write_bytes(f"{folder}/{name}", data)
        entries.append(entry)
    storage.write_bytes(f"{folder}/index.json", json.dumps({"shards": entries, "version": 2}).encode())
    return folder


def merge_indexes(root):
    shards = []
    for index in sorted(root.glob("*/index.json")):
        for shard in json.loads(index.read_text())["shards"]:
            for form in filter(None, [shard["raw_data"], shard["zip_data"]]):
                form["basename"] = f"{index.parent.name}/{form['basename']}"
            shards.append(shard)
    (root / "index.json").write_text(json.dumps({"version": 2, "shards": shards}))
