"""The figures of the report, and `page.html` filled in with them."""

import functools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import jinja2
from markupsafe import Markup

from maskmill.pipeline.console.escaping import printable
from maskmill.pipeline.console.summary import (
    SplitFigures,
    counted,
    human_bytes,
    notes_of,
    recipe_line,
    short_number,
)
from maskmill.pipeline.report.charts import bar_chart, doubling_ticks, even_ticks
from maskmill.pipeline.report.examples import LEGEND, ShownRow, example_title, passages
from maskmill.pipeline.report.histograms import Histograms
from maskmill.schemas.config import Config, flag, makes_pairs
from maskmill.schemas.manifest import SPLITS, Manifest, shards_of
from maskmill.transforms.tokenize.tokenizer.decoder import TokenDecoder

Row: TypeAlias = tuple[object, ...]

_WORDS_SHOWN = 100
_FILTERS = {
    "filtered": "Failed --where",
    "too_short": "Under --min-tokens",
    "too_long": "Over --max-tokens",
    "excluded": "Listed in --exclude",
    "in_validation": "Copies of validation documents",
    "overlapping": "Overlapping with --exclude-overlap",
}


def render_page(
    name: str, manifest: Manifest, plots: Histograms, examples: list[ShownRow], decoder: TokenDecoder
) -> str:
    rows = manifest.counts["train"]["rows"]
    is_sampled = plots.sampled_rows < rows
    sample = f"{plots.sampled_rows:,} of {rows:,} training rows" if is_sampled else "All training rows"
    weights = [
        (
            w.word or "(all other text)",
            f"{w.weight:g}",
            w.occurrences,
            "" if w.rate is None else f"{w.rate:.2%}",
        )
        for w in plots.weighted_words[: 1 + _WORDS_SHOWN]
    ]
    return _template().render(
        name=name,
        manifest=manifest,
        recipe=recipe_line(manifest.config),
        tiles=_tiles(manifest),
        plots=plots,
        sample=sample,
        is_sampled=is_sampled,
        charts=_charts(plots, sample, manifest.config.masked_lm_prob),
        weights=weights,
        more_weights=len(plots.weighted_words) - len(weights),
        legend=LEGEND,
        examples=[
            (example_title(e, manifest), passages(e, manifest, decoder, in_full=False)) for e in examples
        ],
        counts=_counts(manifest),
        splits=_splits(manifest),
        notes=notes_of(manifest),
        options=_options(manifest.config),
        counted=counted,
    )


@functools.cache
def _template() -> jinja2.Template:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        finalize=_shown,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    ).get_template("page.html")


def _shown(value: object) -> str:
    """Every value passes through this on its way into the page, before Jinja escapes it."""
    if isinstance(value, Markup):
        return value
    return f"{value:,}" if type(value) is int else printable(str(value))


def _predicted(figures: SplitFigures) -> tuple[str, str, str]:
    """The share of all tokens, that of the text tokens, and what the model sees."""
    if not figures.dupes:
        return "none", "none", "the loader draws the masks"
    fates = " / ".join(f"{share:.1f}" for share in figures.fates)
    return f"{figures.rate:.2%}", f"{figures.text_rate:.2%}", fates


def _tiles(manifest: Manifest) -> list[Row]:
    read, config = Counter(manifest.counts["in"]), manifest.config
    dupes = counted(config.dupe_factor, "dupe" if makes_pairs(config) else "mask")
    unknown, size = read["unknown_tokens"] / max(1, read["tokens"]), sum(s.bytes for s in manifest.shards)
    train = SplitFigures(manifest, "train")
    rate, _, fates = _predicted(train)
    return [
        ("Documents", short_number(read["documents"]), f"{human_bytes(read['text_bytes'])} of text"),
        ("Tokens", short_number(read["tokens"]), f"{unknown:.2%} unknown"),
        ("Training rows", short_number(manifest.counts["train"]["rows"]), f"with {dupes}"),
        ("Row fill", f"{train.fill:.2%}", f"of {config.max_seq_length:,} tokens"),
        ("Predicted", rate, fates),
        ("Size", human_bytes(size), f"in {counted(len(manifest.shards), 'shard')}"),
    ]


