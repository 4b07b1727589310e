"""Pictures of a staggered treatment."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from oblong.core.records import Array
from oblong.core.summary import Summary, format_p_value
from oblong.report import drawing as draw
from oblong.report.drawing import Panel
from oblong.staggered.records import StaggeredFit
from oblong.staggered.summary import cohort_columns, event_columns

_MOST_BARS = 45  # With more points, bars run together, and lines with shaded bands read better.
# A band on one degree of freedom can be hundreds of times as wide as the rest, and flatten them.
_WIDEST_BAND = 4  # In medians.


def _event_study(fit: StaggeredFit, response: str, ax: Axes) -> None:
    table = event_columns(fit)
    times, points = table["event_time"], table["estimate"]
    has_error, is_crowded = ~np.isnan(table["std_error"]), len(times) > _MOST_BARS
    ax.axhline(0, color=draw.GREY, linewidth=0.8)
    ax.axvline(-0.5, color=draw.GREY, linewidth=0.8, linestyle="--")
    for rows, colour, marker in ((times < 0, draw.RED, "s"), (times >= 0, draw.BLUE, "o")):
        band, interval = (
            (times[rows], table[f"{kind}_low"][rows], table[f"{kind}_high"][rows])
            for kind in ("band", "conf")
        )
        if is_crowded:
            wide = ax.fill_between(*band, color=colour, alpha=0.15, linewidth=0)
            narrow = ax.fill_between(*interval, color=colour, alpha=0.3, linewidth=0)
            ax.plot(times[rows], points[rows], color=colour, linewidth=1.2)
            continue
        width = min(7.0, 160 / len(times))
        wide = ax.vlines(*band, color=colour, alpha=0.25, linewidth=width)  # type: ignore[assignment]
        narrow = ax.vlines(*interval, color=colour, linewidth=1.3)  # type: ignore[assignment]
        shown = rows & has_error
        ax.scatter(times[shown], points[shown], s=20, color=colour, marker=marker, zorder=3)
    handles = {"95% interval": narrow, "95% simultaneous band": wide} if has_error.any() else {}
    if not has_error.all():
        lone = ax.scatter(times[~has_error], points[~has_error], **draw.NO_ERROR)
        handles["No standard error"] = lone  # type: ignore[assignment]
    _fit_to_usual_bands(ax, points, table["band_low"], table["band_high"])
    test = fit.pre_trends
    if test is not None:
        ax.set_title(
            f"Pre-trends: p = {format_p_value(test.p_value)}", loc="right", fontsize="small"
        )
    draw.legend_below(ax, handles)
    draw.whole_ticks(ax)
    draw.finish(ax, "Event study", "Periods since treatment", f"Effect on {draw.plain(response)}")


def _fit_to_usual_bands(ax: Axes, points: Array, lows: Array, highs: Array) -> None:
    """Far wider bands run off the axes. Every estimate stays in view."""
    if not (has_band := highs > lows).any():
        return
    widths = highs - lows
    is_usual = widths <= _WIDEST_BAND * np.median(widths[has_band])
    if (has_band & ~is_usual).any():
        shown = np.concatenate([[0.0], points, lows[is_usual], highs[is_usual]])
        margin = ax.margins()[1] * np.ptp(shown)  # type: ignore[index]
        ax.set_ylim(shown.min() - margin, shown.max() + margin)


def _cohorts(fit: StaggeredFit, response: str, ax: Axes) -> None:
    table = cohort_columns(fit)
    shown = draw.leading(table["n_rows"])
    names = ("cohort", "estimate", "conf_low", "conf_high")
    draw.intervals(ax, *(np.asarray(table[name])[shown] for name in names))
    title = draw.of_total("Effects by cohort", len(shown), len(fit.cohorts), "the largest")
    draw.finish(ax, title, f"Effect on {draw.plain(response)}")


def event_panels(fit: StaggeredFit, summary: Summary) -> dict[str, Panel]:
    response = summary.extras["response"]
    return {
        "event-study": Panel(
            partial(_event_study, fit, response),
            "The effect at each time since treatment. Earlier points come from untreated rows, and "
            "should lie near zero. The band holds for all points at once.",
        ),
        "cohorts": Panel(
            partial(_cohorts, fit, response),
            "The average effect on the units first treated in each period, with its 95% interval.",
        ),
    }
