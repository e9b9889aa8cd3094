"""The datasets of --sources-by in a few lines."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from maskmill.pipeline.console.summary import (
    counted,
    dropped_line,
    entry_line,
    input_entry,
    notes_of,
    recipe_line,
    summary_json,
)
from maskmill.schemas.manifest import SPLITS, Manifest
from maskmill.schemas.tally import Note

_LISTED = 10


def largest_sources(sizes: Mapping[str, Mapping[str, int]]) -> list[tuple[str, str]]:
    """Takes each source's "documents" and "tokens"."""
    names = sorted(sizes, key=lambda name: (-sizes[name]["tokens"], name))
    total = sum(size["tokens"] for size in sizes.values())

    def described(own: list[str]) -> str:
        documents, tokens = (sum(sizes[name][unit] for name in own) for unit in ("documents", "tokens"))
        return f"{counted(documents, 'document')}, {counted(tokens, 'token')} ({tokens / total:.1%})"

    lines = [f"{name}: {described([name])}" for name in names[:_LISTED]]
    if rest := names[_LISTED:]:
        lines.append(f"and {len(rest):,} more: {described(rest)}")
    return [("" if number else "sources", line) for number, line in enumerate(lines)]


def sources_notes(manifests: list[Manifest]) -> list[str]:
    return _remarks({_folder(manifest): notes_of(manifest) for manifest in manifests})


def sources_json(manifests: list[Manifest]) -> dict[str, Any]:
    return {
        "sources": {
            manifest.source["value"]: summary_json(manifest) for manifest in manifests if manifest.source
        },
        "notes": sources_notes(manifests),
        "warnings": [],  # as for one dataset
    }


def sources_lines(manifests: list[Manifest]) -> list[str]:
    corpus = defaultdict[str, Counter[str]](Counter)
    for key, count in manifests[0].counts["corpus"].items():
        group, name = key.split(".", 1)
        corpus[group][name] = count
    for manifest in manifests:  # these are dropped after the shuffle
        corpus["dropped"].update(
            {n: c for n, c in manifest.counts["dropped"].items() if n.startswith(("dupl", "trunc"))}
        )
    rows = {split: sum(manifest.counts[split].get("rows", 0) for manifest in manifests) for split in SPLITS}
    largest = max(manifests, key=lambda manifest: manifest.counts["in"]["tokens"])
    entries = [
        input_entry(corpus["in"]),
        *(("sample", f'"{text}"') for text in largest.samples),
        ("dropped", dropped_line(corpus["dropped"])),
        ("recipe", recipe_line(largest.config)),
        *largest_sources({_folder(manifest): manifest.counts["in"] for manifest in manifests}),
        *((split, counted(count, "row")) for split, count in rows.items() if count),
        *(("note", note) for note in sources_notes(manifests)),
    ]
    return [entry_line(label, content) for label, content in entries]


def _folder(manifest: Manifest) -> str:
    return (manifest.source or {})["folder"]


def _remarks(by_source: Mapping[str, Iterable[str]]) -> list[str]:
    """Each remark once, with its sources unless it is true of all."""
    sources = defaultdict[str, list[str]](list)
    for name, remarks in by_source.items():
        for remark in remarks:
            sources[remark].append(name)
    shared = [remark for remark, names in sources.items() if len(names) == len(by_source)]
    others = sorted(
        sources.keys() - shared, key=lambda remark: (-len(sources[remark]), sources[remark], remark)
    )
    lines = [f"in {Note(len(sources[remark]), sources[remark][:3])}: {remark}" for remark in others[:_LISTED]]
    more = [f"and {len(others) - _LISTED:,} more; maskmill inspect shows a source's own"] * (
        len(others) > _LISTED
    )
    return [*shared, *lines, *more]
