"""The report as HTML. Every value from a dataset must pass through `_escaped`."""

import html
from collections import Counter
from collections.abc import Iterable, Sequence

from maskmill.pipeline.console.escaping import printable
from maskmill.pipeline.console.summary import SplitFigures, counted, human_bytes, notes_of, recipe_line
from maskmill.pipeline.report.examples import LEGEND, Segment, ShownRow, example_title, passages
from maskmill.pipeline.report.histograms import Histograms
from maskmill.pipeline.report.style import STYLE
from maskmill.pipeline.report.svg import bar_chart, doubling_ticks, even_ticks, short_number
from maskmill.schemas.config import Config, flag, makes_pairs
from maskmill.schemas.manifest import SPLITS, Manifest, shards_of
from maskmill.transforms.tokenize.tokenizer.decoder import TokenDecoder

#: The start of every report, which tells our pages from other files.
OPENING = (
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="maskmill">'
)
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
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
    config = manifest.config
    recipe = f"{recipe_line(config)}, fingerprint {manifest.fingerprint}"
    parts = [
        _tiles(manifest),
        _listing("Warnings", manifest.warnings, "warnings"),
        _plots(manifest, plots),
        _weights(plots),
        _examples(manifest, examples, decoder),
        f'<div class="pair">{_counts(manifest)}{_splits(manifest)}</div>',
        _overlap(manifest, plots),
        _listing("How two documents begin, as they were read", manifest.samples, "notes"),
        _listing("Notes", notes_of(manifest), "notes"),
        _options(config),
    ]
    return (
        f'{OPENING}<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_escaped(name)}: maskmill report</title><style>{STYLE}</style></head>\n"
        f'<body><h1>{_escaped(name)}</h1><p class="soft">{_escaped(recipe)}</p>\n'
        "<main>" + "\n".join(parts) + "</main></body></html>\n"
    )


def _escaped(text: object) -> str:
    return html.escape(printable(str(text)))


def _section(title: str, remark: str, content: str) -> str:
    return f"<section><h2>{title}</h2><small>{remark}</small>{content}</section>"


def _table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def cells(values: Iterable[object], tag: str) -> str:
        return "".join(f"<{tag}>{_escaped(f'{v:,}' if type(v) is int else v)}</{tag}>" for v in values)

    body = "".join(f"<tr>{cells(row[:1], 'th')}{cells(row[1:], 'td')}</tr>" for row in rows)
    return f"<table><thead><tr>{cells(head, 'th')}</tr></thead><tbody>{body}</tbody></table>"


def _listing(title: str, lines: Sequence[str], kind: str) -> str:
    items = "".join(f"<li>{_escaped(line)}</li>" for line in lines)
    return f'<section class="{kind}"><h2>{title}</h2><ul>{items}</ul></section>' if lines else ""


def _predicted(figures: SplitFigures) -> tuple[str, str, str]:
    """The share of all tokens, that of the text tokens, and what the model sees."""
    if not figures.dupes:
        return "none", "none", "the loader draws the masks"
    fates = " / ".join(f"{share:.1f}" for share in figures.fates)
    return f"{figures.rate:.2%}", f"{figures.text_rate:.2%}", fates


def _tiles(manifest: Manifest) -> str:
    read, config = Counter(manifest.counts["in"]), manifest.config
    dupes = counted(config.dupe_factor, "dupe" if makes_pairs(config) else "mask")
    unknown, size = read["unknown_tokens"] / max(1, read["tokens"]), sum(s.bytes for s in manifest.shards)
    train = SplitFigures(manifest, "train")
    rate, _, fates = _predicted(train)
    tiles = [
        ("Documents", short_number(read["documents"]), f"{human_bytes(read['text_bytes'])} of text"),
        ("Tokens", short_number(read["tokens"]), f"{unknown:.2%} unknown"),
        ("Training rows", short_number(manifest.counts["train"]["rows"]), f"with {dupes}"),
        ("Row fill", f"{train.fill:.2%}", f"of {config.max_seq_length:,} tokens"),
        ("Predicted", rate, fates),
        ("Size", human_bytes(size), f"in {counted(len(manifest.shards), 'shard')}"),
    ]
    cards = (
        f'<div class="tile">{name}<b>{value}</b><small>{more}</small></div>' for name, value, more in tiles
    )
    return f'<div class="tiles">{"".join(cards)}</div>'


