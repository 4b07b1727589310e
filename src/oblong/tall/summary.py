"""The summary of a tall linear fit."""

from typing import Any

import numpy as np

from oblong.core.errors import quote_names
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary
from oblong.linear.records import LinearFit
from oblong.linear.summary import describe_linear

EXTREME_SKETCHES = ("iboss", "iboss-independent")
_TITLES = {
    "exact": "Least squares",
    "two-stage": "Two-stage least squares",
    "refined": "Data averaging, refined to least squares",
    "averaging": "Data averaging, unrefined",
    "iboss": "Least squares on extreme rows (IBOSS)",
    "iboss-independent": "Least squares on extreme rows (IBOSS, columns taken independently)",
    "uniform": "Least squares on a uniform sample",
    "leverage": "Least squares on a leverage sample",
    "srht": "Least squares on a randomised Hadamard sketch",
    "vanilla": "Least squares on the means of random groups",
}
_LINEARITY_NOTE = (
    "The estimates and their errors assume that the mean is linear in the columns. If it is not, "
    "they differ from least squares by more than the errors show."
)


def adjusted_r_squared(fit: LinearFit) -> float:
    df = fit.n_rows - int(fit.kept.sum()) - (fit.absorbed.rank if fit.absorbed else 0)
    if fit.r_squared is None or df <= 0:
        return np.nan
    return 1 - (1 - fit.r_squared) * (fit.n_rows - fit.is_centred) / df


def describe(fit: LinearFit, variables: Variables) -> Summary:
    lack_of_fit = fit.lack_of_fit
    return describe_linear(
        fit,
        variables,
        title=_TITLES[fit.method],
        finding=_explained(fit),
        facts=_facts(fit),
        notes=_notes(fit),
        checks={} if lack_of_fit is None else {"Group means lie on a plane": str(lack_of_fit)},
        extras={"r_squared": fit.r_squared, "sigma": fit.uncertainty.sigma},
    )


def _explained(fit: LinearFit) -> str:
    if fit.r_squared is None or not fit.r_squared >= 0:
        return ""
    about = "" if fit.is_centred else " about zero"
    if fit.absorbed is not None and fit.kept.any() and (within := fit.absorbed.within_r_squared):
        about = f", and the columns {within:.1%} of what the effects leave" * (within > 0)
    return f"The fit explains {fit.r_squared:.1%} of the response's variation{about}."


def _facts(fit: LinearFit) -> dict[str, Any]:
    order = fit.column_order
    return {
        "Rows in the sketch": fit.sketch_size,
        "Columns visited": None if order is None else quote_names([fit.labels[j] for j in order]),
        "Refinement steps": fit.n_iter if fit.method == "refined" else None,
        "Residual standard deviation" + ", at weight 1" * fit.weighted: fit.uncertainty.sigma,
        "R²": fit.r_squared,
        "Adjusted R²": adjusted_r_squared(fit) if fit.method in ("exact", "refined") else None,
        "Within R²": fit.absorbed and fit.absorbed.within_r_squared,
        "Test for lack of fit": fit.lack_of_fit,
    }


def _notes(fit: LinearFit) -> list[str]:
    if fit.method == "refined":
        return [
            "The standard errors are approximate, typically within a few percent: they come from "
            "averaged rows. LeastSquares gives exact ones."
        ]
    return [_LINEARITY_NOTE] if fit.method in ("averaging", *EXTREME_SKETCHES) else []
