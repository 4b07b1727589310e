"""Pictures of a multinomial logit."""

from dataclasses import replace

import numpy as np

from oblong.core.inference import INTERCEPT
from oblong.core.rows.classes import level_name
from oblong.core.summary import Summary
from oblong.multinomial.records import MultinomialFit
from oblong.report import drawing as draw
from oblong.report.drawing import Panel
from oblong.report.regression_panels import coefficient_panel


def multinomial_panels(fit: MultinomialFit, summary: Summary) -> dict[str, Panel]:
    """Unless the user chose the terms, the intercepts are left out: their size hides the slopes."""
    is_slope = np.array([not term.endswith(f": {INTERCEPT}") for term in summary.estimates["term"]])
    if summary.variables is not None and is_slope.any():
        summary = replace(summary, estimates=draw.as_arrays(summary.estimates, is_slope))
    title = f"Against {draw.plain(level_name(fit.classes[0]))}"
    return {"coefficients": coefficient_panel(summary, title, "log odds")}
