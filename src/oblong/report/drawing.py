"""The colours and the few kinds of chart that every family's pictures are made of."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from oblong.core.records import Array
from oblong.core.summary import format_value

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, RED, GREEN, ORANGE, PINK, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
)
PALETTE = (BLUE, RED, GREEN, ORANGE, PINK, SKY, "#000000")
GREY = "#8a8a8a"
# How an estimate without a standard error is marked, so that it cannot pass for a precise one.
NO_ERROR: dict[str, Any] = {"marker": "x", "s": 24, "color": GREY, "linewidths": 1.2, "zorder": 3}
MAX_NAMED = 20
_MAX_LABEL = 30


@dataclass(frozen=True)
class Panel:
    """One picture. ``caption`` says how to read it."""

    draw: Callable[[Axes], None]
    caption: str


def plain(text: object) -> str:
    """A user's text as a label: short, on one line, and never taken for mathematics."""
    label = format_value(str(text))
    if len(label) > _MAX_LABEL:  # Long names tend to differ at their ends.
        label = f"{label[: _MAX_LABEL // 2]}…{label[1 - _MAX_LABEL // 2 :]}"
    return label.replace("$", r"\$")


def finish(ax: Axes, title: str, x_label: str = "", y_label: str = "") -> None:
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)


def legend(ax: Axes, **options: Any) -> None:
    ax.legend(**{"fontsize": "small", "framealpha": 0.85, "edgecolor": "none", **options})


def legend_below(ax: Axes, handles: Mapping[str, Any]) -> None:
    """In a row under the axis's label, where it hides no point."""
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.17), "ncols": len(handles)}
    legend(ax, handles=handles.values(), labels=handles, columnspacing=1, handlelength=1.2, **place)


def whole_ticks(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def name_rows(ax: Axes, names: Collection[object]) -> Array:
    """Label one row per name, from the top, and give the rows' positions."""
    rows = np.arange(len(names))
    ax.set_yticks(rows, [plain(name) for name in names], fontsize="small")
    ax.set_ylim(max(len(names), 1) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    return rows


def leading(strength: Array) -> Array:
    """The positions of the strongest few, in their own order."""
    return np.sort(np.argsort(-np.nan_to_num(strength, nan=-1.0), kind="stable")[:MAX_NAMED])


def thinned(count: int, most: int) -> Array:
    """At most so many evenly spaced positions, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.intp)


def as_arrays(columns: Mapping[str, Any], rows: Array | slice = slice(None)) -> dict[str, Array]:
    return {name: np.asarray(cells)[rows] for name, cells in columns.items()}


def of_total(title: str, shown: int, total: int, which: str) -> str:
    return title if shown == total else f"{title}: {which} {shown} of {total:,}"


def say_empty(ax: Axes, message: str) -> None:
    ax.text(0.5, 0.5, message, ha="center", va="center", color=GREY, transform=ax.transAxes)
    ax.set(xticks=[], yticks=[])


def bars(ax: Axes, names: Sequence[object], values: Array) -> None:
    ax.barh(name_rows(ax, names), values, height=min(0.7, 0.12 * len(names) + 0.1), color=BLUE)
    ax.axvline(0, color=GREY, linewidth=0.8)


def intervals(ax: Axes, names: Collection[object], points: Array, low: Array, high: Array) -> None:
    """Points with their intervals and values, filled where the interval leaves out zero."""
    rows = name_rows(ax, names)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.locator_params(axis="x", nbins=5)
    finite = np.concatenate(
        [series[np.isfinite(series)] for series in (points, low, high)] + [[0.0]]
    )
    margin = 0.1 * np.ptp(finite)
    left, right = finite.min() - margin, finite.max() + margin
    for ends, edge, marker in ((low, left, "<"), (high, right, ">")):
        if (is_open := np.isinf(ends)).any():  # An unbounded interval ends in an arrow.
            ax.plot(np.full(is_open.sum(), edge), rows[is_open], marker, color=BLUE)
    ax.hlines(rows, *np.clip([low, high], left, right), color=BLUE, linewidth=1.5)
    faces = np.where((low > 0) | (high < 0), BLUE, "white")
    is_lone = np.isnan(low) & ~np.isnan(points) & ~np.isnan(low).all()
    if is_lone.any():
        ax.scatter(points[is_lone], rows[is_lone], **NO_ERROR)
    shown = np.where(is_lone, np.nan, points)
    ax.scatter(shown, rows, s=26, c=faces.tolist(), edgecolors=BLUE, zorder=3)
    write_values(ax, ["dropped" if np.isnan(point) else f"{point:.3g}" for point in points])


def write_values(ax: Axes, texts: Sequence[str]) -> None:
    """A column of figures at the right, since terms in different units share one axis."""
    for row, text in enumerate(texts):
        ax.text(1.02, row, text, transform=ax.get_yaxis_transform(), va="center", fontsize="small")
