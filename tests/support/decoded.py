"""Reads datasets and tokenizes text the slow, obvious way, without any of maskmill's code."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import tokenizers
import xxhash


@dataclass
class Sequence:
    ids: list  # with the frame
    document: int
    offset: int
    masks: list  # one {position: replacement} for each mask
    dupe: int | None
    first_length: int | None
    label: int | None


def manifest_of(folder):
    return json.loads((Path(folder) / "manifest.json").read_text())


def rows_of(folder, split="train"):
    for shard in manifest_of(folder)["shards"]:
        if shard["split"] == split:
            for batch in pa.ipc.open_stream(pa.memory_map(str(Path(folder) / shard["path"]))):
                yield from batch.to_pylist()


def sequences_of(folder, split="train"):
    for row in rows_of(folder, split):
        assert sum(row["sequence_lengths"]) == len(row["input_ids"])
        masks = list(zip(row["masked_lm_positions"], row["masked_lm_replacements"], strict=True))
        start = 0
        for i, length in enumerate(row["sequence_lengths"]):
            yield Sequence(
                row["input_ids"][start : start + length],
                row["document_ids"][i],
                row["document_offsets"][i],
                [{p - start: r for p, r in zip(*m, strict=True) if 0 <= p - start < length} for m in masks],
                row.get("dupe"),
                row["first_lengths"][i] if "dupe" in row else None,
                row["next_sentence_labels"][i] if "dupe" in row else None,
            )
            start += length


def documents_of(folder, split="train"):
    """Each document's ids, put together again from an `mlm` dataset without copies."""
    parts = defaultdict(list)
    for sequence in sequences_of(folder, split):
        parts[sequence.document].append((sequence.offset, sequence.ids[1:-1]))
    documents = defaultdict(list)
    for document, found in parts.items():
        for offset, ids in sorted(found):
            assert offset == len(documents[document])
            documents[document] += ids
    return dict(documents)


def shard_bytes(folder):
    return {path.name: path.read_bytes() for path in Path(folder).glob("*.arrow")}


def document_id(text):
    return xxhash.xxh3_128_intdigest(text.encode()) >> 65


def library_ids(definition, texts):
    """The ids that `tokenizers` gives each whole text. `definition` is a tokenizer.json's path or content."""
    content = json.dumps(definition) if isinstance(definition, dict) else Path(definition).read_text()
    tokenizer = tokenizers.Tokenizer.from_str(content)
    tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    return [list(encoding.ids) for encoding in tokenizer.encode_batch(list(texts), add_special_tokens=False)]
