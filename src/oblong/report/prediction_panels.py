"""Pictures of predictions beside what was observed."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oblong.core.calibration import calibrate
from oblong.core.errors import InputError, quote_names
from oblong.core.records import Array
from oblong.core.rows.arguments import as_classes
from oblong.penalized.held_out import (
    HeldOut,
    class_names,
    confusion_counts,
    roc_curve,
    wilson_limits,
)
from oblong.report import drawing as draw
from oblong.report.drawing import Panel
from oblong.report.survival_panels import held_out_survival_panel

_MAX_POINTS = 3000


def _observed(observed: Array, predicted: Array, title: str, ax: Axes) -> None:
    shown = np.argsort(predicted)[draw.thinned(len(predicted), _MAX_POINTS)]
    ends = [min(observed.min(), predicted.min()), max(observed.max(), predicted.max())]
    ax.plot(ends, ends, color=draw.GREY, linewidth=0.8)
    ax.scatter(predicted[shown], observed[shown], s=9, color=draw.BLUE, alpha=0.5, linewidths=0)
    title = draw.of_total(title, len(shown), len(observed), "rows,")
    draw.finish(ax, title, "Predicted", "Observed")


def observed_panel(
    observed: Array, predicted: Array, title: str = "Observed against predicted"
) -> Panel:
    caption = "Each row's response beside its prediction. Perfect predictions follow the line."
    return Panel(partial(_observed, observed, predicted, title), caption)


def _roc(events: Array, scores: Array, weights: Array | None, title: str, ax: Axes) -> None:
    false, true = roc_curve(events, scores, weights)
    shown = draw.thinned(len(false), _MAX_POINTS)
    ax.plot([0, 1], [0, 1], color=draw.GREY, linewidth=0.8)
    ax.plot(false[shown], true[shown], color=draw.BLUE)
    draw.finish(ax, title, "False positive rate", "True positive rate")


def roc_panel(
    events: Array, scores: Array, weights: Array | None = None, title: str = "ROC curve"
) -> Panel:
    caption = "The rates of true and false positives at every threshold. Guessing follows the line."
    return Panel(partial(_roc, events, scores, weights, title), caption)


def _calibration(
    events: Array, probabilities: Array, weights: Array | None, title: str, ax: Axes
) -> None:
    groups = calibrate(probabilities, events, weights)
    limits = wilson_limits(groups.observed, groups.sizes)
    draw_calibration(ax, groups.predicted, groups.observed, limits, title)


def draw_calibration(
    ax: Axes,
    predicted: Array,
    observed: Array,
    limits: tuple[Array, Array],
    title: str,
    labels: tuple[str, str] = ("Predicted probability", "Observed share"),
) -> None:
    top = max(predicted.max(), limits[1].max())
    ax.plot([0, top], [0, top], color=draw.GREY, linewidth=0.8)
    ax.vlines(predicted, *limits, color=draw.BLUE, linewidth=1)
    ax.scatter(predicted, observed, s=22, color=draw.BLUE, zorder=3)
    draw.finish(ax, title, *labels)


def calibration_panel(
    events: Array, probabilities: Array, weights: Array | None = None, title: str = "Calibration"
) -> Panel:
    caption = (
        "Rows in groups by their predicted probability, with 95% intervals for the observed share. "
        "Calibrated probabilities follow the line."
    )
    return Panel(partial(_calibration, events, probabilities, weights, title), caption)


def _confusion(counts: Array, names: list[str], title: str, ax: Axes) -> None:
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(names) <= draw.MAX_NAMED:
        places = draw.name_rows(ax, names)
        ax.set_xticks(places, [*map(draw.plain, names)], fontsize="small", rotation=45, ha="right")
        for row, column in np.argwhere(counts):
            style = {"color": "white" if shares[row, column] > 0.5 else "black", "size": "small"}
            ax.text(column, row, f"{counts[row, column]:,}", style, ha="center", va="center")
    draw.finish(ax, title, "Predicted", "Observed")


def _several_class_panels(
    codes: Array, probabilities: Array, weights: Array | None, classes: Array, prefix: str
) -> dict[str, Panel]:
    likeliest = probabilities.argmax(axis=1)
    counts = confusion_counts(codes, likeliest, len(classes))
    caption = "Rows by their observed and their likeliest class, shaded by the share of their line."
    titles = [f"{prefix}{name}".capitalize() for name in ("confusion", "calibration")]
    is_right, highest = 1.0 * (likeliest == codes), probabilities.max(axis=1)
    return {
        "confusion": Panel(partial(_confusion, counts, class_names(classes), titles[0]), caption),
        "calibration": calibration_panel(
            is_right, highest, weights, f"{titles[1]} of the likeliest class"
        ),
    }


def held_out_panels(held_out: HeldOut | None) -> dict[str, Panel]:
    if held_out is None:
        return {}
    y, predictions, weights = held_out.y, held_out.predictions, held_out.weights
    if held_out.kind == "survival":
        return {"survival": held_out_survival_panel(held_out)}
    if held_out.classes is not None and not held_out.two_classes:
        return _several_class_panels(y, predictions, weights, held_out.classes, "held-out ")
    if not held_out.two_classes:
        return {"predictions": observed_panel(y, predictions, "Held-out predictions")}
    return {
        "roc": roc_panel(y, held_out.predictor, weights, f"Held-out ROC, AUC {held_out.auc:.3f}"),
        "calibration": calibration_panel(y, predictions, weights, "Held-out calibration"),
    }


def class_panels(y: Any, probabilities: Array, classes: Array) -> dict[str, Panel]:
    """For the labels of new rows, and their probabilities of each of the ``classes``."""
    labels, codes = as_classes(y, len(probabilities), allow_nan=True)
    known = np.isfinite(codes + probabilities[:, 0])
    places = {label: k for k, label in enumerate(classes.tolist())}
    if not set(labels.tolist()) <= set(places) or len(np.unique(codes[known])) < 2:
        wanted = "both classes" if len(classes) == 2 else "two or more of the classes"
        names = quote_names(classes.tolist())
        raise InputError(f"The rows to plot must have {wanted}, {names}, and no other.")
    codes = np.array([places[label] for label in labels.tolist()])[codes[known].astype(np.intp)]
    if len(classes) > 2:
        return _several_class_panels(codes, probabilities[known], None, classes, "")
    events, risks = 1.0 * codes, probabilities[known, 1]
    return {"roc": roc_panel(events, risks), "calibration": calibration_panel(events, risks)}
