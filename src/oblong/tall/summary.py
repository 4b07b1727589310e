"""The summary of a tall linear fit."""

from typing import Any

import numpy as np

from oblong.core.errors import quote_names
from oblong.core.inference import HypothesisTest
from oblong.core.rows.variables import Variables
from oblong.core.summary import Summary
from oblong.linear import wording
from oblong.linear.absorb.wording import absorbed_notes
from oblong.linear.estimates import coefficient_columns
from oblong.linear.hypotheses import overall_test
from oblong.linear.instruments.wording import (
    instrument_checks,
    instrument_extras,
    instrument_facts,
    instrument_notes,
)
from oblong.linear.records import LinearFit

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
    columns, test = coefficient_columns(fit), overall_test(fit)
    finding = [wording.slopes_finding(fit, columns, test), _explained(fit)]
    checks = wording.design_checks(fit) | instrument_checks(fit)
    if fit.lack_of_fit is not None:
        checks["Group means lie on a plane"] = str(fit.lack_of_fit)
    return Summary(
        title=_TITLES[fit.method] + (", weighted" if fit.weighted else ""),
        n_obs=fit.n_rows,
        finding=" ".join(filter(None, finding)),
        facts=_facts(fit, variables, test),
        tables=wording.coefficient_tables(fit, variables.terms, columns),
        estimates=columns,
        notes=[
            *_notes(fit),
            *wording.overall_test_notes(fit, test),
            *instrument_notes(fit),
            *absorbed_notes(fit.absorbed),
        ],
        cautions=[it for it in fit.cautions if it.kind != "note"],
        checks=checks,
        extras={
            "method": fit.method,
            **wording.design_extras(fit, variables),
            "r_squared": fit.r_squared,
            "sigma": fit.uncertainty.sigma,
            **instrument_extras(fit),
        },
    )


def _explained(fit: LinearFit) -> str:
    if fit.r_squared is None or not fit.r_squared >= 0:
        return ""
    about = "" if fit.is_centred else " about zero"
    if fit.absorbed is not None and fit.kept.any() and (within := fit.absorbed.within_r_squared):
        about = f", and the columns {within:.1%} of what the effects leave" * (within > 0)
    return f"The fit explains {fit.r_squared:.1%} of the response's variation{about}."


def _facts(fit: LinearFit, variables: Variables, test: HypothesisTest | None) -> dict[str, Any]:
    order, design = fit.column_order, wording.design_facts(fit, variables)
    if fit.method == "refined":
        design["Standard errors"] += " (approximate)"
    tested = "all slopes are zero" if fit.constant is None else "the mean is constant"
    if wording.lacks_errors(fit):
        tested = "the slopes with errors are zero"
    facts = design | {
        "Rows in the sketch": fit.sketch_size,
        "Columns visited": None if order is None else quote_names([fit.labels[j] for j in order]),
        "Refinement steps": fit.n_iter if fit.method == "refined" else None,
        "Residual standard deviation" + ", at weight 1" * fit.weighted: fit.uncertainty.sigma,
        "R²": fit.r_squared,
        "Adjusted R²": adjusted_r_squared(fit) if fit.method in ("exact", "refined") else None,
        "Within R²": fit.absorbed and fit.absorbed.within_r_squared,
        f"Test that {tested}": test,
        "Test for lack of fit": fit.lack_of_fit,
        **instrument_facts(fit),
    }
    return {label: value for label, value in facts.items() if value is not None}


def _notes(fit: LinearFit) -> list[str]:
    if fit.method == "refined":
        return [
            "The standard errors are approximate, typically within a few percent: they come from "
            "averaged rows. LeastSquares gives exact ones."
        ]
    if fit.method in ("averaging", *EXTREME_SKETCHES):
        return [_LINEARITY_NOTE]
    return [it.message for it in fit.cautions if it.kind == "note"]
