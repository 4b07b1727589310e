"""A forest plot: odds, rate or hazard ratios with their intervals, on a log axis."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from oblong.core.inference import INTERCEPT
from oblong.report import drawing as draw
from oblong.report.cells import NumberFormat
from oblong.report.drawing import Panel
from oblong.report.results import Result, results_of
from oblong.report.terms import Line, Terms, all_labels, choose_terms, with_levels_listed

_MAX_LINES = 32


def forest_panels(
    model: Any, terms: Terms = None, labels: Mapping[str, str] | None = None
) -> dict[str, Panel]:
    """None if the model has no ratios, and one for each equation if it has several."""
    if not any(name.endswith("_ratio") for name in model.summary().estimates):
        return {}
    caption = "Each ratio with its 95% interval, on a log axis. A filled point's leaves out 1."
    panels = {}
    for kind, result in results_of("forest", model):
        known = [term for term in result.rows if term != INTERCEPT]
        shown = choose_terms(known, [result.variables], terms, labels)
        lines = with_levels_listed(shown, [result.variables], all_labels(terms, labels))
        if lines:
            panels[kind] = Panel(partial(_forest, result, lines, terms is None), caption)
    return panels


def _forest(result: Result, lines: Sequence[Line], may_cut: bool, ax: Axes) -> None:
    total, name = len(lines), result.ratio_words[1].capitalize()
    lines = lines[:_MAX_LINES] if may_cut else lines
    figures = np.full((len(lines), 3), np.nan)
    texts, number = [], NumberFormat(3)
    for k, line in enumerate(lines):
        if line.term is not None and line.term in result.rows:
            figures[k] = interval = result.interval(line.term)
            texts.append(number.interval(*interval, is_ratio=True) or "no estimate")
        else:
            figures[k, 0] = np.nan if line.term is None else 1.0
            texts.append("" if line.term is None else "reference")
    rows = draw.name_rows(ax, [line.label for line in lines])
    for tick, line in zip(ax.get_yticklabels(), lines, strict=True):
        tick.set_fontweight("normal" if line.indented else "bold")
    finite = np.append(figures[np.isfinite(figures) & (figures > 0)], 1.0)
    margin = max(finite.max() / finite.min(), 1.01) ** 0.08
    edges = finite.min() / margin, finite.max() * margin
    points, low, high = figures.T
    ax.set_xscale("log")
    ax.axvline(1, color=draw.GREY, linewidth=0.8)
    ax.hlines(rows, *np.clip([low, high], *edges), color=draw.BLUE, linewidth=1.5)
    for is_open, edge, marker in ((low == 0, edges[0], "<"), (np.isinf(high), edges[1], ">")):
        for row in rows[is_open]:  # An empty, unclipped line would upset the figure's layout.
            ax.plot(edge, row, marker, color=draw.BLUE, clip_on=False)
    faces = np.where((low > 1) | (high < 1), draw.BLUE, "white").tolist()
    ax.scatter(points, rows, s=26, marker="s", c=faces, edgecolors=draw.BLUE, zorder=3)
    ax.set_xlim(*edges)
    decades = np.log10(edges[1] / edges[0])
    ticks = LogLocator(subs=(1, 2, 5) if decades < 2 else (1,), numticks=6)
    ax.xaxis.set_major_locator(MaxNLocator(4) if decades < 0.7 else ticks)
    ax.xaxis.set_minor_locator(NullLocator())
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    draw.write_values(ax, texts)
    title = draw.of_total(f"{name}s", len(lines), total, "the first")
    if (reference := result.extras.get("reference")) is not None:
        title = f"{title}: {result.extras['yes']} vs {reference}"
    draw.finish(ax, title, f"{name} (95% CI), log scale")
