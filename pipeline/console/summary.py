"""A dataset in a few lines."""

import dataclasses
from collections import Counter
from typing import Any

from maskmill.pipeline.console.escaping import printable
from maskmill.schemas.config import dupes_of, makes_pairs
from maskmill.schemas.manifest import SPLITS, Manifest, shards_of


def human_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def summary_json(manifest: Manifest) -> dict[str, Any]:
    """The manifest without its lists of files, and with the totals of its shards."""
    summary = {
        key: value for key, value in dataclasses.asdict(manifest).items() if key not in ("files", "shards")
    }
    return summary | {"shards": len(manifest.shards), "bytes": sum(shard.bytes for shard in manifest.shards)}


def summary_lines(manifest: Manifest) -> list[str]:
    config, read = manifest.config, Counter(manifest.counts["in"])
    text = ", ".join(
        [
            counted(read["documents"], "document"),
            human_bytes(read["text_bytes"]),
            counted(read["tokens"], "token"),
        ]
    )
    entries = [
        ("input", text + (f" from {counted(read['files'], 'file')}" if read["files"] else "")),
        *(("sample", f'"{text}"') for text in manifest.samples),
        ("dropped", _dropped(manifest)),
        (
            "recipe",
            f"{config.objective}, length {config.max_seq_length}, {config.masking} masking, {config.tokenizer}",
        ),
    ]
    for split in SPLITS:
        if shards_of(manifest, split):
            entries += _split_entries(manifest, split)
    entries.append(("fingerprint", manifest.fingerprint))
    if read["lone_surrogates_replaced"]:
        entries.append(
            ("note", f"{counted(read['lone_surrogates_replaced'], 'lone surrogate')} became U+FFFD")
        )
    if manifest.bad_records:
        entries.append(("note", f"the skipped records are listed in {manifest.bad_records}"))
    entries += [("note", note) for note in manifest.notes]
    entries += [("WARNING", warning) for warning in manifest.warnings]
    return [entry_line(label, content) for label, content in entries]


def _dropped(manifest: Manifest) -> str:
    described = {
        name: f"{name.replace('_', ' ')}: {count:,}" for name, count in manifest.counts["dropped"].items()
    }
    if truncated := manifest.counts["dropped"].get("truncated_tokens"):
        offered = sum(manifest.counts[s].get("text_tokens", 0) * dupes_of(manifest.config, s) for s in SPLITS)
        described["truncated_tokens"] += f" over all dupes ({truncated / offered:.1%} of each)"
    return "; ".join(described.values()) or "nothing"


def entry_line(label: str, content: str) -> str:
    return f"  {label:<12} {printable(content)}"


def _split_entries(manifest: Manifest, split: str) -> list[tuple[str, str]]:
    config, counts, shards = manifest.config, Counter(manifest.counts[split]), shards_of(manifest, split)
    dupes, predictions = dupes_of(config, split), counts["predictions"]
    masks = "no stored masks: the loader draws them"
    if predictions:
        rate = predictions / counts["tokens"] / (1 if makes_pairs(config) else dupes)
        fates = "/".join(f"{100 * counts[fate] / predictions:.0f}" for fate in ("masked", "replaced", "kept"))
        masks = f"{counted(dupes, 'dupe' if makes_pairs(config) else 'mask')}, {rate:.1%} predicted ({fates})"
    if makes_pairs(config):
        masks += f", {counts['pairs_labelled_1'] / counts['sequences']:.0%} of pairs labelled 1"
    rows = f"{counted(counts['rows'], 'row')}, {counts['tokens'] / counts['rows'] / config.max_seq_length:.2%} full"
    size = human_bytes(sum(shard.bytes for shard in shards))
    return [(split, f"{rows}, in {counted(len(shards), 'shard')} of {size} in all"), ("", masks)]
