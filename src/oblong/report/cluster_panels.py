"""Pictures of the evidence for each number of groups, and of the groups."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes

from oblong.clusters.records import ClusterFit
from oblong.report import drawing as draw
from oblong.report.drawing import Panel

_SMALLEST_P = 1e-12
_MARKERS = "o^sD"


def _p_values(fit: ClusterFit, ax: Axes) -> None:
    last = len(fit.count.shown_p_values)
    for count, colour, marker in zip(
        fit.shown_counts, (draw.BLUE, draw.ORANGE), "os", strict=False
    ):
        values = np.maximum(count.p_values[: max(last, len(count.shown_p_values))], _SMALLEST_P)
        sizes = np.arange(1, len(values) + 1)
        ax.plot(
            sizes, values, color=colour, marker=marker, markersize=4, label=f"{count.test} test"
        )
    ax.axhline(fit.alpha, color=draw.GREY, linestyle="--", label=f"α = {fit.alpha:g}")
    if chosen := fit.count.n_clusters:
        ax.scatter(
            chosen,
            fit.count.p_values[chosen - 1],
            s=170,
            facecolors="none",
            edgecolors="black",
            label="first accepted",
        )
    ax.set(yscale="log", ylim=(_SMALLEST_P / 4, 4))
    draw.whole_ticks(ax)
    draw.legend(ax, loc="lower right")
    draw.finish(ax, "Do K groups suffice?", "K", "p-value")


def _projection(fit: ClusterFit, ax: Axes) -> None:
    labels = np.unique(fit.projection_labels)
    for label in labels:
        points = fit.projection[fit.projection_labels == label]
        colour = draw.GREY if label < 0 else draw.PALETTE[label % len(draw.PALETTE)]
        ax.scatter(
            points[:, 0],
            points[:, 1],
            s=9,
            color=colour,
            marker=_MARKERS[label % len(_MARKERS)],
            alpha=0.6,
            linewidths=0,
        )
        if len(labels) > 1:
            box = {"boxstyle": "circle", "facecolor": "white", "edgecolor": colour}
            ax.annotate(
                str(label), tuple(np.median(points, axis=0)), ha="center", va="center", bbox=box
            )
    draw.finish(
        ax,
        "Groups (untested count)" if fit.chosen else "Groups",
        "First principal axis",
        "Second principal axis",
    )


def cluster_panels(fit: ClusterFit) -> dict[str, Panel]:
    return {
        "p-values": Panel(
            partial(_p_values, fit),
            f"The answer is the first K above the line. The axis stops at {_SMALLEST_P:g}.",
        ),
        "projection": Panel(
            partial(_projection, fit),
            "A sample of the rows in two dimensions. Groups that overlap here may part in others.",
        ),
    }
