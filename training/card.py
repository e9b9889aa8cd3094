"""The model card of `maskmill train`, with its plot. It holds no text of the data, and no folder's path."""

import html
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pygal

from maskmill.loader.mixture.sources import PlannedPhase, Source

_CURVES = {"loss": "training loss", "eval_loss": "validation loss"}
_SCRIPT = re.compile("<script.*?</script>", re.DOTALL)  # pygal's, for tooltips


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
    Path(folder, "loss.svg").write_text(_plot(history), encoding="utf-8")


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


def _plot(history: Sequence[Mapping[str, Any]]) -> str:
    style = pygal.style.Style(
        background="white",
        colors=("#8fb3d9", "#c2491d"),
        guide_stroke_color="#ddd",
        major_guide_stroke_color="#ddd",
        stroke_width=2,
    )
    chart = pygal.XY(
        width=640, height=320, x_title="updates", legend_at_bottom=True, max_scale=8, style=style
    )
    for key, name in _CURVES.items():
        if points := [(log["step"], log[key]) for log in history if 0 <= log.get(key, -1) < 1e9]:
            chart.add(name, points, show_dots=key == "eval_loss" or len(points) == 1)
    return _SCRIPT.sub("", chart.render(is_unicode=True, js=[]))