def _plots(manifest: Manifest, plots: Histograms) -> str:
    rows, target = manifest.counts["train"]["rows"], manifest.config.masked_lm_prob
    sample = f"{plots.sampled_rows:,} of {rows:,}" if plots.sampled_rows < rows else "All"
    sample += " training rows"
    bins = plots.document_lengths
    documents = bar_chart(bins, doubling_ticks(bins), "tokens in a document", "documents")
    bins = plots.sequence_lengths
    sequences = bar_chart(bins, even_ticks(bins, first=1), "tokens in a sequence", "sequences")
    ticks = {0.5: "full"} | {edge: label for edge, label in doubling_ticks(plots.row_padding).items() if edge}
    fill = bar_chart(plots.row_padding, ticks, "tokens of padding in a row", "rows")
    sections = [
        _section("Document lengths", "All documents that passed any filters, on a log scale", documents),
        _section("Sequence lengths", f"{sample}, special tokens included", sequences),
        _section("Row fill", f"{sample}, on a log scale", fill),
    ]
    if bins := plots.mask_positions:
        positions = bar_chart(bins, even_ticks(bins, first=0), "position in the row", None, target)
        remark = f"{sample}: share predicted, with a line at {100 * target:g}%"
        sections.append(_section("Mask positions", remark, positions))
    return f'<div class="pair">{"".join(sections)}</div>'


def _counts(manifest: Manifest) -> str:
    read, dropped = Counter(manifest.counts["in"]), Counter(manifest.counts["dropped"])
    filtered = [(label, dropped.pop(name)) for name, label in _FILTERS.items() if name in dropped]
    rows: list[Sequence[object]] = [
        ("Passed the filters" if filtered else "Read", read["documents"], read["tokens"])
    ]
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
    content = _table(("Dropped by a filter", "documents"), filtered) if filtered else ""
    content += _table(("", "documents", "tokens"), rows)
    if truncated := dropped.pop("truncated_tokens", 0):
        content += _table(("While pairing", "tokens"), [("Truncated, summed over the dupes", truncated)])
    if dropped:
        others = [(name.replace("_", " ").capitalize(), count) for name, count in dropped.items()]
        content += _table(("Also dropped", "count"), others)
    source = f", from {counted(read['files'], 'file')}" if read["files"] else ""
    return _section("Counts", f"Text tokens only, without special tokens{source}", content)


def _splits(manifest: Manifest) -> str:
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
    return _section("Splits", "What the shards store", _table(("", *columns), rows))


def _overlap(manifest: Manifest, plots: Histograms) -> str:
    if not plots.overlap:
        return ""
    rows = manifest.counts["train"]["rows"]
    searched = f"{plots.sampled_rows:,} of {rows:,} training rows; maskmill verify searches all"
    dropped = counted(manifest.counts["dropped"].get("in_validation", 0), "training document")
    content = f"<p>{plots.overlap}. The build dropped {dropped} as copies of validation.</p>"
    remark = f"Measured in {searched if plots.sampled_rows < rows else 'all training rows'}"
    return _section("Overlap of the splits", remark, content)


def _weights(plots: Histograms) -> str:
    if not plots.weighted_words:
        return ""
    rows = []
    for word in plots.weighted_words[: 1 + _WORDS_SHOWN]:
        rate = "" if word.rate is None else f"{word.rate:.2%}"
        rows.append((word.word or "(all other text)", f"{word.weight:g}", word.occurrences, rate))
    more = len(plots.weighted_words) - len(rows)
    remark = f"The rates reached in {counted(plots.sampled_rows, 'training row')}"
    remark += f"; --json lists {counted(more, 'rarer word')} too" * bool(more)
    return _section("Mask weights", remark, _table(("", "weight", "occurrences", "predicted"), rows))


def _examples(manifest: Manifest, examples: list[ShownRow], decoder: TokenDecoder) -> str:
    parts = []
    for example in examples:
        parts.append(f"<h3>{_escaped(example_title(example, manifest))}</h3>")
        for caption, segments in passages(example, manifest, decoder, in_full=False):
            text = "".join(map(_span, segments))
            parts.append(
                f'<div class="sequence"><small>{_escaped(caption)}</small><p dir="auto">{text}</p></div>'
            )
    legend = f"The original text, with the tokens to predict marked: {' '.join(map(_span, LEGEND))}"
    return _section("Examples", legend, "".join(parts))


def _span(segment: Segment) -> str:
    text = _escaped(segment.text.replace("\n", "↵"))
    if segment.kind == "replaced":
        text = f"<del>{text}</del><ins><bdi>{_escaped(segment.seen)}</bdi></ins>"
    return text if segment.kind == "text" else f'<span class="{segment.kind}">{text}</span>'


def _options(config: Config) -> str:
    weights = counted(len(config.mask_weights), "word") if config.mask_weights else None
    rows = [
        (flag(name), ", ".join(value) if isinstance(value, tuple) else str(value))
        for name, value in (vars(config) | {"mask_weights": weights}).items()
        if value is not None
    ]
    half = -(-len(rows) // 2)
    tables = "".join(f"<div>{_table((), part)}</div>" for part in (rows[:half], rows[half:]))
    remark = "Options that aren't listed were taken from the tokenizer or detected from the files"
    return _section("Options", remark, f'<div class="pair options">{tables}</div>')
