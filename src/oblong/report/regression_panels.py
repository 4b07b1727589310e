"""Pictures of coefficients and penalty paths."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oblong.core.inference import INTERCEPT
from oblong.core.records import Array
from oblong.core.rows.variables import TermSpan, Variables
from oblong.core.summary import Summary
from oblong.report import drawing as draw
from oblong.report.drawing import Panel

# As many labels as fit down and across a picture of the default size, in small type.
_MAX_ROWS, _MAX_TICKS = 32, 21


def _slope_rows(estimates: Mapping[str, Any]) -> dict[str, Array]:
    """Without the intercept, whose size would hide the slopes, unless it stands alone."""
    terms = estimates["term"]
    first = int(len(terms) > 1 and terms[0] == INTERCEPT)
    return draw.as_arrays(estimates, slice(first, None))


def _default_rows(table: Mapping[str, Array], variables: Variables) -> Array:
    """The clearest numeric terms, then each category that has room to stand whole and in order.

    Interactions such as an event study's come before main effects, which are mostly controls.
    """
    spans = [span for span in variables.terms if span.categories]
    spans.sort(key=lambda span: (len(span.factors) == 1, span.stop - span.start))
    groups = [np.isin(table["term"], variables.labels[span.start : span.stop]) for span in spans]
    strength = np.abs(table.get("statistic", table["estimate"]))
    plain = np.flatnonzero(~np.any([np.zeros(len(strength), dtype=bool), *groups], axis=0))
    shown = np.isin(np.arange(len(strength)), plain[draw.leading(strength[plain])])
    for span, group in zip(spans, groups, strict=True):
        room = _MAX_ROWS if len(span.factors) > 1 else draw.MAX_NAMED
        shown |= group & (shown.sum() + group.sum() <= room)
    return np.flatnonzero(shown) if shown.any() else draw.leading(strength)


def _limits(table: Mapping[str, Array]) -> tuple[Array, Array]:
    absent = np.full(len(table["term"]), np.nan)
    return table.get("conf_low", absent), table.get("conf_high", absent)


def _coefficients(summary: Summary, title: str, scale: str, ax: Axes) -> None:
    if summary.variables is None:  # The user chose these rows.
        table = draw.as_arrays(summary.estimates)
        shown = np.arange(len(table["term"]))
    else:
        table = _slope_rows(summary.estimates)
        shown = _default_rows(table, summary.variables)
    columns = (table["term"], table["estimate"], *_limits(table))
    draw.intervals(ax, *(column[shown] for column in columns))
    total = len(table["term"])
    title = title if len(shown) == total else f"{title}: {len(shown)} of {total:,}"
    draw.finish(ax, title, f"Change in the {scale} per unit")


def coefficient_panel(
    summary: Summary, title: str = "Coefficients", scale: str = "response"
) -> Panel:
    variables = summary.variables
    for span in variables.terms if variables else ():
        if span.is_event_time and variables is not None:
            rows = np.isin(summary.estimates["term"], variables.labels[span.start : span.stop])
            own = draw.as_arrays(summary.estimates, rows)
            if rows.sum() == span.stop - span.start:
                return level_panel(replace(summary, estimates=own), span, "Event study")
    caption = "Each estimate with its 95% interval. A filled point's interval leaves out zero."
    return Panel(partial(_coefficients, summary, title, scale), caption)


def _levels(estimates: Mapping[str, Any], span: TermSpan, title: str, ax: Axes) -> None:
    table = draw.as_arrays(estimates)
    columns = np.array([table["estimate"], *_limits(table), np.zeros(len(table["term"]))])
    for column in span.base_columns:  # A reference that the fit itself dropped.
        columns[3, column - span.start] = np.isnan(columns[0, column - span.start])
    if span.reference is not None:
        columns = np.insert(columns, span.reference, [np.nan, np.nan, np.nan, 1.0], axis=1)
    (points, low, high), places = columns[:3], np.arange(len(span.levels))
    is_reference, is_lone = columns[3] == 1, np.isnan(low) & ~np.isnan(points)
    ax.axhline(0, color=draw.GREY, linewidth=0.8)
    ax.vlines(places, low, high, color=draw.BLUE, linewidth=1.5)
    marks = {}
    if is_reference.any():
        zeros = np.zeros(is_reference.sum())
        marks["Reference"] = ax.scatter(
            places[is_reference], zeros, s=22, c="black", marker="D", zorder=4
        )
    if is_lone.any():
        marks["No standard error"] = ax.scatter(places[is_lone], points[is_lone], **draw.NO_ERROR)
    faces = np.where((low > 0) | (high < 0), draw.BLUE, "white").tolist()
    shown = np.where(is_reference, 0.0, np.where(is_lone, np.nan, points))
    ax.scatter(
        places, shown, s=np.where(is_reference, 0, 26), c=faces, edgecolors=draw.BLUE, zorder=3
    )
    if marks:
        draw.legend(ax, handles=marks.values(), labels=marks)
    ticks = places[:: -(-len(places) // _MAX_TICKS)]
    names = [draw.plain(span.levels[k]) for k in ticks]
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if len("".join(names)) > 45 else {}
    ax.set_xticks(ticks, names, fontsize="small", **slant)
    draw.finish(ax, draw.plain(title), draw.plain(span.categories[0]), "Coefficient")


def level_panel(summary: Summary, span: TermSpan, title: str) -> Panel:
    caption = "Each level's estimate and 95% interval, in order, against the reference level."
    return Panel(partial(_levels, summary.estimates, span, title), caption)


def _path(alphas: Array, slopes: Array, chosen: int, names: Sequence[str], ax: Axes) -> None:
    named = np.argsort(-np.abs(slopes[chosen]), kind="stable")[: len(draw.PALETTE)]
    named = named[slopes[chosen, named] != 0]
    others = np.setdiff1d(np.flatnonzero(slopes.any(axis=0)), named)
    marker = "o" if len(alphas) == 1 else ""
    if len(others):
        ax.plot(alphas, slopes[:, others], color=draw.GREY, linewidth=0.6, marker=marker)
    lines = [
        ax.plot(alphas, slopes[:, j], color=colour, marker=marker)[0]
        for j, colour in zip(named, draw.PALETTE, strict=False)
    ]
    lines.append(ax.axvline(alphas[chosen], color=draw.GREY, linestyle="--"))
    if alphas.min() > 0:
        ax.set_xscale("log")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    ax.invert_xaxis()
    # A leading space keeps a name that starts with an underscore in the legend.
    labels = [f" {draw.plain(name)}" for name in [*(names[j] for j in named), "chosen"]]
    draw.legend(ax, handles=lines, labels=labels)
    draw.finish(ax, "Penalty path", "Penalty", "Slope")


def path_panel(alphas: Array, slopes: Array, chosen: int, names: Sequence[str]) -> Panel:
    caption = "Each slope as the penalty falls. The dashed line marks the fit that was chosen."
    return Panel(partial(_path, alphas, slopes, chosen, names), caption)