def _charts(plots: Histograms, sample: str, target: float) -> Iterator[tuple[str, str, Markup]]:
    bins = plots.document_lengths
    chart = bar_chart(bins, doubling_ticks(bins), "tokens in a document", "documents")
    yield "Document lengths", "All documents that passed any filters, on a log scale", chart
    bins = plots.sequence_lengths
    chart = bar_chart(bins, even_ticks(bins, first=1), "tokens in a sequence", "sequences")
    yield "Sequence lengths", f"{sample}, special tokens included", chart
    bins = plots.row_padding
    ticks = {0.5: "full"} | {edge: label for edge, label in doubling_ticks(bins).items() if edge}
    yield (
        "Row fill",
        f"{sample}, on a log scale",
        bar_chart(bins, ticks, "tokens of padding in a row", "rows"),
    )
    if bins := plots.mask_positions:
        chart = bar_chart(bins, even_ticks(bins, first=0), "position in the row", None, target)
        yield "Mask positions", f"{sample}: share predicted, with a line at {100 * target:g}%", chart


def _counts(manifest: Manifest) -> dict[Row, list[Row]]:
    """The rows of each table, by its heading."""
    read, dropped = Counter(manifest.counts["in"]), Counter(manifest.counts["dropped"])
    filtered: list[Row] = [(label, dropped.pop(name)) for name, label in _FILTERS.items() if name in dropped]
    rows: list[Row] = [("Passed the filters" if filtered else "Read", read["documents"], read["tokens"])]
    if without_tokens := dropped.pop("documents_without_tokens", 0):
        rows.append(("Dropped: without tokens", without_tokens, 0))
    duplicates = dropped.pop("duplicate_documents", 0), dropped.pop("duplicate_tokens", 0)
    if manifest.config.dedup:
        rows.append(("Dropped: duplicates", *duplicates))
    elif not without_tokens:
        rows.append(("Dropped", 0, 0))
    for split in SPLITS:
        if counts := Counter(manifest.counts.get(split, {})):
            rows.append((f"Stored: {split}", counts["documents"], counts["text_tokens"]))
    truncated = dropped.pop("truncated_tokens", 0)
    return {
        ("Dropped by a filter", "documents"): filtered,
        ("", "documents", "tokens"): rows,
        ("While pairing", "tokens"): [("Truncated, summed over the dupes", truncated)] if truncated else [],
        ("Also dropped", "count"): [(name.replace("_", " ").capitalize(), n) for name, n in dropped.items()],
    }


def _splits(manifest: Manifest) -> list[Row]:
    """A table with its heading."""
    config, columns = manifest.config, {}
    for split in (split for split in SPLITS if shards_of(manifest, split)):
        figures = SplitFigures(manifest, split)
        counts, (rate, text_rate, fates) = figures.counts, _predicted(figures)
        columns[split] = {
            "Rows": counts["rows"],
            "Sequences": counts["sequences"],
            "Tokens, special ones included": counts["tokens"],
            "Row fill": f"{figures.fill:.2%}",
            "Dupes" if makes_pairs(config) else "Masks per row": figures.dupes,
            "Predicted": rate,
            "Predicted, of the text tokens": text_rate,
            "Masked / replaced / kept": fates,
            "Shards": len(figures.shards),
            "Size": figures.size,
        }
        if makes_pairs(config):
            columns[split]["Pairs labelled 1"] = f"{figures.labelled_1:.1%}"
    rows = [(name, *(column[name] for column in columns.values())) for name in columns["train"]]
    return [("", *columns), *rows]


def _options(config: Config) -> list[Row]:
    weights = counted(len(config.mask_weights), "word") if config.mask_weights else None
    return [
        (flag(name), ", ".join(value) if isinstance(value, tuple) else str(value))
        for name, value in (vars(config) | {"mask_weights": weights}).items()
        if value is not None
    ]
