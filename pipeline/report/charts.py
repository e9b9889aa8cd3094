"""The report's bar charts, as inline SVG. Their colours and fonts come from the page's style sheet."""

import re
from collections.abc import Mapping

import pygal
from markupsafe import Markup

from maskmill.pipeline.console.summary import short_number
from maskmill.pipeline.report.histograms import Bin

#: What pygal adds for a file that stands alone: its script and styles, a title, credits and namespaces.
_STANDALONE = re.compile(r'<!--.*?-->|<defs>.*?</title>|<desc.*?</desc>| (?:xmlns|id)[:\w]*=".*?"', re.DOTALL)


def bar_chart(
    bins: list[Bin], ticks: Mapping[float, str], x_title: str, unit: str | None, target: float | None = None
) -> Markup:
    """`ticks` maps the number of a bar's edge to its label. With no `unit`, the values are shares."""
    chart = pygal.Histogram(
        width=520,
        height=190,
        margin=4,
        margin_right=16,
        spacing=4,
        show_legend=False,
        x_title=x_title,
        x_labels=[{"value": edge, "label": label} for edge, label in sorted(ticks.items())],
        truncate_label=-1,
        y_labels=target and [target * thirds / 3 for thirds in range(5)],
        y_labels_major=[target or -1],  # the style sheet marks it
        max_scale=6,
        order_min=0 if unit else None,
        value_formatter=short_number if unit else lambda share: f"{100 * share:.3g}%",
    )
    bars = []
    for number, bar in enumerate(bins):
        span = f"{bar.first:,}" if bar.first == bar.last else f"{bar.first:,} to {bar.last:,}"
        amount = f"{bar.value:,} {unit}" if unit else f"{bar.value:.2%}"
        if bar.value:
            bars.append({"value": (bar.value, number + 0.06, number + 0.94), "tooltip": f"{span}: {amount}"})
    chart.add("", bars)
    return Markup(_STANDALONE.sub("", chart.render(is_unicode=True, disable_xml_declaration=True)))


def even_ticks(bins: list[Bin], *, first: int) -> dict[float, str]:
    """For bins that count from `first`: each label is how many values lie before its edge."""
    step = max(1, len(bins) // 4)
    return {
        edge: f"{bins[edge - 1].last + 1 - first:,}" if edge else "0" for edge in range(len(bins), -1, -step)
    }


def doubling_ticks(bins: list[Bin]) -> dict[float, str]:
    edges = [*(bar.first for bar in bins), *(bar.last + 1 for bar in bins[-1:])]
    return {
        number: f"{edge >> 20}M" if edge >= 2**20 else f"{edge >> 10}K" if edge >= 2**10 else str(edge)
        for number, edge in enumerate(edges)
        if number % -(-len(edges) // 14) == 0
    }
