"""The model card of `maskmill train`, with its plot. It holds no text of the data, and no folder's path."""

import html
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from maskmill.loader.mixture.sources import PlannedPhase, Source

_WIDTH, _HEIGHT, _LEFT, _EDGE = 640, 320, 56, 36
_CURVES = {"loss": ("training", "#8fb3d9"), "eval_loss": ("validation", "#c2491d")}


def write_card(
    folder: str,
    settings: Mapping[str, str],
    sources: Sequence[Source],
    phases: Sequence[PlannedPhase],
    history: Sequence[Mapping[str, Any]],
    results: Sequence[Sequence[str]],
    *,
    fills_masks: bool,
) -> None:
    """`history` is `Trainer`'s log, and `results` a table with its heading. Only a mixture has `phases`."""
    lines = [
        "---",
        "library_name: transformers",
        "tags: [maskmill]",
        *["pipeline_tag: fill-mask"] * fills_masks,
        "---",
        "",
    ]
    lines += [
        f"# {_text(Path(folder).resolve().name)}",
        "",
        "A masked language model, trained with `maskmill train`.",
        "",
    ]
    lines += ["![The loss by update](loss.svg)", "", *_table(results), "## Recipe", ""]
    lines += _table([("setting", "value"), *settings.items()])
    lines += ["## Data", ""]
    data = [(s.name, f"{s.tokens:,}", _masks(s), s.split.manifest.fingerprint) for s in sources]
    lines += _table([("source", "tokens", "built for", "fingerprint"), *data])
    if phases:
        mixed = [(str(p.number), f"{p.tokens:,}", str(p.rate or "as built"), _shares(p)) for p in phases]
        lines += _table([("phase", "tokens", "mask rate", "shares"), *mixed])
    Path(folder, "README.md").write_text("\n".join(lines), encoding="utf-8")
    Path(folder, "loss.svg").write_text("\n".join(_plot(history)), encoding="utf-8")


def _masks(source: Source) -> str:
    config = source.split.manifest.config
    return f"{config.masking} masking of {config.masked_lm_prob:.0%}, rows of {config.max_seq_length}"


def _shares(phase: PlannedPhase) -> str:
    return ", ".join(
        f"{s.name} {share * 100:.3g}%" for s, share in zip(phase.sources, phase.shares, strict=True)
    )


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return []
    head, *body = ("| " + " | ".join(map(_text, row)) + " |" for row in rows)
    return [head, "|---" * len(rows[0]) + "|", *body, ""]


def _text(value: str) -> str:
    """Sources' names come from the data, and must not become markup."""
    return html.escape(" ".join(value.split()), quote=False).translate({ord(c): f"\\{c}" for c in "\\|[]`*"})


def _plot(history: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    curves = {
        key: [(log["step"], log[key]) for log in history if 0 <= log.get(key, -1) < 1e9] for key in _CURVES
    }
    points = [point for curve in curves.values() for point in curve] or [(1, 1)]
    last, low, high = (
        max(step for step, _ in points) or 1,
        min(v for _, v in points),
        max(v for _, v in points),
    )

    def x(step: float) -> str:
        return f"{_LEFT + step / last * (_WIDTH - _LEFT - _EDGE):.1f}"

    def y(loss: float) -> str:
        return f"{_HEIGHT - _EDGE - (loss - low) / (high - low or 1) * (_HEIGHT - 2 * _EDGE):.1f}"

    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}"'
    yield ' font-family="sans-serif" font-size="12">'
    yield f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="white"/>'
    for part in range(5):
        loss, step = low + (high - low) * part / 4, round(last * part / 4)
        yield f'<path d="M{x(0)} {y(loss)}H{x(last)}" stroke="#ddd"/>'
        yield f'<text x="{_LEFT - 8}" y="{y(loss)}" dy="4" text-anchor="end">{loss:.2f}</text>'
        yield f'<text x="{x(step)}" y="{_HEIGHT - 20}" text-anchor="middle">{step:,}</text>'
    yield f'<text x="{x(last / 2)}" y="{_HEIGHT - 4}" text-anchor="middle">updates</text>'
    for number, (key, (name, colour)) in enumerate(item for item in _CURVES.items() if curves[item[0]]):
        line = " ".join(f"{x(step)},{y(loss)}" for step, loss in curves[key])
        yield f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield f'<text x="{_LEFT + 110 * number}" y="20" fill="{colour}">{name} loss</text>'
    yield "</svg>\n"
