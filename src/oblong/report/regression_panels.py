"""Pictures of coefficients and penalty paths."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oblong.core.inference import INTERCEPT
from oblong.core.records import Array
from oblong.core.summary import Summary
from oblong.report import drawing as draw
from oblong.report.drawing import Panel


def _slope_rows(estimates: Mapping[str, Any]) -> dict[str, Array]:
    """Without the intercept, whose size would hide the slopes, unless it stands alone."""
    terms = estimates["term"]
    first = int(len(terms) > 1 and terms[0] == INTERCEPT)
    return {name: np.asarray(cells)[first:] for name, cells in estimates.items()}


def _coefficients(estimates: Mapping[str, Any], title: str, scale: str, ax: Axes) -> None:
    table = _slope_rows(estimates)
    shown = draw.leading(np.abs(table["statistic"]))
    draw.intervals(
        ax, *(table[name][shown] for name in ("term", "estimate", "conf_low", "conf_high"))
    )
    title = draw.of_total(title, len(shown), len(table["term"]), "the clearest")
    draw.finish(ax, title, f"Change in the {scale} per unit")


def coefficient_panel(
    summary: Summary, title: str = "Coefficients", scale: str = "response"
) -> Panel:
    caption = "Each estimate with its 95% interval. A filled point's interval leaves out zero."
    return Panel(partial(_coefficients, summary.estimates, title, scale), caption)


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
