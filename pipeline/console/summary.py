"""A dataset in a few lines."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from typing import Any

from maskmill.pipeline.console.escaping import printable
from maskmill.schemas.config import Config, dupes_of, makes_pairs, masks_per_row
from maskmill.schemas.manifest import SPLITS, Manifest, manifest_json, shards_of


def human_bytes(count: float) -> str:
    return _in_thousands(count, (" B", " kB", " MB", " GB", " TB"))


def short_number(value: float) -> str:
    """12605934 -> 12.6M."""
    return _in_thousands(value, ("", "k", "M", "B", "T"))


def _in_thousands(value: float, units: tuple[str, ...]) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{value:.3g}{unit}"
        value /= 1000
    return f"{value:.3g}{units[-1]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dropped_in(counts: Mapping[str, int]) -> dict[str, int]:
    """A tally's counts of what was dropped, by reason."""
    found = sorted(name for name in counts if name.startswith("dropped.") and counts[name])
    return {name.removeprefix("dropped."): counts[name] for name in found}


def dropped_line(dropped: Mapping[str, int]) -> str:
    return "; ".join(f"{name.replace('_', ' ')}: {count:,}" for name, count in dropped.items()) or "nothing"


def recipe_line(config: Config) -> str:
    weights = f" with {counted(len(config.mask_weights), 'weight')}" if config.mask_weights else ""
    return f"{config.objective}, length {config.max_seq_length}, {config.masking} masking{weights}, {config.tokenizer}"


def notes_of(manifest: Manifest) -> list[str]:
    notes = []
    if surrogates := manifest.counts["in"].get("lone_surrogates_replaced"):
        notes.append(f"{counted(surrogates, 'lone surrogate')} became U+FFFD")
    if manifest.bad_records:
        notes.append(f"the skipped records are listed in {manifest.bad_records}")
    return [*notes, *manifest.notes]


class SplitFigures:
    """What a split stores, as the summary and the report give it."""

    def __init__(self, manifest: Manifest, split: str) -> None:
        config, counts = manifest.config, Counter(manifest.counts[split])
        self.counts, self.shards, self.dupes = counts, shards_of(manifest, split), dupes_of(config, split)
        self.size = human_bytes(sum(shard.bytes for shard in self.shards))
        self.fill = counts["tokens"] / counts["rows"] / config.max_seq_length
        per_mask = counts["predictions"] / max(1, masks_per_row(config, split))
        self.rate = per_mask / counts["tokens"]
        self.text_rate = per_mask / max(1, counts["tokens"] - manifest.frame.size * counts["sequences"])
        self.fates = [100 * counts[f] / max(1, counts["predictions"]) for f in ("masked", "replaced", "kept")]
        self.labelled_1 = counts["pairs_labelled_1"] / counts["sequences"]


def summary_json(manifest: Manifest) -> dict[str, Any]:
    """The manifest without its lists of files, and with the totals of its shards."""
    summary = manifest_json(dataclasses.replace(manifest, files=(), shards=()))
    del summary["files"]
    return summary | {"shards": len(manifest.shards), "bytes": sum(shard.bytes for shard in manifest.shards)}


def input_entry(read: Counter[str]) -> tuple[str, str]:
    text = (
        counted(read["documents"], "document"),
        human_bytes(read["text_bytes"]),
        counted(read["tokens"], "token"),
    )
    files = f" from {counted(read['files'], 'file')}" if read["files"] else ""
    held_out = f" ({read['validation_files']:,} for validation)" if read["validation_files"] else ""
    return "input", ", ".join(text) + files + held_out


def summary_lines(manifest: Manifest) -> list[str]:
    source = manifest.source
    entries = [
        *(
            [("source", f"the documents whose {source['field']} is {source['value'][:100]!r}")]
            if source
            else []
        ),
        input_entry(Counter(manifest.counts["in"])),
        *(("sample", f'"{text}"') for text in manifest.samples),
        ("dropped", _dropped(manifest)),
        ("recipe", recipe_line(manifest.config)),
    ]
    for split in SPLITS:
        if shards_of(manifest, split):
            entries += _split_entries(manifest, split)
    if compared := Counter(manifest.counts.get("compared", {})):
        sample = f"{counted(compared['passages'], 'passage')} ({human_bytes(compared['bytes'])})"
        entries.append(("compared", f"{sample} with the tokenizers library: the same ids"))
    entries.append(("fingerprint", manifest.fingerprint))
    entries += [("note", note) for note in notes_of(manifest)]
    entries += [("WARNING", warning) for warning in manifest.warnings]
    return [entry_line(label, content) for label, content in entries]


def _dropped(manifest: Manifest) -> str:
    dropped = dict(manifest.counts["dropped"])
    if not (truncated := dropped.pop("truncated_tokens", 0)):
        return dropped_line(dropped)
    offered = sum(manifest.counts[s].get("text_tokens", 0) * dupes_of(manifest.config, s) for s in SPLITS)
    line = dropped_line(dropped | {"truncated_tokens": truncated})
    return f"{line} over all dupes ({truncated / offered:.1%} of each)"


def entry_line(label: str, content: str) -> str:
    return f"  {label:<12} {printable(content)}"


def _split_entries(manifest: Manifest, split: str) -> list[tuple[str, str]]:
    figures, has_pairs = SplitFigures(manifest, split), makes_pairs(manifest.config)
    masks = "no stored masks: the loader draws them"
    if figures.dupes:
        fates = "/".join(f"{share:.0f}" for share in figures.fates)
        masks = counted(figures.dupes, "dupe" if has_pairs else "mask")
        masks += (
            f", {figures.rate:.1%} predicted ({fates}), which is {figures.text_rate:.1%} of the text tokens"
        )
    if has_pairs:
        masks += f", {figures.labelled_1:.0%} of pairs labelled 1"
    rows = f"{counted(figures.counts['rows'], 'row')}, {figures.fill:.2%} full"
    return [
        (split, f"{rows}, in {counted(len(figures.shards), 'shard')} of {figures.size} in all"),
        ("", masks),
    ]
