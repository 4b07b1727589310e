"""Pictures of screening, response probabilities and model weights."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from oblong.core.records import Array
from oblong.report import drawing as draw
from oblong.report.drawing import Panel
from oblong.report.prediction_panels import held_out_panels
from oblong.wide.records import Missingness, ModelAverage


def _scores(covariances: Array, names: Sequence[str], ax: Axes) -> None:
    shown = np.argsort(-np.abs(covariances), kind="stable")[: draw.MAX_NAMED]
    draw.bars(ax, [names[j] for j in shown], np.abs(covariances[shown]))
    if len(shown) < len(names):
        ax.axvline(
            np.median(np.abs(covariances)), color=draw.RED, linestyle="--", label="median column"
        )
        draw.legend(ax, loc="lower right")
    title = draw.of_total("Screening", len(shown), len(names), "the top")
    draw.finish(ax, title, "Size of covariance with the response")


def score_panel(covariances: Array, names: Sequence[str]) -> Panel:
    caption = (
        "The columns that move most with the response, each scaled to variance 1 and judged alone."
    )
    return Panel(partial(_scores, covariances, names), caption)


def _probabilities(missingness: Missingness, ax: Axes) -> None:
    observed, chances = missingness.observed, missingness.propensity
    groups = [chances[observed], chances[~observed & np.isfinite(chances)]]
    options = {"color": [draw.BLUE, draw.ORANGE], "label": ["y observed", "y missing"]}
    ax.hist(groups, bins=np.linspace(0, 1, 21).tolist(), stacked=True, rwidth=0.9, **options)  # type: ignore[arg-type]
    draw.legend(ax)
    draw.finish(ax, "Response probabilities", "Chance that y is observed", "Rows")


def _probability_panel(missingness: Missingness) -> Panel:
    caption = (
        "Each row's chance of having a response. Observed rows far to the left carry much weight."
    )
    return Panel(partial(_probabilities, missingness), caption)


def _weights(weights: Mapping[str, float], ax: Axes) -> None:
    names, values = list(weights), np.array(list(weights.values()))
    shown = draw.leading(values)
    draw.bars(ax, [names[k] for k in shown], values[shown])
    draw.finish(ax, draw.of_total("Model weights", len(shown), len(names), "the largest"), "Weight")


def average_panels(
    fit: ModelAverage, names: Sequence[str], weights: Mapping[str, float]
) -> dict[str, Panel]:
    """Only the pictures that have something to show."""
    panels = {"screening": score_panel(fit.covariances, names)}
    if np.nanmin(fit.missingness.propensity) < np.nanmax(fit.missingness.propensity):
        panels["probabilities"] = _probability_panel(fit.missingness)
    if any(weights.values()):
        caption = "The weight of each kind of candidate in the average."
        panels["weights"] = Panel(partial(_weights, weights), caption)
    return panels | held_out_panels(fit.held_out)
