"""Pictures of a generalised linear model."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from oblong.core.calibration import Calibration, calibrate
from oblong.core.errors import InputError
from oblong.core.records import Array
from oblong.core.summary import Summary
from oblong.generalized.estimator import GeneralizedLinearRegressor
from oblong.generalized.records import GeneralizedFit
from oblong.generalized.summary import WORDS
from oblong.penalized.held_out import wilson_limits
from oblong.report.drawing import Panel
from oblong.report.prediction_panels import draw_calibration, roc_panel
from oblong.report.regression_panels import coefficient_panel


def _calibration(groups: Calibration, is_share: bool, ax: Axes) -> None:
    predicted, observed, errors = groups.predicted, groups.observed, groups.std_errors
    if is_share:
        limits = wilson_limits(observed, groups.sizes)
        draw_calibration(ax, predicted, observed, limits, "Calibration")
    else:
        limits = np.maximum(observed - 1.96 * errors, 0.0), observed + 1.96 * errors
        labels = ("Predicted mean", "Observed mean")
        draw_calibration(ax, predicted, observed, limits, "Calibration", labels)


def _calibration_panel(groups: Calibration, fit: GeneralizedFit) -> Panel:
    caption = (
        "Rows in groups by their prediction, with 95% intervals for the response's mean. A "
        "calibrated model follows the line, and a bend shows a missing term or a wrong link."
    )
    return Panel(partial(_calibration, groups, fit.family_name == "binomial"), caption)


def new_row_panels(estimator: GeneralizedLinearRegressor, means: Array, y: Any) -> dict[str, Panel]:
    """On other rows than the fit's. Those that lack a prediction or a response are left out."""
    observed = estimator.response_values(y, len(means), allow_nan=True)
    if not (known := np.isfinite(means + observed)).any():
        raise InputError("No row has both a response and a prediction.")
    fit, means, observed = estimator.result_, means[known], observed[known]
    panels = {"calibration": _calibration_panel(calibrate(means, observed), fit)}
    if fit.family_name == "binomial" and set(np.unique(observed)) == {0, 1}:
        panels["roc"] = roc_panel(observed, means)
    return panels


def generalized_panels(fit: GeneralizedFit, summary: Summary) -> dict[str, Panel]:
    _, scale, _ = WORDS[fit.family_name, fit.link]
    panels = {
        "calibration": _calibration_panel(fit.calibration, fit),
        "coefficients": coefficient_panel(summary, scale=scale),
    }
    if fit.roc is not None:  # Each bin of the tally is a weighted no and a weighted yes.
        weights, (false, true) = np.diff(fit.roc).clip(0), fit.roc
        events, ranks = np.indices(weights.shape).reshape(2, -1)
        title = f"ROC curve on the fitted rows, AUC {np.trapezoid(true, false):.2f}"
        panels["roc"] = roc_panel(events, -ranks, weights.ravel(), title)
    return panels
