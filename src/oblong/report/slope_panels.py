"""The picture of how much each slope varies between rows."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oblong.core.summary import Summary
from oblong.report import drawing as draw
from oblong.report.drawing import Panel
from oblong.slopes.verdicts import ERROR, MEAN_ONLY, PLAIN, VARIES


def _spreads(estimates: Mapping[str, Any], ax: Axes) -> None:
    may_vary = ~np.isin(estimates["verdict"], (ERROR, MEAN_ONLY))
    table = draw.as_arrays(estimates, may_vary)
    shown = draw.leading(np.fmax(table["sd"], table["sd_high"]))
    sd, low, high, limits, verdicts = (
        table[name][shown] for name in ("sd", "sd_low", "sd_high", "sd_limits", "verdict")
    )
    rows, bounded = draw.name_rows(ax, table["term"][shown]), limits == "bounds"
    ax.axvline(0, color=draw.GREY, linewidth=0.8)
    # An interval with no upper end runs to the edge.
    largest = np.nanmax(np.r_[0.0, sd, low, high[np.isfinite(high)]]) or 1.0
    high = np.minimum(high, 1.1 * largest)
    ax.hlines(rows[bounded], low[bounded], high[bounded], color=draw.ORANGE, linewidth=7)
    ax.hlines(rows[~bounded], low[~bounded], high[~bounded], color=draw.BLUE, linewidth=1.5)
    faces = np.where(verdicts == VARIES, draw.BLUE, "white").tolist()
    ax.scatter(sd, rows, s=26, c=faces, edgecolors=draw.BLUE, zorder=3)
    ax.set_xlim(-0.04 * largest, 1.1 * largest)
    draw.write_values(
        ax, [verdict if verdict in PLAIN else "mean is curved" for verdict in verdicts]
    )
    title = draw.of_total("Spread of each slope", len(shown), len(table["term"]), "the widest")
    draw.finish(ax, title, "Standard deviation between rows")


def spread_panel(summary: Summary) -> Panel:
    caption = (
        "How much each slope varies between rows, with its 95% interval. A thick bar gives the "
        "bounds of a spread that the design cannot identify. A filled point's slope varies."
    )
    return Panel(partial(_spreads, summary.estimates), caption)
